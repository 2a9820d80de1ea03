"""A SMAUG graph, node by node, and its two files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format
from numpy.typing import NDArray

from partitioner.graph.naming import NamePool, keras_name
from partitioner.graph.order import ancestors_first
from partitioner.runtime.engines.smaug import smaug_messages
from partitioner.targets.smaug.hardware import ALIGNMENT, SMV, aligned

Dims = tuple[int, ...]
# The fields of one of SMAUG's protocol buffers.
Message = dict[str, Any]


@dataclass(frozen=True)
class Value:
    node: str
    index: int
    dims: Dims
    layout: str


class Builder:
    """New nodes are named after `scope`."""

    def __init__(self, backend: str) -> None:
        self.backend, self.is_smv, self.scope = backend, backend == SMV, ""
        self.image_layout = "NHWC" if self.is_smv else "NCHW"
        self._names = NamePool()
        self._nodes: dict[str, Message] = {}
        self._data: dict[str, NDArray[np.float32]] = {}
        self._reordered: dict[tuple[Value, str], Value] = {}

    def data(self, array: Any, layout: str = "NC") -> Value:
        array = np.asarray(array, "float32")
        if self.is_smv and np.abs(array).max() > np.finfo("float16").max:
            raise ValueError("it holds values that are too large for float16.")
        value = self.add("Data", [], array.shape, layout)
        stored = {**self._tensor(value), "name": f"{value.node}/input0"}
        self._nodes[value.node]["input_tensors"] = [stored]
        self._data[value.node] = array
        return value

    def add(
        self, op: str, inputs: Sequence[Value], dims: Dims, layout: str = "NC", **params: Any
    ) -> Value:
        return self.add_many(op, inputs, [dims], layout, **params)[0]

    def add_many(
        self, op: str, inputs: Sequence[Value], dims: Sequence[Dims], layout: str, **params: Any
    ) -> list[Value]:
        name = self._names.take(f"{keras_name(self.scope)}/{op}")
        outputs = [Value(name, index, tuple(shape), layout) for index, shape in enumerate(dims)]
        self._nodes[name] = {
            "name": name,
            "op": op,
            "parents": [value.node for value in inputs],
            "src_tensors_indices": [value.index for value in inputs],
            "input_tensors": [self._tensor(value) for value in inputs],
            "output_tensors": [self._tensor(value) for value in outputs],
            "params": {key: param for key, param in params.items() if param is not None} or None,
        }
        return outputs

    def reorder(self, x: Value, layout: str) -> Value:
        """SMAUG's loader adds no such nodes itself."""
        if x.layout != layout and (x, layout) not in self._reordered:
            dims = tuple(x.dims[x.layout.index(axis)] for axis in layout)
            self._reordered[x, layout] = self.add("Reorder", [x], dims, layout)
        return self._reordered.get((x, layout), x)

    def _tensor(self, value: Value) -> Message:
        return {
            "name": f"{value.node}/output{value.index}",
            "data_type": "Float16" if self.is_smv else "Float32",
            "data_format": "Uncompressed",
            "shape": {
                "dims": value.dims,
                "layout": value.layout,
                "alignment": ALIGNMENT * self.is_smv,
            },
        }

    def write(self, sink: Value, name: str, topology: Path, parameters: Path) -> None:
        """Only what leads to `sink`, since SMAUG prints whichever node it happens to run last."""
        messages = smaug_messages()
        kept = ancestors_first([sink.node], lambda key: self._nodes[key]["parents"])
        nodes = [self._nodes[key] for key in kept]
        graph = messages["GraphProto"](
            name=name, nodes=nodes, backend=self.backend, mem_policy="AllDma"
        )
        topology.write_text(text_format.MessageToString(graph), "utf-8")
        stored = [
            {"name": f"{key}/input0", **self._packed(self._data[key])}
            for key in kept
            if key in self._data
        ]
        parameters.write_bytes(messages["TensorDataArray"](data_array=stored).SerializeToString())

    def _packed(self, array: Any) -> Message:
        if not self.is_smv:
            return {"float_data": array.ravel().tolist()}
        rows = array.reshape(-1, array.shape[-1]).astype("<f2")
        padded = np.pad(rows, [(0, 0), (0, aligned(rows.shape[1]) - rows.shape[1])])
        return {"half_data": padded.ravel().view("<i4").tolist()}
