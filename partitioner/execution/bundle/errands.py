"""Work on an open model, shared out among children. Each takes the next errand that is free."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from partitioner.errors import StagecutError
from partitioner.execution.headroom import headroom
from partitioner.execution.model import Model
from partitioner.execution.processes.children import Children
from partitioner.execution.processes.task import Task
from partitioner.execution.reuse.makers import imported_files
from partitioner.formats.base import OpenModel, Source
from partitioner.formats.opening import open_model
from partitioner.graph.graph import Graph
from partitioner.progress import Progress
from partitioner.runtime.cores import available_cores

# A larger model is open in one child at a time, so that memory follows its largest stage.
_MOST_SHARED_BYTES = 256 * 1024**2
# With fewer nodes, opening the model again costs more than the errands.
_LEAST_SHARED_NODES = 50
_MOST_CHILDREN = 8
# Rounded up from the hungriest converter, tf2onnx.
_IDLE_BYTES, _WEIGHT_COPIES = 500 * 1024**2, 24
LACK_OF_MEMORY = ("out_of_memory", "process_died")


class Work(Protocol):
    def run(self, progress: Progress, model: OpenModel, /) -> Any:
        """In a child. It answers in JSON."""


class Errand(NamedTuple):
    """In the parent, `finish` gets the answer, and the files of the user's code that ran for it.

    A failure is raised, unless there is `fail` to take it.
    """

    work: Work
    finish: Callable[[Any, list[str]], None]
    fail: Callable[[StagecutError], None] | None = None


def is_large(graph: Graph) -> bool:
    return _weight_bytes(graph) > _MOST_SHARED_BYTES


def _weight_bytes(graph: Graph) -> int:
    return sum(node.weight_bytes for node in graph.nodes)


def room_for_children(graph: Graph) -> int:
    if is_large(graph) or len(graph.nodes) < _LEAST_SHARED_NODES:
        return 1
    fitting = headroom().total // (_IDLE_BYTES + _WEIGHT_COPIES * _weight_bytes(graph))
    return max(1, min(len(available_cores()), fitting, _MOST_CHILDREN))


def run_errands(model: Model, errands: Sequence[Errand], children: int, progress: Progress) -> None:
    """Of several failures, that of the earliest errand is raised."""
    desk, children = _Desk(errands, progress), min(children, len(errands))
    try:
        _share_out(model, desk, children)
    except StagecutError as error:
        if children < 2 or error.code not in LACK_OF_MEMORY:
            raise
        _share_out(model, desk, 1)


def _share_out(model: Model, desk: "_Desk", count: int) -> None:
    with tempfile.TemporaryDirectory(prefix="stagecut-") as claims, Children(desk) as children:
        task = Task(_serve, model.source, desk.waiting(), Path(claims))
        for _ in range(count):
            children.start("Cutting", task.using(*model.graph.traits.frameworks))
        children.wait()


class _Desk(Progress):
    """Takes the children's answers as they come, and makes one figure of their progress."""

    def __init__(self, errands: Sequence[Errand], progress: Progress) -> None:
        super().__init__()
        self._errands, self._outer = errands, progress
        self._shares = [0.0] * len(errands)
        self._open = set(range(len(errands)))
        self._failures: dict[int, StagecutError] = {}

    def waiting(self) -> dict[int, Work]:
        return {number: self._errands[number].work for number in sorted(self._open)}

    def check(self) -> None:
        self._outer.check()

    def emit(self, kind: str, data: dict[str, Any]) -> None:
        if kind == "errand_progress":
            self._shares[data["number"]] = max(self._shares[data["number"]], data["progress"])
            self._outer.update(sum(self._shares) / len(self._shares), data["message"])
        elif kind == "errand_over":
            self._close(**data)
        else:
            self._outer.emit(kind, data)

    def _close(self, number: int, answer: Any, imported: list[str], error: Any) -> None:
        errand, self._shares[number] = self._errands[number], 1
        self._open.remove(number)
        if error is None:
            errand.finish(answer, imported)
        elif errand.fail:
            errand.fail(StagecutError(error["code"], error["detail"], error["data"]))
        else:
            self._failures[number] = StagecutError(error["code"], error["detail"], error["data"])
        if self._failures and (first := min(self._failures)) == min(self._open | {first}):
            raise self._failures[first]


class _OfErrand(Progress):
    def __init__(self, number: int, outer: Progress) -> None:
        super().__init__()
        self._number, self._outer = number, outer

    def check(self) -> None:
        self._outer.check()

    def emit(self, kind: str, data: dict[str, Any]) -> None:
        if kind == "progress":
            kind, data = "errand_progress", {**data, "number": self._number}
        self._outer.emit(kind, data)


def _serve(progress: Progress, source: Source, waiting: dict[int, Work], claims: Path) -> None:
    model = None
    for number, work in waiting.items():
        try:
            (claims / str(number)).mkdir()
        except FileExistsError:
            continue
        own, answer, error = _OfErrand(number, progress), None, None
        if model is None:
            own.update(0, "Opening the model")
            model = open_model(source)
        try:
            with own.span(0.2, 1):
                answer = work.run(own, model)
        except StagecutError as failure:
            error = failure.to_dict()
        imported = imported_files(source.modules)
        over = {"number": number, "answer": answer, "imported": imported, "error": error}
        progress.emit("errand_over", over)
