"""Some operators of a TFLite model, as a model of their own."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from partitioner.formats.tflite.fields import Kind, indices, renumbered


class PartWriter:
    """The part holds only the tensors, weights and subgraphs that its operators refer to."""

    def __init__(
        self,
        model: Any,
        main: int,
        operators: Sequence[Any],
        inputs: Sequence[int],
        outputs: Sequence[int],
    ) -> None:
        self._model = model
        self.part = schema.ModelT(
            version=model.version,
            description=b" ".join(filter(None, (model.description, b"Cut by Stagecut"))),
            operatorCodes=[],
            subgraphs=[],
            buffers=[schema.BufferT()],
        )
        self._numbers: dict[Kind, dict[int, int]] = {"buffer": {0: 0}, "code": {}}
        self._sources = [main]
        self._add_subgraph(model.subgraphs[main], operators, inputs, outputs)
        while len(self.part.subgraphs) < len(self._sources):
            body = model.subgraphs[self._sources[len(self.part.subgraphs)]]
            self._add_subgraph(body, body.operators or (), body.inputs, body.outputs)
        listed = [self._shared("buffer", index) for index in indices(model.metadataBuffer)]
        self.part.metadataBuffer = listed or None

    def add_signature(
        self, key: bytes, inputs: Sequence[Sequence[str]], outputs: Sequence[Sequence[str]]
    ) -> None:
        """Each input and output of the part comes with its names."""

        def mapped(names: Sequence[Sequence[str]], tensors: Sequence[int]) -> list[Any]:
            pairs = zip(names, tensors, strict=True)
            return [
                schema.TensorMapT(name, tensor) for aliases, tensor in pairs for name in aliases
            ]

        graph = self.part.subgraphs[0]
        sides = mapped(inputs, graph.inputs), mapped(outputs, graph.outputs)
        self.part.signatureDefs = [schema.SignatureDefT(*sides, key, 0)]

    def _add_subgraph(
        self, origin: Any, operators: Sequence[Any], inputs: Any, outputs: Any
    ) -> None:
        graph, numbers = copy.copy(origin), dict[int, int]()
        graph.tensors = []

        def renumber(kind: Kind, index: int) -> int:
            if kind != "tensor":
                return self._shared(kind, index)
            if index not in numbers:
                # The place is taken first, since a tensor may refer to those of its scales.
                numbers[index] = len(graph.tensors)
                graph.tensors.append(None)
                graph.tensors[numbers[index]] = renumbered(origin.tensors[index], renumber)
            return numbers[index]

        keep = partial(renumber, "tensor")
        graph.inputs = [keep(index) for index in indices(inputs)]
        graph.operators = [renumbered(operator, renumber) for operator in operators]
        graph.outputs = [keep(index) for index in indices(outputs)]
        self.part.subgraphs.append(graph)

    def _shared(self, kind: Kind, index: int) -> int:
        """The part's index for something that all subgraphs share."""
        if kind == "subgraph":
            if index not in self._sources:
                self._sources.append(index)
            return self._sources.index(index)
        field = "buffers" if kind == "buffer" else "operatorCodes"
        numbers, kept = self._numbers[kind], getattr(self.part, field)
        if index not in numbers:
            numbers[index] = len(kept)
            kept.append(getattr(self._model, field)[index])
        return numbers[index]
