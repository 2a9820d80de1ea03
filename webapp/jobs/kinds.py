"""The jobs that users can start on a plan: their parameters, and what is refused up front."""

from typing import Any

from rest_framework import serializers

from partitioner.bundle.samples import require_shapes
from partitioner.graph.graph import Graph
from partitioner.pipeline.benchmark import DEFAULT_SECONDS, check_benchmark
from partitioner.plan.plan import Plan
from partitioner.plan.wiring import require_supported, wire
from webapp.api.owned import OwnedField
from webapp.jobs.params import JobParams
from webapp.jobs.training_params import TrainParams
from webapp.library.models import Dataset


class PartitionParams(JobParams):
    inputs = OwnedField(
        queryset=Dataset.objects.all(), required=False, help_text="A data set to verify with."
    )

    def check(self, graph: Graph, plan: Plan, params: dict[str, Any]) -> None:
        require_supported(graph, wire(graph, plan))
        if "inputs" not in params:
            require_shapes(graph)


class BenchmarkParams(JobParams):
    batch_size = serializers.IntegerField(required=False, min_value=1, max_value=65536)
    seconds = serializers.FloatField(default=DEFAULT_SECONDS)

    def check(self, graph: Graph, plan: Plan, params: dict[str, Any]) -> None:
        check_benchmark(graph, plan, params.get("batch_size"), params["seconds"])


KINDS: dict[str, type[JobParams]] = {
    "partition": PartitionParams,
    "benchmark": BenchmarkParams,
    "train": TrainParams,
}
