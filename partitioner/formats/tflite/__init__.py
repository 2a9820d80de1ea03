"""TFLite models."""

from pathlib import Path
from typing import TYPE_CHECKING

from partitioner.deferred import Deferred
from partitioner.formats.base import Described, Format, OpenModel, Source, register
from partitioner.graph.traits import TFLITE_FILE

if TYPE_CHECKING:
    from partitioner.formats.tflite import reader as _reader
else:
    _reader = Deferred("partitioner.formats.tflite.reader")


@register
class Tflite(Format):
    name, label = "tflite", "TFLite"
    pieces = (TFLITE_FILE,)
    default_target = "litert"
    signatures = (("tflite", rb"(?s).{4}TFL3"),)
    suffixes = (".tflite",)

    def open(self, source: Source) -> OpenModel:
        return _reader.TfliteModel(source)

    def describe(self, path: Path, model: OpenModel) -> Described:
        return _reader.describe(path, model)
