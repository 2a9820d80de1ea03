"""The subgraph of a TFLite model that is cut, and the names of its tensors."""

from collections.abc import Sequence
from typing import Any

from partitioner.errors import StagecutError
from partitioner.formats.tflite.fields import indices
from partitioner.formats.tflite.flatbuffer import text
from partitioner.formats.tflite.writing import PartWriter
from partitioner.graph.naming import NamePool
from partitioner.wording import name_some


class Subgraph:
    """`input_names` and `output_names` give what the signature calls a tensor, by its id."""

    def __init__(self, model: Any, key: str | None) -> None:
        self.model = model
        signatures = {text(item.signatureKey): item for item in model.signatureDefs or ()}
        self.signature_keys = tuple(signatures)
        if key and key not in signatures:
            raise StagecutError(
                "signature_needed",
                f"The model has no signature '{key}'. "
                f"Choose {name_some(list(signatures), 20) or 'none'}.",
                {"signatures": list(signatures)},
            )
        primary = (item for item in signatures.values() if item.subgraphIndex == 0)
        self.signature = signatures[key] if key else next(primary, None)
        self.number: int = self.signature.subgraphIndex if self.signature else 0
        self.native = model.subgraphs[self.number]
        names = NamePool("#")
        # The converter joins the names of everything that it fused, the last op's last.
        self.ids = [
            names.take(text(tensor.name).split(";")[0] or f"tensor_{index}")
            for index, tensor in enumerate(self.native.tensors)
        ]
        self.index = {tensor: index for index, tensor in enumerate(self.ids)}
        self.inputs = [self.ids[index] for index in indices(self.native.inputs)]
        self.outputs = [self.ids[index] for index in indices(self.native.outputs)]
        self.input_names = self._names(self.signature and self.signature.inputs)
        self.output_names = self._names(self.signature and self.signature.outputs)

    def _names(self, mapped: Any) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for item in mapped or ():
            names.setdefault(self.ids[item.tensorIndex], []).append(text(item.name))
        return names

    def writer(
        self, operators: Sequence[Any], inputs: Sequence[str], outputs: Sequence[str]
    ) -> PartWriter:
        entering, leaving = ([self.index[key] for key in side] for side in (inputs, outputs))
        return PartWriter(self.model, self.number, operators, entering, leaving)
