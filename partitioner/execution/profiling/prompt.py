"""The prompt on which a language model's arithmetic is timed."""

import numpy as np

from partitioner.execution.bundle.state import describe_generation, describe_state
from partitioner.graph.caching import chunk_tokens, usual_context
from partitioner.graph.columns import Rows
from partitioner.graph.fitting import describe_inputs
from partitioner.graph.graph import Graph
from partitioner.graph.steps import StepSize
from partitioner.plan.decoding.speed import Speed
from partitioner.plan.decoding.weights import Weights
from partitioner.plan.plan import Plan
from partitioner.plan.runtimes import Runtime
from partitioner.plan.wiring import wire
from partitioner.runtime.arrays import Feeds
from partitioner.runtime.generation.steps import Row, model_inputs
from partitioner.runtime.state import zeros

_TOKENS = 64


def _tokens(graph: Graph) -> int:
    return min(_TOKENS, chunk_tokens(graph), usual_context(graph))


def feeds(graph: Graph) -> Feeds:
    generation = describe_generation(graph, wire(graph, Plan.whole(graph)))
    manifest, state = (
        {"inputs": describe_inputs(graph), "generation": generation},
        describe_state(graph),
    )
    empty = {e["input"]: zeros(e, graph.tensors[e["input"]].dtype, 1, 0) for e in state}
    return model_inputs(manifest, [Row(0, 0, [0] * _tokens(graph))]) | empty


def arithmetic_scale(
    graph: Graph, runtime: Runtime, step: float, prompt: float, rows: Rows | slice
) -> float:
    """From the seconds that these `rows` take for the example's step and for the prompt, which
    read the same weights."""
    speed, count = Speed(graph, Weights(graph, runtime)), _tokens(graph)
    by_node = speed.arithmetic @ StepSize(1, count, count).factors
    # A plain call scores every position.
    by_node[graph.steps.is_head] *= count
    expected = (by_node - speed.arithmetic @ graph.steps.example.factors)[rows].sum()
    # Where the example is about as long as the prompt, the difference says nothing.
    is_telling = count >= 2 * graph.steps.example.new and expected > 0
    return float(np.clip((prompt - step) / expected, 0.05, 20)) if is_telling else 1.0
