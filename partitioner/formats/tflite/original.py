"""Runs the user's own file. Nothing that writes a stage takes part."""

from pathlib import Path
from typing import Any

from partitioner.formats.base import Arrays
from partitioner.formats.tflite.flatbuffer import text
from partitioner.formats.tflite.subgraph import Subgraph
from partitioner.runtime.engines.litert import ByShapes, open_interpreter


class Original:
    def __init__(self, path: Path, graph: Subgraph, in_place: bool) -> None:
        self._path, self._graph, self._in_place = path, graph, in_place
        # As in a stage's engine, each set of shapes has its own interpreter, and so its own state.
        self.interpreters = ByShapes(path)

    def __call__(self, feeds: Arrays) -> Arrays:
        graph = self._graph
        interpreter = self.interpreters.get([feeds[key] for key in graph.inputs], self._prepare)
        if graph.number == 0 or graph.signature is None:
            for key in graph.inputs:
                interpreter.set_tensor(graph.index[key], feeds[key])
            interpreter.invoke()
        else:  # only a signature leads to another subgraph
            named = {name: feeds[key] for key, names in graph.input_names.items() for name in names}
            interpreter.get_signature_runner(text(graph.signature.signatureKey))(**named)
        return {
            key: interpreter.get_tensor(graph.index[key], graph.number) for key in graph.outputs
        }

    def _prepare(self, *shapes: tuple[int, ...]) -> Any:
        interpreter = open_interpreter(self._path, self._in_place)
        if self._graph.number == 0:
            for detail, shape in zip(interpreter.get_input_details(), shapes, strict=True):
                if tuple(detail["shape"]) != shape:
                    interpreter.resize_tensor_input(detail["index"], shape)
            interpreter.allocate_tensors()
        return interpreter
