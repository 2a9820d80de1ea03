"""The Keras format."""

import gc
import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import keras
import numpy as np

from partitioner import limits
from partitioner.errors import StagecutError, is_disk_full, is_out_of_memory, summarise
from partitioner.formats.base import Arrays, Source, damaged
from partitioner.formats.keras import Config
from partitioner.formats.keras import marker as _registers_split_layer  # noqa: F401
from partitioner.formats.keras.architecture import LayerSpec, flatten
from partitioner.formats.keras.blocked import BlockedError
from partitioner.formats.keras.describe import describe, describe_inputs, propagate
from partitioner.formats.keras.layers import LayerFactory
from partitioner.formats.keras.original import load_original
from partitioner.formats.keras.piece import KerasPiece, build_model
from partitioner.formats.keras.program import Step, Values, for_inference, replay
from partitioner.formats.keras.saved import read_saved
from partitioner.formats.keras.shortcuts import keras_shortcuts, rare_collections
from partitioner.formats.keras.states import RecurrentStates
from partitioner.formats.keras.tracing import trace
from partitioner.formats.keras.variables import weights_on_disk
from partitioner.formats.keras.vetting import Vetter
from partitioner.formats.keras.weights import load_weights
from partitioner.formats.opening import open_model
from partitioner.formats.probing import Probe
from partitioner.graph.graph import Blocker, Graph, Node
from partitioner.plan.wiring import WiredStage

_MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError)


class KerasModel:
    @keras_shortcuts()
    @rare_collections()
    @weights_on_disk()
    def __init__(self, source: Source) -> None:
        # Which layers see a mask is settled while tracing, so Keras need not warn of it.
        warnings.filterwarnings("ignore", message=".*was passed an input with a mask.*")
        self._source = source
        self._saved = read_saved(source)
        self._vetter = Vetter(source.modules)
        self._factory = self._new_factory()
        self._wrapped_repairs: list[str] = []
        try:
            architecture = flatten(self._saved.config)
            self.program = trace(architecture, self._factory, source.input_shapes, source.samples)
        except _MALFORMED as error:
            reason = f"its list of layers is inconsistent ({type(error).__name__}: {error})"
            raise damaged(source.name, "a Keras model", reason[:300]) from None
        self._root = architecture.root
        probe = Probe(source, self.program.inputs, describe_inputs(self.program))
        nodes = self._describe(probe)
        blockers = list(self.program.blockers)
        if self._saved.weights is None:
            detail = (
                "The file holds only an architecture. Give its weights file too (`weights`), or "
                "put both in one zip."
            )
            weighted = tuple(node.id for node in nodes if node.weights)
            blockers += [Blocker("weights_needed", detail, weighted)] if weighted else []
        elif not blockers:
            load_weights(self._saved, architecture.root, self._factory, source.name)
        self._states = RecurrentStates(self.layers_by_node.values())
        kept = {node.id for node in nodes}
        self.graph = Graph(
            name=source.name,
            format="keras",
            nodes=nodes,
            inputs=tuple(self.program.inputs),
            outputs=tuple(self.program.outputs),
            markers=tuple(m for m in self.program.markers if m.sink in kept),
            blockers=tuple(blockers),
            repairs=(*self._factory.repairs, *self._wrapped_repairs),
            notes=probe.examples.notes,
            batch_axes=probe.batch_axes,
            dimensions=probe.dimensions,
            guessed=probe.examples.guessed,
        )

    def _describe(self, probe: Probe) -> tuple[Node, ...]:
        """Other ways to size the inputs are tried only on failure, as each calls every layer."""
        try:
            return describe(self.program, probe.examples)
        except StagecutError:
            probe.choose_examples(
                lambda feeds: propagate(self.program, {k: x.shape for k, x in feeds.items()})
            )
        return describe(self.program, probe.examples)

    def _new_factory(self) -> LayerFactory:
        return LayerFactory(self._vetter, self._saved.is_keras2, self._build_wrapped)

    def _build_wrapped(self, entry: Config) -> Any:
        factory = self._new_factory()
        architecture = flatten(entry)
        try:
            program = trace(architecture, factory, {})
        except StagecutError as error:
            raise BlockedError(error.code, error.detail) from None
        for blocker in program.blockers:
            raise BlockedError(blocker.code, blocker.detail)
        self._wrapped_repairs += factory.repairs
        inputs = {port.tensor: program.symbols[port.tensor] for port in program.inputs}
        outputs = [port.tensor for port in program.outputs]
        return build_model(architecture.root.name, program.steps.values(), inputs, outputs)

    @cached_property
    def _original(self) -> tuple[Any, str]:
        """The model from Keras' own loader, or None, and the reference in words."""
        if self._saved.is_keras2 or self.graph.repairs:
            return None, "the unsplit model, translated to Keras 3"
        first_input = self.program.symbols[self.graph.inputs[0].tensor].shape
        try:
            with keras_shortcuts(), rare_collections(), weights_on_disk():
                model = load_original(self._source, self._saved, first_input)
        except Exception as error:
            if is_out_of_memory(error) or is_disk_full(error):
                raise
            cause = summarise(error, 120)
            return None, f"the unsplit model as Stagecut reads it (Keras cannot load it: {cause})"
        return model, "the unsplit model as Keras loads it"

    @property
    def _as_keras_loads_it(self) -> Any:
        return self._original[0]

    @property
    def reference(self) -> str:
        return self._original[1]

    def release(self) -> None:
        """Drop the model from Keras' own loader, and with it the scratch file of its weights."""
        if vars(self).pop("_original", None):
            gc.collect()

    @keras_shortcuts()
    def run_original(self, feeds: Arrays) -> Arrays:
        outputs = [port.tensor for port in self.graph.outputs]
        if (original := self._as_keras_loads_it) is None:
            with self._states.of("original"):
                return self._replay(feeds, outputs)
        inputs = list(self._as_tensors(feeds).values())
        structure = inputs[0] if isinstance(original, keras.Sequential) else original.input
        results = original(keras.tree.pack_sequence_as(structure, inputs), training=False)
        return dict(zip(outputs, map(np.asarray, keras.tree.flatten(results)), strict=True))

    @keras_shortcuts()
    def evaluate(self, feeds: Arrays, tensors: Sequence[str]) -> Arrays:
        with self._states.of(tuple(tensors)):
            return self._replay(feeds, tensors)

    def _replay(self, feeds: Arrays, tensors: Sequence[str]) -> Arrays:
        steps = [for_inference(self.program.steps[node.id]) for node in self.graph.nodes]
        values = replay(steps, self._as_tensors(feeds))
        return {tensor: np.asarray(values[tensor]) for tensor in tensors}

    def _as_tensors(self, feeds: Arrays) -> Values:
        return {p.tensor: keras.ops.convert_to_tensor(feeds[p.tensor]) for p in self.graph.inputs}

    @cached_property
    def layers_by_node(self) -> dict[str, keras.layers.Layer]:
        behaviours = {key: step.behaviour for key, step in self.program.steps.items()}
        layers = {key: behaviour.layer for key, behaviour in behaviours.items() if behaviour}
        return {key: x for key, x in layers.items() if isinstance(x, keras.layers.Layer)}

    def as_plain_keras(self) -> Any:
        """The whole model with its present weights, in a form that needs nothing of Stagecut.

        It keeps its nesting where Keras can load the original, and is rebuilt flat otherwise.
        """
        has_split_layers = "SplitLayer" in str(self._saved.config)
        if not has_split_layers and (original := self._as_keras_loads_it) is not None:
            self._copy_weights(self._root, original)
            return original
        return self.rebuilt(list(self.program.steps.values()))

    def rebuilt(self, steps: Sequence[Step]) -> Any:
        """A flat model of these steps, with the original's inputs and outputs."""
        inputs = {port.tensor: self.program.symbols[port.tensor] for port in self.graph.inputs}
        outputs = [port.tensor for port in self.graph.outputs]
        root = self._root
        model = build_model(root.name, steps, inputs, outputs)
        if not isinstance(root.inputs, dict) and not isinstance(root.outputs, dict):
            return model
        keyed = _keyed_like(root.inputs, model.inputs), _keyed_like(root.outputs, model.outputs)
        return keras.Model(*keyed, name=model.name)

    def _copy_weights(self, spec: LayerSpec, model: Any) -> None:
        for child in spec.children or ():
            layer = getattr(self._factory.made.get(child), "layer", None)
            if child.children is not None:
                self._copy_weights(child, model.get_layer(child.name))
            elif layer is not None and getattr(layer, "weights", None):
                model.get_layer(child.name).set_weights([w.numpy() for w in layer.weights])

    @keras_shortcuts()
    def cut(self, stage: WiredStage) -> KerasPiece:
        tensors = self.graph.tensors
        inputs = {tensor: tensors[tensor] for tensor in stage.inputs}
        steps = [self.program.steps[node] for node in stage.nodes]
        # Not named by its number, since a cached stage may serve at another place in a pipeline.
        name = "_".join(("stage_from", *stage.nodes[:1]))
        model = build_model(name, steps, inputs, stage.outputs)
        ports = list(inputs.values()), [tensors[t] for t in stage.outputs]
        is_large = sum(node.weight_bytes for node in self.graph.nodes) > limits.SMALL_MODEL_BYTES
        return KerasPiece(model, *ports, steps, runs_frugally=is_large)


def _keyed_like(declared: Any, tensors: list[Any]) -> Any:
    is_keyed = isinstance(declared, dict)
    return dict(zip(sorted(declared), tensors, strict=True)) if is_keyed else tensors


def open_keras(source: Source) -> KerasModel:
    model = open_model(source)
    assert isinstance(model, KerasModel)
    return model
