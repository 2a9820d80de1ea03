"""Spend an allowed error on speed: stages in bfloat16 or int8, as far as the samples bear it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from partitioner.data.sampling import batch_of
from partitioner.errors import StagecutError
from partitioner.execution.bundle.precision import PrecisionChoice, PrecisionTrial, StagePrecision
from partitioner.execution.workload import workload
from partitioner.graph.graph import Graph
from partitioner.operations.proposing.budget import PLAN_FAULTS, Budget, Outcome, is_lossy
from partitioner.operations.proposing.racing import Race
from partitioner.plan import joined, runtimes
from partitioner.plan.plan import Plan, Stage
from partitioner.plan.runtimes import Runtime
from partitioner.plan.summary import summarise_plan
from partitioner.plan.target import CustomTarget
from partitioner.targets.availability import why_unavailable

# From the finest, which also costs least to try.
_PRECISIONS = ("bfloat16", "int8")
# A brief timing is not surer than this.
_CLEARLY_FASTER = 1.1
_NEEDS_SAMPLES = (
    "int8 was left out, since its ranges must come from real samples. Give some (`inputs`)."
)


def lossy_runtimes(graph: Graph) -> list[Runtime]:
    """What `auto` may stand for within an error. TensorFlow's bfloat16 is for training."""
    on_cores = (r for r in runtimes.for_format(graph.format) if r.device == "cpu")
    return [r for r in on_cores if r.precision in _PRECISIONS and not (r.trains or r.emulated)]


def may_calibrate(graph: Graph, names: Collection[str | None]) -> bool:
    """Whether stages on these targets might take ranges from samples."""
    possible = [runtimes.get(name) for name in names if name]
    possible += lossy_runtimes(graph) if runtimes.AUTO in names else []
    return any(runtime.calibrates(graph, graph.columns.ids) for runtime in possible)


def target_of(stage: Stage) -> CustomTarget:
    return stage.custom or CustomTarget(str(stage.target), str(stage.target))


class Precisions:
    """`plan` starts as the `exact` one. Only the stages that are `free` may change."""

    def __init__(self, budget: Budget, exact: Plan, free: Sequence[int], batch_size: int) -> None:
        self._budget, self._graph, self._batch_size = budget, budget.model.graph, batch_size
        self.exact, self._free, self.plan = exact, free, exact
        # Of the stages that have a lower precision, by their index.
        self.speedups: dict[int, float] = {}
        # All that was measured, by runtime, and what else was at work meanwhile.
        self.timed: dict[str, dict[int, float]] = {}
        self.disturbance: str | None = None
        self._passed_over: dict[int, list[str]] = {index: [] for index in free}
        self._trials: list[tuple[Plan, float | None, str]] = []
        self.notes: list[str] = []

    def choose(self) -> None:
        budget, progress = self._budget, self._budget.progress
        able = {r.name: list(self._able(r)) for r in lossy_runtimes(self._graph)}
        tried = [runtimes.get(name) for name, indices in able.items() if indices]
        if not tried:
            return
        feeds = batch_of(budget.model, self._batch_size)
        with workload(budget.model, feeds, self._batch_size, progress) as work:
            race = Race(work, self.exact, budget.calibration)
            for number, runtime in enumerate(sorted(tried, key=self._promise)):
                # A second runtime of one precision seldom repays its conversion.
                has = [target_of(stage).runtime.precision for stage in self.plan.stages]
                indices = [index for index in able[runtime.name] if has[index] != runtime.precision]
                with progress.part(number, len(tried)):
                    with progress.span(0, 0.6):
                        faster = self._faster(race, runtime, indices)
                    with progress.span(0.6, 1):
                        self._take_what_fits(runtime, faster)
        self.disturbance = race.disturbance
        if race.disturbance:
            self._note(f"The comparison of speeds may be off. {race.disturbance}.")

    def _promise(self, runtime: Runtime) -> tuple[int, float]:
        """The less the better. Of one precision, it goes by how they do in float32."""
        exact = runtimes.exact(self._graph.format)
        twin = next((other for other in exact if other.backend == runtime.backend), runtime)
        estimate = summarise_plan(self._graph, _on(self.exact, twin, self._free), self._batch_size)
        return _PRECISIONS.index(runtime.precision), estimate["latency_ms"] or 0.0

    def _able(self, runtime: Runtime) -> Iterator[int]:
        for index in self._free:
            stage = self.exact.stages[index]
            if reason := _why_absent(runtime, stage.machine.machine_name):
                self._note(f"{runtime.label} was left out, as {reason}.")
            elif runtime.calibrates(self._graph, stage.nodes) and not self._budget.has_samples:
                self._note(_NEEDS_SAMPLES)
            elif obstacles := runtime.obstacles(self._graph, stage.nodes):
                reason = next(iter(obstacles))
                self._passed_over[index].append(f"{runtime.label} cannot run it: {reason}.")
            else:
                yield index

    def _faster(self, race: Race, runtime: Runtime, indices: list[int]) -> dict[int, float]:
        """The speedups of the stages that it runs clearly faster than they run so far."""
        if not indices:
            return {}
        rival = _on(self.exact, runtime, indices)
        try:
            speedups = race.speedups(rival, indices)
        except StagecutError as error:
            if error.code not in PLAN_FAULTS:
                raise
            self._trials.append((rival, None, error.detail))
            culprit = error.data.get("stage")
            failed = [culprit] if culprit in indices else indices
            for index in failed:
                self._passed_over[index].append(f"{runtime.label} fails on it.")
            return self._faster(race, runtime, [i for i in indices if i not in failed])
        self.timed[runtime.name], faster = speedups, {}
        for index, speedup in speedups.items():
            if speedup >= _CLEARLY_FASTER * self.speedups.get(index, 1):
                faster[index] = speedup
            else:
                self._passed_over[index].append(f"{_pace(runtime, speedup)}.")
        if not faster:
            self._trials.append((rival, None, "It is not clearly faster."))
        return faster

    def _take_what_fits(self, runtime: Runtime, faster: Mapping[int, float]) -> None:
        """All of those stages, or else each that the error still allows, the slowest first."""
        if not faster or self._take(runtime, faster):
            return
        stages = summarise_plan(self._graph, self.exact, self._batch_size)["stages"]
        times = {i: (stages[i]["time_ms"] or 0) / self.speedups.get(i, 1) for i in faster}
        for index in sorted(faster, key=times.__getitem__, reverse=True):
            trial = _on(self.plan, runtime, [index])
            if not self._take(runtime, {index: faster[index]}):
                harm = _harm(self._budget.measure(trial))
                self._passed_over[index].append(f"{_pace(runtime, faster[index])}, but {harm}.")

    def _take(self, runtime: Runtime, speedups: Mapping[int, float]) -> bool:
        if is_taken := self.take(_on(self.plan, runtime, speedups)):
            self.speedups |= speedups
        return is_taken

    def take(self, plan: Plan) -> bool:
        """It becomes the plan, if it verifies and its error is within the limit."""
        outcome = self._budget.measure(plan)
        verdict = "It is within the limit." if outcome.is_within else "It is over the limit."
        trial = plan, outcome.error, outcome.failure.detail if outcome.failure else verdict
        if trial not in self._trials:
            self._trials.append(trial)
        if outcome.is_within:
            self.plan = plan
        return outcome.is_within

    def give_up(self, why: str) -> None:
        for index, speedup in self.speedups.items():
            runtime = target_of(self.plan.stages[index]).runtime
            self._passed_over[index].append(f"{_pace(runtime, speedup)}, but {why}.")
        self.plan, self.speedups = self.exact, {}

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def report(self) -> PrecisionChoice:
        """A plan that is lossy as it was given is measured too."""
        budget, plan = self._budget, self.plan
        outcome = budget.measure(plan) if is_lossy(plan) else None
        if outcome and outcome.failure:
            raise outcome.failure
        trials: list[PrecisionTrial] = [
            {
                "targets": [str(stage.target) for stage in tried.stages],
                "cuts": [stage.nodes[-1] for stage in tried.stages[:-1]],
                "error": error,
                "reason": verdict,
                "kept": tried == plan,
            }
            for tried, error, verdict in self._trials
        ]
        notes = [*self.notes]
        if not self._free:
            notes.append("Only a stage whose target is auto may take a lower precision for speed.")
        elif not lossy_runtimes(self._graph):
            notes.append(f"No runtime has a lower precision for {self._graph.traits.label} models.")
        choice: PrecisionChoice = {
            "max_error": budget.max_error,
            "error": outcome.error if outcome else None,
            "basis": budget.basis(plan),
            "stages": [self._stage(index) for index in range(len(plan.stages))],
            "trials": trials,
            "notes": notes,
            "summary": "",
        }
        return summarised(choice, plan)

    def _stage(self, index: int) -> StagePrecision:
        runtime, speedup = target_of(self.plan.stages[index]).runtime, self.speedups.get(index)
        reasons = [f"{_pace(runtime, speedup)}."] if speedup else []
        reasons += self._passed_over.get(index, ["Its target was given."])
        return {
            "target": runtime.name,
            "precision": runtime.precision,
            "speedup": speedup,
            "reason": " ".join(reasons) or "Nothing else could be tried.",
        }


def summarised(choice: PrecisionChoice, plan: Plan) -> PrecisionChoice:
    error, limit = choice["error"], choice["max_error"]
    if error is None:
        why = "no lower precision was both faster and within it"
        why = why if choice["trials"] else "no stage can take a lower precision"
        return {**choice, "summary": f"The allowed error of {limit:g} is not used, as {why}."}
    parts = [
        f"stage {number} in {stage['precision']}"
        for number, stage in enumerate(choice["stages"], 1)
        if stage["precision"] != "float32"
    ]
    parts += [f"split {n} in {s.transfer}" for n, s in enumerate(plan.stages, 1) if s.transfer]
    summary = (
        f"With {', '.join(parts)}, the outputs' error is {error:.2g}, "
        f"{'of' if error <= limit else 'over'} the {limit:g} allowed, measured on "
        f"{choice['basis']}."
    )
    if choice["basis"].startswith("generated"):
        summary += " Real inputs may be further off, so give some (`inputs`)."
    elif choice["basis"].endswith("also calibrated"):
        summary += " Other inputs may be further off, so give more (`inputs`)."
    return {**choice, "summary": summary}


def _why_absent(runtime: Runtime, machine_name: str | None) -> str | None:
    if machine_name is None:
        return why_unavailable(runtime)
    machine = joined.find(machine_name)
    if not machine.is_online:
        return f"the machine '{machine_name}' is offline"
    return None if runtime.name in machine.runtimes else f"the machine '{machine_name}' lacks it"


def _on(plan: Plan, runtime: Runtime, indices: Collection[int]) -> Plan:
    """The plan with these stages on this runtime, and on the machines that they have."""
    return Plan(
        tuple(
            replace(
                s, target=runtime.name, custom=s.custom and replace(s.custom, target=runtime.name)
            )
            if index in indices
            else s
            for index, s in enumerate(plan.stages)
        )
    )


def _harm(outcome: Outcome) -> str:
    if not outcome.failure:
        return f"the outputs' error is then {outcome.error:.2g}"
    if outcome.failure.code == "verification_failed":
        return "the split then no longer matches the unsplit model"
    return "it fails"


def _pace(runtime: Runtime, speedup: float) -> str:
    return f"{runtime.label} runs it {speedup:.2f} times as fast as float32"
