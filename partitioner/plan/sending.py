"""Which tensors a split may send in fewer bits, and what that saves and costs."""

import hashlib
import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Literal, get_args

from typing_extensions import TypedDict

from partitioner.files import cache_root
from partitioner.graph.graph import Graph, Tensor
from partitioner.plan import joined
from partitioner.plan.machine import Machine
from partitioner.runtime.files import written_aside
from partitioner.runtime.packets import layout_for
from partitioner.runtime.transfer import DEFLATING_SECONDS, USUAL_MBPS, least_saving

Coding = Literal["float16", "int8"]
CODINGS: tuple[Coding, ...] = get_args(Coding)

_SHARES_VERSION = 1
# A hidden state has outliers, each of which coarsens its block. A channel of a map is more even.
_BLOCK, _CHANNEL_BLOCK, _LEAST_CHANNEL = 32, 256, 32
# To code and decode, as measured on one core with ResNet-18's maps and SmolLM2's hidden states.
# Bytes are of float32. A token's state has so few that the price of the tensor is nearly all.
SECONDS_PER_BYTE = {"float16": 2e-9, "int8": 0.9e-9}
SECONDS_PER_TENSOR = {"float16": 7e-6, "int8": 1.4e-4}

# By coding and tensor: the share of its bytes that was left when coded, and when deflated too.
Shares = Mapping[Coding, Mapping[str, tuple[float, float]]]


class Blocking(TypedDict):
    """Up to `block` values share a scale, along the axes from the first to before the end."""

    first_axis: int
    end_axis: int
    block: int


def codable(graph: Graph) -> set[str]:
    return {key for key in graph.value_tensors if not why_exact(graph, key, "float16")}


def why_exact(graph: Graph, key: str, coding: Coding) -> str | None:
    """As far as the graph tells. Samples may give further reasons."""
    tensor = graph.tensors[key]
    if tensor.dtype != "float32":
        return f"it is {tensor.dtype}"
    if key in graph.output_tensors:
        return "it is an output of the model"
    if key not in graph.value_tensors:
        return "it is a mask, or made from sizes and positions alone"
    if coding != "int8":
        return None
    # A mask that was added to them would set the scale, and a softmax magnifies the error.
    if len(tensor.example or ()) > 2 and any(node.op == "Softmax" for node in graph.consumers[key]):
        return "it holds a softmax's scores, which may include a mask"
    if blocking(graph, tensor) is None:
        return "one sample or position has too few values to share a scale"
    return None


def blocking(graph: Graph, tensor: Tensor) -> Blocking | None:
    """Never along an axis of samples or positions, so that batches and chunks change nothing."""
    sizes = tensor.example or ()
    inputs = [graph.tensors[p.tensor] for p in graph.inputs if p.tensor not in graph.state_tensors]
    sees_pictures = not graph.decoder and all(len(each.example or ()) == 4 for each in inputs)
    if sees_pictures and len(sizes) == 4:
        is_last = graph.producers[tensor.id].channels_first is False or sizes[1] == sizes[2]
        first = 1 if is_last and sizes[2] != sizes[3] else 2
        if sizes[first] * sizes[first + 1] >= _LEAST_CHANNEL:
            return _if_smaller(tensor, first, first + 2, _CHANNEL_BLOCK)
        return _if_smaller(tensor, 1, 4, _BLOCK)
    lengths = {size for each in inputs for size in _open_sizes(each).values() if not sees_pictures}
    lengths |= {int(graph.steps.example.length)} if graph.decoder else set()
    varying = {axis for axis, size in _open_sizes(tensor).items() if size in lengths}
    axes = [axis for axis in range(1, len(sizes)) if sizes[axis] > 1 and axis not in varying]
    return _if_smaller(tensor, axes[-1], axes[-1] + 1, _BLOCK) if axes else None


def _open_sizes(tensor: Tensor) -> dict[int, int]:
    sizes = enumerate(tensor.example or ())
    return {axis: size for axis, size in sizes if tensor.shape is None or not tensor.shape[axis]}


def _if_smaller(tensor: Tensor, first: int, end: int, block: int) -> Blocking | None:
    found = Blocking(first_axis=first, end_axis=end, block=block)
    return found if _int8_bytes(tensor, found) < tensor.nbytes else None


def _int8_bytes(tensor: Tensor, own: Blocking) -> int:
    axes = own["first_axis"], own["end_axis"]
    return layout_for(tensor.example or (), *axes, own["block"]).packet_bytes()


def sent_share(
    graph: Graph, tensor_id: str, coding: Coding | None, mbps: float | None = USUAL_MBPS
) -> float:
    """The bytes that cross a link of `mbps`, as a share of the tensor's. None is no link.

    What compression saves counts only once it has been measured, on the model's own samples.
    """
    if coding is None or why_exact(graph, tensor_id, coding):
        return 1.0
    if measured := _measured(graph).get(coding, {}).get(tensor_id):
        coded, deflated = measured
        return deflated if is_worth_deflating(coded, deflated, mbps) else coded
    tensor = graph.tensors[tensor_id]
    own = blocking(graph, tensor) if coding == "int8" else None
    return _int8_bytes(tensor, own) / tensor.nbytes if own else 0.5


def is_worth_deflating(coded: float, deflated: float, mbps: float | None) -> bool:
    return mbps is not None and deflated <= coded * (1 - least_saving(mbps))


def coding_seconds(
    graph: Graph, tensor_id: str, coding: Coding | None, plain_bytes: float, end: Machine
) -> float:
    """Either `end` is taken to do half of the work."""
    if coding is None:
        return 0.0
    per_byte, measured = SECONDS_PER_BYTE[coding], _measured(graph).get(coding, {}).get(tensor_id)
    if measured and is_worth_deflating(*measured, end.bandwidth_mbps):
        per_byte += measured[0] * DEFLATING_SECONDS
    return (SECONDS_PER_TENSOR[coding] + plain_bytes * per_byte) / 2 * end.slowdown


def link_mbps(*machines: Machine) -> float | None:
    """Of the slowest of their links that is described or measured."""
    known = joined.listed() if any(machine.machine_name for machine in machines) else {}
    ends = (known.get(machine.machine_name or "", machine) for machine in machines)
    return min(filter(None, (end.bandwidth_mbps for end in ends)), default=None)


def keep_shares(graph: Graph, shares: Shares) -> None:
    """Generated samples are noise, and say nothing about how real ones compress."""
    if (path := _path(graph)) is None or not any(shares.values()):
        return
    known = _measured(graph)
    merged = {coding: {**known.get(coding, {}), **shares.get(coding, {})} for coding in CODINGS}
    path.parent.mkdir(parents=True, exist_ok=True)
    with written_aside(path) as aside:
        aside.write_text(json.dumps(merged), encoding="utf-8")


def _path(graph: Graph) -> Path | None:
    if graph.samples is None or graph.sample_kind != "real":
        return None
    key = repr((_SHARES_VERSION, graph.digest, graph.samples["digest"]))
    return cache_root() / "transfers" / f"{hashlib.sha256(key.encode()).hexdigest()}.json"


def _measured(graph: Graph) -> Shares:
    try:
        return _read(path, path.stat().st_mtime_ns) if (path := _path(graph)) else {}
    except (OSError, ValueError):
        return {}


@lru_cache(maxsize=16)
def _read(path: Path, _modified: int) -> Shares:
    shares: Shares = json.loads(path.read_bytes())
    return shares
