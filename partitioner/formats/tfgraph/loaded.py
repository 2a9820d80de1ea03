"""A graph as either of the two containers yields it."""

from dataclasses import dataclass
from typing import Any

from partitioner.graph.graph import Blocker, Port


@dataclass(frozen=True)
class Loaded:
    graph_def: Any
    inputs: list[Port]
    outputs: list[Port]
    blockers: list[Blocker]
    signatures: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
