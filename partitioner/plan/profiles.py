"""Measured times for a graph's nodes, and the folder that keeps them."""

import contextlib
import functools
import hashlib
import json
import os
import platform
import uuid
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path

import platformdirs

from partitioner.graph.graph import Graph

PROFILE_VERSION = 1


@dataclass(frozen=True)
class Profile:
    """Seconds for a batch on one core, while the other cores are busy too.

    `forward` and `backward` follow `Graph.operations`. `seconds_per_byte` is the runtime's own
    price for tensors that enter or leave a stage. `parallel_share` is the part of the work that
    more threads speed up. A target that cannot run the model has only a `failure`.
    """

    forward: list[float]
    backward: list[float] | None = None
    call_seconds: float = 0.0
    seconds_per_byte: float = 0.0
    parallel_share: float = 0.0
    segments: int = 0
    total: float = 0.0
    failure: str | None = None


@functools.cache
def _processor() -> str:
    """Not the host's name: a web server must find what its workers measured."""
    with contextlib.suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        return next(line for line in lines if line.startswith("model name"))
    return platform.machine()


def _path(graph: Graph, target: str, batch_size: int, training: bool) -> Path:
    """Times depend on the graph and the machine, and not on the values of the weights."""
    folder = os.environ.get("STAGECUT_CACHE_DIR") or platformdirs.user_cache_dir("stagecut")
    key = [PROFILE_VERSION, graph.digest, target, batch_size, training, _processor()]
    return Path(folder) / "profiles" / f"{hashlib.sha256(repr(key).encode()).hexdigest()}.json"


def find(graph: Graph, target: str, batch_size: int, training: bool) -> Profile | None:
    path = _path(graph, target, batch_size, training)
    try:
        return _read(path, path.stat().st_mtime_ns)
    except (OSError, ValueError, TypeError):
        return None


@lru_cache(maxsize=64)
def _read(path: Path, _modified: int) -> Profile:
    return Profile(**json.loads(path.read_bytes()))


def keep(graph: Graph, target: str, batch_size: int, training: bool, profile: Profile) -> None:
    path = _path(graph, target, batch_size, training)
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(uuid.uuid4().hex)
    aside.write_text(json.dumps(asdict(profile)))
    aside.replace(path)
