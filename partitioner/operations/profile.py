"""Profiles of a model on its targets: cached, and used to settle `auto`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, NotRequired, Self

from pydantic import Field
from typing_extensions import TypedDict

from partitioner.data.sampling import batch_of
from partitioner.errors import StagecutError
from partitioner.execution.model import Model
from partitioner.execution.profiling.segments import profile_runtimes
from partitioner.execution.workload import workload
from partitioner.graph.graph import Graph
from partitioner.graph.stored import SampleKind
from partitioner.operations.base import BatchSize, Purpose, Sampled, Target
from partitioner.plan import profiles, runtimes
from partitioner.plan.plan import Plan
from partitioner.plan.profiles import Profile
from partitioner.plan.summary import summarise_plan
from partitioner.progress import Progress
from partitioner.spec import ONE_OR_MORE, Flag, Options, Role, listed, option
from partitioner.targets.availability import require_available


class Spec(Sampled):
    """Measure each node's time on a target. Later estimates use it."""

    command = "profile"

    target_names: Annotated[
        Sequence[Target],
        ONE_OR_MORE,
        option(
            "Targets",
            "The runtimes to measure. auto is every exact one.",
            serialization_alias="targets",
        ),
        Flag("--target", "NAME"),
        Role.TARGET,
        Role.RUNS,
        Role.FROM_PLAN,
    ] = Field(default=runtimes.AUTO, kw_only=False)
    machines: Annotated[
        Annotated[Sequence[str], ONE_OR_MORE] | None,
        option("Machines", "Joined machines on which to measure each target that names none."),
        Flag("--machine", "NAME"),
    ] = None
    batch_size: BatchSize = 1
    training: Purpose = False
    refresh: Annotated[
        bool, option("Measure again", "Measure again, even if a profile is cached.")
    ] = False

    def runtime_names(self, graph: Graph) -> list[str]:
        """`auto` stands for all that it chooses among."""
        exact = [runtime.name for runtime in runtimes.exact(graph.format, self.training)]
        names = []
        for target in listed(self.target_names):
            runtime = runtimes.choose(getattr(target, "target", target), graph.format)
            if self.training and not runtime.trains:
                raise StagecutError(
                    "unsupported_on_target", f"{runtime.label} cannot train. Choose 'tf'."
                )
            names += exact if runtime.name == runtimes.AUTO else [runtime.name]
        return list(dict.fromkeys(names))

    @classmethod
    def for_job(cls, graph: Graph, plan: Plan, options: Options) -> Self:
        chosen = options.get("target_names") or [stage.target for stage in plan.stages]
        spec = cls(**{**options, "target_names": chosen})
        return spec.model_copy(update={"target_names": spec.runtime_names(graph)})

    def check(self, graph: Graph, plan: Plan) -> None:
        super().check(graph, plan)
        for name in self.runtime_names(graph):
            require_available(name)


class RuntimeProfile(TypedDict):
    """The times follow the result's `nodes`. A runtime with a `failure` has none."""

    target: str
    failure: str | None
    total_ms: float
    segments: int
    forward_ms: list[float]
    backward_ms: list[float] | None


class Profiles(TypedDict):
    basis: str
    # Absent from results of version 0.1.0.
    sample_kind: NotRequired[SampleKind]
    batch_size: int
    training: bool
    nodes: list[str]
    targets: list[RuntimeProfile]


Result = Profiles


def run(spec: Spec) -> Result:
    """Profile each target, or take its cached profile. Later estimates use the results."""
    loaded, progress = spec.open()
    graph, training, refresh = loaded.graph, spec.training, spec.refresh
    graph.require_runnable()
    # A language model's estimates are scaled from the step of one conversation.
    batch_size = graph.fixed_batch or (1 if graph.decoder else spec.batch_size)
    names = spec.runtime_names(graph)
    found = {n: None if refresh else profiles.find(graph, n, batch_size, training) for n in names}
    missing = [name for name in names if found[name] is None]
    feeds = batch_of(loaded, batch_size) if missing else {}
    with workload(loaded, feeds, batch_size, progress) as work:
        measured = profile_runtimes(work, missing, training)
    for name, profile in measured.items():
        found[name] = profile
        profiles.keep(graph, name, batch_size, training, profile)
    return {
        "basis": "measured in segments, and shared out within each by FLOPs and bytes",
        "sample_kind": graph.sample_kind,
        "batch_size": batch_size,
        "training": training,
        "nodes": [node.id for node in graph.operations],
        "targets": [_describe(name, profile) for name, profile in found.items() if profile],
    }


def settle_auto(
    model: Model, plan: Plan, batch_size: int, training: bool, progress: Progress
) -> Plan:
    """The plan with each `auto` replaced by the target that measures fastest for its stage."""
    if all(stage.target != runtimes.AUTO for stage in plan.stages):
        return plan
    run(Spec(model=model, batch_size=batch_size, training=training, progress=progress))
    estimates = summarise_plan(model.graph, plan, batch_size, training)["stages"]
    chosen = [
        replace(stage.custom, target=estimate["target"]) if stage.custom else estimate["target"]
        for stage, estimate in zip(plan.stages, estimates, strict=True)
    ]
    progress.notice(
        f"The stages run on {', '.join(e['target'] for e in estimates)}, by their profiles."
    )
    return plan.with_targets(model, chosen)


def _describe(name: str, found: Profile) -> RuntimeProfile:
    return {
        "target": name,
        "failure": found.failure,
        "total_ms": found.total * 1e3,
        "segments": found.segments,
        "forward_ms": [seconds * 1e3 for seconds in found.forward],
        "backward_ms": found.backward and [seconds * 1e3 for seconds in found.backward],
    }
