"""Models that Keras itself has quantised."""

import keras
import numpy as np
import pytest
from keras import layers

import partitioner
from partitioner import Plan
from partitioner.plan import runtimes
from partitioner.plan.wiring import wire
from partitioner.runtime.engines.litert import LiteRtEngine
from partitioner.targets import litert
from partitioner.targets.availability import require_supported
from tests.support.models import assert_close, noise, open_here, randomise, refusal, run_here


def quantised(folder, mode, make=lambda: layers.Dense(8, name="a"), dtype="float32", **options):
    x, layer = keras.Input((5, 16), dtype=dtype), make()
    model = randomise(keras.Model(x, layers.Dense(2, name="head")(layer(x))))
    layer.quantize(mode, **options)
    model.save(folder / "model.keras")
    return model, open_here(folder / "model.keras")


def einsum():
    return layers.EinsumDense("abc,cd->abd", (5, 8), name="a")


@pytest.mark.parametrize("mode", ["int8", "int4", "float8"])
def test_a_quantised_layer_is_cut_and_counts_the_work_of_its_float_form(mode, tmp_path):
    model, opened = quantised(tmp_path, mode, einsum)
    assert opened.graph.node("a").flops == 2 * 5 * 16 * 8
    sample = noise(3, 5, 16)
    plan = Plan.from_cuts(opened.graph, ["a"])
    assert_close(run_here(opened, plan, sample, tmp_path), model(sample))


@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_quantised_weights_run_on_litert(mode, tmp_path):
    weights_only = keras.quantizers.Int8QuantizationConfig(activation_quantizer=None)
    model, opened = quantised(tmp_path, mode, config=weights_only if mode == "int8" else None)
    (stage,) = wire(opened.graph, Plan.from_cuts(opened.graph, [], ["litert"]))
    require_supported(opened.graph, [stage])
    exported = litert.export(opened.cut(stage), tmp_path / "stage", runtimes.get("litert"))
    sample = noise(3, 5, 16)
    assert_close(LiteRtEngine(exported.path, exported.options)([sample]), model(sample))


@pytest.mark.parametrize(
    ("mode", "make", "target", "cause"),
    [
        ("int8", einsum, "litert", "integer products"),
        ("int8", einsum, "litert-int8", "integer products"),
        ("int4", lambda: layers.Embedding(9, 4, name="a"), "litert", "int4 lookups"),
        ("float8", einsum, "litert", "float8 rounding"),
        ("float8", einsum, "onnxruntime", "float8 rounding"),
        ("int4", lambda: layers.Dense(8, name="a"), "smaug-reference", "quantised weights"),
    ],
)
def test_what_a_converter_lacks_is_refused_up_front(mode, make, target, cause, tmp_path):
    graph = quantised(tmp_path, mode, make)[1].graph
    error = refusal(require_supported, graph, wire(graph, Plan.from_cuts(graph, [], [target])))
    assert error.data["nodes"] == ["a"]
    assert cause in error.detail
    assert "before quantize()" in error.detail


def test_an_op_that_litert_lacks_is_named(tmp_path):
    x = keras.Input((2, 2))
    keras.Model(x, keras.ops.det(x)).save(tmp_path / "model.keras")
    opened = open_here(tmp_path / "model.keras")
    (stage,) = wire(opened.graph, Plan.from_cuts(opened.graph, []))
    with pytest.raises(ValueError, match="no built-in operator for 'MatrixDeterminant'"):
        litert.export(opened.cut(stage), tmp_path / "stage", runtimes.get("litert"))


@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_a_quantised_layer_with_lora_keeps_its_numbers_in_a_stage_file(mode, tmp_path):
    x = keras.Input((256,))
    model = randomise(keras.Model(x, (layer := layers.Dense(256))(x)))
    layer.quantize(mode)
    layer.enable_lora(2)
    model.save(tmp_path / "model.keras")
    opened, sample = open_here(tmp_path / "model.keras"), noise(3, 256)
    found = run_here(opened, Plan.from_cuts(opened.graph, []), sample, tmp_path)
    assert_close(found, keras.saving.load_model(tmp_path / "model.keras")(sample))


def train(folder, cut="a", **options):
    model = partitioner.load(folder / "model.keras")
    data, out = (noise(8, 5, 16), noise(8, 5, 2, seed=1)), folder / "out.keras"
    options |= {"loss": "mse", "optimizer": "sgd", "learning_rate": 0.1, "batch_size": 8}
    partitioner.train(model, Plan.from_cuts(model, [cut]), data, out, epochs=1, **options)
    return keras.saving.load_model(out), data


def test_training_float8_layers_is_refused_with_the_cause(tmp_path):
    quantised(tmp_path, "float8")
    error = refusal(train, tmp_path)
    assert "'a' cannot be trained in float8" in error.detail
    assert "Freeze those layers" in error.detail


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["float8", "int8", "int4"])
def test_layers_on_both_sides_of_a_frozen_quantised_one_train_as_in_keras(mode, tmp_path):
    x, frozen = keras.Input((5, 16)), layers.Dense(8, name="frozen")
    model = randomise(keras.Model(x, layers.Dense(2)(frozen(layers.Dense(8, name="a")(x)))))
    frozen.quantize(mode)
    model.save(tmp_path / "model.keras")
    trained, data = train(tmp_path, "frozen", freeze=["frozen"], micro_batches=2)
    frozen.trainable = False
    model.compile(keras.optimizers.SGD(0.1), "mse")
    model.fit(*data, batch_size=8, verbose=0)
    for name in ("a", model.layers[-1].name):
        found, wanted = (np.array(m.get_layer(name).kernel) for m in (trained, model))
        np.testing.assert_allclose(found, wanted, atol=1e-5, rtol=0)


@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_quantised_attention_which_keras_cannot_load_is_refused_with_the_cause(mode, tmp_path):
    x = keras.Input((5, 16))
    model = keras.Model(x, layers.MultiHeadAttention(2, 4)(x, x))
    model.quantize(mode)
    model.save(tmp_path / "model.keras")
    with pytest.raises(ValueError, match="could not be loaded"):
        keras.saving.load_model(tmp_path / "model.keras")
    assert "before quantising it" in refusal(open_here, tmp_path / "model.keras").detail
