"""State: outputs that come back as inputs at the next call, and so stay in their stage."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from partitioner.errors import StagecutError
from partitioner.graph.dimensions import open_axes
from partitioner.graph.examples import show_shape
from partitioner.graph.graph import Graph, Port, State, Tensor
from partitioner.graph.naming import cache_words
from partitioner.wording import name_some, suggest

_IS_CACHE = re.compile("past|present|cache")
_LENGTH = re.compile("seq|past|len|time", re.IGNORECASE)


def recognise_caches(
    inputs: Sequence[Port], outputs: Sequence[Port], tensors: Mapping[str, Tensor]
) -> dict[str, str]:
    """The name of each cache's output, by that of its input."""
    given, pairs = _by_words(outputs), {}
    for words, port in _by_words(inputs).items():
        # An encoder's keys are computed once, and come back empty from then on.
        if words in given and "encoder" not in words:
            match = given[words]
            if not _mismatch(tensors[port.tensor], tensors[match.tensor]):
                pairs[port.name] = match.name
    return pairs


def _by_words(ports: Iterable[Port]) -> dict[tuple[str, ...], Port]:
    named = [
        (cache_words(port.name), port) for port in ports if _IS_CACHE.search(port.name.lower())
    ]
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
        return with_state(graph, caches)
    except StagecutError as error:
        note = f"What look like caches are taken as plain inputs. {error.detail}"
        return replace(graph, notes=(*graph.notes, note))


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
    if graph.producers[given.tensor].is_input or not graph.consumers[fed.tensor]:
        raise _invalid(f"No node turns '{fed.name}' into '{given.name}'. Choose another pair.")
    keeps_size = before.example is not None and before.example == after.example
    return State(fed.tensor, given.tensor, None if keeps_size else axis)


def _invalid(detail: str) -> StagecutError:
    return StagecutError("invalid_state", detail)
