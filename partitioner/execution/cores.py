"""Which cores each stage gets."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any


def share_cores(
    loads: Sequence[float], cores: Sequence[int], wanted: Sequence[int | None] = ()
) -> list[list[int]]:
    """Spare cores go to the busiest stages, up to what each has `wanted`.

    With too few cores, the lightest stages share one.
    """
    if len(loads) <= len(cores):
        counts = [1] * len(loads)
        limits = [limit or len(cores) for limit in wanted or [None] * len(loads)]
        for _ in range(len(cores) - len(loads)):
            if open_to_more := [i for i in range(len(loads)) if counts[i] < limits[i]]:
                counts[max(open_to_more, key=lambda i: loads[i] / counts[i])] += 1
        remaining = iter(cores)
        return [[next(remaining) for _ in range(count)] for count in counts]
    carried = dict.fromkeys(cores, 0.0)
    shares: list[list[int]] = [[] for _ in loads]
    for index in sorted(range(len(loads)), key=lambda i: -loads[i]):
        core = min(carried, key=carried.__getitem__)
        carried[core] += loads[index]
        shares[index] = [core]
    return shares


def cores_of(process: Mapping[str, Any]) -> list[tuple[str | None, int]]:
    """The cores that a finished process ran on, told apart from those of other machines."""
    return [(process.get("machine"), core) for core in process["cores"]]


def period(loads: Sequence[float], shares: Sequence[Sequence[Hashable]]) -> float:
    """The time of the busiest core, if a stage's work spreads evenly over its cores."""
    carried: dict[Hashable, float] = {}
    for load, share in zip(loads, shares, strict=True):
        for core in share:
            carried[core] = carried.get(core, 0.0) + load / len(share)
    return max(carried.values())
