"""What crosses each cut of a plan, in the words that people use for the model."""

from collections.abc import Sequence
from itertools import pairwise

from typing_extensions import TypedDict

from partitioner.graph.graph import Graph, Tensor
from partitioner.graph.steps import StepSize
from partitioner.plan.decoding.usage import Usage
from partitioner.plan.hosts import Hosts
from partitioner.plan.plan import Plan
from partitioner.plan.sending import sent_share
from partitioner.plan.wiring import wire
from partitioner.wording import plural

_MOST_NAMED = 3


class Crossing(TypedDict):
    """A split is `after` a block, or else after the last node of its stage.

    `bytes` cross it for each `unit`, as they are coded. `link_mbps` is of the slower of the two
    stages' links, and `link_latency_ms` is of both together, one way.
    """

    after: str
    is_block_end: bool
    contents: str
    bytes: int
    unit: str
    link_mbps: float | None
    link_latency_ms: float


def describe_crossings(
    graph: Graph, plan: Plan, usage: Usage | None = None, training: bool = False
) -> list[Crossing]:
    stages, hosts = wire(graph, plan), Hosts(graph)
    sizes, unit = _sizes(graph, None if training else usage or Usage.of(graph))
    codings = {} if training else {k: c for stage in stages for k, c in stage.codings.items()}
    found = list[Crossing]()
    for (near, far), block in zip(pairwise(stages), block_names(graph, plan), strict=True):
        read = {key for later in stages[far.index :] for key in later.inputs}
        keys = [key for stage in stages[: far.index] for key in stage.outputs if key in read]
        ends = [hosts.priced(stage.target) for stage in (near, far)]
        mbps = min(filter(None, (end.bandwidth_mbps for end in ends)), default=None)
        sent = {k: sizes.get(k, 0) * sent_share(graph, k, codings.get(k), mbps) for k in keys}
        # Of equals the latest first, which is what the stage ends with.
        ranked = [graph.tensors[key] for key in sorted(keys, key=sent.__getitem__)][::-1]
        found.append(
            {
                "after": block or near.nodes[-1],
                "is_block_end": block is not None,
                "contents": _contents(graph, ranked),
                "bytes": round(sum(sent.values())),
                "unit": unit,
                "link_mbps": mbps,
                "link_latency_ms": sum(end.latency_ms for end in ends),
            }
        )
    return found


def block_names(graph: Graph, plan: Plan) -> list[str | None]:
    """For each split, the block at whose end it lies."""
    placed, names = set[str](), []
    for stage in plan.stages[:-1]:
        placed.update(stage.nodes)
        names.append(graph.outline.name_of_cut(placed))
    return names


def _sizes(graph: Graph, usage: Usage | None) -> tuple[dict[str, float], str]:
    if graph.decoder and usage:
        token = graph.steps.passed @ StepSize(1, 1, usage.typical_prompt).factors
        return dict(zip(graph.steps.passed_ids, token.tolist(), strict=True)), "token"
    unit = f"batch of {graph.fixed_batch}" if (graph.fixed_batch or 1) > 1 else "sample"
    return {key: tensor.nbytes for key, tensor in graph.tensors.items()}, unit


def _contents(graph: Graph, tensors: Sequence[Tensor]) -> str:
    """The largest that hold a sample's values are named, and the rest are counted."""
    values = [tensor for tensor in tensors if tensor.id in graph.value_tensors]
    alike: dict[str, list[str]] = {}
    for tensor in values[:_MOST_NAMED]:
        alike.setdefault(_form(graph, tensor), []).append(_name(graph, tensor, values))
    parts = [
        f"{' and '.join(names)} ({'each ' * (len(names) > 1)}{form})"
        for form, names in alike.items()
    ]
    if more := len(values[_MOST_NAMED:]):
        parts.append(plural(more, "smaller tensor"))
    if others := len(tensors) - len(values):
        parts.append("1 mask or shape" if others == 1 else f"{others} masks and shapes")
    return ", ".join(parts) or "nothing"


def _form(graph: Graph, tensor: Tensor) -> str:
    sizes = tensor.example or tensor.shape or ()
    names = graph.outline.dimensions.get(tensor.id) or [None] * len(sizes)
    axes = [name or ("?" if n is None else str(n)) for name, n in zip(names, sizes, strict=False)]
    return f"{' x '.join(axes)}, {tensor.dtype}" if axes else tensor.dtype


def _name(graph: Graph, tensor: Tensor, among: Sequence[Tensor]) -> str:
    """The label of the outermost block that its node ends, or that node's name in its block."""
    node, outline = graph.producers[tensor.id], graph.outline
    position = next(n for n, index in enumerate(outline.order) if graph.nodes[index] is node)
    around = [block for block in outline.blocks if block.start <= position < block.end]
    name = next((block.label for block in around if block.end == position + 1), None)
    if name is None:
        scope = around[-1].name if around else ""
        is_within = scope and node.id.startswith((f"{scope}/", f"{scope}."))
        name = node.id[len(scope) + 1 :] if is_within else node.id
    has_siblings = sum(graph.producers[other.id] is node for other in among) > 1
    return f"{name} output {node.outputs.index(tensor) + 1}" if has_siblings else name
