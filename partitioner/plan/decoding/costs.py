"""The memory and time of each run of parts, on any target."""

import numpy as np

from partitioner.graph.columns import Floats
from partitioner.graph.steps import StepSize
from partitioner.plan.costs import COPY_SECONDS_PER_BYTE, SERVED_CALL_SECONDS, Codings, CostModel
from partitioner.plan.decoding.memory import Memory
from partitioner.plan.decoding.parts import Parts
from partitioner.plan.decoding.speed import Speed
from partitioner.plan.decoding.weights import Weights
from partitioner.plan.hosts import Load
from partitioner.plan.runtimes import Runtime
from partitioner.plan.sending import coding_seconds, sent_share
from partitioner.plan.target import CustomTarget


class DecoderCosts:
    def __init__(self, costs: CostModel, part_of: np.ndarray, codings: Codings) -> None:
        self._costs, self.graph, self.parts = costs, costs.graph, Parts(part_of)
        self._codings = [(key, codings.get(key)) for key in self.graph.steps.passed_ids]
        self._weights: dict[str, Weights] = {}
        self._memory: dict[str, Memory] = {}

    def weights(self, runtime: Runtime) -> Weights:
        if runtime.name not in self._weights:
            self._weights[runtime.name] = Weights(self.graph, runtime)
        return self._weights[runtime.name]

    def memory(self, runtime: Runtime) -> Memory:
        if runtime.name not in self._memory:
            self._memory[runtime.name] = Memory(self.graph, self.parts, self.weights(runtime))
        return self._memory[runtime.name]

    def speed(self, target: CustomTarget, threads: int | None = None) -> Speed:
        weights, profile = self.weights(target.runtime), self._costs.profile(target)
        machine = self._costs.hosts.priced(target)
        correction = self._costs.correction(target, threads or machine.threads or 1)
        return Speed(self.graph, weights, profile, machine, threads, correction)

    def _crossing(self, amounts: Floats) -> Floats:
        """The sum of the tensors' amounts before each part, and after the last. Only a token
        enters, and one comes back."""
        return self.graph.steps.crossing(self.parts.part_of, amounts)

    def computing(self, target: CustomTarget, size: StepSize, threads: int | None) -> Floats:
        speed = self.speed(target, threads)
        return speed.call + self.parts.sums(speed.step(size))

    def load(self, target: CustomTarget, size: StepSize, threads: int | None) -> Load[Floats]:
        """Of one step. The latency of the stage's link comes on top."""
        machine = self._costs.hosts.priced(target)
        shares = [sent_share(self.graph, *coded, machine.bandwidth_mbps) for coded in self._codings]
        plain = self.graph.steps.passed @ size.factors
        seconds = [
            coding_seconds(self.graph, key, coding, own, machine)
            for (key, coding), own in zip(self._codings, plain.tolist(), strict=True)
        ]
        crossing, coding = self._crossing(plain * shares), self._crossing(np.array(seconds))
        handling = self.parts.at_ends(crossing * COPY_SECONDS_PER_BYTE + coding)
        serving = SERVED_CALL_SECONDS if target.machine_name else 0.0
        working = self.computing(target, size, threads) + handling + serving
        on_link = crossing * machine.seconds_per_byte
        receiving, sending = np.broadcast_arrays(on_link[:-1, None], on_link[None, 1:])
        return Load(receiving, working, sending)
