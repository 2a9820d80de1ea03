"""The parameters of the jobs that profile a model or propose a plan."""

from typing import Any

from rest_framework import serializers

from partitioner.bundle.samples import require_shapes
from partitioner.graph.graph import Graph
from partitioner.plan.plan import Plan, per_stage
from partitioner.plan.planner import Planner
from partitioner.plan.wiring import require_available
from partitioner.tuning.autosplit import make_request
from partitioner.tuning.profile import expand
from webapp.jobs.params import JobParams
from webapp.plans.serializers import TargetField


class _TuningParams(JobParams):
    def check(self, graph: Graph, plan: Plan, params: dict[str, Any]) -> None:
        graph.require_runnable()
        require_shapes(graph)


class ProfileParams(_TuningParams):
    targets = serializers.ListField(
        child=TargetField(), required=False, help_text="Else the plan's."
    )
    batch_size = serializers.IntegerField(default=1, min_value=1, max_value=65536)
    training = serializers.BooleanField(default=False)
    refresh = serializers.BooleanField(default=False)

    def check(self, graph: Graph, plan: Plan, params: dict[str, Any]) -> None:
        super().check(graph, plan, params)
        chosen = params.get("targets") or plan.stages
        params["targets"] = expand(
            [str(item.target) for item in chosen], graph.format, params["training"]
        )
        for name in params["targets"]:
            require_available(name)


class AutoSplitParams(_TuningParams):
    stages = serializers.IntegerField(required=False, help_text="Else the plan's count, or two.")
    targets = serializers.ListField(
        child=TargetField(), required=False, help_text="Else the plan's."
    )
    objective = serializers.ChoiceField(["throughput", "latency"], default="throughput")
    training = serializers.BooleanField(default=False)
    batch_size = serializers.IntegerField(default=1, min_value=1, max_value=65536)
    keep_tied = serializers.BooleanField(default=False)
    pin = serializers.ListField(
        child=serializers.JSONField(),
        default=list,
        help_text="Cuts: each a node, or a list of nodes.",
    )
    seconds = serializers.FloatField(default=10, min_value=0, max_value=600)
    profile = serializers.BooleanField(default=False)
    measure = serializers.BooleanField(default=False)

    def validate_pin(self, cuts: list[Any]) -> list[Any]:
        nodes = serializers.ListField(
            child=serializers.CharField(trim_whitespace=False), min_length=1
        )
        return [nodes.run_validation([cut] if isinstance(cut, str) else cut) for cut in cuts]

    def check(self, graph: Graph, plan: Plan, params: dict[str, Any]) -> None:
        super().check(graph, plan, params)
        own = [stage.custom or per_stage(graph, stage.target, 1)[0] for stage in plan.stages]
        count = params.setdefault("stages", max(2, len(params.get("targets") or own)))
        params["targets"] = params.get("targets") or [*own, *own[-1:] * 64][:count]
        keys = ("stages", "targets", "objective", "training", "batch_size", "keep_tied", "pin")
        Planner(make_request(graph, *(params[key] for key in keys)))


class OffloadParams(_TuningParams):
    accelerator = TargetField()
    fallback = TargetField(required=False)
    min_segment = serializers.IntegerField(default=3, min_value=1)
    exclude = serializers.ListField(child=serializers.CharField(), default=list)
    batch_size = serializers.IntegerField(
        required=False, min_value=1, max_value=65536, help_text="Of the estimate. Else 1."
    )

    def check(self, graph: Graph, plan: Plan, params: dict[str, Any]) -> None:
        super().check(graph, plan, params)
        per_stage(graph, params.get("fallback"), 1)
        require_available(per_stage(graph, params["accelerator"], 1)[0].target, allow_auto=False)
