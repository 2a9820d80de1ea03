"""What the two sides of a verification share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from partitioner.runtime.arrays import Feeds, save_arrays


@dataclass(frozen=True)
class Trial:
    """One batch of inputs, and the file that holds the unsplit model's `tensors` for it.

    An `optional` trial is left out if the unsplit model refuses it. One that `carries` pairs of
    an input and an output takes those inputs from the trial before it.
    """

    feeds: Feeds
    path: Path
    tensors: tuple[str, ...]
    optional: bool = False
    carries: tuple[tuple[str, str], ...] = ()

    def save(self, values: Feeds) -> None:
        """Whole or not at all, since a child that takes over from a killed one may read it."""
        aside = self.path.with_suffix(".partial")
        save_arrays(aside, {str(index): values[key] for index, key in enumerate(self.tensors)})
        aside.replace(self.path)

    def expected(self, key: str) -> Any:
        with np.load(self.path) as stored:
            return stored[str(self.tensors.index(key))]
