"""Rows of a data set to verify a bundle with, or to calibrate its int8 stages on."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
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
from partitioner.data.table import bad_data
from partitioner.graph.graph import Graph
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds
from partitioner.wording import plural

_SAMPLE_ROWS, _CALIBRATION_ROWS, _JUDGED_ROWS = 100, 100, 1000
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


def read_samples(
    data: Data, graph: Graph, progress: Progress, preparation: Preparation | None = None
) -> Feeds:
    """One batch of the model's inputs, read as training would read them. It needs no labels."""
    count = graph.fixed_batch or min(_SAMPLE_ROWS, _affordable_rows(graph))
    with _bound(data, graph, preparation, progress, count, scored=False) as (binding, reader):
        rows = np.sort(epoch_order(binding.training, True, 0, 0)[:count])
        progress.notice(f"The inputs are {plural(len(rows), 'sample')} of the data set.")
        # A model with a fixed batch needs it full.
        rows = np.resize(rows, graph.fixed_batch or len(rows))
        return _inputs(reader, binding.training, rows)


def read_calibration(
    data: Data, graph: Graph, progress: Progress, preparation: Preparation | None = None
) -> Calibration:
    """The two sets share no row. There are labels where the data and the model have classes."""
    affordable = _affordable_rows(graph)
    most = _CALIBRATION_ROWS + _JUDGED_ROWS
    with _bound(data, graph, preparation, progress, most, scored=True) as (binding, reader):
        order = epoch_order(binding.training, True, 0, 0)
        half = (len(order) + 1) // 2
        first, rest = np.split(order, [min(_CALIBRATION_ROWS, affordable, half)])
        part = binding.validation or binding.training
        others = epoch_order(part, True, 0, 0) if binding.validation else rest
        if not len(others):
            raise bad_data("One sample is too few to calibrate on and to check with. Give more.")
        rows = others[: min(_JUDGED_ROWS, affordable)]
        # Keras runs any batch, whatever its input declares.
        if (batch := graph.fixed_batch) and graph.format != "keras":
            first, rows = np.resize(first, batch), np.resize(rows, batch)
            progress.notice(
                f"The model fixes its batch, so it is calibrated on {plural(batch, 'sample')} only."
            )
        labels = part.labels.get(graph.outputs[0].name)
        return Calibration(
            _inputs(reader, binding.training, first),
            _inputs(reader, part, rows),
            reader.read(labels, rows, None) if labels else None,
        )


@contextmanager
def _bound(
    data: Data,
    graph: Graph,
    preparation: Preparation | None,
    progress: Progress,
    most_images: int,
    scored: bool,
) -> Iterator[tuple[Binding, Reader]]:
    preparation = preparation or Preparation()
    needs = replace(needs_of(graph, labels=False), most_images=most_images)
    with tempfile.TemporaryDirectory(prefix="stagecut-") as scratch:
        with progress.span(0, 0):
            table = read_data(data, Path(scratch), graph, preparation, progress, needs)
        binding = bind_samples(table, graph, preparation, scored)
        for note in binding.notes:
            progress.notice(note)
        yield binding, Reader(Path(scratch), 0)


def _affordable_rows(graph: Graph) -> int:
    row_bytes = sum(tensor.nbytes for tensor in graph.tensors.values())
    return max(2, int(_MOST_BATCH_BYTES / max(1, row_bytes)))


def _inputs(reader: Reader, part: Part, rows: Any) -> Feeds:
    return {key: reader.read(feed, rows, None) for key, feed in part.inputs.items()}
