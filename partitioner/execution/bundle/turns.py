"""Runs a bundle that may not fit in memory, by holding one of its stages at a time."""

import gc
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from partitioner import limits
from partitioner.execution.bundle.inference import blaming
from partitioner.execution.memory import give_back_freed
from partitioner.runtime.arrays import Feeds
from partitioner.runtime.pipeline import Pipeline

# Batches go through a stage together, to load it less often, while they take no more than this.
_MOST_WAITING_BYTES = 32 * 1024**2


class PipelineInTurns(Pipeline):
    """A small bundle stays loaded. `frugal` names stage files that run with that option.

    `indices` are the stages' places in the plan, where some are left out.
    """

    def __init__(
        self,
        folder: Path,
        engine_class: Callable[[str], Any],
        frugal: Collection[str] = (),
        indices: Sequence[int] = (),
    ) -> None:
        super().__init__(folder, engine_class, is_lazy=True)
        stages = self.manifest["stages"]
        self._indices = indices or range(len(stages))
        self._is_large = sum(stage["bytes"] for stage in stages) > limits.SMALL_MODEL_BYTES
        for stage in stages:
            if Path(stage["file"]).name in frugal:
                stage["options"]["frugal"] = True

    def engine(self, index: int) -> Any:
        if self._is_large and self._engines and index not in self._engines:
            self.unload()
        return super().engine(index)

    def unload(self) -> None:
        self._engines.clear()
        gc.collect()  # a Keras model is full of cycles
        give_back_freed()

    def stage_by_stage(
        self, batches: Sequence[Feeds], following: Container[int] = ()
    ) -> Iterator[tuple[int, int, Feeds]]:
        """After each call: the stage's place in the plan, the batch's number, and its tensors.

        The batches with the numbers `following` take their state from the one before.
        """
        stages, flowing = self.manifest["stages"], [dict(feeds) for feeds in batches]
        for position, (index, stage) in enumerate(zip(self._indices, stages, strict=True)):
            wanted = {key for later in stages[position + 1 :] for key in later["inputs"]}
            wanted.update(port["id"] for port in self.manifest["outputs"])
            own = [e for e in self.manifest.get("state", ()) if e["output"] in stage["outputs"]]
            for number, values in enumerate(flowing):
                if number in following:
                    values |= {e["input"]: flowing[number - 1][e["output"]] for e in own}
                with blaming(index, stage["target"]):
                    self.run_stage(position, values)
                yield index, number, values
                # Copies, since an engine may use its buffers again.
                flowing[number] = {key: np.array(values[key]) for key in wanted & values.keys()}

    def answers(self, batches: Iterable[Feeds], key: str) -> Iterator[Any]:
        """The output `key` for each batch."""
        pending, together = iter(batches), 1
        while group := list(islice(pending, together)):
            largest = 1
            for index, _, values in self.stage_by_stage(group):
                largest = max(largest, sum(np.asarray(value).nbytes for value in values.values()))
                if index == self._indices[-1]:
                    yield values[key]
            together = max(1, _MOST_WAITING_BYTES // largest) if self._is_large else 1
