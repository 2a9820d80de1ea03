"""A model's state as text for a terminal."""

from collections.abc import Iterator

from partitioner.graph.stored import GraphDict, NodeDict, TensorDict
from partitioner.wording import byte_size, plural


def without_state(graph: GraphDict) -> GraphDict:
    """As a caller meets it. A language model's nodes have the sizes of its example, a step."""
    fed = {state["input"] for state in graph["state"]}
    ends = fed | {state["output"] for state in graph["state"]}

    def shown(node: NodeDict) -> NodeDict:
        outputs = [t for t in node["outputs"] if t["id"] not in ends] or node["outputs"]
        return {**node, "outputs": [*map(_sized, outputs)] if graph["generates"] else outputs}

    return {
        **graph,
        "inputs": [port for port in graph["inputs"] if port["id"] not in ends],
        "outputs": [port for port in graph["outputs"] if port["id"] not in ends],
        "nodes": [
            shown(n) for n in graph["nodes"] if fed.isdisjoint(t["id"] for t in n["outputs"])
        ],
    }


def _sized(tensor: TensorDict) -> TensorDict:
    """ONNX cannot infer shapes past fused attention."""
    return {**tensor, "shape": [*tensor["example"]]} if tensor["example"] else tensor


def state_lines(graph: GraphDict) -> Iterator[str]:
    ports = {port["id"]: port for port in (*graph["inputs"], *graph["outputs"])}
    growths = []
    for state in graph["state"]:
        fed, given, axis = ports[state["input"]], ports[state["output"]], state["axis"]
        if axis is None:
            size = f", {byte_size(fed['bytes'])}" if fed["bytes"] else ""
            yield f"State: {given['name']} comes back as {fed['name']}{size}, within its stage."
        else:
            length = given["example"][axis] if given["example"] else 0
            growths.append((given["bytes"] or 0) // max(1, length))
    if count := len(growths):
        stay = "stays in its stage" if count == 1 else "stay in their stages"
        unit = "token" if graph["generates"] else "step"
        growth = f", at {byte_size(sum(growths))} a {unit}" if all(growths) else ""
        yield f"{plural(count, 'cache')} {stay}{growth}."
    if graph["generates"]:
        settings = graph["processing"].get("generation", {})
        context = (
            f"of {settings['context']:,} tokens"
            if "context" in settings
            else "that it does not state"
        )
        template = "a" if "chat_template" in settings else "no"
        tokenizer = "" if "tokenizer" in graph["processing"] else " It has no tokenizer for text."
        yield f"It generates, with a context {context} and {template} chat template.{tokenizer}"
