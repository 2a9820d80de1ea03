"""Keras 2's TFOpLambda, SlicingOpLambda and TensorFlowOpLayer, as calls of `keras.ops`."""

import base64
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from partitioner.formats.keras import Config
from partitioner.formats.keras.blocked import untranslatable
from partitioner.formats.keras.nesting import leaves, map_leaves
from partitioner.formats.keras.tf_functions import FUNCTIONS

CLASS_NAMES = ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")

# Graph ops whose function is not just their name in snake case.
_GRAPH_OPS = {
    **{"AddV2": "add", "Sub": "subtract", "Mul": "multiply", "RealDiv": "divide"},
    **{"PadV2": "pad", "MirrorPad": "pad", "Pack": "stack", "Unpack": "unstack", "Relu6": "relu6"},
    **{"SelectV2": "where", "ReverseV2": "reverse", "GatherV2": "gather", "FloorDiv": "floordiv"},
    **{"BatchMatMulV2": "matmul", "BatchMatMul": "matmul", "MatMul": "matmul", "Log1p": "log1p"},
    **{"ArgMax": "argmax", "ArgMin": "argmin", "FloorMod": "floormod", "Expm1": "expm1"},
    **{"ConcatV2": "concat", "SplitV": "split", "AddN": "add_n", "Neg": "negative"},
    **{op: f"reduce_{op.lower()}" for op in ("Mean", "Sum", "Max", "Min", "Prod", "Any", "All")},
}
_ATTRIBUTES = {
    **{"keep_dims": "keepdims", "DstT": "dtype", "squeeze_dims": "axis", "adj_x": "transpose_a"},
    **{"adj_y": "transpose_b"},
    **{name: name for name in ("axis", "alpha", "mode", "block_size", "data_format", "exclusive")},
    **{name: name for name in ("transpose_a", "transpose_b", "output_type", "reverse")},
    **{f"{n}_mask": f"{n}_mask" for n in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")},
    "batch_dims": "batch_dims",
}


class _Dynamic:
    """A dimension that is only known when the model runs."""

    def _unknown(self, _: Any) -> "_Dynamic":
        return _Dynamic()

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _unknown
    __floordiv__ = __rfloordiv__ = _unknown


_BATCH = _Dynamic()
_ON_DIMENSIONS: dict[str, Callable[..., Any]] = {
    "add": lambda x, y: np.add(x, y, dtype=object),
    "subtract": lambda x, y: np.subtract(x, y, dtype=object),
    "multiply": lambda x, y: np.multiply(x, y, dtype=object),
    "floordiv": lambda x, y: np.floor_divide(x, y, dtype=object),
    "floor_div": lambda x, y: np.floor_divide(x, y, dtype=object),
    "cast": lambda x, dtype: x,
    "stack": lambda values, **_: np.array([np.asarray(v).item() for v in values], dtype=object),
    "concat": lambda values, axis: np.concatenate([np.asarray(v, dtype=object) for v in values]),
    "unstack": lambda x, **_: list(x),
    "getitem": FUNCTIONS["getitem"],
    "strided_slice": FUNCTIONS["strided_slice"],
}


class OpTranslator:
    """Keras 3 has no symbolic tf.shape, so shape arithmetic is folded as the model is read."""

    def __init__(self) -> None:
        self._batch_leads = True

    def translate(self, class_name: str, config: Config) -> tuple[str, Callable[..., Any]]:
        """The TensorFlow name of what the layer does, and a function that does it."""
        if class_name == "TensorFlowOpLayer":
            return self._graph_op(config)
        label = "tf." + str(config["function"])
        name = label.rsplit(".", 1)[-1]
        # The first tf.image.resize and tf.where compute something else than today's.
        outdated = "compat.v1." in label and name.startswith(("resize", "where"))
        if outdated or (name not in FUNCTIONS and name != "shape"):
            raise untranslatable(label)

        def apply(*args: Any, **kwargs: Any) -> Any:
            given = {k: v for k, v in kwargs.items() if v is not None or k == "slice_spec"}
            for key in ("name", "training"):
                given.pop(key, None)
            return self._call(name, list(args), given)

        return label, apply

    def _graph_op(self, config: Config) -> tuple[str, Callable[..., Any]]:
        node = config["node_def"]
        op = str(node["op"])
        name = _GRAPH_OPS.get(op) or keras.src.utils.naming.to_snake_case(op)
        if name not in FUNCTIONS and name != "shape":
            raise untranslatable(f"the TensorFlow op {op}")
        attributes = {key: _attribute(value) for key, value in node.get("attr", {}).items()}
        kwargs = {_ATTRIBUTES[key]: v for key, v in attributes.items() if key in _ATTRIBUTES}

        def apply(inputs: Any, **_: Any) -> Any:
            args = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
            for index in sorted(map(int, config.get("constants") or {})):
                args.insert(index, config["constants"][str(index)])
            return self._call(name, _in_function_order(op, args, attributes), kwargs)

        return op, apply

    def _call(self, name: str, args: list[Any], kwargs: Config) -> Any:
        if name == "shape":
            sizes = enumerate(args[0].shape)
            dims = [n if n is not None else _Dynamic() if axis else _BATCH for axis, n in sizes]
            return _settled(np.array(dims, dtype=object))
        if name == "reshape":
            return self._reshape(*args, **kwargs)
        if name == "transpose" and np.ravel(args[1:] or [kwargs.get("perm")])[0] != 0:
            self._batch_leads = False
        if not any(map(_is_dynamic, leaves([args, kwargs]))):
            return FUNCTIONS[name](*args, **kwargs)
        if name not in _ON_DIMENSIONS or any(map(_is_tensor, leaves([args, kwargs]))):
            raise untranslatable(f"tf.{name} with a size that is only known when the model runs")
        return map_leaves(_settled, _ON_DIMENSIONS[name](*args, **kwargs))

    def _reshape(self, x: Any, shape: Any) -> Any:
        dims = [np.asarray(dim).item() for dim in shape]
        sizes = [-1 if isinstance(dim, _Dynamic) else int(dim) for dim in dims]
        if sizes.count(-1) <= 1:
            if dims and dims[0] is not _BATCH and isinstance(x, keras.KerasTensor):
                same_rows = None not in x.shape[1:] and np.prod(sizes[1:]) == np.prod(x.shape[1:])
                self._batch_leads &= bool(same_rows) or x.shape[0] is not None
            return keras.ops.reshape(x, sizes)
        if dims[0] is not _BATCH or sizes.count(-1) > 2 or not self._batch_leads:
            raise untranslatable("tf.reshape to several sizes that are only known when it runs")
        return keras.layers.Reshape(sizes[1:], autocast=False, dtype=x.dtype)(x)


def _in_function_order(op: str, args: list[Any], attributes: Config) -> list[Any]:
    if op in ("Pack", "AddN"):
        return [args]
    if op == "ConcatV2":
        return [args[:-1], args[-1]]
    if op == "Split":
        return [args[1], attributes["num_split"], args[0]]
    if op == "PadV2":
        return [args[0], args[1], "CONSTANT", args[2]]
    if op == "GatherV2":
        return [args[0], args[1], None, args[2]]
    return args


def _attribute(value: Config) -> Any:
    """An attribute in protobuf's JSON form."""
    ((kind, item),) = value.items()
    if kind == "list":
        return [int(number) for number in item.get("i", [])]
    decoders: dict[str, Callable[[Any], Any]] = {
        "i": int,
        "s": lambda text: base64.b64decode(text).decode(),
        "type": lambda name: tf.as_dtype(tf.compat.v1.AttrValue(type=name).type).name,
    }
    return decoders[kind](item) if kind in decoders else item


def _is_tensor(value: Any) -> bool:
    return isinstance(value, keras.KerasTensor) or tf.is_tensor(value)


def _is_dynamic(value: Any) -> bool:
    return isinstance(value, _Dynamic) or (isinstance(value, np.ndarray) and value.dtype == object)


def _settled(value: Any) -> Any:
    """Dimensions as ordinary integers, once no dynamic one is among them."""
    dynamic = any(isinstance(dim, _Dynamic) for dim in np.ravel(np.asarray(value, dtype=object)))
    return value if dynamic else np.asarray(value, dtype="int32")
