from functools import partial

import keras
import onnx
import pytest
from keras import layers
from tf2onnx.optimizer.identity_optimizer import IdentityOptimizer

from partitioner import Plan
from partitioner.formats.keras.piece import KerasPiece
from partitioner.graph.graph import Tensor
from partitioner.plan.wiring import wire
from partitioner.runtime.engines.onnxruntime import OnnxRuntimeEngine
from partitioner.targets import to_onnx, to_tflite
from tests.support.models import assert_close, noise, open_here, randomise
from tests.support.tflite import unpacked

SAMPLE = noise(2, 4, 4, 96)


def whole(model, folder):
    model.save(folder / "model.keras")
    opened = open_here(folder / "model.keras")
    return opened.cut(*wire(opened.graph, Plan.from_cuts(opened.graph, [])))


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """Its kernel is large enough to be kept out of the graph."""
    wide = layers.Conv2D(96, 3, use_bias=False, name="wide")
    body = wide, layers.BatchNormalization(), layers.ReLU(name="last")
    model = randomise(keras.Sequential([keras.Input(SAMPLE.shape[1:]), *body, layers.Flatten()]))
    return model, whole(model, tmp_path_factory.mktemp("model"))


def test_a_large_kernel_takes_in_its_normalisation_and_keeps_its_layers_name(converted, tmp_path):
    model, piece = converted
    path, options = to_onnx.write(piece, tmp_path / "stage")
    nodes = {node.op_type: node for node in onnx.load(path).graph.node}
    assert "/wide/" in nodes["Conv"].name
    assert not nodes.keys() & {"Mul", "Add", "BatchNormalization"}
    assert_close(OnnxRuntimeEngine(path, options)([SAMPLE]), model(SAMPLE))
    (graph,) = unpacked(to_tflite.write(piece, tmp_path / "stage", "float32", ()).path).subgraphs
    name = graph.tensors[graph.operators[0].outputs[0]].name
    assert b"/last/" in name.split(b";")[0]
    assert b"/wide/" in name


def test_a_pass_of_tf2onnx_that_fails_halfway_is_skipped(converted, tmp_path, monkeypatch):
    def damage(_, graph):
        next(node for node in graph.get_nodes() if node.type == "Relu").type = "Tanh"
        raise ValueError("halfway")

    monkeypatch.setattr(IdentityOptimizer, "_optimize", damage)
    model, piece = converted
    engine = OnnxRuntimeEngine(*to_onnx.write(piece, tmp_path / "stage"))
    assert_close(engine([SAMPLE]), model(SAMPLE))


class Counting(layers.Layer):
    def build(self, _):
        self.calls = self.add_weight((), "zeros", trainable=False)

    def call(self, x, training=False):
        self.calls.assign(self.calls + 1)
        return x + self.calls


@pytest.mark.parametrize("layer", [partial(layers.Dropout, 0.5), Counting])
def test_a_stage_that_changes_a_variable_is_refused_for_litert(layer, tmp_path):
    x, port = keras.Input((4,)), [Tensor("x", (None, 4), "float32")]
    own = layer()
    own.build(x.shape)
    drawing = layers.Lambda(lambda given: own(given, training=True), output_shape=(4,))
    drawing.own = own
    piece = KerasPiece(keras.Model(x, drawing(x)), port, port, ())
    with pytest.raises(ValueError, match="changes a variable in each call"):
        to_tflite.write(piece, tmp_path / "stage", "float32", ())
