"""The model formats. Each module registers its own, and loads no framework to do so."""

from partitioner.formats.base import FORMATS, Format

# isort: off
from partitioner.formats import keras  # noqa: F401
from partitioner.formats import tfgraph  # noqa: F401
from partitioner.formats import onnx  # noqa: F401
from partitioner.formats import tflite  # noqa: F401
# isort: on


def get(name: str) -> Format:
    return FORMATS[name]
