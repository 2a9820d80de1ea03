"""Runs the user's own file. Nothing that writes or runs a stage takes part."""

import functools
from pathlib import Path
from typing import Any

from ai_edge_litert.interpreter import Interpreter

from partitioner.formats.base import Arrays
from partitioner.formats.tflite.flatbuffer import text
from partitioner.formats.tflite.subgraph import Subgraph


class Original:
    def __init__(self, path: Path, graph: Subgraph) -> None:
        self._path, self._graph = path, graph
        # As in a stage's engine, each set of shapes has its own interpreter, and so its own state.
        self._for_shapes = functools.lru_cache(maxsize=4)(self._prepare)

    def __call__(self, feeds: Arrays) -> Arrays:
        graph = self._graph
        interpreter = self._for_shapes(*(feeds[key].shape for key in graph.inputs))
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
        interpreter = Interpreter(str(self._path))
        if self._graph.number == 0:
            for detail, shape in zip(interpreter.get_input_details(), shapes, strict=True):
                if tuple(detail["shape"]) != shape:
                    interpreter.resize_tensor_input(detail["index"], shape)
            interpreter.allocate_tensors()
        return interpreter
