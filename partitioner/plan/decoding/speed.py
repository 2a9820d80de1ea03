"""How long a language model's nodes take for a step.

A step reads each weight once, however many conversations share it, and each one's caches. Its
arithmetic grows with its tokens. So reading bounds a new token, and arithmetic a prompt.
"""

import math

import numpy as np

from partitioner.graph.caching import chunk_tokens, updates_in_place
from partitioner.graph.columns import Floats
from partitioner.graph.graph import Graph
from partitioner.graph.steps import StepSize
from partitioner.plan.corrections import Correction
from partitioner.plan.decoding.weights import Weights
from partitioner.plan.machine import THIS_MACHINE, Machine
from partitioner.plan.profiles import Profile

# Rough rates of ONNX Runtime on one x86-64 core with AVX2. A profile takes their place.
READ_BYTES_PER_SECOND = 18e9
FLOPS_PER_SECOND = {32: 90e9, 8: 62e9, 4: 80e9}  # by the bits of a weight
ACTIVATION_BYTES_PER_SECOND = 10e9
NODE_SECONDS = 3e-6
STEP_SECONDS = 150e-6  # for a stage to take a step, and hand it on
# The part of each that more threads speed up.
READING_SHARE, ARITHMETIC_SHARE = 0.7, 0.9


class Speed:
    """Each array follows `Graph.operations`."""

    def __init__(
        self,
        graph: Graph,
        weights: Weights,
        profile: Profile | None = None,
        machine: Machine = THIS_MACHINE,
        threads: int | None = None,
        correction: Correction | None = None,
    ) -> None:
        steps, count = graph.steps, threads or machine.threads or 1
        self._chunk = chunk_tokens(graph)
        rates = np.array([FLOPS_PER_SECOND[bits] for bits in weights.bits.tolist()])
        arithmetic = steps.flops / rates[:, None] + steps.touched / ACTIVATION_BYTES_PER_SECOND
        caches = steps.caches / READ_BYTES_PER_SECOND
        if updates_in_place(graph):  # they are read, and not written anew
            arithmetic -= steps.caches / ACTIVATION_BYTES_PER_SECOND
        reading, share = weights.read / READ_BYTES_PER_SECOND, READING_SHARE
        calling = np.full(len(reading), NODE_SECONDS)
        if profile:
            arithmetic *= profile.arithmetic_scale
            growing = (arithmetic + caches) @ steps.example.factors
            reading = np.maximum(np.array(profile.forward) - growing, 0)
            calling, share = np.zeros(len(reading)), profile.parallel_share

        def pace(share: float) -> float:
            return machine.slowdown * (1 - share + share / count)

        self.fixed: Floats = calling * machine.slowdown + reading * pace(share)
        self.arithmetic: Floats = arithmetic * pace(ARITHMETIC_SHARE)
        self._growing: Floats = self.arithmetic + caches * pace(share)
        self.call = STEP_SECONDS * machine.slowdown * (correction.call if correction else 1)
        self._factors = np.array(correction.nodes if correction else 1.0)

    def step(self, size: StepSize) -> Floats:
        """A benchmark's correction is of new tokens, and does not hold for a prompt."""
        seconds: Floats = self.fixed + self._growing @ size.factors
        return seconds * self._factors if size.new == 1 else seconds

    def chunks(self, prompt_tokens: int) -> tuple[int, StepSize]:
        """How many steps read a prompt, and their mean."""
        count = math.ceil(prompt_tokens / self._chunk)
        new = prompt_tokens / count
        return count, StepSize(1, new, (prompt_tokens + new) / 2)
