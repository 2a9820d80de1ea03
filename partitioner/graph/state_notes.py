"""What a model's state means for its user, in words."""

import re

from partitioner.graph.decoder import role_of
from partitioner.graph.dimensions import open_axes
from partitioner.graph.graph import Graph, Port
from partitioner.graph.naming import is_cache_name
from partitioner.graph.order import ancestors_first
from partitioner.graph.state import without_state
from partitioner.wording import name_some

_SOUNDS_LIKE_STATE = re.compile("state|hidden|memory", re.IGNORECASE)


def state_notes(graph: Graph) -> list[str]:
    return [note for note in (_generation_note(graph), _likely_pairs_note(graph)) if note]


def _generation_note(graph: Graph) -> str | None:
    held = (port for port in graph.inputs if port.tensor in graph.state_tensors)
    if graph.decoder or not any(is_cache_name(port.name) for port in held):
        return None
    return f"Its caches stay in their stages, but it cannot generate text: {_obstacle(graph)}."


def _obstacle(graph: Graph) -> str:
    bare = without_state(graph)
    roles = {port.name: role_of(port, graph.tensors) for port in bare.inputs}
    if list(roles.values()).count("tokens") != 1:
        return "it needs one input of tokens, named 'input_ids', for one token or any number"
    if unknown := [name for name, role in roles.items() if role is None]:
        return f"only its caller can fill {name_some(unknown, 3)}"
    if graph.shapes_needed:
        return f"the size of {name_some(graph.shapes_needed, 3)} is open. Give its dimensions"
    if all(state.axis is None for state in graph.state):
        return "they do not grow with each token. Export it with caches of an open length"
    return "it has no output named 'logits' that scores the vocabulary at each position"


def _likely_pairs_note(graph: Graph) -> str | None:
    """A filter's first input often has the shape of its output, so that one needs a name for it."""
    bare, pairs = without_state(graph), dict[Port, Port]()
    if graph.decoder or min(len(bare.inputs), len(bare.outputs)) < 2:
        return None
    named = [port for port in bare.inputs if _SOUNDS_LIKE_STATE.search(port.name)]
    for fed in named or bare.inputs[1:]:
        free = (port for port in reversed(bare.outputs) if port not in pairs.values())
        alike = [given for given in free if _could_follow(graph, fed, given)]
        # Among several of one shape, the order is too often another on the two sides.
        if len(alike) == 1:
            pairs[fed] = alike[0]
    if not pairs or len(pairs) in (len(bare.inputs), len(bare.outputs)):
        return None
    told = [f"'{given.name}' into '{fed.name}'" for fed, given in pairs.items()]
    return (
        f"By type and shape, an output could be fed back: {name_some(told, 3, quoted=False)}. "
        "If the model runs on a stream in that way, pair them as its state."
    )


def _could_follow(graph: Graph, fed: Port, given: Port) -> bool:
    before, after = graph.tensors[fed.tensor], graph.tensors[given.tensor]
    is_fixed = before.shape and not open_axes(before.shape, graph.batch_axis(fed))
    if not is_fixed or (before.dtype, before.example) != (after.dtype, after.example):
        return False
    return (
        fed.tensor in ancestors_first([given.tensor], lambda key: graph.producers[key].reads)[:-1]
    )
