"""A program as a graph."""

import math
from collections.abc import Mapping
from typing import Any

import keras

from partitioner.errors import summarise
from partitioner.formats.keras.costs import count_flops
from partitioner.formats.keras.program import Program, Step, run_step
from partitioner.formats.keras.quantization import arithmetic, quantized_layers
from partitioner.formats.keras.randomness import draws_random_numbers
from partitioner.formats.keras.states import stateful_layers
from partitioner.graph.examples import Examples, Sizes, known
from partitioner.graph.graph import Node, Tensor, Weight, dtype_bytes
from partitioner.graph.order import arrange
from partitioner.graph.stored import Attributes, TensorKind

_SHOWN = (
    *("filters", "units", "kernel_size", "pool_size", "strides", "dilation_rate", "padding"),
    *("cropping", "size", "groups", "data_format", "axis", "rate", "return_sequences"),
)


def describe_inputs(program: Program) -> dict[str, Tensor]:
    symbols = {port.tensor: program.symbols[port.tensor] for port in program.inputs}
    return {key: Tensor(key, tuple(symbol.shape), symbol.dtype) for key, symbol in symbols.items()}


def describe(program: Program, inputs: Examples) -> tuple[Node, ...]:
    """The nodes in order."""
    try:
        examples = propagate(program, {p.tensor: inputs.shapes[p.name] for p in program.inputs})
    except ValueError as error:
        raise inputs.failure(str(error)) from None

    def tensor(tensor_id: str, kind: TensorKind) -> Tensor:
        symbol = program.symbols[tensor_id]
        if symbol is None:
            return Tensor(tensor_id, None, "unknown")
        return Tensor(tensor_id, tuple(symbol.shape), symbol.dtype, examples.get(tensor_id), kind)

    nodes = []
    for step in program.steps.values():
        layer = step.behaviour.layer if step.behaviour else None
        read = [examples.get(slot.tensor) for slot in step.slots]
        written = [examples.get(name) for name in step.outputs]
        sized = None not in read and None not in written and step.behaviour is not None
        outputs = [tensor(name, "value") for name in step.outputs]
        outputs += [tensor(name, "mask") for name in step.new_masks.values()]
        flops = count_flops(step.op, layer, _present(read), _present(written)) if sized else 0
        nodes.append(
            Node(
                step.id,
                step.op,
                step.reads,
                tuple(outputs),
                _weights(layer),
                int(flops),
                step.group,
                _attributes(step, layer) | _requirements(step, layer, program),
            )
        )
    return arrange(nodes, program.outputs)


def _present(shapes: list[tuple[int, ...] | None]) -> list[tuple[int, ...]]:
    return [shape for shape in shapes if shape is not None]


def propagate(program: Program, inputs: Mapping[str, Sizes | None]) -> dict[str, Sizes | None]:
    """Call the layers again with concrete sizes, as far as those are known."""
    values = {
        tensor: keras.Input(batch_shape=shape, dtype=program.symbols[tensor].dtype)
        for tensor, shape in inputs.items()
        if shape is not None
    }
    for step in program.steps.values():
        if step.behaviour is None or not all(values.get(t) is not None for t in step.reads):
            continue
        try:
            run_step(step, values)
        except (ValueError, TypeError) as error:
            raise ValueError(f"At '{step.id}': {summarise(error, 200)}") from None
    examples = {tensor: known(value.shape) for tensor, value in values.items() if value is not None}
    for tensor, symbol in program.symbols.items():
        if tensor not in examples and symbol is not None and symbol.shape:
            examples[tensor] = known((symbol.shape[0] or 1, *symbol.shape[1:]))
    return examples


def _weights(layer: Any) -> tuple[Weight, ...]:
    variables = getattr(layer, "weights", ())
    if not variables:
        return ()
    counts = [math.prod(variable.shape) for variable in variables]
    size = sum(n * dtype_bytes(v.dtype) for n, v in zip(counts, variables, strict=True))
    return (Weight(layer.name, int(sum(counts)), int(size)),)


def _requirements(step: Step, layer: Any, program: Program) -> Attributes:
    """What verification and the runtimes must know of a call."""
    found = {
        "random": draws_random_numbers(step, program.symbols),
        "stateful": bool(getattr(layer, "stateful", False) or stateful_layers(layer)),
        "quantization": sorted({arithmetic(item) for item in quantized_layers(layer)}),
    }
    return {name: value for name, value in found.items() if value}


def _attributes(step: Step, layer: Any) -> Attributes:
    attributes: Attributes = {}
    for name in _SHOWN:
        value = getattr(layer, name, None)
        if all(isinstance(part, int | float | str) for part in keras.tree.flatten(value)):
            attributes[name] = keras.tree.map_structure(lambda part: part, value)
    activation = getattr(getattr(layer, "activation", None), "__name__", "linear")
    if activation != "linear":
        attributes["activation"] = activation
    if isinstance(layer, keras.layers.Wrapper):
        layer = layer.layer
    if isinstance(layer, keras.layers.Masking):
        attributes["padding_value"] = float(layer.mask_value)
    vocabulary = getattr(layer, "num_classes", None) or step.kwargs.get("depth")
    if isinstance(layer, keras.layers.CategoryEncoding):
        vocabulary = layer.num_tokens
    inner = layer._flatten_layers() if isinstance(layer, keras.layers.Layer) else []
    if tables := [item for item in inner if isinstance(item, keras.layers.Embedding)]:
        vocabulary = tables[0].input_dim
    if isinstance(vocabulary, int):
        attributes["vocabulary"] = vocabulary
    return attributes
