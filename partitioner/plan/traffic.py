"""What each split of a plan would send in each coding, beside the compressed input."""

from collections.abc import Sequence

from typing_extensions import TypedDict

from partitioner.graph.graph import Graph
from partitioner.plan.rival import CompressedInput, compressed_input
from partitioner.plan.sending import Coding, link_mbps, sent_share, why_exact
from partitioner.plan.wiring import WiredStage


class SplitChoices(TypedDict):
    """Bytes on the link. `reasons` say why a tensor stays exact in the coding that is chosen."""

    exact: int
    float16: int
    int8: int
    reasons: dict[str, str]


class Traffic(TypedDict):
    splits: list[SplitChoices]
    compressed_input: CompressedInput | None


def estimate_traffic(graph: Graph, stages: Sequence[WiredStage]) -> Traffic:
    splits = [_choices(graph, stages, stage) for stage in stages[:-1]]
    chosen = [own[stage.transfer or "exact"] for own, stage in zip(splits, stages, strict=False)]
    return {"splits": splits, "compressed_input": compressed_input(graph, stages, chosen)}


def _choices(graph: Graph, stages: Sequence[WiredStage], own: WiredStage) -> SplitChoices:
    """A tensor that passes several splits stays as the first has coded it."""
    read = {key for later in stages[own.index + 1 :] for key in later.inputs}

    def sent(stage: WiredStage, coding: Coding | None) -> float:
        mbps = link_mbps(stage.machine, stages[stage.index + 1].machine)
        keys = read.intersection(stage.outputs)
        return sum(graph.tensors[k].nbytes * sent_share(graph, k, coding, mbps) for k in keys)

    passing = sum(sent(stage, stage.transfer) for stage in stages[: own.index])
    reasons = {key: own.transfer and why_exact(graph, key, own.transfer) for key in own.outputs}
    return {
        "exact": round(passing + sent(own, None)),
        "float16": round(passing + sent(own, "float16")),
        "int8": round(passing + sent(own, "int8")),
        "reasons": {key: reason for key, reason in reasons.items() if reason and key in read},
    }
