"""A set of machines as targets to choose from, and why each was used or left out."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from typing_extensions import TypedDict

from partitioner.errors import StagecutError
from partitioner.execution.headroom import headroom
from partitioner.graph.graph import Graph
from partitioner.operations.proposing.candidates import Candidate, Judge
from partitioner.operations.proposing.codings import with_codings_of
from partitioner.plan import joined, runtimes
from partitioner.plan.decoding.choosing import MOST_MACHINES
from partitioner.plan.hosts import Hosts
from partitioner.plan.refusals import no_plan
from partitioner.plan.target import CustomTarget
from partitioner.runtime.cores import available_cores
from partitioner.spec import invalid
from partitioner.wording import plural

# The computer that plans, and calls the stages. No joined machine can have this name.
HERE = "@here"
_ABOUT_EQUAL = 1.02


class MachineVerdict(TypedDict):
    """`stage` counts from 0, and is None for a machine that is left out."""

    name: str
    stage: int | None
    reason: str


class MachineSet:
    def __init__(self, graph: Graph, names: Sequence[str], target: CustomTarget) -> None:
        """`target` gives the runtime, and any caps on threads and memory."""
        self._names = list(dict.fromkeys(names))
        if len(self._names) > MOST_MACHINES:
            raise invalid(
                f"Auto-split chooses among up to {MOST_MACHINES} machines, not "
                f"{len(self._names):,}. Name fewer in `machines`."
            )
        if target.is_emulated or target.machine.is_remote:
            raise invalid(
                f"With `machines`, a target gives only the runtime, threads and memory, and "
                f"'{target.name}' has more. Use '{target.target}'."
            )
        reasons = {name: _why_absent(graph, name, target) for name in self._names}
        self._absent = {name: reason for name, reason in reasons.items() if reason}
        self._present = {
            name: _on(graph, name, target) for name in self._names if not reasons[name]
        }
        self.targets = list(self._present.values())
        if not self.targets:
            raise no_plan(f"none of the machines can be used. {self._absences}")

    @property
    def _absences(self) -> str:
        return " ".join(f"'{name}' {reason}" for name, reason in self._absent.items())

    @contextlib.contextmanager
    def naming_absent(self) -> Iterator[None]:
        """A machine that is away may be why nothing fits."""
        try:
            yield
        except StagecutError as error:
            if error.code != "nothing_fits" or not self._absent:
                raise
            raise StagecutError(error.code, f"{error.detail} {self._absences}") from None

    def verdicts(self, judge: Judge, best: Candidate) -> list[MachineVerdict]:
        """Those that are used come first, in their order."""
        used = [stage.machine.machine_name or HERE for stage in best.plan.stages]
        found: list[MachineVerdict] = [
            {"name": name, "stage": index, "reason": self._why_used(judge, best, name)}
            for index, name in enumerate(used)
        ]
        for name in (name for name in self._names if name not in used):
            absent = self._absent.get(name)
            reason = f"It {absent}" if absent else self._why_left(judge, best, [*used, name])
            found.append({"name": name, "stage": None, "reason": reason})
        return found

    def _rival(
        self, judge: Judge, best: Candidate, names: Sequence[str], counts: range
    ) -> Candidate | None:
        targets = [self._present[name] for name in names]
        return with_codings_of(best, judge, replace(judge.request, targets=targets, counts=counts))

    def _why_used(self, judge: Judge, best: Candidate, name: str) -> str:
        if not (others := [other for other in self._present if other != name]):
            return "It is the only one that can be used."
        most = min(len(others), max(judge.request.counts or ()))
        if not (rival := self._rival(judge, best, others, range(1, most + 1))):
            return "It is needed: no plan was found that fits the others without it."
        figures = f"{judge.speed(rival)} without it, against {judge.speed(best)}"
        if judge.cost(rival) > judge.cost(best) * _ABOUT_EQUAL:
            return f"It makes the plan faster: an estimated {figures}."
        return f"The others would do about as well: an estimated {figures}."

    def _why_left(self, judge: Judge, best: Candidate, names: Sequence[str]) -> str:
        """`names` are those that are used, and this one."""
        count = len(names)
        if not (rival := self._rival(judge, best, names, range(count, count + 1))):
            room = (judge.request.machine(self._present[names[-1]]).memory_limit or 0) / 1e6
            return f"No further stage was found that it can run in its {room:,.0f} MB."
        figures = f"{judge.speed(rival)} with it, against {judge.speed(best)}"
        if judge.cost(rival) > judge.cost(best) * _ABOUT_EQUAL:
            return f"It would slow the rest: an estimated {figures}."
        if judge.cost(rival) * _ABOUT_EQUAL > judge.cost(best):
            return f"It would gain next to nothing: an estimated {figures}."
        if count not in (judge.request.counts or ()):
            limit = plural(count - 1, "stage")
            return f"It would help, but the limit is {limit}: an estimated {figures}."
        return f"The plan that was kept does without it, though the estimate is {figures}."


def _why_absent(graph: Graph, name: str, target: CustomTarget) -> str | None:
    if name == HERE:
        return None
    machine, is_auto = joined.find(name), target.target == runtimes.AUTO
    if not machine.is_online:
        return "is offline. Run its join line there."
    wanted = runtimes.exact(graph.format) if is_auto else [target.runtime]
    if not any(runtime.name in machine.runtimes for runtime in wanted):
        own = ", ".join(machine.runtimes) or "none"
        return f"lacks {' and '.join(runtime.label for runtime in wanted)}. Its runtimes: {own}."
    if Hosts(graph).room(target, machine.memory_bytes) <= 0:
        return f"has {machine.memory_bytes / 1e6:,.0f} MB, too little for a stage's process."
    return None


def _on(graph: Graph, name: str, target: CustomTarget) -> CustomTarget:
    if name == HERE:
        cores = len(available_cores())
        room = max(1, Hosts(graph).room(target, headroom().total) // 10**6) * 10**6
        threads, memory = (
            min(cores, target.threads or cores),
            min(room, target.memory_limit or room),
        )
        return CustomTarget(f"{target.target} on this computer", target.target, threads, memory)
    placed = replace(target, machine_name=name)
    return replace(placed, name=placed.to_text())
