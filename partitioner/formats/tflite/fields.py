"""The fields of the TFLite schema that hold an index, and those that it does not have yet."""

import copy
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, Literal

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

Kind = Literal["tensor", "subgraph", "buffer", "code"]

# What each field points into, for the tables of an operator or a tensor. A negative index is none.
REFERENCES: dict[str, dict[str, Kind]] = {
    "Tensor": {"buffer": "buffer"},
    "BlockwiseQuantization": {"scales": "tensor", "zeroPoints": "tensor"},
    "MultiAxisQuantization": {"scales": "tensor", "zeroPoints": "tensor"},
    "Operator": {
        "opcodeIndex": "code",
        "inputs": "tensor",
        "outputs": "tensor",
        "intermediates": "tensor",
    },
    "CallOptions": {"subgraph": "subgraph"},
    "CallOnceOptions": {"initSubgraphIndex": "subgraph"},
    "IfOptions": {"thenSubgraphIndex": "subgraph", "elseSubgraphIndex": "subgraph"},
    "WhileOptions": {"condSubgraphIndex": "subgraph", "bodySubgraphIndex": "subgraph"},
    "StableHLOCompositeOptions": {"decompositionSubgraphIndex": "subgraph"},
    "StablehloCaseOptions": {"branchSubgraphIndices": "subgraph"},
    "StablehloCustomCallOptions": {"calledComputations": "subgraph"},
    "StablehloReduceOptions": {"bodySubgraphIndex": "subgraph"},
    "StablehloReduceWindowOptions": {"bodySubgraphIndex": "subgraph"},
    "StablehloScatterOptions": {"updateComputationSubgraphIndex": "subgraph"},
    "StablehloSortOptions": {"comparatorSubgraphIndex": "subgraph"},
    "StablehloWhileOptions": {"condSubgraphIndex": "subgraph", "bodySubgraphIndex": "subgraph"},
}


def indices(values: Any) -> list[int]:
    return [] if values is None else [int(value) for value in values]


def renumbered(table: Any, renumber: Callable[[Kind, int], int]) -> Any:
    """A copy of an operator or a tensor, with a new value for each index that it holds."""

    def new(kind: Kind, index: int) -> int:
        return index if index < 0 else renumber(kind, index)

    result, kinds = copy.copy(table), REFERENCES.get(_table_name(table), {})
    for field, value in vars(table).items():
        if _is_table(value):
            setattr(result, field, renumbered(value, renumber))
        elif field in kinds and isinstance(value, np.ndarray | list):
            setattr(result, field, [new(kinds[field], index) for index in indices(value)])
        elif field in kinds and value is not None:
            setattr(result, field, new(kinds[field], value))
    return result


def referred(table: Any, wanted: Kind) -> set[int]:
    """The indices of one kind that an operator or a tensor holds."""
    found = set()

    def note(kind: Kind, index: int) -> int:
        if kind == wanted:
            found.add(index)
        return index

    renumbered(table, note)
    return found


def newer_tables(table: Any, stored: Any) -> Iterator[str]:
    """The tables that lost something when `stored` was unpacked into `table`.

    A flatbuffer does not describe itself, so a field that the schema lacks cannot be copied.
    """
    name = _table_name(table)
    if isinstance(stored, flatbuffers.Table):  # the member of a union
        stored = _as_table(name, stored)
    if _has_slot_from(stored._tab, _slot_count(name)):
        yield name
    for field, value in vars(table).items():
        read = getattr(stored, field[0].upper() + field[1:])
        if _is_table(value):
            yield from newer_tables(value, read())
        elif isinstance(value, list) and value and _is_table(value[0]):
            for index, item in enumerate(value):
                yield from newer_tables(item, read(index))
        elif value is None and vars(table).get(f"{field}Type") and read() is not None:
            yield name  # a union holds a table of an unknown kind


def _is_table(value: Any) -> bool:
    return hasattr(value, "Pack")


def _table_name(table: Any) -> str:
    return type(table).__name__.removesuffix("T")


def _as_table(name: str, place: Any) -> Any:
    table = getattr(schema, name)()
    table.Init(place.Bytes, place.Pos)
    return table


@cache
def _slot_count(name: str) -> int:
    """Deprecated fields keep their slots, so the fields of the object would count too few."""
    builder = flatbuffers.Builder(0)
    getattr(schema, f"{name}Start")(builder)
    return len(builder.current_vtable)


def _has_slot_from(place: Any, first: int) -> bool:
    """A vtable holds its own size, its table's size, and two bytes for each slot."""
    numbers = flatbuffers.number_types
    vtable = place.Pos - place.Get(numbers.SOffsetTFlags, place.Pos)
    size = place.Get(numbers.VOffsetTFlags, vtable)
    return any(place.Offset(entry) for entry in range(4 + 2 * first, size, 2))
