"""Call each layer once, symbolically, to turn an architecture into a program."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from partitioner.errors import StagecutError
from partitioner.formats.base import Arrays
from partitioner.formats.keras import Config
from partitioner.formats.keras.architecture import Architecture, Call, Ref
from partitioner.formats.keras.blocked import untranslatable
from partitioner.formats.keras.layers import Behaviour, LayerFactory, as_blocker
from partitioner.formats.keras.masks import mask_of, with_mask
from partitioner.formats.keras.nesting import leaves, map_leaves
from partitioner.formats.keras.program import Program, Slot, Step, apply_step
from partitioner.graph.graph import INPUT_OP, Blocker, Marker, Port
from partitioner.graph.naming import NamePool
from partitioner.wording import setting

_NOT_DENSE = "Sparse and ragged inputs cannot cross a pipeline. Save the model with dense ones."


@dataclass(frozen=True)
class _Edge:
    """A tensor on its way to a reader, and the marker that it passed, if any."""

    tensor: str
    marker: str | None = None


def trace(
    architecture: Architecture,
    factory: LayerFactory,
    given_shapes: Mapping[str, Sequence[int]],
    samples: Arrays | None = None,
) -> Program:
    shapes = {**_sampled_shape(architecture, samples or {}), **given_shapes}
    return _Tracer(architecture, factory, shapes).run()


def _sampled_shape(architecture: Architecture, samples: Arrays) -> dict[str, Sequence[int]]:
    """Only a Sequential may leave out the shape of its input, and it has just one."""
    name = architecture.inputs[0][0]
    keys = [key for key in (name, "x", "arr_0", "in0") if key in samples] or list(samples)
    return {name: np.shape(samples[keys[0]])} if keys else {}


class _Tracer:
    def __init__(
        self, architecture: Architecture, factory: LayerFactory, shapes: Mapping[str, Sequence[int]]
    ) -> None:
        self._architecture = architecture
        self._factory = factory
        self._shapes = {ref.call: shapes.get(name) for name, ref in architecture.inputs}
        self._program = Program()
        self._results: dict[str, Any] = {}  # edges and constants, nested as each call gave them
        self._producer: dict[str, str] = {}
        self._masks: dict[str, str] = {}
        self._mask_ids: dict[int, str] = {}
        self._tensor_ids = NamePool("#")
        self._blocked: dict[tuple[str, str], list[str]] = {}
        self._output_counts: dict[str, int] = {}
        arguments = [(call.args, call.kwargs) for call in architecture.calls]
        for leaf in leaves([arguments, [ref for _, ref in architecture.outputs]]):
            if isinstance(leaf, Ref):
                seen = self._output_counts.get(leaf.call, 1)
                self._output_counts[leaf.call] = max(seen, (leaf.index or 0) + 1)

    def run(self) -> Program:
        for call in self._architecture.calls:
            args, kwargs = map_leaves(self._resolve, (call.args, call.kwargs))
            self._results[call.id] = self._trace_call(call, args, kwargs)
        program = self._program
        program.inputs = self._ports(self._architecture.inputs)
        program.outputs = self._ports(self._architecture.outputs)
        program.masks = self._masks
        program.blockers = [Blocker(*key, tuple(nodes)) for key, nodes in self._blocked.items()]
        return program

    def _ports(self, declared: list[tuple[str, Ref]]) -> list[Port]:
        names = NamePool()
        ports = []
        for name, ref in declared:
            for edge in leaves(self._resolve(ref)):
                if not isinstance(edge, _Edge):
                    raise StagecutError(
                        "unsupported_file",
                        f"The output '{name}' is a constant or a shape, and no stage computes it. "
                        "Save the model without it.",
                    )
                ports.append(Port(names.take(name), edge.tensor))
        return ports

    def _resolve(self, leaf: Any) -> Any:
        if not isinstance(leaf, Ref):
            return leaf
        result = self._results[leaf.call]
        return result if leaf.index is None else leaves(result)[leaf.index]

    def _trace_call(self, call: Call, args: list[Any], kwargs: Config) -> Any:
        class_name = call.layer.class_name
        if class_name == "InputLayer" and not args:
            return self._add_input(call)
        if class_name.rsplit(">", 1)[-1] == "SplitLayer":
            return map_leaves(lambda edge: replace(edge, marker=call.id), args[0])
        edges = [leaf for leaf in leaves([args, kwargs]) if isinstance(leaf, _Edge)]
        step = Step(call.id, class_name, call.group, None)
        try:
            if class_name == "InputLayer":
                step.behaviour = self._nested_input(call, args[0], "mask" in kwargs)
                if step.behaviour is None:
                    return args[0]
            else:
                step.behaviour = self._factory.behaviour(call.layer)
            step.op = step.behaviour.op
            self._set_arguments(step, args, kwargs)
            if any(self._program.symbols[edge.tensor] is None for edge in edges):
                return self._add_opaque(step, edges)
            result = apply_step(step, self._program.symbols)
            if not any(isinstance(x, keras.KerasTensor) for x in keras.tree.flatten(result)):
                return _constant(result, step.behaviour)
        except Exception as error:
            blocker = as_blocker(error, call.layer)
            self._blocked.setdefault((blocker.code, blocker.detail), []).append(call.id)
            step.behaviour = None
            self._set_arguments(step, args, kwargs)
            return self._add_opaque(step, edges)
        if step.behaviour.erases_masks and not self._factory.keras2:
            for edge in edges:
                self._masks.pop(edge.tensor, None)
        return self._add(step, edges, result)

    def _set_arguments(self, step: Step, args: list[Any], kwargs: Config) -> None:
        sees_masks = step.behaviour is not None and step.behaviour.sees_masks

        def slot(leaf: Any) -> Any:
            if not isinstance(leaf, _Edge):
                return leaf
            return Slot(leaf.tensor, self._masks.get(leaf.tensor) if sees_masks else None)

        step.args, step.kwargs = map_leaves(slot, (args, kwargs))

    def _add_input(self, call: Call) -> Any:
        config = call.layer.config
        shape = _recorded_shape(config)
        if shape is None:
            given = self._shapes.get(call.id)
            if given is None:
                raise StagecutError(
                    "shape_needed",
                    f"The file does not record the shape of its input '{call.id}'. Give it, for "
                    f"example with {setting('input_shapes', {call.id: [1, 28, 28, 1]})}, or "
                    "give sample inputs.",
                    {"inputs": [call.id]},
                )
            shape = (None, *given[1:])
        step = Step(call.id, INPUT_OP, "", None)
        if config.get("sparse") or config.get("ragged"):
            self._blocked.setdefault(("unsupported_input", _NOT_DENSE), []).append(call.id)
        symbol = keras.Input(batch_shape=tuple(shape), dtype=config.get("dtype") or "float32")
        return self._add(step, [], symbol)

    def _nested_input(self, call: Call, fed: Any, has_mask: bool) -> Behaviour | None:
        """What a nested model does to its input, or None where it does nothing."""
        symbol = self._program.symbols.get(fed.tensor) if isinstance(fed, _Edge) else None
        if symbol is None:
            return None
        config, implied = call.layer.config, call.layer.entry.get("implied")
        shape = _recorded_shape(config) or symbol.shape
        dtype = symbol.dtype if implied else config.get("dtype") or symbol.dtype
        extra_axes = len(shape) - len(symbol.shape)
        if not has_mask and not extra_axes and dtype == symbol.dtype:
            return None

        def enter(x: Any, mask: Any = None, **_: Any) -> Any:
            if mask is None and self._factory.keras2:
                mask = mask_of(x)
            x = keras.ops.cast(x, dtype)
            if extra_axes:
                x = (keras.ops.expand_dims if extra_axes > 0 else keras.ops.squeeze)(x, -1)
            return with_mask(x, mask)

        return Behaviour("ModelInput", enter, sees_masks=True)

    def _add_opaque(self, step: Step, edges: list[_Edge]) -> Any:
        """A layer that cannot be called. Its shapes are known only where the file records them."""
        symbols = []
        for index in range(self._output_counts.get(step.id, 1)):
            recorded = self._architecture.recorded.get(Ref(step.id, index))
            symbols.append(recorded and keras.Input(batch_shape=recorded[0], dtype=recorded[1]))
        step.behaviour = None
        return self._add(step, edges, symbols if len(symbols) > 1 else symbols[0])

    def _add(self, step: Step, edges: list[_Edge], result: Any) -> Any:
        program = self._program
        for index, symbol in enumerate(leaves(result)):
            tensor = self._tensor_ids.take(f"{step.id}:{index}" if index else step.id)
            step.outputs.append(tensor)
            program.symbols[tensor], self._producer[tensor] = symbol, step.id
            if (mask := mask_of(symbol)) is None:
                continue
            if id(mask) not in self._mask_ids:
                mask_id = self._mask_ids[id(mask)] = self._tensor_ids.take(f"{tensor}:mask")
                program.symbols[mask_id], step.new_masks[tensor] = mask, mask_id
            self._masks[tensor] = self._mask_ids[id(mask)]
        program.steps[step.id] = step
        unmarked = {self._producer[edge.tensor] for edge in edges if edge.marker is None}
        for edge in edges:
            if edge.marker is not None:
                source = self._producer[edge.tensor]
                program.markers.append(Marker(edge.marker, source, step.id, source in unmarked))
        ids = iter(step.outputs)
        return keras.tree.map_structure(lambda _: _Edge(next(ids)), result)


def _recorded_shape(config: Config) -> Any:
    """That of a scalar is empty, and not missing."""
    shape = config.get("batch_shape")
    return config.get("batch_input_shape") if shape is None else shape


def _constant(result: Any, behaviour: Behaviour) -> Any:
    """A step that reads no tensor is folded into its readers."""
    if getattr(behaviour.layer, "weights", None):
        raise untranslatable("a layer with weights that is called on constants alone")
    return map_leaves(lambda x: np.asarray(x) if keras.ops.is_tensor(x) else x, result)
