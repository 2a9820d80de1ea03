"""Models of two graphs, an encoder and a decoder, in files as optimum names them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import TypeVar

from partitioner.errors import StagecutError
from partitioner.formats.archives import child_named
from partitioner.formats.base import Found
from partitioner.wording import name_some, setting

_Path = TypeVar("_Path", bound=PurePath)

GRAPHS = ("encoder", "decoder")


def file_of(graph: str) -> str:
    return f"{graph}_model.onnx"


def pair_among(models: Sequence[_Path]) -> list[_Path]:
    """The two, if all the others are variants of them: with caches, or quantised."""
    pair = [path for graph in GRAPHS for path in models if path.name.lower() == file_of(graph)]
    is_pair = len(pair) == len({path.name.lower() for path in pair}) == len(GRAPHS)
    is_one_model = all(path.name.lower().startswith(GRAPHS) for path in models)
    return pair if is_pair and is_one_model and pair[0].parent == pair[1].parent else []


def with_graph(found: Found, signature: str | None) -> Found:
    if not found.graphs:
        return found
    graph = signature or found.graphs[0]
    if graph not in found.graphs:
        raise StagecutError(
            "signature_needed",
            f"The model has no graph '{graph}'. Choose among {name_some(found.graphs)}.",
        )
    folder = found.path.parent
    return replace(found, path=child_named(folder, file_of(graph)) or folder / file_of(graph))


def choice_note(found: Found, signature: str | None) -> str | None:
    if signature or not found.graphs:
        return None
    first, other = found.graphs
    return f"This is the model's {first}. For its {other}, give {setting('signature', other)}."
