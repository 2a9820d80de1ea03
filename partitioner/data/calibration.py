"""Rows of a data set to verify a bundle with, to calibrate it on, or to score it by."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from partitioner.data.batches import Reader, epoch_order
from partitioner.data.binding import Binding, Part, bind_samples
from partitioner.data.builtin import BUILTINS
from partitioner.data.file import Data, DataFile
from partitioner.data.npz import is_for_training
from partitioner.data.preparation import Preparation
from partitioner.data.reading import holds_arrays, needs_of, read_data
from partitioner.data.state import with_zero_state
from partitioner.data.table import bad_data
from partitioner.execution.bundle.accuracy import Exam
from partitioner.graph.fitting import describe_inputs
from partitioner.graph.graph import Graph
from partitioner.graph.state import without_state
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds
from partitioner.runtime.feeding import Request
from partitioner.runtime.layout import picture_layout
from partitioner.wording import plural

SAMPLE_ROWS, _CALIBRATION_ROWS, _JUDGED_ROWS = 100, 100, 1000
_EXAM_BATCH = 32
# Each set passes through the model as one batch, with every boundary kept.
_MOST_BATCH_BYTES = 2e9


@dataclass(frozen=True)
class Calibration:
    feeds: Feeds
    judged: Feeds
    labels: Any


def is_data_set(value: Any) -> bool:
    """False for arrays, which are a model's inputs just as it takes them."""
    given = value.path if isinstance(value, DataFile) else value
    if not isinstance(given, str | os.PathLike):
        return False
    if isinstance(given, str) and given in BUILTINS:
        return True
    path = Path(given).expanduser()
    if path.suffix.lower() in (".npz", ".npy") or (path.is_file() and holds_arrays(path)):
        return is_for_training(path)
    return True


def read_first_sample(data: Data, graph: Graph, progress: Progress) -> Feeds:
    """To size a model by. A picture keeps its own size."""
    with _scratch() as folder:
        binding = _bind(data, graph, _Quiet(progress), 1, folder, own_size=True)
        return _inputs(graph, folder, binding.training, np.zeros(graph.fixed_batch or 1, int))


def read_samples(data: Data, graph: Graph, progress: Progress) -> tuple[Feeds, bool]:
    """One batch of the model's inputs, read as training would, and whether they have classes."""
    count = graph.fixed_batch or min(SAMPLE_ROWS, affordable_rows(graph))
    with _scratch() as folder:
        binding = _bind(data, graph, progress, count, folder)
        rows = np.sort(epoch_order(binding.training, True, 0, 0)[:count])
        # A model with a fixed batch needs it full.
        rows = np.resize(rows, graph.fixed_batch or len(rows))
        return _inputs(graph, folder, binding.training, rows), bool(binding.training.labels)


def read_calibration(data: Data, graph: Graph, progress: Progress) -> Calibration:
    """The two sets share no row. There are labels where the data and the model have classes."""
    with _scratch() as folder:
        binding = _bind(data, graph, progress, _CALIBRATION_ROWS + _JUDGED_ROWS, folder)
        first, part, others = _divide(binding, graph)
        if not len(others):
            raise bad_data("One sample is too few to calibrate on and to check with. Give more.")
        rows = others[: min(_JUDGED_ROWS, affordable_rows(graph))]
        if (batch := graph.fixed_batch) and not graph.traits.takes_any_batch:
            first, rows = np.resize(first, batch), np.resize(rows, batch)
            progress.notice(
                f"The model fixes its batch, so it is calibrated on {plural(batch, 'sample')} only."
            )
        return Calibration(
            _inputs(graph, folder, binding.training, first),
            _inputs(graph, folder, part, rows),
            _labels(folder, part, rows),
        )


def read_exam(
    data: Data, graph: Graph, progress: Progress, folder: Path, is_calibration: bool
) -> Exam:
    """Labelled data's validation rows, or else its rows, but never those that calibrate."""
    binding = _bind(data, graph, _Quiet(progress), _CALIBRATION_ROWS + _JUDGED_ROWS, folder)
    _, part, rows = _divide(binding, graph)
    basis = (
        "the data's validation samples" if binding.validation else "samples that did not calibrate"
    )
    if not (binding.validation or is_calibration):
        rows, basis = epoch_order(part, True, 0, 0), "samples that training may have seen"
    rows = np.sort(rows[:_JUDGED_ROWS])
    size = graph.fixed_batch or min(_EXAM_BATCH, affordable_rows(graph))
    take = partial(_taken, graph, folder, part, rows)
    request = Request([""] * len(rows), take, size, graph.fixed_batch is not None)
    return Exam(request, _labels(folder, part, rows), basis)


class _Quiet(Progress):
    """For data that is read once more, and has had its notes."""

    def __init__(self, outer: Progress) -> None:
        super().__init__()
        self._outer = outer

    def check(self) -> None:
        self._outer.check()


def _divide(binding: Binding, graph: Graph) -> tuple[Any, Part, Any]:
    """The rows to calibrate on, and the part and rows that are left to judge with."""
    order = epoch_order(binding.training, True, 0, 0)
    half = (len(order) + 1) // 2
    first, rest = np.split(order, [min(_CALIBRATION_ROWS, affordable_rows(graph), half)])
    if binding.validation:
        return first, binding.validation, epoch_order(binding.validation, True, 0, 0)
    return first, binding.training, rest


@contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="stagecut-") as name:
        yield Path(name)


def _bind(
    data: Data,
    graph: Graph,
    progress: Progress,
    most_images: int,
    folder: Path,
    own_size: bool = False,
) -> Binding:
    graph = without_state(graph)
    needs = replace(needs_of(graph, labels=False), most_images=most_images)
    if own_size and (layout := picture_layout(describe_inputs(graph)[0])):
        needs = replace(needs, image_shape=(*(layout.size or (0, 0)), layout.channels))
    with progress.span(0, 0):
        table = read_data(data, folder, graph, Preparation(), progress, needs)
    binding = bind_samples(table, graph, Preparation())
    for note in binding.notes:
        progress.notice(note)
    return binding


def affordable_rows(graph: Graph) -> int:
    row_bytes = sum(tensor.nbytes for tensor in graph.tensors.values())
    return max(2, int(_MOST_BATCH_BYTES / max(1, row_bytes)))


def _inputs(graph: Graph, folder: Path, part: Part, rows: Any) -> Feeds:
    reader = Reader(folder, 0)
    feeds = {key: reader.read(feed, rows, None) for key, feed in part.inputs.items()}
    return with_zero_state(graph, feeds)


def _taken(graph: Graph, folder: Path, part: Part, rows: Any, numbers: Sequence[int]) -> Feeds:
    return _inputs(graph, folder, part, rows[list(numbers)])


def _labels(folder: Path, part: Part, rows: Any) -> Any:
    feed = next(iter(part.labels.values()), None)
    return Reader(folder, 0).read(feed, rows, None) if feed else None
