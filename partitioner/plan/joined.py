"""What the joined machines have measured of themselves.

The dashboard lists them in its data folder, so that commands on its computer plan for them too.
"""

import json
import math
import os
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import platformdirs

from partitioner.errors import StagecutError, require_version
from partitioner.runtime.files import written_aside
from partitioner.wording import suggest

LIST_VERSION = 1


@dataclass(frozen=True)
class Joined:
    """`memory_bytes` is what stages may have there, those that run now included in it.
    `free_memory_bytes` is what they leave. The link is that to the dashboard's computer, and its
    latency is one way. `processor` is as `profiles.own_processor` names it."""

    name: str
    is_online: bool = False
    cores: int = 1
    memory_bytes: int = 0
    free_memory_bytes: int = 0
    runtimes: list[str] = field(default_factory=list)
    processor: str = ""
    bandwidth_mbps: float | None = None
    latency_ms: float = 0.0

    @property
    def resource(self) -> str:
        """The Ray resource that only its node has."""
        return f"machine:{self.name}"


def data_folder() -> Path:
    chosen = os.environ.get("STAGECUT_DATA_DIR") or platformdirs.user_data_dir("stagecut")
    return Path(chosen).expanduser().absolute()


def folder() -> Path:
    return data_folder() / "machines"


def publish(machines: Iterable[Joined], online_seconds: float | None = None) -> None:
    """Unless it is published again within `online_seconds`, all count as offline."""
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    listed = {"version": LIST_VERSION, "machines": [asdict(machine) for machine in machines]}
    if online_seconds is not None:
        listed["online_until"] = time.time() + online_seconds
    with written_aside(folder() / "machines.json") as aside:
        aside.write_text(json.dumps(listed), encoding="utf-8")


def listed() -> dict[str, Joined]:
    try:
        stored = json.loads((folder() / "machines.json").read_bytes())
    except FileNotFoundError:
        return {}
    require_version("list of machines", stored["version"], LIST_VERSION)
    lapsed = {"is_online": False} if time.time() > stored.get("online_until", math.inf) else {}
    return {machine["name"]: Joined(**machine | lapsed) for machine in stored["machines"]}


def find(name: str) -> Joined:
    machines = listed()
    if name not in machines:
        raise StagecutError(
            "unknown_machine",
            f"No machine named '{name}' has joined.{suggest(name, machines)} Add it on the "
            "Machines page. A command needs the dashboard's computer, and its STAGECUT_DATA_DIR.",
        )
    return machines[name]


def require_online(name: str) -> Joined:
    if not (machine := find(name)).is_online:
        raise StagecutError(
            "machine_offline", f"The machine '{name}' is offline. Run its join line there again."
        )
    return machine
