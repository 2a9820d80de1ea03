"""What a decoder's attention lets a generator do with its caches."""

from typing import Literal

from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph, Node, Port, State
from partitioner.runtime.generation.steps import USUAL_CONTEXT

FUSED_ATTENTION = "GroupQueryAttention"
# A prompt is read in chunks of this many tokens, which bounds a stage's activations.
_CHUNK_TOKENS = 256

# Which conversations can share a step: those of any length, with the mask padded on that side,
# those of equal lengths, or none.
Batching = Literal["left", "right", "equal", "none"]


def usual_context(graph: Graph) -> int:
    """What estimates assume where nobody chooses."""
    return min(USUAL_CONTEXT, graph.processing.get("generation", {}).get("context", USUAL_CONTEXT))


def check_conversations(graph: Graph, context: int | None, streams: int | None) -> None:
    if (context or streams) and not graph.decoder:
        raise StagecutError(
            "invalid_parameter",
            f"'{graph.name}' is not a language model with caches. "
            "Leave out `context` and `streams`.",
        )
    most = graph.processing.get("generation", {}).get("context")
    if context and most and context > most:
        raise StagecutError(
            "invalid_parameter",
            f"'{graph.name}' attends to {most:,} tokens at most, not {context:,}. Lower `context`.",
        )


def chunk_tokens(graph: Graph) -> int:
    assert graph.decoder is not None
    return (graph.tensors[graph.decoder.tokens].shape or ())[1] or _CHUNK_TOKENS


def updates_in_place(graph: Graph) -> bool:
    """Otherwise each step copies the caches, and a stage holds them twice meanwhile."""
    return all(_is_fused(graph, state) for state in graph.state)


def _is_fused(graph: Graph, state: State) -> bool:
    writer = graph.producers[state.output]
    is_alone = graph.consumers[state.input] == [writer] and not graph.consumers[state.output]
    return writer.op == FUSED_ATTENTION and is_alone and state.axis == 2


def batching_of(graph: Graph) -> Batching:
    assert graph.decoder is not None
    roles = set(graph.decoder.roles.values())
    batched = [graph.decoder.tokens, *(state.input for state in graph.state)]
    if any(graph.batch_axis(Port(key, key)) is None for key in batched):
        return "none"
    fused = [node for node in graph.operations if node.op == FUSED_ATTENTION]
    if "mask" not in roles or any(_has_bias(graph, node) for node in fused):
        return "equal"
    if fused:
        return "right" if updates_in_place(graph) else "equal"
    return "left" if "positions" in roles else "equal"


def _has_bias(graph: Graph, node: Node) -> bool:
    """It would be laid out for one length."""
    computed = (graph.tensors[key] for key in node.reads if graph.producers[key].reads)
    return any(len(tensor.example or ()) == 4 for tensor in computed)
