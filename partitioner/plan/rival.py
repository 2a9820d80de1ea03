"""The rival of a split between a device and a server: sending the compressed input."""

from collections.abc import Sequence
from itertools import pairwise

from typing_extensions import TypedDict

from partitioner.graph.fitting import describe_inputs
from partitioner.graph.graph import Graph
from partitioner.graph.state import without_state
from partitioner.graph.stored import InputSize
from partitioner.plan.sending import link_mbps
from partitioner.plan.wiring import WiredStage
from partitioner.runtime.layout import picture_layout

# Typical figures: a photograph at the quality that samples are measured with, and English.
_JPEG_HEAD_BYTES, _JPEG_PIXEL_BYTES, _TOKEN_BYTES = 600, 0.25, 4.0
_PLAIN = "plain arrays"


class CompressedInput(TypedDict):
    """Bytes and times are for one `unit`, and `split` counts from 1.

    `is_measured` is said of `input_bytes`. Times leave out the link's latency, which both pay.
    """

    form: str
    is_measured: bool
    unit: str
    input_bytes: int
    split: int
    split_bytes: int
    link_mbps: float | None
    input_ms: float | None
    split_ms: float | None
    verdict: str


class SentInput(TypedDict):
    """One sample as a device would send it, or one batch where the model fixes that."""

    form: str
    is_measured: bool
    bytes: float
    plain_bytes: int


def sent_input(graph: Graph) -> SentInput | None:
    """None where compression saves nothing. A language model's tokens are taken to be free."""
    if graph.decoder:
        return None
    measured = _measured(graph)
    size = measured or _guessed(graph)
    plain = sum(graph.tensors[port.tensor].nbytes for port in without_state(graph).inputs)
    if size["bytes"] >= plain:
        return None
    return {
        "form": size["form"],
        "is_measured": measured is not None,
        "bytes": size["bytes"],
        "plain_bytes": plain,
    }


def compressed_input(
    graph: Graph, stages: Sequence[WiredStage], split_bytes: Sequence[int], on_samples: bool = False
) -> CompressedInput | None:
    """Against the first split that crosses a link. None without a device and a server.

    `split_bytes` are for the graph's own sizes, unless they were measured `on_samples`.
    """
    if (after := _first_crossing(stages)) is None or graph.shapes_needed:
        return None
    # A language model is spread over machines because no one server would hold it.
    if graph.decoder and (len(stages) > 2 or all(stage.machine.is_remote for stage in stages)):
        return None
    measured = _measured(graph, on_samples)
    size, crossing = measured or _guessed(graph), split_bytes[after]
    sent = max(1, round(size["bytes"]))
    mbps = link_mbps(stages[after].machine, stages[after + 1].machine)
    return {
        "form": size["form"],
        "is_measured": measured is not None,
        "unit": _unit(graph),
        "input_bytes": sent,
        "split": after + 1,
        "split_bytes": crossing,
        "link_mbps": mbps,
        "input_ms": sent * 8e-3 / mbps if mbps else None,
        "split_ms": crossing * 8e-3 / mbps if mbps else None,
        "verdict": _verdict(after + 1, crossing / sent, size["form"]),
    }


def _first_crossing(stages: Sequence[WiredStage]) -> int | None:
    """Someone who shrinks a split's tensors has a link in mind, even if the plan names none."""
    machines = [stage.machine for stage in stages]
    for after, (near, far) in enumerate(pairwise(machines)):
        is_same = near.is_remote and (near.machine_name, near.resource) == (
            far.machine_name,
            far.resource,
        )
        if not is_same and any(
            m.is_remote or m.bandwidth_mbps or m.latency_ms for m in (near, far)
        ):
            return after
    return next((stage.index for stage in stages[:-1] if stage.transfer), None)


def _unit(graph: Graph) -> str:
    if graph.decoder:
        return "token"
    return f"batch of {graph.fixed_batch}" if (graph.fixed_batch or 1) > 1 else "sample"


def _measured(graph: Graph, on_samples: bool = False) -> InputSize | None:
    fits = on_samples or graph.decoder or graph.sample_kind == "real"
    return graph.samples.get("compressed") if graph.samples and fits else None


def _guessed(graph: Graph) -> InputSize:
    if graph.decoder:
        return InputSize(form="UTF-8 text", bytes=_TOKEN_BYTES)
    ports = describe_inputs(without_state(graph))
    tensors = [graph.tensors[port["id"]] for port in ports]
    if "tokenizer" in graph.processing:
        return InputSize(form="UTF-8 text", bytes=_TOKEN_BYTES * tensors[0].elements)
    layout = picture_layout(ports[0]) if len(ports) == 1 else None
    if layout and (layout.channel_axis or "picture" in ports[0]):
        pixels, heads = tensors[0].elements / layout.channels, graph.fixed_batch or 1
        return InputSize(form="JPEG", bytes=heads * _JPEG_HEAD_BYTES + pixels * _JPEG_PIXEL_BYTES)
    return InputSize(form=_PLAIN, bytes=sum(tensor.nbytes for tensor in tensors))


def _verdict(split: int, ratio: float, form: str) -> str:
    if ratio < 0.9:
        share = f"{ratio:.0%}" if ratio >= 0.01 else "under 1%"
        if form == _PLAIN:
            return f"Split {split} sends {share} of the plain input, which zlib may beat."
        return f"Split {split} sends {share} of the input's bytes, so it saves traffic."
    times = f"{ratio:,.0f}" if ratio >= 10 else f"{ratio:.1f}"
    amount = "about as much" if ratio < 1.1 else f"{times} times as much"
    return (
        f"Split {split} sends {amount}, so it pays only to keep the input on the device, or to "
        "share the work or the memory."
    )
