"""What a manifest says about state and generation."""

from collections.abc import Sequence
from typing import Literal, NotRequired

from typing_extensions import TypedDict

from partitioner.graph.caching import (
    FUSED_ATTENTION,
    Batching,
    batching_of,
    chunk_tokens,
    updates_in_place,
)
from partitioner.graph.decoder import Decoder, Role
from partitioner.graph.graph import Graph, Port
from partitioner.plan.wiring import WiredStage

Joining = Literal["rows", "largest"]


class StateEntry(TypedDict):
    """It starts as zeros of `shape`, for each sample along `batch_axis`, and grows along `axis`."""

    input: str
    output: str
    axis: int | None
    batch_axis: int | None
    shape: list[int]


class Generation(TypedDict):
    """`context` and `streams` are as planned, and `most_context` is the model's own.

    A prompt is read `chunk` tokens at a time. With `joins`, which has a rule for each tensor that
    crosses, any stage can join the steps that wait for it. Without, only the first can.
    """

    inputs: dict[str, Role]
    logits: str
    chunk: int
    in_place: bool
    batching: Batching
    joins: dict[str, Joining] | None
    context: int | None
    most_context: int | None
    streams: int | None
    stop_tokens: list[int]
    special_tokens: dict[str, str]
    chat_template: NotRequired[str]


def describe_state(graph: Graph) -> list[StateEntry]:
    entries: list[StateEntry] = []
    for state in graph.state:
        example = graph.tensors[state.input].example or ()
        entries.append(
            {
                "input": state.input,
                "output": state.output,
                "axis": state.axis,
                "batch_axis": graph.batch_axis(Port(state.input, state.input)),
                "shape": [0 if axis == state.axis else size for axis, size in enumerate(example)],
            }
        )
    return entries


def describe_generation(graph: Graph, stages: Sequence[WiredStage]) -> Generation:
    decoder, settings = graph.decoder, graph.processing.get("generation", {})
    assert decoder is not None
    generation: Generation = {
        "inputs": decoder.roles,
        "logits": decoder.logits,
        "chunk": chunk_tokens(graph),
        "in_place": updates_in_place(graph),
        "batching": batching_of(graph),
        "joins": _joins(graph, decoder, stages),
        "context": settings.get("context"),
        "most_context": settings.get("context"),
        "streams": None,
        "stop_tokens": settings.get("stop_tokens", []),
        "special_tokens": settings.get("special_tokens", {}),
    }
    if "chat_template" in settings:
        generation["chat_template"] = settings["chat_template"]
    return generation


def _joins(
    graph: Graph, decoder: Decoder, stages: Sequence[WiredStage]
) -> dict[str, Joining] | None:
    """Hidden states and lengths can be joined. A mask or a shape fits only its own step."""
    rules: dict[str, Joining] = {}
    for node in graph.operations:
        if node.op == FUSED_ATTENTION:
            lengths = [key for key in node.reads if graph.tensors[key].dtype == "int32"]
            rules.update(zip(lengths, ("rows", "largest"), strict=False))
    step = graph.tensors[decoder.tokens].example
    masks = [graph.tensors[key].example for key, role in decoder.roles.items() if role == "mask"]
    totals = {mask[1] for mask in masks if mask}
    crossing = [key for stage in stages for key in stage.inputs if graph.producers[key].reads]
    for key in crossing:
        example = graph.tensors[key].example or ()
        if len(example) == 3 and example[:2] == step and example[2] not in totals:
            rules.setdefault(key, "rows")
    return {key: rules[key] for key in crossing} if rules.keys() >= set(crossing) else None
