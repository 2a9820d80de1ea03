"""The ONNX format."""

import functools
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from partitioner.errors import StagecutError, is_out_of_memory, summarise
from partitioner.formats.base import Arrays, Piece, Source, damaged
from partitioner.formats.onnx import decoders, inference
from partitioner.formats.onnx.files import read_model, weights_on_disk, write_model
from partitioner.formats.onnx.inference import SEQUENCE, describe
from partitioner.formats.onnx.module_names import name_after_modules, noted_module
from partitioner.formats.onnx.nodes import count_flops, functions_of, read_operators, stored_weights
from partitioner.formats.onnx.quantised import RoundTrips, is_quantised
from partitioner.formats.onnx.unsplit import Unsplit
from partitioner.formats.onnx.vetting import find_blockers
from partitioner.formats.operators import OperatorGraph
from partitioner.formats.probing import Probe
from partitioner.graph.decoder import find_decoder
from partitioner.graph.graph import EXPORTED_AS, Blocker, Graph, Port, Tensor
from partitioner.graph.state import recognise_caches, with_caches
from partitioner.graph.stored import MODULE
from partitioner.plan.wiring import WiredStage
from partitioner.wording import name_some


@dataclass(frozen=True)
class OnnxPiece(Piece):
    model: Any
    runs_frugally: bool = False

    def save(self, stem: Path) -> Path:
        path = stem.with_suffix(".onnx")
        write_model(self.model, path)
        return path


class OnnxModel:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._model = read_model(source.path, source.name)
        exported_as = {} if source.keeps_node_names else name_after_modules(self._model)
        graph = self._model.graph
        stored = stored_weights(graph)
        fed = [value for value in graph.input if value.name not in stored]
        self._inputs = [value.name for value in fed]
        self._outputs = [value.name for value in graph.output]
        inputs, outputs = ([Port(n, n) for n in side] for side in (self._inputs, self._outputs))
        ends = {value.name: describe(value) for value in (*graph.output, *fed)}
        _require_tensors(list(ends.values()))
        names = {value.name: inference.dimension_names(value) for value in fed}
        caches = recognise_caches(inputs, outputs) if source.finds_caches else {}
        paired = {name for pair in (caches | source.state).items() for name in pair}
        held = [name for name in self._inputs if name in paired]
        if held and source.samples and len(source.samples) < len(fed):
            source = replace(source, samples=None)  # they leave the state out
        decoder = find_decoder(inputs, outputs, ends, paired)
        step, given = {}, source.input_shapes
        if decoder and source.samples is None and decoders.leaves_caches(decoder, ends, given):
            declared = {name: ends[name].shape for name in self._inputs}
            sizes = decoders.head_sizes(graph, names, lambda: self._infer(declared)) | source.dims
            sized = {name: replace(ends[name], shape=shape) for name, shape in given.items()}
            step = decoders.step_shapes(decoder, held, ends | sized, names, sizes)
        probe = Probe(replace(source, input_shapes=step) if step else source, inputs, ends, names)
        tensors = self._infer(probe.declared)
        operators = read_operators(self._model)
        for operator in operators:
            if operator.id in exported_as:
                operator.attrs[EXPORTED_AS] = exported_as[operator.id]
            elif module := noted_module(operator.native):
                operator.attrs[MODULE] = module
        if is_random := any(operator.attrs.get("random") for operator in operators):
            # Noise may decide a size, and a profile is found again only by the same sizes.
            onnxruntime.set_seed(0)
        sequences = {key for key, tensor in tensors.items() if tensor.dtype == SEQUENCE}
        self._operators = OperatorGraph(operators, inputs, outputs, stored, sequences)
        recorded = {value.name: describe(value) for value in graph.value_info} | ends
        for key in self._operators.visible:
            if key not in tensors or tensors[key].dtype == "unknown":
                dtype = recorded[key].dtype if key in recorded else "unknown"
                tensors[key] = Tensor(key, None, dtype)
        self._round_trips = RoundTrips(
            operators, self._outputs, tensors, self._operators.is_constant
        )
        is_large = bool(weights_on_disk(self._model))
        self._is_mapped = is_large and not is_quantised(operators, functions_of(self._model))
        unsplit = functools.partial(
            Unsplit, source.path, self._model, self._inputs, self._round_trips
        )
        self._unsplit = unsplit(self._is_mapped)
        # Rounding changes no size, so even a quantised model is probed on mapped weights.
        probed = unsplit(True) if is_large else self._unsplit
        blockers = find_blockers(self._model, self._operators.members) or self._refusal(probed)
        if not (blockers or step):
            probe.choose_examples(probed.run)
        concrete = self._infer(probe.examples.shapes)
        tensors = {k: replace(t, example=concrete.get(k, t).example) for k, t in tensors.items()}
        if not blockers and probe.examples.complete:
            tensors = probe.complete(
                tensors, self._operators.visible, probed.evaluate, is_random=is_random
            )
        if not blockers:
            tensors |= self._typed_by_runtime(tensors, probed)
        read = Graph(
            source.name,
            "onnx",
            self._operators.nodes(tensors, count_flops),
            self._operators.inputs,
            self._operators.outputs,
            blockers=tuple(blockers),
            notes=(*probe.examples.notes, *_default_notes(self._model, stored)),
            batch_axes=probe.batch_axes,
            dimensions=probe.dimensions,
            guessed=probe.examples.guessed,
        )
        # A user's own pairs are added later, and need no note.
        own = {name for pair in source.state.items() for name in pair}
        self.graph = with_caches(read, {k: v for k, v in caches.items() if own.isdisjoint((k, v))})

    def _infer(self, input_shapes: inference.InputShapes) -> dict[str, Tensor]:
        try:
            values = inference.infer(self._model, input_shapes)
        except (onnx.shape_inference.InferenceError, ValueError, RuntimeError) as error:
            raise damaged(self._source.name, "an ONNX model", error) from None
        return {value.name: describe(value) for value in values}

    def _typed_by_runtime(self, tensors: dict[str, Tensor], unsplit: Unsplit) -> dict[str, Tensor]:
        """ONNX's inference does not know the runtime's own operators."""
        unknown = sorted(k for k in self._operators.visible if tensors[k].dtype == "unknown")
        kinds = unsplit.engine(tuple(unknown)).output_types if unknown else {}
        return {k: replace(tensors[k], dtype=inference.runtime_dtype(kinds[k])) for k in unknown}

    def _refusal(self, unsplit: Unsplit) -> list[Blocker]:
        try:
            unsplit.engine()
        except Exception as error:
            if is_out_of_memory(error):
                raise
            cause = summarise(error, 300)
            named = tuple(
                key
                for key, (first, *_) in self._operators.members.items()
                for name in {key, first.attrs.get(EXPORTED_AS, key)}
                if f"'{name}'" in cause or f"({name})" in cause
            )
            detail = f"ONNX Runtime cannot load the model: {cause} Export it again."
            return [Blocker("runtime_refused", detail, named)]
        return []

    @property
    def reference(self) -> str:
        manner = ", with its weights mapped from disk" if self._is_mapped else ""
        return f"the unsplit model in ONNX Runtime{manner}"

    def run_original(self, feeds: Arrays) -> Arrays:
        return self._unsplit.run(feeds)

    def evaluate(self, feeds: Arrays, tensors: Sequence[str]) -> Arrays:
        return self._unsplit.evaluate(feeds, tensors)

    def release(self) -> None:
        self._unsplit.release()

    @functools.cached_property
    def _dimension_names(self) -> dict[str, inference.Names]:
        return inference.infer_names(self._model, self._inputs)

    def cut(self, stage: WiredStage) -> OnnxPiece:
        whole, tensors = self._model, self.graph.tensors
        ranges = self._round_trips.writers(stage.inputs)
        operators = self._operators.operators_of(stage.nodes, constants_of=ranges)
        needed = {*stage.outputs, *(key for op in (*operators, *ranges) for key in op.reads)}
        # Before IR version 4, every initializer had to be listed as an input too.
        model = onnx.ModelProto(ir_version=max(whole.ir_version, 4), producer_name="stagecut")
        model.opset_import.extend(whole.opset_import)
        model.functions.extend(whole.functions)
        model.metadata_props.extend(whole.metadata_props)
        model.domain, model.model_version = whole.domain, whole.model_version
        model.doc_string = whole.doc_string
        graph = model.graph
        graph.name = "stage"  # from the cache, its file may serve at another place
        graph.metadata_props.extend(whole.graph.metadata_props)
        natives = (operator.native for operator in operators)
        graph.node.extend(self._round_trips.added(natives, stage.inputs, stage.outputs))
        graph.initializer.extend(t for t in whole.graph.initializer if t.name in needed)
        graph.sparse_initializer.extend(
            sparse for sparse in whole.graph.sparse_initializer if sparse.values.name in needed
        )
        for values, keys in ((graph.input, stage.inputs), (graph.output, stage.outputs)):
            names = self._dimension_names
            values.extend(inference.value_info(tensors[key], names.get(key, ())) for key in keys)
        if (head := decoders.head_of(self.graph)) and head.id in stage.nodes:
            decoders.let_head_skip(model, head)
        return OnnxPiece(model, self._is_mapped)


def _default_notes(model: Any, stored: Container[str]) -> list[str]:
    """Before IR version 4, every weight had to be listed as an input, and none could be fed."""
    optional = [value.name for value in model.graph.input if value.name in stored]
    if model.ir_version < 4 or not optional:
        return []
    return [f"The stages keep the stored values of the optional inputs {name_some(optional)}."]


def _require_tensors(ends: Sequence[Tensor]) -> None:
    if nested := [tensor.id for tensor in ends if tensor.dtype == SEQUENCE]:
        raise StagecutError(
            "unsupported_input",
            f"'{nested[0]}' is a sequence or a map, and pipelines carry tensors. Export the "
            "model with plain tensors (for scikit-learn, with zipmap=False).",
        )
