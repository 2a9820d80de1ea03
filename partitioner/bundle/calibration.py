"""Rows of a data set to calibrate int8 stages with, and others to judge the result on."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from partitioner.bundle.samples import Feeds
from partitioner.graph.graph import Graph
from partitioner.progress import Progress
from partitioner.training import names
from partitioner.training.data.batches import Reader, epoch_order
from partitioner.training.data.binding import bind
from partitioner.training.data.reading import Data, read_data
from partitioner.training.fit import Fit

_CALIBRATION_ROWS, _JUDGED_ROWS = 100, 1000
# Both sets pass through the model as one batch, with every boundary kept.
_MOST_BATCH_BYTES = 2e9


@dataclass(frozen=True)
class Calibration:
    feeds: Feeds
    judged: Feeds
    labels: Any


def read_calibration(data: Data, graph: Graph, progress: Progress) -> Calibration:
    """The two sets share no row."""
    fit = Fit()
    affordable = max(
        2, int(_MOST_BATCH_BYTES / max(1, sum(t.nbytes for t in graph.tensors.values())))
    )
    with tempfile.TemporaryDirectory(prefix="stagecut-") as scratch:
        binding = bind(read_data(data, Path(scratch), graph, fit, progress), graph, fit)
        for note in binding.notes:
            progress.notice(note)
        reader, order = Reader(Path(scratch), 0), epoch_order(binding.training, True, 0, 0)
        first, rest = np.split(order, [min(_CALIBRATION_ROWS, affordable, -(-len(order) // 2))])
        part = binding.validation or binding.training
        rows = (epoch_order(part, True, 0, 0) if binding.validation else rest)[
            : min(_JUDGED_ROWS, affordable)
        ]
        objective = fit.objectives(graph)[0]
        is_classes = objective.loss == names.SPARSE_LOSS
        return Calibration(
            {key: reader.read(feed, first, None) for key, feed in binding.training.inputs.items()},
            {key: reader.read(feed, rows, None) for key, feed in part.inputs.items()},
            reader.read(part.labels[objective.output], rows, None) if is_classes else None,
        )
