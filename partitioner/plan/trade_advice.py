"""What a comparison of cuts comes to, in sentences."""

from typing import TYPE_CHECKING, Literal

from partitioner.plan.costs import CostModel
from partitioner.plan.machine import Machine
from partitioner.wording import figure, name_some

if TYPE_CHECKING:
    from partitioner.plan.trade import CutComparison, TradeFigures

Objective = Literal["latency", "throughput"]
# Estimates cannot tell smaller differences.
_CLEARLY = 1.02


def speed(figures: "TradeFigures", objective: Objective) -> float:
    return 1 / figures["latency_ms"] if objective == "latency" else figures["throughput"]


def is_usable(figures: "TradeFigures") -> bool:
    return not figures["over_memory"] and not figures["cannot_run"]


def unsplit_names(comparison: "CutComparison") -> tuple[str, str]:
    """Of the two ways without the split."""
    split = comparison["split"]
    if split > 1 or comparison["all_on_device"]["others_ms"]:
        return f"both on stage {split}'s machine", f"both on stage {split + 1}'s machine"
    return "all on the device", "sending the input"


def advice_on(comparison: "CutComparison", objective: Objective) -> str:
    def said(figures: "TradeFigures") -> str:
        if objective == "latency":
            return f"{figure(figures['latency_ms'])} ms"
        return f"{figure(figures['throughput'])} {comparison['unit']}s/s"

    if (index := comparison["best"][objective]) is None:
        if all(cut["over_memory"] for cut in comparison["cuts"]):
            return "No cut fits in memory. Add a stage, or choose a target with fewer bits."
        return "No cut both fits and runs on these targets. Choose another target."
    best = comparison["cuts"][index]
    aim = "Lowest latency" if objective == "latency" else "Highest throughput"
    found = f"{aim}: {said(best)}, after {name_some(best['after'], 2)}."
    ways = comparison["all_on_device"], comparison["all_on_server"]
    named = zip(unsplit_names(comparison), ways, strict=True)
    rivals = [(name, way) for name, way in named if is_usable(way)]
    if not rivals:
        return f"{found} Neither machine can take both stages."
    name, rival = max(rivals, key=lambda pair: speed(pair[1], objective))
    gain = speed(best, objective) / speed(rival, objective)
    if gain > _CLEARLY:
        return f"{found} That beats {name} ({said(rival)})."
    if gain < 1 / _CLEARLY:
        return f"{found} But {name} is faster ({said(rival)})."
    return f"{found} That is about the same as {name} ({said(rival)})."


def notes_on(costs: CostModel, split: int, device: Machine, server: Machine) -> list[str]:
    if not any(end.bandwidth_mbps or end.machine_name for end in (device, server)):
        return [f"No link is set, so sending is nearly free. Give stage {split + 1}'s target one."]
    # In training a stage reads its own data, and a language model's input is a token.
    if split == 1 and device.bandwidth_mbps and not (costs.training or costs.graph.decoder):
        return [
            "Stage 1 has a link, so the input first travels to it. For a device that has its own "
            "input, set the link on stage 2 alone."
        ]
    return []
