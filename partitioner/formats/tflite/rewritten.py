"""The whole model written again with other outputs, as LiteRT only keeps those."""

import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path

from partitioner.formats.base import Arrays
from partitioner.formats.tflite.packing import write_model
from partitioner.formats.tflite.subgraph import Subgraph
from partitioner.runtime.engines.litert import LiteRtEngine


class Rewritten:
    def __init__(
        self, graph: Subgraph, tensors: Sequence[str], in_place: bool, hollow: bool = False
    ) -> None:
        self.tensors, self._inputs = tuple(tensors), graph.inputs
        path = Path(tempfile.mkdtemp()) / "whole.tflite"
        weakref.finalize(self, shutil.rmtree, path.parent, ignore_errors=True)
        writer = graph.writer(graph.native.operators or (), graph.inputs, tensors)
        write_model(writer.part, path, hollow)
        self.engine = LiteRtEngine(path, {"in_place": in_place})

    def check(self) -> None:
        self.engine.check()

    def __call__(self, feeds: Arrays) -> Arrays:
        results = self.engine([feeds[key] for key in self._inputs])
        return dict(zip(self.tensors, results, strict=True))
