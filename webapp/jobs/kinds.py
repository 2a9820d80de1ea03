"""The jobs that users can start on a plan: their parameters, and what is refused up front."""

from typing import Any

from rest_framework import serializers

from partitioner.analysis.slicing import WAYS, check_slicing
from partitioner.bundle.split import check_split
from partitioner.graph.graph import Graph
from partitioner.pipeline.benchmark import BASELINES, DEFAULT_SECONDS, check_benchmark
from partitioner.plan.plan import Plan
from webapp.jobs.params import JobParams
from webapp.jobs.training_params import DataField, FederateParams, TrainParams
from webapp.jobs.tuning_params import AutoSplitParams, OffloadParams, ProfileParams
from webapp.library.models import Dataset


class PartitionParams(JobParams):
    inputs = DataField(queryset=Dataset.objects.all(), required=False, help_text="To verify with.")
    calibration = DataField(queryset=Dataset.objects.all(), required=False, help_text="For int8.")
    raw_pixels = serializers.BooleanField(required=False)
    standardise = serializers.BooleanField(required=False)

    def check(self, graph: Graph, plan: Plan, params: dict[str, Any]) -> None:
        check_split(graph, plan, has_data="inputs" in params or "calibration" in params)


class BenchmarkParams(JobParams):
    batch_size = serializers.IntegerField(required=False, min_value=1, max_value=65536)
    seconds = serializers.FloatField(default=DEFAULT_SECONDS)
    baselines = serializers.ChoiceField(BASELINES, default="all")
    sweep = serializers.ListField(
        child=serializers.IntegerField(min_value=1, max_value=65536), max_length=12, default=list
    )

    def check(self, graph: Graph, plan: Plan, params: dict[str, Any]) -> None:
        check_benchmark(graph, plan, **params)


class SliceParams(JobParams):
    node = serializers.CharField(trim_whitespace=False)
    parts = serializers.IntegerField(default=2)
    by = serializers.ChoiceField(WAYS, default="columns")

    def check(self, graph: Graph, plan: Plan, params: dict[str, Any]) -> None:
        check_slicing(graph, **params)


KINDS: dict[str, type[JobParams]] = {
    "partition": PartitionParams,
    "benchmark": BenchmarkParams,
    "train": TrainParams,
    "federate": FederateParams,
    "profile": ProfileParams,
    "autosplit": AutoSplitParams,
    "offload": OffloadParams,
    "slice": SliceParams,
}
