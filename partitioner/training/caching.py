"""Frozen leading stages compute each sample once, and keep what they hand on."""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from partitioner.training.job import TrainingJob
from partitioner.wording import name_some

_SHARE_OF_DISK = 0.5


def choose_stages(job: TrainingJob, repeatable: Sequence[bool]) -> tuple[frozenset[int], list[str]]:
    """`repeatable` says of each stage whether its result for a sample is always the same."""
    cached: set[int] = set()
    feeds, notes = job.binding.training.inputs, []
    for stage, facts in zip(job.stages, job.facts, strict=True):
        sources = {link.source for link in job.forward_links if link.sink == stage.index}
        if facts.changing or job.objectives_of(stage.index) or not sources <= cached:
            continue
        is_augmented = any(
            feeds[key].flip or feeds[key].crop for key in stage.inputs if key in feeds
        )
        is_storable = all(job.tensors[key].dtype != "string" for key in stage.outputs)
        if repeatable[stage.index] and is_storable and not is_augmented:
            cached.add(stage.index)
            continue
        why = (
            "its images are flipped or cropped at random"
            if is_augmented
            else ("it has a layer that may give other results each time, such as dropout")
        )
        notes.append(f"Stage {stage.index + 1} is frozen, but runs in each epoch, as {why}.")
    if job.fit.epochs - job.start.epoch < 2:
        return frozenset(), []
    if not cached:
        return frozenset(), notes
    rows = len(job.binding.training) + len(job.binding.validation or ())
    size = (
        rows * job.fit.replicas * sum(job.tensors[key].nbytes for key in job.kept_tensors(cached))
    )
    stages = name_some([str(index + 1) for index in sorted(cached)], quoted=False)
    stages = f"{'stages' if len(cached) > 1 else 'stage'} {stages}"
    if size > _SHARE_OF_DISK * shutil.disk_usage(job.data_folder).free:
        note = f"Frozen {stages} would keep about {size / 1e6:,.0f} MB, too much for the disk."
        return frozenset(), [f"{note} Each epoch computes all samples again.", *notes]
    megabytes = max(size / 1e6, 0.1)
    note = (
        f"Each sample passes the frozen {stages} once, which keeps about {megabytes:,.1f} MB on "
        "disk. Later epochs are faster, and the figures are means over all."
    )
    return frozenset(cached), [note, *notes]


class RowCache:
    """Tensors for each row of one part of the data, in files that go with the process."""

    def __init__(self, rows: int, folder: Path) -> None:
        self._is_known = np.zeros(rows, bool)
        self._folder = folder
        self._arrays: dict[str, Any] = {}

    def missing(self, rows: Any) -> Any:
        """A mask over `rows`."""
        return ~self._is_known[rows]

    def store(self, rows: Any, values: Mapping[str, Any]) -> None:
        for key, value in values.items():
            if key not in self._arrays:
                shape = (len(self._is_known), *value.shape[1:])
                with tempfile.TemporaryFile(dir=self._folder) as file:
                    # Claimed now, since a full disk would end the process at a later write.
                    os.posix_fallocate(
                        file.fileno(), 0, max(1, len(self._is_known) * value[0].nbytes)
                    )
                    self._arrays[key] = np.memmap(file, value.dtype, "r+", shape=shape)
            self._arrays[key][rows] = value
        self._is_known[rows] = True

    def read(self, rows: Any) -> dict[str, Any]:
        return {key: np.asarray(array[rows]) for key, array in self._arrays.items()}
