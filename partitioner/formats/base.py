"""What every format provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from partitioner.errors import StagecutError, summarise
from partitioner.graph.graph import Graph, Tensor
from partitioner.graph.processing import Processing
from partitioner.graph.traits import TRAITS, Traits
from partitioner.plan.wiring import WiredStage

Arrays = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Found:
    """A model's format, and where its files lie once they are unpacked.

    `stamp` is that of the source when it was unpacked. `folders` are those that it came in, from
    the outside in. If it was `converted` from a checkpoint, the last of them holds the result.
    `graphs` name the graphs of a model that has several, such as an encoder and a decoder.
    """

    format: str
    path: Path
    weights: Path | None = None
    note: str | None = None
    stamp: tuple[int, ...] = ()
    folders: tuple[Path, ...] = ()
    converted: bool = False
    graphs: tuple[str, ...] = ()


class Holder(NamedTuple):
    """The rows on a server that a model's files belong to, and all that is cached from them."""

    account: int
    model: int


@dataclass(frozen=True)
class Source:
    """A model's files, and the choices that reading them takes.

    `samples` are the user's own inputs. They give the shapes that `input_shapes` leaves out, and
    the types that only running the model can tell. `dims` are sizes by their names. `notes` say
    where the files came from.
    """

    path: Path
    name: str
    weights: Path | None = None
    input_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    signature: str | None = None
    outputs: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    samples: Arrays | None = None
    found: Found | None = None
    dims: dict[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    # For a model whose stored graph and plans go by the file's own names for its nodes.
    keeps_node_names: bool = False
    # The output that is fed back into each of some inputs, by their names.
    state: dict[str, str] = field(default_factory=dict)
    # False for a model whose stored graph has its caches as plain inputs.
    finds_caches: bool = True
    holder: Holder | None = None

    def stamp(self) -> tuple[int, ...]:
        """Changes when one of its files is saved again."""
        given = [path for path in (self.path, self.weights) if path]
        files = [file for path in given for file in (path, *path.rglob("*")) if file.is_file()]
        return tuple(n for s in map(Path.stat, files) for n in (s.st_size, s.st_ino, s.st_ctime_ns))


class Piece(ABC):
    """One stage as a model of its own. Inputs and outputs keep the order of its wiring."""

    notes: tuple[str, ...] = ()
    # Whether its own engine's option `frugal`, which saves memory, leaves its results as they are.
    runs_frugally: bool = False

    @abstractmethod
    def save(self, stem: Path) -> Path:
        """Write the piece in its own format, adding the suffix."""


class TensorFlowPiece(Piece):
    """A piece that converters can trace."""

    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]

    @abstractmethod
    def __call__(self, *inputs: Any) -> list[Any]: ...

    @property
    def saved_ports(self) -> dict[str, list[str]]:
        """The names of its `inputs` and `outputs`, where its file does not list them."""
        return {}

    def computing_in(self, precision: str) -> AbstractContextManager[None]:
        """Within this, it is saved with mixed precision, if it has that."""
        return nullcontext()


class OpenModel(Protocol):
    """A model in memory. It exists only in child processes."""

    graph: Graph

    @property
    def reference(self) -> str:
        """What `run_original` runs, in words for the verification report."""

    def run_original(self, feeds: Arrays) -> Arrays:
        """The model's outputs from the untouched file, loaded as its users load it."""

    def evaluate(self, feeds: Arrays, tensors: Sequence[str]) -> Arrays:
        """Any tensors of one run of the unsplit model, by id. Asking for them may undo fusions."""

    def cut(self, stage: WiredStage) -> Piece: ...


@dataclass(frozen=True)
class Described:
    """What a model's files say of its processing. `tokenizer` is the text of a tokenizer.json."""

    processing: Processing = field(default_factory=Processing)
    tokenizer: str | None = None
    notes: tuple[str, ...] = ()


class Format(Traits, ABC):
    """How the models of one format are recognised and opened. Only `open` may load a framework."""

    # Its kinds of file, each with a pattern for the first bytes. The longest match wins.
    signatures: tuple[tuple[str, bytes], ...]
    # For messages: how users know its files, if not by its label, and their usual endings.
    known_as = ""
    suffixes: tuple[str, ...] = ()
    # Any of these keys shows that a JSON file in a model's folder belongs to the model.
    json_keys: tuple[str, ...] = ()

    @abstractmethod
    def open(self, source: Source) -> OpenModel: ...

    def describe(self, path: Path, model: OpenModel) -> Described:
        """What the model's own file says, in a way that only this format has."""
        return Described()

    def marked_models(self, files: Sequence[Path]) -> list[Path]:
        """Models that the names in a folder mark. They go before any other file there."""
        return []

    def is_whole(self, path: Path) -> bool:
        """Whether this file of the format is a model, and not just a part of one."""
        return True

    def from_parts(self, files: Sequence[Path]) -> list[Found]:
        """What the files of a folder add up to, when none of them is a whole model."""
        return []

    def with_weights(self, found: Found, source: Source, folder: Path | None) -> Found:
        """Take in the source's separate weights, unpacking them into `folder`."""
        note = "The separate weights file is not used, since only Keras models take one."
        return replace(found, note=note)

    def companions(self, path: Path) -> list[Path]:
        """The other files that are read with this one."""
        return []


FORMATS: dict[str, Format] = {}


def register(declared: type[Format]) -> type[Format]:
    TRAITS[declared.name] = FORMATS[declared.name] = declared()
    return declared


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
