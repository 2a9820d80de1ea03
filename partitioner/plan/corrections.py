"""What finished benchmarks have shown of a graph's estimated times."""

import json
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path

from partitioner.graph.graph import Graph
from partitioner.plan import profiles

CORRECTION_VERSION = 1


@dataclass(frozen=True)
class Correction:
    """Factors on the time of each of `Graph.operations`, and on a call with its copies."""

    nodes: list[float]
    call: float


def _path(graph: Graph, runtime: str, batch_size: int, machine_name: str | None) -> Path:
    profile = profiles.path_of(graph, runtime, batch_size, False, machine_name)
    return profiles.corrections_of(profile)


def by_threads(
    graph: Graph, runtime: str, batch_size: int, machine_name: str | None
) -> dict[int, Correction]:
    path = _path(graph, runtime, batch_size, machine_name)
    try:
        return _read(path, path.stat().st_mtime_ns).get(_purpose(graph), {})
    except (OSError, ValueError, TypeError, KeyError):
        return {}


def _purpose(graph: Graph) -> str:
    """A language model that is fed its caches has the same profile as one that generates."""
    return "generating" if graph.decoder else "called"


@lru_cache(maxsize=64)
def _read(path: Path, _modified: int) -> dict[str, dict[int, Correction]]:
    stored = json.loads(path.read_bytes())
    if stored["version"] != CORRECTION_VERSION:
        return {}
    found = {int(threads): Correction(**each) for threads, each in stored["by_threads"].items()}
    return {stored["purpose"]: found}


def keep(
    graph: Graph,
    runtime: str,
    batch_size: int,
    machine_name: str | None,
    threads: int,
    correction: Correction,
) -> None:
    found = {**by_threads(graph, runtime, batch_size, machine_name), threads: correction}
    stored = {
        "version": CORRECTION_VERSION,
        "purpose": _purpose(graph),
        "by_threads": {count: asdict(each) for count, each in found.items()},
    }
    if machine_name is None:
        profiles.register_processor()
    profiles.write(_path(graph, runtime, batch_size, machine_name), json.dumps(stored))
