"""A graph as either of the two containers yields it."""

from dataclasses import dataclass
from typing import Any

from partitioner.formats.tfgraph.original import Original
from partitioner.graph.graph import Blocker, Port


@dataclass(frozen=True)
class Loaded:
    """A graph that has blockers has no `original`, since none of it may run."""

    graph_def: Any
    inputs: list[Port]
    outputs: list[Port]
    blockers: list[Blocker]
    original: Original | None
    signatures: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
