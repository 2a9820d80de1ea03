"""What every format provides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from numpy.typing import NDArray

from partitioner.errors import StagecutError, summarise
from partitioner.graph.graph import Graph, Tensor
from partitioner.plan.wiring import WiredStage

Arrays = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Source:
    """A model's files, and the choices that reading them takes.

    `samples` are the user's own inputs. They give the shapes that `input_shapes` leaves out, and
    the types that only running the model can tell.
    """

    path: Path
    name: str
    weights: Path | None = None
    input_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    signature: str | None = None
    outputs: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    samples: Arrays | None = None


class Piece(Protocol):
    """One stage as a model of its own. Inputs and outputs keep the order of its wiring."""

    @property
    def format(self) -> str: ...

    def save(self, stem: Path) -> Path:
        """Write the piece in its own format, adding the suffix."""


@runtime_checkable
class TensorFlowPiece(Protocol):
    """A piece that converters can trace."""

    @property
    def inputs(self) -> Sequence[Tensor]: ...

    @property
    def outputs(self) -> Sequence[Tensor]: ...

    def __call__(self, *inputs: Any) -> list[Any]: ...


class OpenModel(Protocol):
    """A model in memory. It exists only in child processes."""

    @property
    def graph(self) -> Graph: ...

    @property
    def reference(self) -> str:
        """What `run_original` runs, in words for the verification report."""

    def run_original(self, feeds: Arrays) -> Arrays:
        """The model's outputs from the untouched file, loaded as its users load it."""

    def evaluate(self, feeds: Arrays, tensors: Sequence[str]) -> Arrays:
        """Any tensors of one run of the unsplit model, by id. Asking for them may undo fusions."""

    def cut(self, stage: WiredStage) -> Piece: ...


def damaged(name: str, kind: str, cause: BaseException | str) -> StagecutError:
    reason = cause if isinstance(cause, str) else summarise(cause, 200)
    return StagecutError(
        "corrupt_file",
        f"'{name}' looks like {kind}, but it is truncated or corrupt: {reason.rstrip('.')}. "
        "Download or save it again.",
    )


def unsafe(name: str, reason: str) -> StagecutError:
    return StagecutError(
        "unsafe_file",
        f"'{name}' was refused because {reason}. Save the model as one self-contained file.",
    )
