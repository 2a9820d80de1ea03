"""Models with LoRA, against Keras' own `fit`."""

import functools

import keras
import numpy as np
import pytest
from keras import layers

import partitioner
from partitioner import Plan
from partitioner.training.lora import restart_factors
from tests.support.models import assert_close, noise, open_here, padded_tokens, randomise, refusal

TOKENS, LABELS = padded_tokens(16), noise(16, 6, 2)
OPTIONS = {"loss": "mse", "batch_size": 8, "optimizer": "sgd", "learning_rate": 0.1}
ADAPTED = ("table", "conv", "einsum", "each", "dense")


def adapted_model():
    """Every kind of layer that has LoRA, one of them wrapped and one called in both stages."""
    lora = {"lora_rank": 2, "lora_alpha": 3}
    dense = layers.Dense(4, name="dense", **lora)
    x = keras.Input((6,), dtype="int32")
    y = dense(layers.Embedding(10, 4, name="table", **lora)(x))
    y = layers.Conv1D(4, 3, padding="same", activation="tanh", name="conv", **lora)(y)
    y = layers.EinsumDense("abc,cd->abd", (6, 4), name="einsum", **lora)(dense(y))
    return randomise(
        keras.Model(x, layers.TimeDistributed(layers.Dense(2, **lora), name="each")(y))
    )


def kernels(model):
    """With their factors merged in."""
    found = [getattr(model.get_layer(name), "layer", model.get_layer(name)) for name in ADAPTED]
    return [np.array(x.embeddings if isinstance(x, layers.Embedding) else x.kernel) for x in found]


def train(path, cuts, folder, epochs=2, data=(TOKENS, LABELS), **options):
    model, out = partitioner.load(path), folder / "out.keras"
    options = {**OPTIONS, "epochs": epochs, "shuffle": False, "micro_batches": 2, **options}
    partitioner.train(model, Plan.from_cuts(model, cuts), data, out, **options)
    return keras.saving.load_model(out)


def fitted(path, data=(TOKENS, LABELS)):
    model = keras.saving.load_model(path)
    restart_factors(model.layers)
    model.compile(keras.optimizers.SGD(0.1), "mse")
    model.fit(*data, batch_size=8, epochs=2, shuffle=False, verbose=0)
    return model


def assert_trained_alike(trained, reference, path):
    start = kernels(keras.saving.load_model(path))
    for found, wanted, before in zip(kernels(trained), kernels(reference), start, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5, rtol=0)
        assert np.abs(found - before).max() > 1e-3


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """For a suffix: the adapted model's file, its import, and what Keras trains from it."""

    @functools.cache
    def save(suffix):
        adapted_model().save(path := tmp_path_factory.mktemp("lora") / f"model.{suffix}")
        return path, partitioner.load(path), fitted(path)

    return save


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_kernels_train_as_in_keras(suffix, saved, tmp_path):
    """A .keras file has lost the factors. An HDF5 file has them, and they are trained on."""
    path, model, reference = saved(suffix)
    assert_trained_alike(train(model, ["conv"], tmp_path), reference, path)


@pytest.mark.slow
def test_factors_survive_a_checkpoint(saved, tmp_path):
    path, model, reference = saved("keras")
    train(model, ["conv"], tmp_path, 1, checkpoint_dir=tmp_path / "saves", replicas=2)
    options = {"checkpoint_dir": tmp_path / "saves", "replicas": 2, "resume": True}
    assert_trained_alike(train(model, ["conv"], tmp_path, **options), reference, path)


@pytest.mark.slow
def test_one_federated_client_trains_as_keras_does(saved, tmp_path):
    path, model, reference = saved("keras")
    options = {**OPTIONS, "clients": 1, "rounds": 2, "epochs": 1, "shuffle": False}
    partitioner.federate(model, None, (TOKENS, LABELS), tmp_path / "out.keras", **options)
    assert_trained_alike(keras.saving.load_model(tmp_path / "out.keras"), reference, path)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_a_quantised_kernel_trains_and_is_quantised_again(mode, tmp_path):
    x = keras.Input((8,))
    model = randomise(keras.Model(x, layers.Dense(2)(layers.Dense(8, name="a")(x))))
    model.get_layer("a").quantize(mode)
    model.get_layer("a").enable_lora(2)
    model.save(path := tmp_path / "model.keras")
    data = noise(16, 8), noise(16, 2, seed=1)
    trained = train(path, ["a"], tmp_path, data=data)
    fitted(path, data).save(tmp_path / "reference.keras")
    assert_close(trained(data[0]), keras.saving.load_model(tmp_path / "reference.keras")(data[0]))
    assert not np.array_equal(trained.get_layer("a").kernel, model.get_layer("a").kernel)


def adapted_attention():
    x = keras.Input((6,), dtype="int32")
    y = layers.Embedding(10, 2, mask_zero=True, lora_rank=2, name="table")(x)
    attention = layers.MultiHeadAttention(2, 2, name="attention")
    model = keras.Model(x, attention(y, y))
    attention.query_dense.enable_lora(2)
    return randomise(model)


@pytest.mark.slow
def test_factors_inside_attention_are_merged_and_its_kernels_train(tmp_path):
    (model := adapted_attention()).save(path := tmp_path / "model.keras")
    trained = train(path, ["table"], tmp_path)
    assert_close(trained(TOKENS), fitted(path)(TOKENS))
    before, after = (
        np.array(m.get_layer("attention").query_dense.kernel) for m in (model, trained)
    )
    assert np.abs(after - before).max() > 1e-5


def test_factors_that_an_hdf5_file_does_not_declare_are_named(tmp_path):
    adapted_attention().save(tmp_path / "model.h5")
    detail = refusal(open_here, tmp_path / "model.h5").detail
    assert "'attention' hold LoRA factors" in detail
    assert ".keras file" in detail


def test_a_model_in_memory_is_warned_of_factors_that_keras_does_not_save():
    x, attention = keras.Input((3, 4)), keras.layers.MultiHeadAttention(1, 2, name="attention")
    model = keras.Model(x, attention(x, x))
    attention.query_dense.enable_lora(1)
    with pytest.warns(UserWarning, match="LoRA inside attention layers, as in 'attention'"):
        partitioner.load(model)
