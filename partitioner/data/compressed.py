"""How large a model's samples are as a user would send them: JPEG, text, or deflated arrays."""

import io
import zlib
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from PIL import Image

from partitioner.graph.fitting import describe_inputs
from partitioner.graph.graph import Graph
from partitioner.graph.processing import SCALINGS
from partitioner.graph.state import without_state
from partitioner.graph.stored import InputSize
from partitioner.runtime.arrays import Feeds, storable
from partitioner.runtime.feeding import count_rows, take_rows
from partitioner.runtime.layout import picture_layout
from partitioner.runtime.scaling import Scaling

JPEG_QUALITY = 85
_MOST_SAMPLES, _MOST_BYTES, _MOST_SIDE = 16, 2**20, 65_500
_USUAL = [
    Scaling(tuple(s["mean"]), tuple(s["std"]), s.get("bgr", False)) for s in SCALINGS.values()
]


def compressed_size(graph: Graph, feeds: Feeds, texts: Sequence[str]) -> InputSize:
    """The mean for a sample, or for a batch where the model fixes that."""
    ports = describe_inputs(without_state(graph))
    count = min(count_rows(ports, feeds), _MOST_SAMPLES)
    if texts:
        sizes = (len(text.encode(errors="replace")) for text in texts[:count])
        return InputSize(form="UTF-8 text", bytes=fmean(sizes) * (graph.fixed_batch or 1))
    calls = [feeds] if graph.fixed_batch else (take_rows(ports, feeds, [n]) for n in range(count))
    found = [[_sent(port, call[port["id"]]) for port in ports] for call in calls]
    forms = dict.fromkeys(form for call in found for form, _ in call)
    mean = fmean(sum(size for _, size in call) for call in found)
    return InputSize(form=" and ".join(forms), bytes=mean)


def _sent(port: Mapping[str, Any], array: Any) -> tuple[str, float]:
    array = storable(array)
    if (pictures := _pictures(port, array)) is not None:
        return "JPEG", sum(map(_jpeg_bytes, pictures))
    # Of a long recording, the start stands for the rest.
    start = array.ravel()[: _MOST_BYTES // max(1, array.itemsize)].tobytes()
    return "zlib-compressed arrays", len(zlib.compress(start)) * array.nbytes / max(1, len(start))


def _pictures(port: Mapping[str, Any], array: Any) -> Any:
    """Its pixels with the channels last, if undoing its scaling gives any."""
    layout = picture_layout(port)
    if not layout or array.ndim != len(port["shape"]) or array.dtype.kind not in "iuf":
        return None
    axis = layout.channel_axis
    values = (array[..., None] if axis is None else np.moveaxis(array, axis, -1)).astype("float32")
    is_sized = values.size and values.shape[-1] in (1, 3) and max(values.shape) <= _MOST_SIDE
    if not (is_sized and np.isfinite(values).all()):
        return None
    scaling = Scaling.recorded(port)
    if scaling and (scaling.standardise or scaling.quantisation or array.dtype.kind != "f"):
        return _bytes((values - values.min()) * 255 / (np.ptp(values) or 1))
    for own in [scaling] if scaling else _USUAL:
        if {len(own.mean), len(own.std)} <= {1, values.shape[-1]}:
            pixels = values * own.std + own.mean
            # Where nothing says that it is a picture, only whole numbers do.
            is_whole = scaling or np.abs(pixels - np.rint(pixels)).max() < 0.01
            if is_whole and pixels.min() > -1 and 1 < pixels.max() < 256:
                return _bytes(pixels[..., ::-1] if own.bgr else pixels)
    return None


def _bytes(pixels: Any) -> Any:
    return np.rint(pixels).clip(0, 255).astype("uint8")


def _jpeg_bytes(pixels: Any) -> int:
    file = io.BytesIO()
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    picture.save(file, "JPEG", quality=JPEG_QUALITY, optimize=True)
    return file.tell()
