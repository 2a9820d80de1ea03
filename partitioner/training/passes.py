"""The forward and backward passes of one stage."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from partitioner.formats.keras.masks import mask_of, with_mask
from partitioner.formats.keras.quantization import quantized_layers
from partitioner.plan import runtimes
from partitioner.runtime.engines.tensorflow import avoid_fusion_crash
from partitioner.training.job import TrainingJob
from partitioner.training.objective import Criterion
from partitioner.training.phases import Activations, Backward, Phases


class MicroBatch(NamedTuple):
    """`labels` has, for each criterion, its labels, sample weights and the whole batch's total.
    `share` is the micro-batch's share of the batch."""

    inputs: list[Any]
    labels: list[tuple[Any, Any, Any]]
    share: Any


@dataclass
class Stash:
    """What a forward pass leaves: its activations, or the state to repeat it from."""

    batch: MicroBatch
    activations: Activations | None = None
    state: Any = None


class Passes:
    """Gradients add up in `gradients` until they are applied."""

    def __init__(
        self, job: TrainingJob, index: int, model: Any, criteria: Sequence[Criterion]
    ) -> None:
        stage = job.stages[index]
        self._model, self._criteria = model, criteria
        self._outputs = [job.tensors[key] for key in stage.outputs]
        leaving = {
            key for link in job.forward_links if link.source == index for key in link.tensors
        }
        self.sent = [key for key in stage.outputs if key in leaving]
        self.awaited = [key for key in self.sent if key in job.differentiable]
        self.returned = [key for key in stage.inputs if key in job.differentiable]
        self._watched = [stage.inputs.index(key) for key in self.returned]
        self.weights = model.trainable_weights
        self.gradients = [
            tf.Variable(tf.zeros(w.shape, w.dtype), trainable=False) for w in self.weights
        ]
        self.loss_scale = tf.Variable(1.0, trainable=False)
        # Seeds and batch statistics: whatever a forward pass changes.
        self.state = [
            variable
            for layer in model._flatten_layers()
            for variable in (
                *(generator.state for generator in layer._seed_generators),
                *(layer._non_trainable_variables if layer.trainable else ()),
            )
        ]
        # The gradient of a float8 layer hands on forward tensors, which cannot leave their graph.
        self._needs_one_graph = "float8" in (x.quantization_mode for x in quantized_layers(model))
        options = {"autograph": False, "reduce_retracing": True}
        compiled = {**options, "jit_compile": runtimes.get(stage.runtime).compiles}
        self._forward = tf.function(self._compute, **compiled)
        self._forward_with_state = tf.function(self._compute_with_state, **compiled)
        self._both = tf.function(self._compute_both, **compiled)
        self._phases = Phases(self._record)
        self._compiles = runtimes.get(stage.runtime).compiles
        # Whether the weights' gradients can be computed later than the inputs'.
        self.can_put_off = bool(self.returned and self.weights) and not (
            self._compiles or self._needs_one_graph
        )

    def evaluate(self, batch: MicroBatch) -> Any:
        return self._forward(batch, False, True)

    def forward(self, batch: MicroBatch, recompute: bool) -> tuple[list[Any], Any, Stash]:
        if recompute or self._needs_one_graph:
            sent, losses, state = self._forward_with_state(batch)
            return sent, losses, Stash(batch, state=state)
        (sent, losses), activations = self._phases.forward(batch)
        return sent, losses, Stash(batch, activations)

    def backward(self, stash: Stash, incoming: list[Any]) -> list[Any]:
        """Returns the gradients of the tensors in `returned`."""
        if stash.activations is None:
            return list(self._both(stash.batch, incoming, stash.state)[0])
        return stash.activations.backward(incoming)

    def forward_and_backward(self, batch: MicroBatch) -> Any:
        """One graph for both, where a stage sends nothing on and need wait for nothing."""
        return self._both(batch, [], None)

    def _compute(self, batch: MicroBatch, training: bool, observe: bool) -> Any:
        """The tensors to send, and the losses: the total, then each criterion's."""
        # Otherwise the backward function would also compute gradients that nobody asks for.
        inputs = [
            x if n in self._watched else tf.stop_gradient(x) for n, x in enumerate(batch.inputs)
        ]
        results = self._model(inputs if len(inputs) > 1 else inputs[0], training=training)
        values = {}
        for tensor, value in zip(self._outputs, keras.tree.flatten(results), strict=True):
            if (
                value.dtype.name != tensor.dtype
            ):  # a 16-bit stage hands on the model's gradients type
                value = with_mask(tf.cast(value, tensor.dtype), mask_of(value))
            values[tensor.id] = value
        avoid_fusion_crash(tf.compat.v1.get_default_graph())
        extra = [tf.reduce_sum(tf.cast(loss, tf.float32)) for loss in self._model.losses]
        total, losses = batch.share * sum(extra, tf.constant(0.0)), []
        for criterion, (labels, weights, count) in zip(self._criteria, batch.labels, strict=True):
            output = values[criterion.objective.tensor]
            losses.append(criterion.share_of_loss(labels, output, weights, count))
            total += criterion.objective.weight * losses[-1]
            if observe:
                criterion.observe(labels, output)
        return [values[key] for key in self.sent], [total, *losses]

    def _record(self, batch: MicroBatch) -> tuple[Any, list[Any], Backward]:
        with tf.GradientTape() as tape:
            tape.watch(self._watched_in(batch))
            results = (self._forward if self._compiles else self._compute)(batch, True, True)

        def backward(incoming: list[Any]) -> list[Any]:
            upstream, gradients = self._differentiate(tape, batch, results, incoming)
            self._accumulate(gradients)
            return list(upstream)

        return results, [results[0][self.sent.index(key)] for key in self.awaited], backward

    def _compute_with_state(self, batch: MicroBatch) -> Any:
        state = [tf.identity(variable.value) for variable in self.state]
        return *self._compute(batch, True, True), state

    def _compute_both(self, batch: MicroBatch, incoming: Any, state: Any) -> Any:
        """With `state`, this repeats an earlier pass: the same dropout masks, and no new effect."""
        if state is not None:
            present = [tf.identity(variable.value) for variable in self.state]
            self._set_state(state)
        with tf.GradientTape() as tape:
            tape.watch(self._watched_in(batch))
            results = self._compute(batch, True, state is None)
        upstream, gradients = self._differentiate(tape, batch, results, incoming)
        self._accumulate(gradients)
        if state is not None:
            self._set_state(present)
        return upstream, results[1]

    def _set_state(self, values: Sequence[Any]) -> None:
        for variable, value in zip(self.state, values, strict=True):
            variable.assign(value)

    def _watched_in(self, batch: MicroBatch) -> list[Any]:
        return [batch.inputs[position] for position in self._watched]

    def _differentiate(self, tape: Any, batch: MicroBatch, results: Any, incoming: Any) -> Any:
        sent, losses = results
        watched = self._watched_in(batch)
        if not watched and not self.weights:
            return [], []
        upstream, gradients = tape.gradient(
            [losses[0], *(sent[self.sent.index(key)] for key in self.awaited)],
            [watched, [weight.value for weight in self.weights]],
            output_gradients=[tf.convert_to_tensor(self.loss_scale), *incoming],
        )
        for n, (gradient, x) in enumerate(zip(upstream, watched, strict=True)):
            upstream[n] = tf.zeros_like(x) if gradient is None else tf.convert_to_tensor(gradient)
        return upstream, gradients

    def _accumulate(self, gradients: Sequence[Any]) -> None:
        for total, gradient in zip(self.gradients, gradients, strict=False):
            if isinstance(gradient, tf.IndexedSlices):
                total.scatter_add(gradient)
            elif gradient is not None:
                total.assign_add(gradient, read_value=False)

    def activation_bytes(self, batch: MicroBatch, incoming: list[Any]) -> int:
        """The size of the forward tensors that the backward pass reads, counted in its graph."""
        forward_ops: set[Any] = set()

        def both(batch: MicroBatch, incoming: list[Any]) -> Any:
            with tf.GradientTape() as tape:
                tape.watch(self._watched_in(batch))
                results = self._compute(batch, True, False)
            forward_ops.update(tf.compat.v1.get_default_graph().get_operations())
            self._differentiate(tape, batch, results, incoming)

        graph = tf.function(both, autograph=False).get_concrete_function(batch, incoming).graph
        free = ("Placeholder", "Const", "ReadVariableOp", "Identity", "Reshape")
        kept = {
            tensor.name: tensor
            for op in graph.get_operations()
            if op not in forward_ops and not op.type.startswith("Shape")
            for tensor in op.inputs
            if tensor.op in forward_ops and tensor.op.type not in free and tensor.dtype.is_floating
        }
        return sum((t.shape.num_elements() or 0) * t.dtype.size for t in kept.values())
