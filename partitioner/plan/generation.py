"""What a plan's stages take while a language model generates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from typing_extensions import TypedDict

from partitioner.graph.graph import Graph
from partitioner.graph.steps import StepSize
from partitioner.plan.costs import CostModel
from partitioner.plan.decoding.costs import DecoderCosts
from partitioner.plan.decoding.usage import Usage
from partitioner.plan.plan import Plan
from partitioner.plan.target import CustomTarget
from partitioner.plan.wiring import WiredStage, wire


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
    """In seconds. A `token` is one conversation's, and a `batch` that of a group of them."""

    memory_bytes: int
    token: float
    moving: float
    batch: float
    chunks: int
    latency: float
    report: GeneratingStage


class Generating:
    """`lanes` stages work at a time, or else all."""

    def __init__(
        self, costs: CostModel, stages: Sequence[WiredStage], usage: Usage, lanes: int | None = None
    ) -> None:
        graph = costs.graph
        stage_of = np.zeros(len(graph.operations), int)
        for stage in stages:
            stage_of[graph.columns.rows(stage.nodes)] = stage.index
        halved = {key for stage in stages for key in stage.halved}
        self._costs, self._usage = DecoderCosts(costs, stage_of, halved), usage
        self._groups = usage.groups(graph, lanes or len(stages))
        self._token = StepSize(1, 1, usage.typical_prompt)

    def stage(self, index: int, target: CustomTarget, threads: int | None = None) -> StageFigures:
        costs, usage, own = self._costs, self._usage, (index, index)
        memory = costs.memory(target.runtime).at(usage)
        chunks, chunk = costs.speed(target).chunks(usage.typical_prompt)
        batch = StepSize(usage.streams / self._groups, 1, usage.typical_prompt)
        seconds = [costs.seconds(target, s, threads)[own] for s in (self._token, batch, chunk)]
        return StageFigures(
            memory_bytes=round(memory.total[own]),
            token=float(seconds[0]),
            moving=float(costs.moving(target, self._token)[own]),
            batch=float(seconds[1]),
            chunks=chunks,
            latency=2 * target.latency_ms / 1e3,
            report={
                "held_weight_bytes": round(memory.weights[own]),
                "cache_bytes": round(memory.caches[own]),
                "prompt_ms": float(chunks * seconds[2] * 1e3),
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
            "tokens_per_second": 1 / (latency + sum(stage.token for stage in stages)),
        }
        # A group's next step waits for its last to come round, and for the slowest stage.
        batches = [stage.batch for stage in stages]
        period = max(sum(batches) + latency, self._groups * max(batches))
        return estimate, usage.streams / period, 1 - self._groups * np.mean(batches).item() / period


def stage_memory(
    graph: Graph,
    plan: Plan,
    context: int | None,
    streams: int | None,
    prompt_tokens: int | None = None,
) -> list[int]:
    """Each stage's peak above an idle process, once all conversations have `context` tokens.

    Weights that stay mapped from disk count in full. Without `prompt_tokens`, a prompt may fill the
    context.
    """
    costs, stages = CostModel(graph), wire(graph, plan)
    generating = Generating(costs, stages, Usage.of(graph, context, streams, prompt_tokens))
    return [generating.stage(s.index, costs.choices(s.target)[0]).memory_bytes for s in stages]
