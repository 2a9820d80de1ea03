"""What a stage can count on where it runs. Stages on one joined machine share all that it has."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from partitioner.graph.columns import Floats
from partitioner.graph.graph import Graph
from partitioner.plan import joined, runtimes
from partitioner.plan.appetites import appetite_of
from partitioner.plan.joined import Joined
from partitioner.plan.machine import RANGES, Machine
from partitioner.plan.target import CustomTarget
from partitioner.wording import name_some

# The least that is set aside for a stage's process: Python, its runtime and its server.
PROCESS_BYTES = 150_000_000
_SERVER_BYTES = 30e6

_Seconds = TypeVar("_Seconds", float, Floats)


@dataclass(frozen=True)
class Load(Generic[_Seconds]):
    """Seconds that one batch takes of a stage. A link is full duplex, so the three overlap."""

    receiving: _Seconds
    working: _Seconds
    sending: _Seconds

    @property
    def total(self) -> _Seconds:
        return self.receiving + self.working + self.sending

    @property
    def period(self) -> _Seconds:
        longest: _Seconds = np.maximum(np.maximum(self.receiving, self.sending), self.working)
        return longest


class Hosts:
    """It reads the list of machines once, so that one estimate or search sees one state."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    @cached_property
    def _listed(self) -> dict[str, Joined]:
        return joined.listed()

    def of(self, target: CustomTarget) -> Joined | None:
        """None also for a machine that has never reported."""
        host = self._listed.get(target.machine_name) if target.machine_name else None
        return host if host and host.memory_bytes else None

    def priced(self, target: CustomTarget, sharing: int = 1) -> Machine:
        """As a description, with an even share among so many stages of its cores and memory."""
        if not (host := self.of(target)):
            return target.machine
        cores, room = host.cores // sharing, self.room(target, host.memory_bytes // sharing)
        return Machine(
            target.name,
            int(_within("threads", min(cores, target.threads or cores))),
            int(_within("memory_limit", min(room, target.memory_limit or room))),
            _within("bandwidth_mbps", host.bandwidth_mbps) if host.bandwidth_mbps else None,
            _within("latency_ms", host.latency_ms),
        )

    def _terms(self, target: CustomTarget) -> tuple[float, float, float, float]:
        """A process takes at most: a fixed part, so many copies of its weights and tensors, and so
        many more of its largest weight, which is at most the last."""
        graph = self._graph
        if graph.decoder:  # its figures hold all that comes on top of an idle process
            return PROCESS_BYTES, 1, 0, 0
        runtime = target.runtime
        if runtime.name == runtimes.AUTO:
            runtime = runtimes.get(graph.traits.default_target)
        own, layers = appetite_of(runtime, graph), float(graph.insides.size.sum())
        fixed = max(PROCESS_BYTES, own.idle + _SERVER_BYTES + own.for_layers(layers))
        counted = graph.insides.convolves if own.largest_kernel else ~graph.insides.is_lookup
        largest = graph.insides.largest_weight[counted].max(initial=0) * runtime.weight_scale
        # The system drops pages of a file when it needs them, so those do not count.
        return (
            fixed,
            max(own.kept, own.loaded + own.kernels),
            max(own.largest, own.largest_kernel),
            largest,
        )

    def room(self, target: CustomTarget, memory: float) -> int:
        """The weights and tensors that a process may have if it is to take no more `memory`."""
        fixed, copies, further, largest = self._terms(target)
        left = memory - fixed
        return int(max(left / (copies + further), (left - further * largest) / copies))

    def process_bytes(self, target: CustomTarget, held: float) -> float:
        """The inverse of `room`."""
        fixed, copies, further, largest = self._terms(target)
        return fixed + copies * held + further * min(held, largest)

    def sharing(self, targets: Sequence[CustomTarget]) -> list[int]:
        """For each, how many of them its machine has."""
        counts = Counter(target.machine_name for target in targets)
        return [counts[target.machine_name] if self.of(target) else 1 for target in targets]

    def memory_limits(
        self, targets: Sequence[CustomTarget], needs: Sequence[int], peaks: Sequence[float]
    ) -> list[int | None]:
        """What the other stages on its machine leave for each one's weights and tensors.

        These are its `needs` now, with which its process `peaks` at so much of its own memory.
        """
        sizes, taken = [], defaultdict[str | None, float](float)
        for target, need, peak in zip(targets, needs, peaks, strict=True):
            sizes.append(max(self.process_bytes(target, need), peak + _SERVER_BYTES))
            taken[target.machine_name] += sizes[-1]
        limits = []
        for target, need, size in zip(targets, needs, sizes, strict=True):
            limit = target.memory_limit
            if host := self.of(target):
                left = host.memory_bytes - taken[host.name] + size
                # Large tensors at its ends take more than `room` allows for.
                room = min(
                    self.room(target, left), int(need * left / size) if size > left else left
                )
                limit = max(1, int(min(room, limit or room)))
            limits.append(limit)
        return limits

    def period(self, targets: Sequence[CustomTarget], loads: Sequence[Load[float]]) -> float:
        """That of the busiest stage, or of a machine whose stages take turns on a link or cores."""
        shared: dict[str, Load[float]] = {}
        for target, load, count in zip(targets, loads, self.sharing(targets), strict=True):
            if host := self.of(target):
                so_far = shared.get(host.name, Load(0.0, 0.0, 0.0))
                shared[host.name] = Load(
                    so_far.receiving + load.receiving,
                    so_far.working + load.working / min(count, host.cores),
                    so_far.sending + load.sending,
                )
        return float(max(load.period for load in (*loads, *shared.values())))

    def lacks(self, target: CustomTarget) -> bool:
        host = self.of(target)
        return host is not None and target.target not in host.runtimes

    def warnings(self, targets: Sequence[CustomTarget], profiled: Sequence[bool]) -> list[str]:
        found = dict.fromkeys(problem for target in targets for problem in self._problems(target))
        hosts = (self.of(t) for t, is_known in zip(targets, profiled, strict=True) if not is_known)
        if guessed := list(dict.fromkeys(host.name for host in hosts if host)):
            return [
                *found,
                f"The speed of {name_some(guessed, 8)} is a guess. Profile the model there.",
            ]
        return [*found]

    def _problems(self, target: CustomTarget) -> Iterator[str]:
        if (name := target.machine_name) is None:
            return
        if name not in self._listed:
            yield (
                f"No machine named '{name}' has joined, or it was removed, so its figures are "
                "guesses. Add it on the Machines page, or choose another target."
            )
            return
        if not self._listed[name].is_online:
            yield f"The machine '{name}' is offline. Run its join line there."
        if not (host := self.of(target)):
            yield f"The machine '{name}' has not reported yet, so its figures are guesses."
            return
        if self.lacks(target):
            yield f"The machine '{name}' lacks {target.runtime.label}. Choose another target."
        if not host.bandwidth_mbps:
            yield f"The link to '{name}' has not been measured yet, so transfers count as free."


def _within(setting: str, value: float) -> float:
    low, high = RANGES[setting]
    return min(high, max(low, value))
