"""Compares a decoder, fed through its caches, with transformers reading all tokens at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from tokenizers import Tokenizer

from partitioner.errors import is_out_of_memory, summarise
from partitioner.formats.checkpoints.decoders import reach
from partitioner.formats.checkpoints.decoders.building import WINDOW
from partitioner.formats.pytorch.exporting import MismatchError, difference
from partitioner.formats.sidecars import TOKENIZER_NAME
from partitioner.progress import Progress
from partitioner.runtime.engines.onnxruntime import OnnxRuntimeEngine

# Reading past a window of 4,096 tokens would take a large model many minutes. So both sides are
# compared with one no wider than this, on a text that is longer.
_WIDEST_WINDOW, _LONG = 256, 300
_PROMPT, _CHUNK, _STEPS = 7, 100, 3
_OPENING = "The sea is blue"


def compare(model: Any, path: Path, context: int | None, progress: Progress) -> float:
    """The largest difference in the logits. Raises MismatchError if one is too large."""
    random, vocabulary = np.random.default_rng(0), model.config.vocab_size
    opening, differences = _opening(path.with_name(TOKENIZER_NAME), vocabulary), []
    with _narrowed(model.config, path, context) as narrow:
        decoder = _Decoder(narrow)
        for batch, length in ((2, _PROMPT + _STEPS), (1, _LONG)):
            # Special tokens mostly come first or last in a vocabulary.
            shape = batch, min(length, context or length)
            ids = random.integers(vocabulary // 4, vocabulary * 3 // 4, shape)
            ids[:, : len(opening)] = opening[: ids.shape[1]]
            with torch.no_grad():
                expected = model(input_ids=torch.from_numpy(ids), use_cache=False).logits.numpy()
            for span, found in decoder.read(ids):
                progress.check()
                differences.append(difference("logits", expected[:, span], found))
    return max(differences)


def _opening(tokenizer: Path, vocabulary: int) -> list[int]:
    """A trained model magnifies rounding tenfold where a text begins with random tokens."""
    ids = Tokenizer.from_file(str(tokenizer)).encode(_OPENING).ids if tokenizer.exists() else []
    return [token for token in ids[: _PROMPT - 2] if token < vocabulary]


@contextmanager
def _narrowed(config: Any, path: Path, context: int | None) -> Iterator[Path]:
    stated = max(window or 0 for window in reach.windows(config))
    if stated <= _WIDEST_WINDOW or (context and context <= stated):
        yield path
        return
    graph = onnx.load(path, load_external_data=False)
    for attribute in (each for node in graph.graph.node for each in node.attribute):
        if attribute.name == WINDOW:
            attribute.i = _WIDEST_WINDOW
    narrow = path.with_stem("narrow")
    narrow.write_bytes(graph.SerializeToString())
    config.sliding_window = _WIDEST_WINDOW
    try:
        yield narrow
    finally:
        config.sliding_window = stated
        narrow.unlink()


class _Decoder:
    def __init__(self, path: Path) -> None:
        inputs = onnx.load(path, load_external_data=False).graph.input
        self._shapes = {
            value.name: [size.dim_value for size in value.type.tensor_type.shape.dim]
            for value in inputs
        }
        self._pasts = [name for name in self._shapes if name.startswith("past_key_values.")]
        presents = [name.replace("past_key_values", "present") for name in self._pasts]
        with _running():
            self._run = OnnxRuntimeEngine(path, {"outputs": ["logits", *presents], "frugal": True})

    def read(self, ids: Any) -> Iterator[tuple[slice, Any]]:
        """The logits of a prompt, of further chunks, and then of single tokens."""
        batch, length = ids.shape
        caches = [np.zeros((batch, *self._shapes[name][1:]), "float32") for name in self._pasts]
        steps = max(length - _STEPS, 1)
        starts = [0, *range(_PROMPT, steps, _CHUNK), *range(steps, length)]
        for start, end in zip(starts, [*starts[1:], length], strict=True):
            fed = {
                "input_ids": ids[:, start:end],
                "attention_mask": np.ones((batch, end), "int64"),
                "position_ids": np.tile(np.arange(start, end), (batch, 1)),
                **dict(zip(self._pasts, caches, strict=True)),
            }
            with _running():
                logits, *caches = self._run([fed[name] for name in self._shapes])
            yield slice(start, end), logits


@contextmanager
def _running() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise MismatchError(f"ONNX Runtime cannot run it: {summarise(error, 250)}") from None
