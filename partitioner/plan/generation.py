"""What a plan's stages take while a language model generates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from typing_extensions import TypedDict

from partitioner.graph.graph import Graph
from partitioner.graph.steps import StepSize
from partitioner.plan.appetites import appetite_of
from partitioner.plan.costs import CostModel
from partitioner.plan.decoding.costs import DecoderCosts
from partitioner.plan.decoding.usage import Usage
from partitioner.plan.footprint import Footprint, StageMemory
from partitioner.plan.hosts import Load
from partitioner.plan.plan import Plan
from partitioner.plan.target import CustomTarget
from partitioner.plan.wiring import WiredStage, wire
from partitioner.runtime.generation.rings import lanes_on


class GenerationEstimate(TypedDict):
    """After a prompt of `prompt_tokens`. `tokens_per_second` is for one stream on its own."""

    context: int
    streams: int
    prompt_tokens: int
    time_to_first_token_ms: float
    tokens_per_second: float


class GeneratingStage(TypedDict):
    """The parts of its memory that last, and its time for the prompt."""

    held_weight_bytes: int
    cache_bytes: int
    prompt_ms: float


@dataclass(frozen=True)
class StageFigures:
    """In seconds. A `token` is one conversation's, and a `load` that of a group of them."""

    memory_bytes: int
    memory: StageMemory
    token: Load[float]
    moving: float
    load: Load[float]
    chunks: int
    latency: float
    report: GeneratingStage

    @property
    def batch(self) -> float:
        return self.load.total


class Generating:
    """`lanes` stages work at a time, or else all."""

    def __init__(
        self, costs: CostModel, stages: Sequence[WiredStage], usage: Usage, lanes: int | None = None
    ) -> None:
        self._graph = graph = costs.graph
        stage_of = np.zeros(len(graph.operations), int)
        for stage in stages:
            stage_of[graph.columns.rows(stage.nodes)] = stage.index
        codings = {key: coding for stage in stages for key, coding in stage.codings.items()}
        self._costs, self._usage = DecoderCosts(costs, stage_of, codings), usage
        self._groups = usage.groups(graph, lanes or len(stages))
        self._token = StepSize(1, 1, usage.typical_prompt)
        self._hosts, self._targets = costs.hosts, [stage.target for stage in stages]

    def stage(self, index: int, target: CustomTarget, threads: int | None = None) -> StageFigures:
        costs, usage, own = self._costs, self._usage, (index, index)
        memory, machine = costs.memory(target.runtime).at(usage), self._hosts.priced(target)
        if host := self._hosts.of(target):
            # Stages that take turns on a machine each get all of its cores.
            lanes = lanes_on(host.cores, self._hosts.sharing(self._targets)[index], usage.streams)
            threads = threads or self._hosts.priced(target, lanes).threads

        def load(size: StepSize) -> Load[float]:
            table = costs.load(target, size, threads)
            return Load(*(float(t[own]) for t in (table.receiving, table.working, table.sending)))

        chunks, chunk = costs.speed(target).chunks(usage.typical_prompt)
        token, idle = load(self._token), appetite_of(target.runtime, self._graph).idle
        return StageFigures(
            memory_bytes=round(memory.total[own]),
            memory=Footprint(
                memory.weights[own], memory.tensors[own], memory.total[own], idle
            ).report(),
            token=token,
            moving=token.total - float(costs.computing(target, self._token, threads)[own]),
            load=load(StepSize(usage.streams / self._groups, 1, usage.typical_prompt)),
            chunks=chunks,
            latency=2 * machine.latency_ms / 1e3,
            report={
                "held_weight_bytes": round(memory.weights[own]),
                "cache_bytes": round(memory.caches[own]),
                "prompt_ms": chunks * load(chunk).total * 1e3,
            },
        )

    def node_seconds(self, target: CustomTarget) -> np.ndarray:
        return self._costs.speed(target).step(self._token)

    def overall(self, stages: Sequence[StageFigures]) -> tuple[GenerationEstimate, float, float]:
        """Also the tokens a second over all streams, and the share of time that stages wait."""
        usage, latency = self._usage, sum(stage.latency for stage in stages)
        prompt_ms = sum(stage.report["prompt_ms"] for stage in stages)
        estimate: GenerationEstimate = {
            "context": usage.context,
            "streams": usage.streams,
            "prompt_tokens": usage.typical_prompt,
            "time_to_first_token_ms": prompt_ms + stages[0].chunks * latency * 1e3,
            "tokens_per_second": 1 / (latency + sum(stage.token.total for stage in stages)),
        }
        # A group's next step waits for its last to come round, and for the slowest stage.
        loads = [stage.load for stage in stages]
        round_trip = sum(load.total for load in loads) + latency
        period = max(round_trip, self._groups * self._hosts.period(self._targets, loads))
        busy = self._groups * np.mean([load.period for load in loads]).item()
        return estimate, usage.streams / period, 1 - busy / period


def stage_memory(
    graph: Graph,
    plan: Plan,
    context: int | None,
    streams: int | None,
    prompt_tokens: int | None = None,
) -> list[int]:
    """Each stage's peak above an idle process."""
    parts = memory_parts(graph, plan, context, streams, prompt_tokens)
    return [stage["above_idle_bytes"] for stage in parts]


def memory_parts(
    graph: Graph, plan: Plan, context: int | None, streams: int | None, prompt_tokens: int | None
) -> list[StageMemory]:
    """Of each stage, once all conversations have `context` tokens.

    Weights that stay mapped from disk count in full. Without `prompt_tokens`, a prompt may fill the
    context.
    """
    costs, stages = CostModel(graph), wire(graph, plan)
    generating = Generating(costs, stages, Usage.of(graph, context, streams, prompt_tokens))
    return [generating.stage(s.index, costs.choices(s.target)[0]).memory for s in stages]
