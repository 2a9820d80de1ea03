"""A user's own target: a built-in one on a described machine, behind a link."""

import math
import re
from dataclasses import asdict, dataclass
from typing import Any

from partitioner import targets
from partitioner.errors import StagecutError
from partitioner.wording import name_some

# Megabits a second and one-way milliseconds: typical figures, not measurements.
LINK_PRESETS: dict[str, tuple[float | None, float]] = {
    "same-machine": (None, 0.0),
    "gigabit": (940.0, 0.2),
    "wifi": (100.0, 3.0),
    "4g": (15.0, 25.0),
}
_SETTINGS = ("threads", "memory", "link", "bandwidth", "latency", "slowdown", "resource")
_UNITS = {"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_WHOLE = ("threads", "memory_limit")
_RANGES = {
    "threads": (1, 1024),
    "memory_limit": (1, 2**60),
    "bandwidth_mbps": (0.001, 1e7),
    "latency_ms": (0, 10_000),
    "slowdown": (1, 1000),
}


@dataclass(frozen=True)
class CustomTarget:
    """The link joins the target to whoever calls the pipeline, and carries all that enters or
    leaves its stage. `slowdown` is how many times slower than this machine it computes.
    `resource` names a Ray resource, and the stage then runs on a node that has it."""

    name: str
    target: str
    threads: int | None = None
    memory_limit: int | None = None
    bandwidth_mbps: float | None = None
    latency_ms: float = 0.0
    slowdown: float = 1.0
    resource: str | None = None

    def __post_init__(self) -> None:
        targets.get(self.target)
        if self.resource is not None and not re.fullmatch(r"[\w.:-]{1,100}", str(self.resource)):
            raise _invalid(
                f"The resource of '{self.name}' may hold letters, digits and . : _ - only."
            )
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if value is None and name not in ("latency_ms", "slowdown"):
                continue
            kind = int if name in _WHOLE else int | float
            if not isinstance(value, kind) or not (math.isfinite(value) and low <= value <= high):
                raise _invalid(f"{name} of '{self.name}' must be a number from {low} to {high:g}.")

    @property
    def is_plain(self) -> bool:
        return self == CustomTarget(self.target, self.target)

    @property
    def is_emulated(self) -> bool:
        return bool(self.bandwidth_mbps or self.latency_ms or self.slowdown != 1)

    @property
    def seconds_per_byte(self) -> float:
        return 8 / (self.bandwidth_mbps * 1e6) if self.bandwidth_mbps else 0.0

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "target"}

    def to_text(self) -> str:
        """What `parse` reads back as the same settings."""
        settings = {
            "threads": self.threads,
            "memory": self.memory_limit,
            "bandwidth": self.bandwidth_mbps,
            "latency": self.latency_ms,
            "slowdown": self.slowdown != 1 and self.slowdown,
            "resource": self.resource,
        }
        return ",".join([self.target, *(f"{k}={v}" for k, v in settings.items() if v)])

    @classmethod
    def from_dict(cls, target: str, settings: Any) -> "CustomTarget":
        try:
            # JSON has one kind of number, and 1e9 is a natural way to write a limit.
            whole = {k: int(v) for k, v in settings.items() if k in _WHOLE and _is_whole(v)}
            return cls(**{**settings, **whole, "name": settings["name"].strip(), "target": target})
        except (TypeError, KeyError, AttributeError):
            known = name_some([*_RANGES, "resource"], 9)
            raise _invalid(f"A custom target has a name, and nothing else but {known}.") from None

    @classmethod
    def parse(cls, text: str) -> "CustomTarget":
        """`litert`, or with settings, `litert,memory=64MB,link=wifi,slowdown=4`."""
        target, *parts = (part.strip() for part in text.split(","))
        written = {key.lower(): value for key, _, value in (p.partition("=") for p in parts)}
        given = {key: value.lower() for key, value in written.items()}
        link = given.get("link", "same-machine").replace("wi-fi", "wifi")
        if set(given) - set(_SETTINGS) or link not in LINK_PRESETS:
            raise _invalid(
                f"'{text}' cannot be read. A target takes {name_some(_SETTINGS, 9)}, and a link is "
                f"one of {name_some([*LINK_PRESETS])}."
            )
        bandwidth, latency = LINK_PRESETS[link]
        size = re.fullmatch(r"([\d.]+) ?([kmg]i?b|b|)", given.get("memory", "1"))
        try:
            return cls(
                text,
                target,
                int(given["threads"]) if "threads" in given else None,
                int(float(size[1]) * _UNITS[size[2]]) if "memory" in given else None,  # type: ignore[index]
                float(given["bandwidth"]) if "bandwidth" in given else bandwidth,
                float(given.get("latency", latency)),
                float(given.get("slowdown", 1)),
                written.get("resource"),
            )
        except (ValueError, TypeError):
            raise _invalid(
                f"'{text}' has a bad number. Write it like memory=64MB,threads=2."
            ) from None


def as_custom(target: "str | CustomTarget") -> CustomTarget:
    return target if isinstance(target, CustomTarget) else CustomTarget.parse(target)


def _is_whole(value: Any) -> bool:
    return isinstance(value, float) and value.is_integer()


def _invalid(detail: str) -> StagecutError:
    return StagecutError("invalid_target", detail)
