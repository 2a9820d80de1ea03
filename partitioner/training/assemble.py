"""Puts the trained weights into one ordinary Keras model. This runs in a child process."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from partitioner.formats.base import Source
from partitioner.formats.keras.reader import open_keras
from partitioner.progress import Progress
from partitioner.training.prepare import named_weights


def assemble_model(progress: Progress, source: Source, states: Sequence[Path], out: Path) -> None:
    progress.update(0, "Saving the trained model")
    model = open_keras(source)
    weights = named_weights(model.layers_by_node.values())
    for path in states:
        with np.load(path) as state:
            for key in state:
                if key.startswith("weight/"):
                    weights[key.removeprefix("weight/")].assign(state[key])
    model.as_plain_keras().save(out)
