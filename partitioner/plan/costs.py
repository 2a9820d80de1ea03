"""The one cost model: what nodes and tensors cost on a target.

A stage takes the sum of its nodes' times, a fixed time for the call, and the time to move every
tensor that enters or leaves it. A link carries other batches meanwhile. Arrays follow
`Graph.operations`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from partitioner.graph.columns import Floats, Rows
from partitioner.graph.graph import Graph, Tensor
from partitioner.plan import corrections, profiles, runtimes
from partitioner.plan.corrections import Correction
from partitioner.plan.hosts import Hosts, Load
from partitioner.plan.profiles import Profile
from partitioner.plan.runtimes import Runtime
from partitioner.plan.sending import Coding, sent_share
from partitioner.plan.target import CustomTarget

COPY_SECONDS_PER_BYTE = 1 / 10e9
# Waking a process and passing it a message, for each batch, with the caches that this empties.
_HANDOVER_SECONDS = 130e-6
# The processor time that a stage's server on a joined machine spends on a request, as measured.
SERVED_CALL_SECONDS = 1.5e-3
TRAINING_CALL_SECONDS = 2e-3
# For each byte of weights: a further micro-batch reads them twice and adds a gradient, and Adam
# updates them once a step.
_MICRO_BATCH_SECONDS_PER_BYTE, _UPDATE_SECONDS_PER_BYTE = 0.7e-9, 1.6e-9
_BACKWARD_WORK = 2.0
ASSUMED_PARALLEL_SHARE = 0.85
# A weight, its gradient, and two numbers of optimizer state.
_TRAINING_COPIES = 4
_UPDATE_COPIES = 3  # of the one weight that is being updated

# By tensor, for those that do not travel as they are.
Codings = Mapping[str, Coding]


def rough_seconds(graph: Graph, runtime: Runtime, samples: float) -> Floats:
    """From FLOPs and bytes alone: the arithmetic, and the traffic of tensors and weights."""
    if runtime.node_seconds:
        return np.array([samples * runtime.node_seconds(graph, node) for node in graph.operations])
    speed, columns = runtime.speed, graph.columns
    arithmetic = columns.flops * (samples / speed.flops_per_second)
    traffic = (samples * columns.output_bytes + columns.weight_bytes) / speed.bytes_per_second
    return speed.node_seconds + arithmetic + traffic


def micro_batch_seconds(weight_bytes: int, slowdown: float) -> float:
    """What each further micro-batch costs a stage, beyond its share of the batch."""
    return slowdown * (TRAINING_CALL_SECONDS + _MICRO_BATCH_SECONDS_PER_BYTE * weight_bytes)


@dataclass(frozen=True)
class Rates:
    """A target's prices. `per_byte` is for its own copies. `latency` delays a batch, but does not
    keep the target busy. `handover` is the part of `call` that is spent outside the runtime, before
    any correction."""

    nodes: Floats
    call: float
    per_byte: float
    link_per_byte: float
    latency: float
    profiled: bool
    handover: float
    corrected: bool = False

    def corrected_by(self, correction: Correction) -> "Rates":
        return replace(
            self,
            nodes=self.nodes * correction.nodes,
            call=self.call * correction.call,
            per_byte=self.per_byte * correction.call,
            corrected=True,
        )

    def seconds(self, rows: Rows) -> float:
        return self.call + float(self.nodes[rows].sum())


class CostModel:
    """`lossy` names runtimes that `auto` may stand for, besides the exact ones."""

    def __init__(
        self, graph: Graph, batch_size: int = 1, training: bool = False, lossy: Sequence[str] = ()
    ) -> None:
        self.graph, self.training, self.lossy = graph, training, tuple(lossy)
        self.batch_size = graph.fixed_batch or batch_size
        # Sizes in the graph are for one sample, unless the model fixes its batch.
        self.samples = batch_size if graph.fixed_batch is None else 1
        self.hosts = Hosts(graph)
        self._stored: dict[str, Floats] = {}

    def profile(self, target: CustomTarget) -> Profile | None:
        purpose = self.batch_size, self.training
        found = profiles.find(self.graph, target.target, *purpose, target.machine_name)
        return found if found and not found.failure else None

    def correction(self, target: CustomTarget, threads: int) -> Correction | None:
        """One for another number of threads is better than a guess, but not than a profile."""
        if self.training:
            return None
        found = corrections.by_threads(
            self.graph, target.target, self.batch_size, target.machine_name
        )
        if not found or self.profile(target):
            return found.get(threads)
        return found[min(found, key=lambda count: abs(count - threads))]

    def choices(self, target: CustomTarget) -> list[CustomTarget]:
        """What `auto` may stand for. Once some are profiled, guesses no longer compete."""
        if target.target != runtimes.AUTO:
            return [target]
        exact = [runtime.name for runtime in runtimes.exact(self.graph.format, self.training)]
        machine = (
            replace(target.machine, name="") if target.name == runtimes.AUTO else target.machine
        )
        choices = [CustomTarget.of(name, machine) for name in (*exact, *self.lossy)]
        present = [choice for choice in choices if not self.hosts.lacks(choice)] or choices
        profiled = {choice: found for choice in present if (found := self.profile(choice))}
        # The shares of one that was dropped are guesses too.
        kept = [c for c, own in profiled.items() if own.method != "whole" or c.target in self.lossy]
        return kept or [*profiled] or present

    def rates(self, target: CustomTarget, threads: int | None = None) -> Rates:
        runtime, machine = target.runtime, self.hosts.priced(target)
        if profile := self.profile(target):
            seconds = np.add(profile.forward, profile.backward or 0.0)
            call, share = profile.call_seconds, profile.parallel_share
        else:
            work = 1 + _BACKWARD_WORK if self.training else 1
            seconds = work * rough_seconds(self.graph, runtime, self.samples)
            share = 0.0 if runtime.emulated else ASSUMED_PARALLEL_SHARE
            call = runtime.speed.call_seconds
        threads = threads or machine.threads or 1
        pace = machine.slowdown * (1 - share + share / threads)
        in_runtime = profile.seconds_per_byte * machine.slowdown if profile else 0.0
        handover = SERVED_CALL_SECONDS if target.machine_name else _HANDOVER_SECONDS
        if self.training:
            seconds = seconds + self.graph.columns.weight_bytes * _UPDATE_SECONDS_PER_BYTE
            call, handover = call + TRAINING_CALL_SECONDS, 0.0
        rates = Rates(
            seconds * pace,
            call * machine.slowdown + handover,
            COPY_SECONDS_PER_BYTE + in_runtime,
            machine.seconds_per_byte,
            2 * machine.latency_ms / 1e3,
            profile is not None,
            handover,
        )
        correction = self.correction(target, threads)
        return rates.corrected_by(correction) if correction else rates

    def load(self, rates: Rates, computing: float, received: float, sent: float) -> Load[float]:
        """For so many bytes. In training, half of each are gradients, which go the other way."""
        working = computing + (received + sent) * rates.per_byte
        if self.training:
            received = sent = (received + sent) / 2
        return Load(received * rates.link_per_byte, working, sent * rates.link_per_byte)

    def moved_bytes(self, tensor: Tensor) -> int:
        """In training, a gradient of the same size comes back. State stays where it is."""
        if tensor.id in self.graph.state_tensors:
            return 0
        return tensor.nbytes * self.samples * (2 if self.training else 1)

    def sent_bytes(self, target: CustomTarget, keys: Iterable[str], codings: Codings) -> float:
        """What these tensors take on the target's link."""
        graph, mbps = self.graph, self.hosts.priced(target).bandwidth_mbps
        shares = ((key, sent_share(graph, key, codings.get(key), mbps)) for key in keys)
        return sum(self.moved_bytes(graph.tensors[key]) * share for key, share in shares)

    def held_bytes(self, runtime: Runtime) -> Floats:
        """Memory that adds up over a stage: weights, and in training, kept activations."""
        weights = self._stored_bytes(runtime)
        if not self.training:
            return weights
        return weights * _TRAINING_COPIES + self.samples * self.graph.columns.output_bytes

    def _stored_bytes(self, runtime: Runtime) -> Floats:
        graph = self.graph
        if not runtime.node_weight_bytes:
            return graph.columns.weight_bytes * runtime.weight_scale
        if runtime.name not in self._stored:
            sizes = [runtime.weight_bytes(graph, [node]) for node in graph.operations]
            self._stored[runtime.name] = np.array(sizes, float)
        return self._stored[runtime.name]

    def working_bytes(self) -> Floats:
        """Memory that a node needs only while it runs: its inputs and outputs, and in training what
        its update takes."""
        columns = self.graph.columns
        tensors = self.samples * (columns.read_bytes + columns.output_bytes)
        return tensors + _UPDATE_COPIES * columns.weight_bytes if self.training else tensors
