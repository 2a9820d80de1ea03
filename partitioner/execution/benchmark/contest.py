"""A pipeline that is called: first alone, and then in turns with the strongest baselines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from partitioner.errors import StagecutError
from partitioner.execution.benchmark import report, room
from partitioner.execution.benchmark.baseline import Baseline, baseline_of
from partitioner.execution.benchmark.contenders import rival_contender
from partitioner.execution.benchmark.driver import FEWEST_ROUNDS, ROUND_SECONDS, Client
from partitioner.execution.benchmark.earlier import Earlier
from partitioner.execution.benchmark.heats import measure_in_heats
from partitioner.execution.benchmark.measure import Contender, Measured, runner_of
from partitioner.execution.benchmark.race import Race
from partitioner.execution.benchmark.rivals import (
    FAR_BEHIND,
    FASTEST,
    REPLICAS,
    UNSPLIT,
    Rival,
    Roles,
    roles_for,
    worth_racing,
)
from partitioner.execution.benchmark.runner import Track
from partitioner.execution.bundle.writing import write_each
from partitioner.execution.reuse.shelf import Shelf
from partitioner.execution.workload import Workload
from partitioner.plan import runtimes
from partitioner.plan.plan import Plan

_STRONGER = {FASTEST: "the fastest runtime", REPLICAS: "independent replicas"}
_AS_LARGE = "It takes at least the room of the unsplit model."


@dataclass(frozen=True)
class Outcome:
    """`baselines` are by name. `finalists` are those of them that ran, each once."""

    pipeline: Measured
    baselines: dict[str, Baseline]
    skipped: list[room.Skipped]
    finalists: Sequence[Contender] = ()


def contest(
    work: Workload, pipeline: Contender, seconds: float, are_all: bool, may_reuse: bool
) -> Outcome:
    """If it `may_reuse`, what was far behind in an earlier benchmark is not run again."""
    progress, able = work.progress, roles_for(work, pipeline.plan, are_all)
    with Track(progress) as track, Shelf(work.model.source, progress) as shelf:
        with progress.span(0, 0.15):
            rate = _first_figure(work, track, pipeline, seconds)
        earlier = Earlier(work, shelf)
        raced = earlier.rates() if are_all and may_reuse else {}
        kept = earlier.unsplit() if are_all and may_reuse else None
        roles = {name: worth_racing(work, own, raced) for name, own in able.items()}
        (own,) = roles[UNSPLIT]
        is_wanted = any(own in rivals for name, rivals in roles.items() if name != UNSPLIT)
        runs_a_stage = any(stage.target == own.target for stage in pipeline.plan.stages)
        if kept and not (is_wanted or runs_a_stage) and kept["throughput"] * FAR_BEHIND < rate:
            roles[UNSPLIT] = []
        else:
            kept = None
        field = _Field(work, track, pipeline, roles)
        with progress.span(0.15, 0.4):
            field.write()
        with progress.span(0.4, 0.5):
            race = Race(work, track, roles, field.entered, field.has_room)
            finalists = field.finalists(race)
        with progress.span(0.5, 1):
            (measured, *others), lost = measure_in_heats(
                work, [pipeline], finalists, seconds, track=track
            )
        baselines = dict(_best_of_each(able, others, kept))
        if are_all and not report.warning_of(measured, baselines):
            if not (raced or race.was_disturbed):
                earlier.keep_rates(race.rates)
            if not kept:
                earlier.keep_unsplit(baselines[UNSPLIT] if _is_far_behind(baselines) else None)
    return Outcome(measured, baselines, [*field.skipped, *lost], [m.contender for m in others])


def _first_figure(work: Workload, track: Track, pipeline: Contender, seconds: float) -> float:
    work.progress.update(0, "Loading and warming up the stages")
    runner = runner_of(work, track, pipeline)
    runner.wait_until_ready()
    work.progress.update(0.5, "Measuring the pipeline alone")
    figures = runner.ask(Client.glimpse, min(ROUND_SECONDS, seconds / FEWEST_ROUNDS))
    work.progress.figure(report.first_figure(figures, pipeline.plan))
    return figures["throughput"]


class _Field:
    """The rivals of one pipeline, from their conversion to the end of their race."""

    def __init__(self, work: Workload, track: Track, pipeline: Contender, roles: Roles) -> None:
        self._work, self._track, self._pipeline, self._roles = work, track, pipeline, roles
        self._rivals = list(dict.fromkeys(rival for own in roles.values() for rival in own))
        self._failures: dict[Rival, str] = {}
        self.entered: dict[Rival, Contender] = {}
        self.skipped: list[room.Skipped] = []
        self.has_room = True

    def write(self) -> None:
        work, free = self._work, self._track.free
        plans, needs = {}, {}
        for target in dict.fromkeys(rival.target for rival in self._rivals):
            plan = Plan.whole(work.model, target)
            size = room.unsplit_bytes(work, plan)
            if not (skipped := room.too_large(UNSPLIT, Rival(target).label, [size], free)):
                plans[target], needs[target] = plan, size
            elif Rival(target) in self._roles[UNSPLIT]:
                return self._skip_all(skipped)
            else:
                self._fail(target, skipped["reason"])
        running = [
            size
            for rival in self._rivals
            if rival.target in plans
            for size in room.running_bytes(work, plans[rival.target]) * rival.copies
        ]
        left = free.total - sum(room.running_bytes(work, self._pipeline.plan))
        self.has_room = max(sum(running), sum(needs.values())) <= left
        if not self.has_room:
            self._track.clear()
        work.progress.update(0, "Preparing the baselines")
        # Side by side, conversions take their memory together.
        groups = [list(plans.values())] if self.has_room else [[plan] for plan in plans.values()]
        written = [each for group in groups for each in write_each(work, group)]
        for (target, plan), each in zip(plans.items(), written, strict=True):
            if not isinstance(each, StagecutError):
                own = (rival for rival in self._rivals if rival.target == target)
                self.entered |= {rival: rival_contender(rival, plan, *each) for rival in own}
            elif Rival(target) not in self._roles[UNSPLIT]:
                self._fail(target, room.why_lost(each))
            elif room.lacked_room(each):
                return self._skip_all(room.lost(UNSPLIT, Rival(target).label, room.why_lost(each)))
            else:
                raise each
        return None

    def _fail(self, target: str, reason: str) -> None:
        self._failures |= {rival: reason for rival in self._rivals if rival.target == target}

    def _skip_all(self, unsplit: room.Skipped) -> None:
        others = (named for named in _STRONGER.items() if named[0] in self._roles)
        self.skipped = [unsplit, *(room.lost(*named, _AS_LARGE) for named in others)]
        self.entered, self._failures = {}, {}

    def finalists(self, race: Race) -> list[Contender]:
        """Each has the name of the first baseline that it has won."""
        names: dict[Rival, str] = {}
        for name, rival in race.winners().items():
            names.setdefault(rival, name)
        for rival, reason in (self._failures | race.failures).items():
            label = runtimes.get(rival.target).label
            self._work.progress.notice(f"{label} is left out of the baselines. {reason}")
        return [replace(self.entered[rival], name=name) for rival, name in names.items()]


def _best_of_each(
    roles: Roles, measured: Sequence[Measured], kept: Baseline | None
) -> Iterator[tuple[str, Baseline]]:
    """The rounds have the last word, also over a race or a profile that has kept one out."""
    found = {Rival(m.contender.target, len(m.contender.lanes)): baseline_of(m) for m in measured}
    first_names: dict[Rival, str] = {}
    if kept:
        yield UNSPLIT, kept
    for name, rivals in roles.items():
        if ran := [rival for rival in rivals if rival in found]:
            best = max(ran, key=lambda rival: found[rival]["throughput"])
            baseline: Baseline = {**found[best], "name": name}
            if first_names.setdefault(best, name) != name:
                baseline["same_as"] = first_names[best]
            yield name, baseline


def _is_far_behind(baselines: dict[str, Baseline]) -> bool:
    if not baselines.keys() >= {UNSPLIT, FASTEST}:
        return False
    return baselines[UNSPLIT]["throughput"] * FAR_BEHIND < baselines[FASTEST]["throughput"]
