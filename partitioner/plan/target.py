"""A stage's target: a runtime on a machine, as plans store it and as `--target` spells it."""

import re
from dataclasses import dataclass
from typing import Any, cast

from partitioner.plan import runtimes
from partitioner.plan.machine import (
    LINK_PRESETS,
    RANGES,
    THIS_MACHINE,
    WHOLE,
    Machine,
    MachineDict,
    invalid_target,
)
from partitioner.wording import name_some

_SETTINGS = ("threads", "memory", "link", "bandwidth", "latency", "slowdown", "resource", "machine")
# What `--target` calls each field of a machine.
SETTING_NAMES = {
    "threads": "threads",
    "memory_limit": "memory",
    "bandwidth_mbps": "bandwidth",
    "latency_ms": "latency",
    "slowdown": "slowdown",
    "resource": "resource",
    "machine_name": "machine",
}
_UNITS = {"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2**10, "mib": 2**20, "gib": 2**30}


@dataclass(frozen=True)
class CustomTarget:
    """`target` names the runtime. The other fields are those of its `Machine`."""

    name: str
    target: str
    threads: int | None = None
    memory_limit: int | None = None
    bandwidth_mbps: float | None = None
    latency_ms: float = 0.0
    slowdown: float = 1.0
    resource: str | None = None
    machine_name: str | None = None

    def __post_init__(self) -> None:
        # Each refuses what is wrong with its part.
        _ = self.runtime, self.machine

    @classmethod
    def of(cls, runtime: str, machine: Machine) -> "CustomTarget":
        return cls(**{**vars(machine), "name": machine.name or runtime, "target": runtime})

    @property
    def runtime(self) -> runtimes.Runtime:
        return runtimes.get(self.target)

    @property
    def machine(self) -> Machine:
        return Machine(**self.to_dict())

    @property
    def is_plain(self) -> bool:
        return self == CustomTarget(self.target, self.target)

    @property
    def is_emulated(self) -> bool:
        return self.machine.is_emulated

    @property
    def seconds_per_byte(self) -> float:
        return self.machine.seconds_per_byte

    def to_dict(self) -> MachineDict:
        left_out = ("target",) if self.machine_name is not None else ("target", "machine_name")
        return cast(MachineDict, {k: v for k, v in vars(self).items() if k not in left_out})

    def to_text(self) -> str:
        """What `parse` reads back as the same settings."""
        fields = (key for key in SETTING_NAMES if getattr(self, key) != getattr(THIS_MACHINE, key))
        settings = (f"{SETTING_NAMES[key]}={getattr(self, key)}" for key in fields)
        return ",".join([self.target, *settings])

    @classmethod
    def from_dict(cls, target: str, settings: Any) -> "CustomTarget":
        try:
            # JSON has one kind of number, and 1e9 is a natural way to write a limit.
            whole = {k: int(v) for k, v in settings.items() if k in WHOLE and _is_whole(v)}
            return cls(**{**settings, **whole, "name": settings["name"].strip(), "target": target})
        except (TypeError, KeyError, AttributeError):
            known = name_some([*RANGES, "resource", "machine_name"], 9)
            raise invalid_target(
                f"A custom target has a name, and nothing else but {known}."
            ) from None

    @classmethod
    def parse(cls, text: str) -> "CustomTarget":
        """`litert`, or with settings, `litert,memory=64MB,link=wifi,slowdown=4`."""
        runtime, *parts = (part.strip() for part in text.split(","))
        written = {key.lower(): value for key, _, value in (p.partition("=") for p in parts)}
        given = {key: value.lower() for key, value in written.items()}
        link = given.get("link", "same-machine").replace("wi-fi", "wifi")
        if set(given) - set(_SETTINGS) or link not in LINK_PRESETS:
            raise invalid_target(
                f"'{text}' cannot be read. A target takes {name_some(_SETTINGS, 9)}, and a link is "
                f"one of {name_some([*LINK_PRESETS])}."
            )
        bandwidth, latency = LINK_PRESETS[link]
        try:
            return cls(
                text,
                runtime,
                threads=int(given["threads"]) if "threads" in given else None,
                memory_limit=_size_in_bytes(given["memory"]) if "memory" in given else None,
                bandwidth_mbps=float(given["bandwidth"]) if "bandwidth" in given else bandwidth,
                latency_ms=float(given.get("latency", latency)),
                slowdown=float(given.get("slowdown", 1)),
                resource=written.get("resource"),
                machine_name=written.get("machine"),
            )
        except ValueError:
            raise invalid_target(
                f"'{text}' has a bad number. Write it like memory=64MB,threads=2."
            ) from None


def _size_in_bytes(text: str) -> int:
    size = re.fullmatch(r"([\d.]+) ?([kmg]i?b|b|)", text)
    if size is None:
        raise ValueError(text)
    return int(float(size[1]) * _UNITS[size[2]])


def _is_whole(value: Any) -> bool:
    return isinstance(value, float) and value.is_integer()
