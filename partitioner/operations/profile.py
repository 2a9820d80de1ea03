"""Profiles of a model on its targets: cached, and used to settle `auto`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, NotRequired, Self

from pydantic import Field
from typing_extensions import TypedDict

from partitioner.data.sampling import batch_of
from partitioner.errors import StagecutError
from partitioner.execution.profiling.segments import Profiler
from partitioner.execution.workload import workload
from partitioner.graph.graph import Graph
from partitioner.graph.stored import SampleKind
from partitioner.operations.base import BatchSize, Purpose, Sampled, Target
from partitioner.plan import joined, profiles, runtimes
from partitioner.plan.plan import Plan, per_stage
from partitioner.plan.profiles import Profile
from partitioner.plan.target import CustomTarget
from partitioner.progress import Progress
from partitioner.spec import ONE_OR_MORE, Flag, Options, Role, listed, option
from partitioner.targets.availability import require_available, require_on_machine
from partitioner.wording import name_some

_BY_SEGMENTS = "measured in segments, and shared out within each by FLOPs and bytes"
_BY_TIMERS = "measured by the runtime's own operator timers"


def _takes_any_node(graph: Graph, runtime: runtimes.Runtime) -> bool:
    barred = runtime.obstacles(graph, graph.columns.ids).values()
    return not barred or sum(map(len, barred)) < len(graph.operations)


class Spec(Sampled):
    """Measure each node's time on a target. Later estimates use it."""

    command = "profile"

    target_names: Annotated[
        Sequence[Target],
        ONE_OR_MORE,
        option(
            "Targets",
            "The runtimes to measure. auto is every exact one. With machine=NAME it is there.",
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

    def targets(self, graph: Graph) -> list[CustomTarget]:
        """One for each runtime and machine. `auto` stands for all that it chooses among."""
        found: dict[tuple[str, str | None], CustomTarget] = {}
        for given in listed(self.target_names):
            (target,) = per_stage(graph, given, 1)
            if self.training and not target.runtime.trains:
                raise StagecutError(
                    "unsupported_on_target", f"{target.runtime.label} cannot train. Choose 'tf'."
                )
            for machine in listed(target.machine_name or self.machines) or [None]:
                # A limit keeps room on a real machine. Here it only describes a device.
                limit = target.memory_limit if machine else None
                for name in self._runtime_names(graph, target.target, machine):
                    chosen = CustomTarget(name, name, memory_limit=limit, machine_name=machine)
                    found.setdefault((name, machine), chosen)
        return list(found.values())

    def _runtime_names(self, graph: Graph, name: str, machine: str | None) -> list[str]:
        names = [name]
        if name == runtimes.AUTO:
            exact = runtimes.exact(graph.format, self.training)
            names = [runtime.name for runtime in exact if _takes_any_node(graph, runtime)]
        offered = joined.find(machine).runtimes if machine else names
        return [name for name in names if name in offered] or names

    @classmethod
    def for_job(cls, graph: Graph, plan: Plan, options: Options) -> Self:
        chosen = options.get("target_names") or [s.custom or s.target for s in plan.stages]
        spec = cls(**{**options, "target_names": chosen})
        # By name, they would all be profiled in full.
        rivals = [target for target in spec.rivals(graph) if not target.machine_name]
        named = [t if t.machine_name else t.target for t in spec.targets(graph) if t not in rivals]
        targets = [*named, runtimes.AUTO] if rivals else named
        return spec.model_copy(update={"target_names": targets, "machines": None})

    def check(self, graph: Graph, plan: Plan) -> None:
        super().check(graph, plan)
        for target in self.targets(graph):
            if not target.machine_name:
                require_available(target.target)
            elif self.cached(graph, target) is None:
                require_on_machine(target.machine, target.target, self.training)

    def timed_batch(self, graph: Graph) -> int:
        """A language model's estimates are scaled from the step of one conversation."""
        return graph.fixed_batch or (1 if graph.decoder else self.batch_size)

    def cached(self, graph: Graph, target: CustomTarget) -> Profile | None:
        purpose = self.timed_batch(graph), self.training, target.machine_name
        found = None if self.refresh else profiles.find(graph, target.target, *purpose)
        is_brief = found and found.method == "whole"
        return None if is_brief and target not in self.rivals(graph) else found

    def rivals(self, graph: Graph) -> list[CustomTarget]:
        """The targets that are there only for `auto` to choose from."""
        named = {per_stage(graph, given, 1)[0].target for given in listed(self.target_names)}
        return [target for target in self.targets(graph) if target.target not in named]


class RuntimeProfile(TypedDict):
    """The times follow the result's `nodes`. A runtime with a `failure` has none.

    Without a `machine`, it was measured where it was asked for. Where the model was not timed
    whole, `timed_segments` stood for all. `method` says what was timed, and a `disturbance` why
    the times may be too long. Results of version 0.1.0 lack these, and `processor`.
    """

    target: str
    machine: NotRequired[str | None]
    processor: NotRequired[str]
    failure: str | None
    total_ms: float
    segments: int
    timed_segments: NotRequired[int | None]
    method: NotRequired[profiles.Method]
    disturbance: NotRequired[str | None]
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
    graph, training, batch_size = loaded.graph, spec.training, spec.timed_batch(loaded.graph)
    graph.require_runnable()
    found = {target: spec.cached(graph, target) for target in spec.targets(graph)}
    missing = [target for target, profile in found.items() if profile is None]
    for target in missing:
        require_on_machine(target.machine, target.target, training)
    feeds = batch_of(loaded, batch_size) if missing else {}
    with workload(loaded, feeds, batch_size, progress) as work:
        profiler = Profiler(work, missing, training, spec.rivals(graph))
        try:
            profiler.run()
        finally:
            for target, profile in profiler.found.items():
                found[target] = profile
                profiles.keep(
                    graph, target.target, batch_size, training, profile, target.machine_name
                )
    _name_disturbances(found, progress)
    methods = {profile.method for profile in found.values() if profile and not profile.failure}
    return {
        "basis": _BY_TIMERS if methods == {"operators"} else _BY_SEGMENTS,
        "sample_kind": graph.sample_kind,
        "batch_size": batch_size,
        "training": training,
        "nodes": [node.id for node in graph.operations],
        "targets": [_describe(target, profile) for target, profile in found.items() if profile],
    }


def _name_disturbances(found: Mapping[CustomTarget, Profile | None], progress: Progress) -> None:
    """Also of cached profiles, since estimates go on resting on them."""
    disturbed = {t: p.disturbance for t, p in found.items() if p and p.disturbance}
    if disturbed:
        progress.notice(
            f"The profile on {name_some([target.target for target in disturbed], 8)} cannot be "
            f"trusted. {next(iter(disturbed.values()))}, and profile again with `refresh`."
        )


def _describe(target: CustomTarget, found: Profile) -> RuntimeProfile:
    name = target.machine_name
    processor = joined.find(name).processor if name else profiles.own_processor()
    return {
        "target": target.target,
        "machine": name,
        "processor": profiles.processor_label(processor),
        "failure": found.failure,
        "total_ms": found.total * 1e3,
        "segments": found.segments,
        "timed_segments": found.timed_segments,
        "method": found.method,
        "disturbance": found.disturbance,
        "forward_ms": [seconds * 1e3 for seconds in found.forward],
        "backward_ms": found.backward and [seconds * 1e3 for seconds in found.backward],
    }
