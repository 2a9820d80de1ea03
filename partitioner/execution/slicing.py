"""Rewrites one matrix product as several. This runs in a child process."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import keras
import numpy as np

from partitioner.errors import StagecutError
from partitioner.execution.bundle.compare import FLOAT32_TOLERANCE, Comparison, compare, worst
from partitioner.execution.bundle.noise import random_nodes
from partitioner.formats.base import Source
from partitioner.formats.keras.layers import Behaviour
from partitioner.formats.keras.masks import mask_of, with_mask
from partitioner.formats.keras.reader import open_keras
from partitioner.graph.graph import Graph
from partitioner.graph.naming import NamePool
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds
from partitioner.wording import name_some


def write_sliced(
    progress: Progress, source: Source, node: str, parts: int, by: str, feeds: Feeds, out: Path
) -> tuple[list[str], Comparison]:
    """Returns the names of the parts, and how the new model compares with the old."""
    progress.update(0, "Opening the model")
    model = open_keras(source)
    graph, behaviour = model.graph, model.program.steps[node].behaviour
    assert behaviour is not None
    expected = model.run_original(feeds)
    names = NamePool()
    for layer in model.layers_by_node.values():
        names.take(layer.name)
    part_names = [names.take(f"{behaviour.layer.name}_part{n + 1}") for n in range(parts)]
    make = _sliced_matmul if behaviour.op == "Matmul" else _sliced_layer
    sliced = Behaviour(behaviour.op, make(behaviour.layer, part_names, by), sees_masks=True)
    progress.update(0.3, f"Writing {parts} parts")
    # Every call of a shared layer changes, so that its parts stay shared.
    steps = model.program.steps.values()
    model.rebuilt(
        [replace(s, behaviour=sliced) if s.behaviour is behaviour else s for s in steps]
    ).save(out)
    progress.update(0.7, "Comparing the saved model with the original")
    saved = keras.saving.load_model(out, compile=False)
    given = keras.tree.pack_sequence_as(saved.input, [feeds[p.tensor] for p in graph.inputs])
    found = keras.tree.flatten(saved(given, training=False))
    check = worst(
        compare(expected[port.tensor], np.asarray(output), FLOAT32_TOLERANCE)
        for port, output in zip(graph.outputs, found, strict=True)
    )
    if not check["passed"]:
        raise StagecutError("verification_failed", _why_failed(graph, check))
    return part_names, check


def _why_failed(graph: Graph, check: Comparison) -> str:
    if drawing := [node.id for node in random_nodes(graph)]:
        return (
            f"{name_some(drawing)} draws random numbers, so the sliced model cannot be compared "
            "with the original. Slice a copy of the model without that."
        )
    if check["finite_share"] < 1:
        return (
            "The original model is not finite on generated inputs, so the sliced one cannot be "
            "compared with it. Check its weights, and that it takes values from 0 to 1."
        )
    return f"An output of the sliced model {check['problem']}. Try slicing it the other way."


def _spans(length: int, count: int) -> list[slice]:
    return [slice(a, b) for a, b in pairwise(length * n // count for n in range(count + 1))]


def _joiner(by: str, **options: Any) -> Any:
    return keras.layers.Concatenate(**options) if by == "columns" else keras.layers.Add(**options)


def _sliced_matmul(operation: Any, names: list[str], by: str) -> Callable[..., Any]:
    def apply(x1: Any, x2: Any) -> Any:
        if by == "columns":
            pairs = [(x1, x2[..., span]) for span in _spans(x2.shape[-1], len(names))]
        else:
            pairs = [(x1[..., s], x2[..., s, :]) for s in _spans(x1.shape[-1], len(names))]
        products = [type(operation)(name=n)(*pair) for n, pair in zip(names, pairs, strict=True)]
        return _joiner(by, name=operation.name)(products)

    return apply


def _sliced_layer(layer: Any, names: list[str], by: str) -> Callable[..., Any]:
    config = layer.get_config()
    # The kernel's axis for the last axis of the output or input, which is the one to slice.
    reads, rest = config.get("equation", "a,ab->b").split(",")
    letters, writes = rest.split("->")
    letter, opposite = (writes[-1], reads) if by == "columns" else (reads[-1], writes)
    bound = config["kernel_constraint"] or config["bias_constraint"] or config.get("lora_rank")
    if letter not in letters or letter in opposite or bound or layer.quantization_mode:
        raise StagecutError(
            "invalid_parameter",
            f"'{layer.name}' cannot be sliced this way: its parts would depend on each other, "
            "through its equation, a constraint, LoRA or quantisation. Try the other way.",
        )
    kernel, bias = layer.kernel.numpy(), None if layer.bias is None else layer.bias.numpy()
    spans = _spans(kernel.shape[letters.index(letter)], len(names))
    parts = [
        _part(layer, name, span if by == "columns" else None, by == "columns" or n == 0)
        for n, (name, span) in enumerate(zip(names, spans, strict=True))
    ]
    common = {"dtype": layer.dtype_policy}
    join = _joiner(by, **common)
    # It keeps the layer's name, so that outputs and plans still find it.
    last = keras.layers.Activation(
        layer.activation, name=layer.name, activity_regularizer=layer.activity_regularizer, **common
    )

    def apply(inputs: Any, **_: Any) -> Any:
        results = []
        for part, span in zip(parts, spans, strict=True):
            piece = inputs if by == "columns" else inputs[..., span]
            if mask_of(piece) is not mask_of(inputs):
                piece = with_mask(piece, mask_of(inputs))
            results.append(part(piece))
            part.kernel.assign(kernel[(slice(None),) * letters.index(letter) + (span,)])
            if part.bias is not None and bias is not None:
                part.bias.assign(bias if part.bias.shape == bias.shape else bias[..., span])
        return last(join(results))

    return apply


def _part(layer: Any, name: str, columns: slice | None, keeps_bias: bool) -> Any:
    config = layer.get_config() | {"name": name, "activation": None, "activity_regularizer": None}
    config["kernel_initializer"] = "zeros"
    dense = "units" in config
    if columns:
        width = columns.stop - columns.start
        shape = config.get("output_shape", ())
        config |= {"units": width} if dense else {"output_shape": (*shape[:-1], width)}
    if not keeps_bias:
        config |= {"use_bias": False} if dense else {"bias_axes": None}
    return type(layer).from_config(config)
