import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import partitioner
from tests.support.models import assert_close, node_per_stage, noise, randomise, split_and_run
from tests.support.tflite import oracle, unpacked


def residual_net():
    x = keras.Input((8, 8, 3))
    a = layers.Conv2D(8, 3, padding="same", activation="relu")(x)
    pooled = layers.GlobalAveragePooling2D()(
        layers.Add()([a, layers.Conv2D(8, 3, padding="same")(a)])
    )
    return randomise(keras.Model(x, layers.Dense(4)(pooled)))


def cut_everywhere(converter, sample, tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(converter.convert())
    model = partitioner.load(path)
    manifest, (output,) = split_and_run(model, node_per_stage(model.graph), sample, tmp_path)
    return model.graph, manifest, output, oracle(path, sample)


def test_an_int8_file_gives_the_very_same_integers(tmp_path):
    converter = tf.lite.TFLiteConverter.from_keras_model(residual_net())
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([noise(1, 8, 8, 3, seed=n)] for n in range(4))
    converter.inference_input_type = converter.inference_output_type = tf.int8
    sample = (noise(3, 8, 8, 3) * 30).astype("int8")
    _, manifest, output, expected = cut_everywhere(converter, sample, tmp_path)
    np.testing.assert_array_equal(output, expected, strict=True)
    assert {tensor["dtype"] for tensor in manifest["tensors"].values()} == {"int8"}


@pytest.mark.parametrize("half", [False, True])
def test_each_stage_holds_only_its_own_weights(half, tmp_path):
    converter = tf.lite.TFLiteConverter.from_keras_model(residual_net())
    if half:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_types = [tf.float16]
    graph, manifest, output, expected = cut_everywhere(converter, noise(3, 8, 8, 3), tmp_path)
    assert_close(output, expected)
    assert [node.op for node in graph.operations] == [
        "CONV_2D",
        "CONV_2D",
        "ADD",
        "MEAN",
        "FULLY_CONNECTED",
    ]
    held = []
    for stage in manifest["stages"][1:3]:
        model = unpacked(tmp_path / "bundle" / stage["file"])
        metadata = {entry.buffer for entry in model.metadata}
        rest = [buffer.data for n, buffer in enumerate(model.buffers) if n not in metadata]
        held.append(sum(len(data) for data in rest if data is not None))
    assert held == [(3 * 3 * 8 * 8 + 8) * (2 if half else 4), 0]


def test_a_loop_takes_its_subgraphs_along(tmp_path):
    @tf.function(input_signature=[tf.TensorSpec((2, 4))])
    def looping(x):
        return (
            tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, tf.tanh(y) * 2), (0, x + 1))[1]
            * 3
        )

    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [looping.get_concrete_function()], tf.Module()
    )
    graph, _, output, expected = cut_everywhere(converter, noise(2, 4), tmp_path)
    assert "WHILE" in [node.op for node in graph.nodes]
    assert_close(output, expected)


def test_samples_may_be_named_as_the_signature_names_them(tmp_path):
    @tf.function(input_signature=[tf.TensorSpec((1, 4), name=name) for name in ("left", "right")])
    def difference(left, right):
        return tf.tanh(left - right)

    module = tf.Module()
    tf.saved_model.save(module, tmp_path / "saved", difference.get_concrete_function())
    converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "saved"))
    (tmp_path / "m.tflite").write_bytes(converter.convert())
    inputs = {"right": noise(1, 4), "left": noise(1, 4, seed=1)}
    _, (output,) = split_and_run(tmp_path / "m.tflite", None, inputs, tmp_path)
    assert_close(output, np.tanh(inputs["left"] - inputs["right"]))
