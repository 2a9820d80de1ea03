"""Measured times for a graph's nodes, and the folder that keeps them."""

import contextlib
import hashlib
import json
import platform
import uuid
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Literal

from partitioner.files import cache_root
from partitioner.graph.graph import Graph
from partitioner.plan import joined

PROFILE_VERSION = 1
# What was timed. A runtime that `auto` dropped early was timed only whole.
Method = Literal["segments", "operators", "whole"]


@dataclass(frozen=True)
class Profile:
    """Seconds for a batch on one core, while the other cores are busy too.

    `forward` and `backward` follow `Graph.operations`. `seconds_per_byte` is the runtime's own
    price for tensors that enter or leave a stage. `parallel_share` is the part of the work that
    more threads speed up. A runtime that cannot run the model has only a `failure`.
    A language model's prompt took `arithmetic_scale` times its rough estimate.
    Where the model was not timed whole, `timed_segments` of its `segments` stood for all.
    A `disturbance` says what else was at work meanwhile.
    """

    forward: list[float]
    backward: list[float] | None = None
    call_seconds: float = 0.0
    seconds_per_byte: float = 0.0
    parallel_share: float = 0.0
    segments: int = 0
    total: float = 0.0
    failure: str | None = None
    arithmetic_scale: float = 1.0
    timed_segments: int | None = None
    method: Method = "segments"
    disturbance: str | None = None


_measured_on: ContextVar[str | None] = ContextVar("the processor of profiles", default=None)


@cache
def own_processor() -> str:
    """Not the host's name: workers on the same hardware share their profiles."""
    with contextlib.suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        return next(line for line in lines if line.startswith("model name"))
    return platform.machine()


def processor_label(processor: str) -> str:
    return " ".join(processor.split(":", 1)[-1].split())


def register_processor() -> None:
    """A profile's name is a digest, so other machines need a list of the processors to look for."""
    write(_folder() / "processors" / _digest(own_processor()), own_processor())


def known_processors() -> list[str]:
    """This machine's, and those of all that share its cache folder."""
    registered = (path.read_text() for path in (_folder() / "processors").glob("[!.]*"))
    return sorted({own_processor(), *registered})


def best_measured(graph: Graph, runtimes: Collection[str], batch_size: int, training: bool) -> str:
    """The processor that has profiled most of the runtimes, and of several, the latest to do so.
    Without any profile, one that has run a benchmark."""

    def coverage(processor: str) -> tuple[int, int, bool]:
        with measured_on(processor):
            found = {name: find(graph, name, batch_size, training) for name in runtimes}
            usable = [name for name, profile in found.items() if profile and not profile.failure]
            paths = {name: path_of(graph, name, batch_size, training) for name in runtimes}
        latest = max((paths[name].stat().st_mtime_ns for name in usable), default=0)
        return len(usable), latest, any(corrections_of(path).exists() for path in paths.values())

    return max(known_processors(), key=coverage)


@contextlib.contextmanager
def measured_on(processor: str) -> Iterator[None]:
    """For estimating work that another machine will do: its profiles are found, and not ours."""
    token = _measured_on.set(processor)
    try:
        yield
    finally:
        _measured_on.reset(token)


def _folder() -> Path:
    return cache_root() / "profiles"


def _digest(key: object) -> str:
    return hashlib.sha256(repr(key).encode()).hexdigest()


def path_of(
    graph: Graph, runtime: str, batch_size: int, training: bool, machine_name: str | None = None
) -> Path:
    """Times depend on the graph and the machine, and not on the values of the weights."""
    processor: object = _measured_on.get() or own_processor()
    if machine_name is not None:
        # Two with one processor may differ in all else, and a name may pass to another computer.
        machine = joined.listed().get(machine_name)
        processor = (machine_name, machine and machine.processor)
    batch_size = 1 if graph.decoder else batch_size  # its estimates scale one conversation's step
    key = [PROFILE_VERSION, graph.digest, runtime, batch_size, training, processor]
    key += [graph.sample_kind] if graph.sample_kind == "real" else []
    # A name means something only to its dashboard, which so shares these with its commands.
    folder = _folder() if machine_name is None else joined.folder() / "profiles"
    return folder / f"{_digest(key)}.json"


def find(
    graph: Graph, runtime: str, batch_size: int, training: bool, machine_name: str | None = None
) -> Profile | None:
    """With a `machine_name`, only what that joined machine has measured."""
    path = path_of(graph, runtime, batch_size, training, machine_name)
    try:
        return _read(path, path.stat().st_mtime_ns)
    except (OSError, ValueError, TypeError):
        return None


@lru_cache(maxsize=64)
def _read(path: Path, _modified: int) -> Profile:
    return Profile(**json.loads(path.read_bytes()))


def keep(
    graph: Graph,
    runtime: str,
    batch_size: int,
    training: bool,
    profile: Profile,
    machine_name: str | None = None,
) -> None:
    if machine_name is None:
        register_processor()
    path = path_of(graph, runtime, batch_size, training, machine_name)
    write(path, json.dumps(asdict(profile)))
    corrections_of(path).unlink(missing_ok=True)  # they were of the times that this replaces


def corrections_of(profile: Path) -> Path:
    return profile.with_suffix(".corrections.json")


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{uuid.uuid4().hex}")
    aside.write_text(text)
    aside.replace(path)
