"""TensorFlow functions that Keras 2 recorded as layers, written with `keras.ops`.

Each function takes the arguments of its TensorFlow namesake.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import keras
import numpy as np
from keras import ops

from partitioner.formats.keras.blocked import untranslatable

Function = Callable[..., Any]


def _like(value: Any, other: Any) -> Any:
    """TensorFlow gives a plain list or number the dtype of the tensor that it meets."""
    if not ops.is_tensor(other) and not isinstance(other, keras.KerasTensor):
        return np.asarray(value, "float32") if isinstance(value, list | tuple) else value
    if isinstance(value, list | tuple | np.ndarray | np.generic):
        return np.asarray(value, keras.backend.standardize_dtype(other.dtype))
    return value


def _binary(function: Function) -> Function:
    return lambda x, y: function(_like(x, y), _like(y, x))


def _reduction(function: Function) -> Function:
    def apply(x: Any, axis: Any = None, keepdims: bool = False, keep_dims: bool = False) -> Any:
        return function(x, axis=ints(axis), keepdims=keepdims or keep_dims)

    return apply


def ints(value: Any) -> Any:
    """Axes and sizes as plain Python, whether they were saved so or folded from constants."""
    return None if value is None else np.asarray(value, dtype=int).tolist()


def _alike(values: list[Any]) -> list[Any]:
    tensor = next((v for v in values if not isinstance(v, list | np.ndarray | int | float)), None)
    return [_like(value, tensor) for value in values]


def _split(x: Any, num_or_size_splits: Any, axis: int = 0) -> Any:
    sizes = ints(num_or_size_splits)
    if isinstance(sizes, int):
        return ops.split(x, sizes, axis=int(axis))
    sizes = [x.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes]
    return ops.split(x, np.cumsum(sizes)[:-1].tolist(), axis=int(axis))


def _slice(x: Any, begin: Any, size: Any) -> Any:
    pairs = zip(ints(begin), ints(size), strict=True)
    return x[tuple(slice(start, None if n == -1 else start + n) for start, n in pairs)]


def _getitem(x: Any, slice_spec: Any, var: None = None) -> Any:
    def index(part: Any) -> Any:
        if isinstance(part, dict):
            return slice(*(ints(part[key]) for key in ("start", "stop", "step")))
        return part if part is None or part is Ellipsis or isinstance(part, slice) else ints(part)

    several = isinstance(slice_spec, list | tuple)
    return x[tuple(map(index, slice_spec)) if several else index(slice_spec)]


def _strided_slice(x: Any, begin: Any, end: Any, strides: Any = None, **masks: int) -> Any:
    parts: list[Any] = []
    for axis, (start, stop) in enumerate(zip(ints(begin), ints(end), strict=True)):
        has = {name.removesuffix("_mask") for name, bits in masks.items() if bits >> axis & 1}
        step = 1 if strides is None else int(strides[axis])
        plain = slice(None if "begin" in has else start, None if "end" in has else stop, step)
        special = {"ellipsis": Ellipsis, "new_axis": None, "shrink_axis": start}
        parts.append(next((special[name] for name in special if name in has), plain))
    return x[tuple(parts)]


def _pad(x: Any, paddings: Any, mode: str = "CONSTANT", constant_values: Any = 0) -> Any:
    if mode.lower() != "constant":
        return ops.pad(x, ints(paddings), mode=mode.lower())
    *others, (before, after) = ints(paddings)
    value = np.asarray(constant_values).item()
    if after and not before and not np.any(others):
        # Padded shortcuts crash TensorFlow's fused convolutions, also outside Stagecut.
        filler = ops.repeat(ops.zeros_like(x[..., :1]), after, axis=-1) + value
        return ops.concatenate([x, filler], axis=-1)
    return ops.pad(x, ints(paddings), constant_values=value)


def _matmul(a: Any, b: Any, **flags: bool) -> Any:
    a, b = _like(a, b), _like(b, a)
    if flags.get("transpose_a") or flags.get("adjoint_a"):
        a = ops.swapaxes(a, -1, -2)
    if flags.get("transpose_b") or flags.get("adjoint_b"):
        b = ops.swapaxes(b, -1, -2)
    return ops.matmul(a, b)


def _resize(
    x: Any,
    size: Any,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
) -> Any:
    if preserve_aspect_ratio:
        raise untranslatable("tf.image.resize with preserve_aspect_ratio")
    return ops.image.resize(x, tuple(ints(size)), interpolation=method, antialias=antialias)


def _one_hot(
    x: Any,
    depth: int,
    on_value: Any = 1,
    off_value: Any = 0,
    axis: int = -1,
    dtype: str = "float32",
) -> Any:
    # By comparison, because TensorFlow gives an index out of range a row of zeros.
    hot = ops.equal(ops.expand_dims(ops.cast(x, "int32"), -1), np.arange(int(depth), dtype="int32"))
    hot = ops.cast(hot if axis == -1 else ops.moveaxis(hot, -1, int(axis)), dtype)
    return hot if (on_value, off_value) == (1, 0) else hot * (on_value - off_value) + off_value


def _gather(
    x: Any, indices: Any, validate_indices: None = None, axis: int = 0, batch_dims: int = 0
) -> Any:
    if batch_dims:
        raise untranslatable("tf.gather with batch_dims")
    if isinstance(indices, list | int):
        indices = np.asarray(indices, "int32")
    return ops.take(_like(x, None), indices, axis=int(axis))


def _depth_to_space(x: Any, block_size: int, data_format: str = "NHWC") -> Any:
    height, width, depth = _static_image(x, data_format, "depth_to_space")
    blocks = ops.reshape(x, (-1, height, width, block_size, block_size, depth // block_size**2))
    shape = (-1, height * block_size, width * block_size, depth // block_size**2)
    return ops.reshape(ops.transpose(blocks, (0, 1, 3, 2, 4, 5)), shape)


def _space_to_depth(x: Any, block_size: int, data_format: str = "NHWC") -> Any:
    height, width, depth = _static_image(x, data_format, "space_to_depth")
    rows, columns = height // block_size, width // block_size
    blocks = ops.reshape(x, (-1, rows, block_size, columns, block_size, depth))
    shape = (-1, rows, columns, depth * block_size**2)
    return ops.reshape(ops.transpose(blocks, (0, 1, 3, 2, 4, 5)), shape)


def _static_image(x: Any, data_format: str, name: str) -> tuple[int, ...]:
    if data_format != "NHWC" or None in x.shape[1:]:
        raise untranslatable(f"tf.nn.{name} on images that are channels-first or of dynamic size")
    return tuple(x.shape[1:])


def _bias_add(x: Any, bias: Any, data_format: str = "NHWC") -> Any:
    trailing = len(x.shape) - 2 if data_format.startswith("NC") else 0
    return ops.add(x, ops.reshape(_like(bias, x), (-1, *[1] * trailing)))


def _l2_normalize(x: Any, axis: Any = None, epsilon: float = 1e-12, dim: Any = None) -> Any:
    squares = ops.sum(ops.square(x), axis=ints(dim if axis is None else axis), keepdims=True)
    return x * ops.rsqrt(ops.maximum(squares, epsilon))


def _norm(x: Any, ord: Any = "euclidean", axis: Any = None, keepdims: bool = False) -> Any:
    if ord == 1 and not isinstance(axis, list | tuple):
        return ops.sum(ops.abs(x), axis=axis, keepdims=keepdims)
    if ord not in ("euclidean", "fro") and (ord != 2 or isinstance(axis, list | tuple)):
        raise untranslatable(f"tf.norm with ord={ord!r}")
    return ops.sqrt(ops.sum(ops.square(x), axis=ints(axis), keepdims=keepdims))


def _cumsum(x: Any, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Any:
    if reverse:
        return ops.flip(_cumsum(ops.flip(x, axis), axis, exclusive), axis)
    return ops.cumsum(x, axis=int(axis)) - x if exclusive else ops.cumsum(x, axis=int(axis))


def _squeeze(x: Any, axis: Any = None) -> Any:
    return ops.squeeze(x, axis=ints(axis) if np.size(axis) else None)


def _extreme_index(function: Function) -> Function:
    return lambda x, axis=0, output_type="int64": ops.cast(function(x, axis=int(axis)), output_type)


_SAME_NAME = (
    *("abs", "ceil", "cos", "cosh", "erf", "exp", "expm1", "floor", "log", "log1p", "negative"),
    *("reciprocal", "round", "rsqrt", "sigmoid", "sign", "sin", "sinh", "softplus", "softsign"),
    *("sqrt", "square", "tan", "tanh", "relu", "relu6", "elu", "selu", "logical_not"),
    *("log_sigmoid", "stop_gradient"),
)
_BINARY = {
    **{name: name for name in ("add", "subtract", "multiply", "divide", "maximum", "minimum")},
    **{name: name for name in ("equal", "not_equal", "less", "less_equal", "divide_no_nan")},
    **{name: name for name in ("greater", "greater_equal", "logical_and", "logical_or")},
    **{"truediv": "divide", "realdiv": "divide", "pow": "power", "floordiv": "floor_divide"},
    **{"floormod": "mod", "mod": "mod", "eq": "equal", "ne": "not_equal", "atan2": "arctan2"},
    "floor_div": "floor_divide",
}
_REDUCTIONS = {
    **{f"reduce_{name}": name for name in ("mean", "sum", "max", "min", "prod", "any", "all")},
    **{"reduce_std": "std", "reduce_variance": "var", "reduce_logsumexp": "logsumexp"},
}

FUNCTIONS: dict[str, Function] = {
    **{name: getattr(ops, name) for name in _SAME_NAME},
    **{name: getattr(ops, f"arc{name[1:]}") for name in ("acos", "asin", "atan")},
    **{name: _binary(getattr(ops, target)) for name, target in _BINARY.items()},
    **{name: _reduction(getattr(ops, target)) for name, target in _REDUCTIONS.items()},
    "add_n": lambda values: reduce(ops.add, _alike(values)),
    "argmax": _extreme_index(ops.argmax),
    "argmin": _extreme_index(ops.argmin),
    "bias_add": _bias_add,
    "broadcast_to": lambda x, shape: ops.broadcast_to(x, ints(shape)),
    "cast": lambda x, dtype: ops.cast(x, dtype),
    "clip_by_value": lambda x, clip_value_min, clip_value_max: ops.minimum(
        ops.maximum(x, _like(clip_value_min, x)), _like(clip_value_max, x)
    ),
    "concat": lambda values, axis: ops.concatenate(_alike(values), axis=int(axis)),
    "convert_to_tensor": lambda x, dtype=None, **_: ops.cast(x, dtype) if dtype else ops.copy(x),
    "cumsum": _cumsum,
    "depth_to_space": _depth_to_space,
    "expand_dims": lambda x, axis: ops.expand_dims(x, int(np.ravel(axis)[0])),
    "gather": _gather,
    "gelu": lambda x, approximate=False: ops.gelu(x, approximate=approximate),
    "getitem": _getitem,
    "identity": ops.copy,
    "is_nan": ops.isnan,
    "l2_normalize": _l2_normalize,
    "leaky_relu": lambda x, alpha=0.2: ops.leaky_relu(x, negative_slope=alpha),
    "log_softmax": lambda x, axis=-1: ops.log_softmax(x, axis=axis),
    "matmul": _matmul,
    "norm": _norm,
    "one_hot": _one_hot,
    "ones_like": lambda x, dtype=None, **_: ops.ones_like(x, dtype=dtype),
    "pad": _pad,
    "range": lambda start, limit=None, delta=1, dtype=None: ops.arange(start, limit, delta, dtype),
    "repeat": lambda x, repeats, axis=None: ops.repeat(x, ints(repeats), axis=axis),
    "reshape": lambda x, shape: ops.reshape(x, ints(shape)),
    "resize": _resize,
    "reverse": lambda x, axis: reduce(ops.flip, ints(axis), x),
    "roll": lambda x, shift, axis: ops.roll(x, ints(shift), ints(axis)),
    "silu": lambda x, beta=1.0: x * ops.sigmoid(x * beta),
    "slice": _slice,
    "softmax": lambda x, axis=-1: ops.softmax(x, axis=axis),
    "space_to_depth": _space_to_depth,
    "split": _split,
    "squared_difference": _binary(lambda x, y: ops.square(ops.subtract(x, y))),
    "squeeze": _squeeze,
    "stack": lambda values, axis=0: ops.stack(_alike(values), axis=int(axis)),
    "strided_slice": _strided_slice,
    "tensordot": lambda a, b, axes: ops.tensordot(_like(a, b), _like(b, a), axes=ints(axes)),
    "tile": lambda x, multiples: ops.tile(x, ints(multiples)),
    "transpose": lambda x, perm=None, conjugate=False: ops.transpose(x, ints(perm)),
    "unstack": lambda x, num=None, axis=0: ops.unstack(x, axis=int(axis)),
    "where": lambda condition, x, y: ops.where(condition, _like(x, y), _like(y, x)),
    "zeros_like": lambda x, dtype=None, **_: ops.zeros_like(x, dtype=dtype),
}
FUNCTIONS["swish"] = FUNCTIONS["silu"]
