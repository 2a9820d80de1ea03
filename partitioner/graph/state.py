"""State: outputs that come back as inputs at the next call, and so stay in their stage."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from partitioner.errors import StagecutError
from partitioner.graph.dimensions import open_axes
from partitioner.graph.examples import show_shape
from partitioner.graph.graph import Graph, Port, State, Tensor
from partitioner.graph.naming import cache_words, is_cache_name
from partitioner.wording import name_some, suggest

# An encoder's keys are computed once, and come back empty from then on.
_OF_ENCODER = {"encoder", "cross"}
_LENGTH = re.compile("seq|past|len|time", re.IGNORECASE)


def recognise_caches(inputs: Sequence[Port], outputs: Sequence[Port]) -> dict[str, str]:
    """The name of each cache's output, by that of its input."""
    given = _by_words(outputs)
    return {
        port.name: given[words].name
        for words, port in _by_words(inputs).items()
        if words in given and _OF_ENCODER.isdisjoint(words)
    }


def _by_words(ports: Iterable[Port]) -> dict[tuple[str, ...], Port]:
    named = [(cache_words(port.name), port) for port in ports if is_cache_name(port.name)]
    counts = Counter(words for words, _ in named)
    return {words: port for words, port in named if counts[words] == 1}


def _mismatch(fed: Tensor, given: Tensor) -> bool:
    if "unknown" not in (fed.dtype, given.dtype) and fed.dtype != given.dtype:
        return True
    if fed.shape is None or given.shape is None:
        return False
    sizes = zip(fed.shape, given.shape, strict=False)
    return len(fed.shape) != len(given.shape) or any(a and b and a != b for a, b in sizes)


def length_axis(tensor: Tensor, batch_axis: int | None, names: Sequence[str | None]) -> int | None:
    """The open axis along which it would grow."""
    axes = open_axes(tensor.shape or (), batch_axis)
    if len(axes) > 1:
        axes = [axis for axis in axes if names and _LENGTH.search(names[axis] or "")]
    return axes[0] if len(axes) == 1 else None


def with_caches(graph: Graph, caches: Mapping[str, str]) -> Graph:
    """Names can mislead, and then the caller goes on feeding those inputs."""
    try:
        paired = with_state(graph, caches)
    except StagecutError as error:
        cause = error.detail.rpartition(". ")[0]  # the remedy is for a user's own pairs
    else:
        if not _is_mostly_held(paired):
            return paired
        cause = (
            "They span most of its layers, which no split could then enter. To keep them in one "
            "stage all the same, pair them as its state"
        )
    note = f"What look like caches stay plain inputs, so it cannot generate text. {cause}."
    return replace(graph, notes=(*graph.notes, note))


def _is_mostly_held(graph: Graph) -> bool:
    """As where one tensor has the caches of all layers."""
    groups = (group for group in graph.state_groups if len(group) > 1)
    held = ({w for key in group for w in graph.by_id[key].weights} for group in groups)
    return any(2 * sum(weight.count for weight in weights) > graph.params for weights in held)


def with_state(graph: Graph, pairs: Mapping[str, str]) -> Graph:
    """`pairs` names an output for each of some inputs, beside the state that the graph has."""
    inputs, outputs = _by_name(graph, graph.inputs), _by_name(graph, graph.outputs)
    state, paired = {each.input: each for each in graph.state}, set()
    for fed, given in pairs.items():
        if fed not in inputs and (fed in outputs or given in inputs):
            fed, given = given, fed
        port = _port(fed, inputs, "input")
        if port in paired:
            raise _invalid(f"The input '{port.name}' is paired with two outputs. Keep one pair.")
        paired.add(port)
        state[port.tensor] = _pair(graph, port, _port(given, outputs, "output"))
    if twice := [key for key, n in Counter(s.output for s in state.values()).items() if n > 1]:
        raise _invalid(f"The output {name_some(twice)} is paired with two inputs. Keep one pair.")
    if pairs and len(state) in (len(graph.inputs), len(graph.outputs)):
        raise _invalid("State cannot be all that a model takes or gives. Leave out a pair.")
    return replace(graph, state=tuple(state.values())) if pairs else graph


def without_state(graph: Graph) -> Graph:
    """Its ends as a caller meets them, for reading samples. It is no graph to cut."""
    if not graph.state:
        return graph
    inputs, outputs = (
        tuple(port for port in side if port.tensor not in graph.state_tensors)
        for side in (graph.inputs, graph.outputs)
    )
    processing = graph.processing.copy()
    if "pictures" in processing:
        fed = ((picture, graph.inputs[picture["input"]]) for picture in processing["pictures"])
        processing["pictures"] = [
            {**picture, "input": inputs.index(port)} for picture, port in fed if port in inputs
        ]
    return replace(graph, inputs=inputs, outputs=outputs, processing=processing, state=())


def _by_name(graph: Graph, ports: Sequence[Port]) -> dict[str, Port]:
    """An input of a signature also goes by its name there."""
    signed = {graph.producers[port.tensor].attrs.get("signature_name"): port for port in ports}
    named = {name: port for name, port in signed.items() if name}
    return named | {port.name: port for port in ports}


def _port(name: str, ports: Mapping[str, Port], side: str) -> Port:
    if name not in ports:
        names = list(dict.fromkeys(port.name for port in ports.values()))
        raise _invalid(
            f"The model has no {side} '{name}'.{suggest(name, ports)} Its {side}s are "
            f"{name_some(names, 10)}. Pair an input with an output (`state`)."
        )
    return ports[name]


def _pair(graph: Graph, fed: Port, given: Port) -> State:
    before, after = graph.tensors[fed.tensor], graph.tensors[given.tensor]
    axis = length_axis(before, graph.batch_axis(fed), graph.dimensions.get(fed.tensor, ()))
    if _mismatch(before, after):
        raise _invalid(
            f"'{given.name}' ({after.dtype}, {show_shape(after.shape)}) cannot be fed back into "
            f"'{fed.name}' ({before.dtype}, {show_shape(before.shape)}). Choose a pair of one "
            "type and shape."
        )
    if before.example and after.example and not _follows(before.example, after.example, axis):
        raise _invalid(
            f"'{given.name}' comes out as {show_shape(after.example)} where '{fed.name}' is "
            f"{show_shape(before.example)}, so it is not the whole state. Choose another pair."
        )
    if graph.producers[given.tensor].is_input or not graph.consumers[fed.tensor]:
        raise _invalid(f"No node turns '{fed.name}' into '{given.name}'. Choose another pair.")
    keeps_size = before.example is not None and before.example == after.example
    return State(fed.tensor, given.tensor, None if keeps_size else axis)


def _follows(before: Sequence[int], after: Sequence[int], axis: int | None) -> bool:
    """Some exports give only the new token's part of a cache."""
    sizes = enumerate(zip(before, after, strict=False))
    return all(new >= old if index == axis else new == old for index, (old, new) in sizes)


def _invalid(detail: str) -> StagecutError:
    return StagecutError("invalid_state", detail)
