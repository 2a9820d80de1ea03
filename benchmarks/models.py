"""The models that several benchmarks share."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub import hf_hub_download

import partitioner
from benchmarks.files import REAL_MODELS
from partitioner.execution.model import Model

MINILM = "MiniLM"


def load(name: str) -> Model:
    """From the zoo, a file among the real models, or MiniLM's ONNX file with 128 tokens."""
    if name == MINILM:
        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        return partitioner.load(path, dims={"sequence_length": 128})
    return partitioner.load(REAL_MODELS / name if "." in name else f"zoo:{name}")


@contextmanager
def empty_cache() -> Iterator[None]:
    """So that profiles are made in this very run."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["STAGECUT_CACHE_DIR"] = folder
        try:
            yield
        finally:
            del os.environ["STAGECUT_CACHE_DIR"]
