"""One stage of a language model: its engine, its caches, and in the last, the choice of a token."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Feeds
from ..engines import engine_class
from ..transfer import handed_on, received
from .caches import CachesInPlace, CopiedCaches
from .pages import use_huge_pages
from .sampling import choose
from .steps import FIRST_LOGITS, Step, model_inputs, read_after

_LAST_ONLY = {FIRST_LOGITS: np.array([-1], "int64")}


class Stage:
    def __init__(
        self, engine: Any, manifest: Mapping[str, Any], index: int, context: int, streams: int
    ) -> None:
        self.engine, self._manifest, self._index = engine, manifest, index
        self._entry = entry = manifest["stages"][index]
        generation = manifest["generation"]
        state = {each["input"] for each in manifest["state"]}
        self._inputs = [key for key in entry["inputs"] if key not in state]
        self._is_fed = not generation["inputs"].keys().isdisjoint(self._inputs)
        self._passed_on = read_after(manifest, index)
        self._last_only = _LAST_ONLY if FIRST_LOGITS in engine.optional_inputs else {}
        self._all = {key: np.zeros_like(value) for key, value in self._last_only.items()}
        self._caches = (
            CachesInPlace(engine, entry, manifest, context, streams)
            if generation["in_place"]
            else CopiedCaches(engine, entry, manifest)
        )

    @classmethod
    def load(
        cls,
        folder: Path,
        manifest: Mapping[str, Any],
        index: int,
        context: int,
        streams: int,
        threads: int | None = None,
    ) -> "Stage":
        entry = manifest["stages"][index]
        engine = engine_class(entry["engine"])(folder / entry["file"], entry["options"], threads)
        use_huge_pages()
        return cls(engine, manifest, index, context, streams)

    def __call__(self, step: Step) -> Step:
        """The same step, as the next stage takes it. One that has failed just passes through."""
        started = time.perf_counter()
        try:
            if not step.failure:
                self.compute(step)
        except Exception as error:  # each runtime has classes of its own
            cause = str(error) or type(error).__name__
            step.failure, step.tensors = f"Stage {self._index + 1} failed: {cause}", {}
        seconds = time.perf_counter() - started
        for row in step.rows:
            row.seconds.append(seconds)
        return step

    def compute(self, step: Step) -> Feeds:
        """Also gives all of the stage's outputs but its caches, which a verification compares."""
        tensors, logits = self._manifest["tensors"], self._manifest["generation"]["logits"]
        fed = model_inputs(self._manifest, step.rows, step.all_logits) if self._is_fed else {}
        fed |= step.tensors
        inputs = {key: received(fed[key], tensors[key]["dtype"]) for key in self._inputs}
        outputs = self._caches(step.rows, inputs, self._all if step.all_logits else self._last_only)
        if logits in outputs:
            for row, own in zip(step.rows, outputs[logits], strict=True):
                if row.choice:
                    row.token = choose(own[-1], *row.choice, row.past + len(row.tokens))
        outputs = handed_on(self._entry, tensors, outputs.items())
        values = step.tensors | outputs
        step.tensors = {
            key: value
            for key, value in values.items()
            if key in self._passed_on or (step.all_logits and key == logits)
        }
        return outputs
