"""Where a stage runs: this machine, a joined one, a node of a cluster, or an emulated one."""

import math
import re
from dataclasses import dataclass
from typing import NotRequired

from typing_extensions import TypedDict

from partitioner.errors import StagecutError

# Megabits a second and one-way milliseconds: typical figures, not measurements.
LINK_PRESETS: dict[str, tuple[float | None, float]] = {
    "same-machine": (None, 0.0),
    "gigabit": (940.0, 0.2),
    "wifi": (100.0, 3.0),
    "4g": (15.0, 25.0),
}

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}"
WHOLE = ("threads", "memory_limit")
RANGES = {
    "threads": (1, 1024),
    "memory_limit": (1, 2**60),
    "bandwidth_mbps": (0.001, 1e7),
    "latency_ms": (0, 10_000),
    "slowdown": (1, 1000),
}


class MachineDict(TypedDict):
    name: str
    threads: int | None
    memory_limit: int | None
    bandwidth_mbps: float | None
    latency_ms: float
    slowdown: float
    resource: NotRequired[str | None]
    machine_name: NotRequired[str | None]


@dataclass(frozen=True)
class Machine:
    """The link joins it to whoever calls the pipeline, and carries all that enters or leaves its
    stage. `slowdown` is how many times slower than this machine it computes. `resource` names a
    Ray resource, and the stage then runs on a node that has it. With a `machine_name` it runs on
    that joined machine, whose link and speed are measured."""

    name: str = ""
    threads: int | None = None
    memory_limit: int | None = None
    bandwidth_mbps: float | None = None
    latency_ms: float = 0.0
    slowdown: float = 1.0
    resource: str | None = None
    machine_name: str | None = None

    def __post_init__(self) -> None:
        if self.resource is not None and not re.fullmatch(r"[\w.:-]{1,100}", str(self.resource)):
            raise invalid_target(
                f"The resource of '{self.name}' may hold letters, digits and . : _ - only."
            )
        for name, (low, high) in RANGES.items():
            value = getattr(self, name)
            if value is None and name not in ("latency_ms", "slowdown"):
                continue
            kind = int if name in WHOLE else int | float
            if not isinstance(value, kind) or not (math.isfinite(value) and low <= value <= high):
                raise invalid_target(f"`{name}` of '{self.name}' must be {_wanted(name, value)}.")
        if self.machine_name is not None:
            self._check_joined()

    def _check_joined(self) -> None:
        if not (
            isinstance(self.machine_name, str) and re.fullmatch(NAME_PATTERN, self.machine_name)
        ):
            raise invalid_target(
                f"The machine of '{self.name}' must be named with letters, digits and . _ - only."
            )
        if self.is_emulated or self.resource:
            raise invalid_target(
                f"'{self.name}' runs on the machine '{self.machine_name}', whose link and speed "
                "are measured. Leave out its link, slowdown and resource."
            )

    @property
    def is_remote(self) -> bool:
        return bool(self.machine_name or self.resource)

    @property
    def is_emulated(self) -> bool:
        return bool(self.bandwidth_mbps or self.latency_ms or self.slowdown != 1)

    @property
    def seconds_per_byte(self) -> float:
        return 8 / (self.bandwidth_mbps * 1e6) if self.bandwidth_mbps else 0.0


THIS_MACHINE = Machine()


def _wanted(name: str, given: object) -> str:
    low, high = RANGES[name]
    if name != "memory_limit":
        return f"a {'whole ' if name in WHOLE else ''}number from {low} to {high:,.0f}"
    # Forms, flags and the API each take memory in another unit, so no bound is named.
    if not isinstance(given, int):
        return "a whole number of bytes"
    return f"{'above 0' if given < low else 'smaller'}. For no limit, give none"


def invalid_target(detail: str) -> StagecutError:
    return StagecutError("invalid_target", detail)
