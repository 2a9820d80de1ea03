"""The memory and time of each run of parts, on any target."""

from collections.abc import Collection

import numpy as np

from partitioner.graph.columns import Floats
from partitioner.graph.steps import StepSize
from partitioner.plan.costs import COPY_SECONDS_PER_BYTE, CostModel
from partitioner.plan.decoding.memory import Memory
from partitioner.plan.decoding.parts import Parts
from partitioner.plan.decoding.speed import Speed
from partitioner.plan.decoding.weights import Weights
from partitioner.plan.runtimes import Runtime
from partitioner.plan.target import CustomTarget


class DecoderCosts:
    def __init__(self, costs: CostModel, part_of: np.ndarray, halved: Collection[str] = ()) -> None:
        self._costs, self.graph, self.parts = costs, costs.graph, Parts(part_of)
        self._shares = np.array([0.5 if k in halved else 1 for k in self.graph.steps.passed_ids])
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
        weights, profile = self.weights(target.runtime), self._costs.profile(target.runtime)
        return Speed(self.graph, weights, profile, target.machine, threads)

    def crossing(self, size: StepSize) -> Floats:
        """Bytes before each part, and after the last. Only a token enters, and one comes back."""
        steps = self.graph.steps
        return steps.crossing(self.parts.part_of, steps.passed @ size.factors * self._shares)

    def moving(self, target: CustomTarget, size: StepSize) -> Floats:
        per_byte = COPY_SECONDS_PER_BYTE + target.seconds_per_byte
        return self.parts.at_ends(self.crossing(size)) * per_byte

    def seconds(self, target: CustomTarget, size: StepSize, threads: int | None = None) -> Floats:
        """For which a step keeps a stage busy. Its link's latency comes on top."""
        speed = self.speed(target, threads)
        return speed.call + self.parts.sums(speed.step(size)) + self.moving(target, size)
