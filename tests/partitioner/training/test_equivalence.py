"""Pipeline training against unsplit Keras training, weight by weight."""

from itertools import pairwise

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import layers

import partitioner
from partitioner import Plan
from partitioner.data.batches import share_out
from partitioner.execution.processes.task import ONEDNN, training_frameworks
from tests.support.custom_layers import Penalised
from tests.support.models import flat, noise, padded_tokens, randomise, refusal

X, Y = noise(22, 6), noise(22, 2, seed=1)
SGD = {"optimizer": "sgd", "learning_rate": 0.05, "momentum": 0.5}
slow = pytest.mark.slow


def chain(*steps, shape=(6,), dtype="float32"):
    """A dense layer of two units follows the steps."""
    x = y = keras.Input(shape, dtype=dtype)
    for step in (*steps, layers.Dense(2, name="head")):
        y = step(y)
    return randomise(keras.Model(x, y))


def dense(name, **options):
    return layers.Dense(6, activation="tanh", name=name, **options)


def with_skips():
    x = keras.Input((6,))
    a = dense("a")(x)
    b = dense("b")(a)
    return randomise(keras.Model(x, layers.Dense(2)(layers.Concatenate()([a, b, x]))))


def train(original, cuts, tmp_path, data=(X, Y), targets=None, **options):
    model = partitioner.load(original)
    options = {"loss": "mse", "batch_size": 8, "epochs": 2, "shuffle": False, **SGD, **options}
    plan = Plan.from_cuts(model, cuts, targets)
    result = partitioner.train(model, plan, data, tmp_path / "out.keras", **options)
    custom = {"Penalised": Penalised}
    return keras.saving.load_model(tmp_path / "out.keras", custom_objects=custom), result


def fit(model, data=(X, Y), optimizer=None, fitting=(), **compiling):
    model.compile(optimizer or keras.optimizers.SGD(0.05, 0.5), **{"loss": "mse", **compiling})
    return model.fit(
        *data, batch_size=8, epochs=2, shuffle=False, verbose=0, **dict(fitting)
    ).history


def accumulate(model, micro_batches, replicas=1):
    """Unsplit training that sums gradients over the same micro-batches."""
    optimizer = keras.optimizers.SGD(0.05, 0.5)
    for rows in np.split(np.arange(len(X)), [8, 16]) * 2:
        with tf.GradientTape() as tape:
            parts = flat(share_out(rows, replicas, micro_batches))
            loss = sum(
                tf.reduce_mean((model(X[p], training=True) - Y[p]) ** 2) * len(p) for p in parts
            )
            loss /= len(rows)
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)


def assert_same_weights(trained, reference):
    for found, wanted in zip(trained.get_weights(), reference.get_weights(), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5, rtol=0)


def assert_same_history(result, history):
    assert result["history"].keys() == history.keys()
    for name, values in history.items():
        np.testing.assert_allclose(result["history"][name], values, rtol=1e-4, err_msg=name)


@pytest.fixture(scope="module")
def skips():
    """The model before training, and Keras' own model and history after it."""
    model = with_skips()
    return partitioner.load(model), model, fit(model)


@pytest.mark.parametrize("replicas", [1, pytest.param(2, marks=slow)])
@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("schedule", ["1f1b", "gpipe"])
def test_each_schedule_with_skips_and_a_short_uneven_last_batch(
    skips, schedule, recompute, replicas, tmp_path
):
    untrained, model, history = skips
    options = {"schedule": schedule, "recompute": recompute, "replicas": replicas}
    trained, result = train(untrained, ["a", "b"], tmp_path, micro_batches=3, **options)
    assert_same_history(result, history)
    assert_same_weights(trained, model)
    assert len({stage["pid"] for stage in result["stages"]}) == 3 * replicas
    late = {span["stage"] for span in result["timeline"] if span["action"] == "weight gradients"}
    assert late == (set() if recompute else {1, 2})
    price = result["stages"][0]["recomputation"]
    assert price["estimated_saved_bytes"] > 0 if recompute else price is None


def test_an_emulated_link_and_device_delay_each_step_and_change_no_weight(skips, tmp_path):
    untrained, model, _ = skips
    # The middle stage's link carries 10,000 bytes a second.
    targets = ["tf", "tf,bandwidth=0.08,latency=10", "tf,slowdown=3"]
    trained, result = train(untrained, ["a", "b"], tmp_path, targets=targets, micro_batches=2)
    assert_same_weights(trained, model)
    assert result["basis"] == "emulated"
    assert any("emulated by waiting" in note for note in result["notes"])

    def spans(stage, action, direction=None):
        wanted = stage, action, direction
        found = [
            s for s in result["timeline"] if (s["stage"], s["action"], s.get("direction")) == wanted
        ]
        return sorted(found, key=lambda span: span["start_ms"])

    crossing = 4 * 6 * 4 / 10 + 10  # a micro-batch of four rows of six floats, in milliseconds
    for sender, receiver in (
        ((0, "forward"), (1, "forward")),
        ((1, "forward"), (2, "forward")),
        ((2, "backward"), (1, "backward")),
        ((1, "backward"), (0, "backward")),
    ):
        for sent, got in zip(spans(*sender), spans(*receiver), strict=True):
            assert got["start_ms"] - sent["end_ms"] > crossing - 0.1
    for direction in ("receiving", "sending"):
        transfers = spans(1, "transfer", direction)
        assert len(transfers) == 4
        assert all(a["end_ms"] <= b["start_ms"] + 1e-6 for a, b in pairwise(transfers))
    # Steps of 6, 8, 8 and 6 rows are timed, and each way carries activations and gradients.
    assert [stage["link_ms"] for stage in result["stages"]] == pytest.approx([0, 2 * 7 * 2.4, 0])


@slow
def test_convolutions_that_are_heavy_enough_for_onednn(tmp_path):
    convolutions = [layers.Conv2D(16, 3, padding="same", activation="tanh", name=n) for n in "abc"]
    model = chain(*convolutions, layers.GlobalAveragePooling2D(), shape=(32, 32, 16))
    assert ONEDNN in training_frameworks(partitioner.load(model).graph.flops)
    data = noise(22, 32, 32, 16), Y
    trained, _ = train(model, ["b"], tmp_path, data, micro_batches=3)
    fit(model, data)
    assert_same_weights(trained, model)


def test_large_weights_are_clipped_decayed_and_updated_one_after_another(tmp_path):
    wide = [layers.Dense(512, activation="tanh", name=name) for name in "abc"]
    model = chain(*wide)
    for layer in wide[1:]:
        layer.kernel.assign(layer.kernel / 20)
    options = {"global_clipnorm": 0.3, "weight_decay": 0.01}
    trained, _ = train(model, ["c"], tmp_path, micro_batches=2, **options)
    fit(model, optimizer=keras.optimizers.SGD(0.05, 0.5, **options))
    assert_same_weights(trained, model)


@slow
def test_fewer_samples_than_replicas_and_fewer_micro_batches_than_stages(skips, tmp_path):
    model, data = with_skips(), (X[:17], Y[:17])
    trained, _ = train(skips[0], ["a", "b"], tmp_path, data, micro_batches=2, replicas=2)
    fit(model, data)
    assert_same_weights(trained, model)


@pytest.mark.parametrize("replicas", [1, pytest.param(2, marks=slow)])
def test_a_layer_shared_across_stages_with_a_penalty_and_one_global_norm(replicas, tmp_path):
    tied = dense("tied", kernel_regularizer=keras.regularizers.L2(0.1), kernel_constraint="non_neg")
    model = chain(tied, dense("middle"), tied)
    options = {"global_clipnorm": 0.3, "micro_batches": 2, "replicas": replicas}
    trained, result = train(model, ["tied", "middle"], tmp_path, checkpoint_dir=tmp_path, **options)
    assert_same_history(
        result, fit(model, optimizer=keras.optimizers.SGD(0.05, 0.5, global_clipnorm=0.3))
    )
    assert_same_weights(trained, model)
    first, last = (np.load(next(tmp_path.glob(f"*/stage_{n}_replica_1.npz"))) for n in (1, 3))
    np.testing.assert_array_equal(first["weight/tied/0"], last["weight/tied/0"])


def test_activity_penalties_and_added_losses_of_early_stages(tmp_path):
    model = chain(dense("a", activity_regularizer=keras.regularizers.L1(0.1)), Penalised(name="b"))
    trained, result = train(model, ["a", "b"], tmp_path, micro_batches=3, recompute=[2])
    assert_same_history(result, fit(model))
    assert_same_weights(trained, model)


@pytest.fixture(scope="module")
def normalising():
    """The model as imported, and after accumulating over two micro-batches."""
    norm = layers.BatchNormalization(momentum=0.8, name="b")
    model = chain(dense("a"), layers.Dropout(0.5, seed=3), norm)
    imported = partitioner.load(model)
    accumulate(model, 2)
    return imported, model


@pytest.mark.parametrize("recompute", [False, True])
def test_dropout_and_batch_normalisation_equal_accumulation(recompute, normalising, tmp_path):
    model, reference = normalising
    trained, result = train(model, ["b"], tmp_path, micro_batches=2, recompute=recompute)
    assert_same_weights(trained, reference)
    assert any(
        "Batch normalisation sees micro-batches of about 4" in note for note in result["notes"]
    )


@slow
def test_batch_statistics_of_replicas_equal_accumulation(tmp_path):
    model = chain(dense("a"), layers.BatchNormalization(momentum=0.8, epsilon=0.1))
    trained, _ = train(model, ["a"], tmp_path, micro_batches=2, replicas=2)
    accumulate(model, 2, replicas=2)
    assert_same_weights(trained, model)


def test_a_mask_reaches_the_loss_and_the_metric(tmp_path):
    embedding = layers.Embedding(10, 4, mask_zero=True, name="a")
    model = chain(embedding, dense("b"), shape=(6,), dtype="int32")
    tokens = padded_tokens(22)
    tokens[1::3, 2:] = 0
    data = tokens, noise(22, 6, 2)
    trained, result = train(model, ["a", "b"], tmp_path, data, micro_batches=4, metrics=["mae"])
    assert_same_history(result, fit(model, data, metrics=["mae"]))
    assert_same_weights(trained, model)


@slow
def test_outputs_in_two_stages_with_weights_metrics_freezing_and_validation(tmp_path):
    x, extra = keras.Input((6,), name="x"), keras.Input((2,), name="extra")
    trunk = dense("trunk")(dense("first")(x))
    early = layers.Dense(3, activation="softmax", name="early")(trunk)
    late = layers.Dense(2, name="late")(
        layers.Concatenate()([dense("stiff", trainable=False)(trunk), extra])
    )
    model = randomise(keras.Model([x, extra], [early, late]))
    classes, weights = np.arange(22) % 3, np.linspace(0.5, 2, 22)
    data = {"x": X, "extra": -Y, "early": classes, "late": Y, "sample_weight": weights}
    objectives = {
        "loss": {"early": "sparse_categorical_crossentropy", "late": "huber"},
        "loss_weights": {"early": 0.3, "late": 2.0},
        "metrics": {"early": ["accuracy"], "late": ["mae"]},
    }
    options = {"freeze": ["first"], "validation_split": 0.25, "micro_batches": 3, "replicas": 2}
    trained, result = train(model, ["first", "early"], tmp_path, data, **objectives, **options)
    before = model.get_layer("first").get_weights()[0]
    model.get_layer("first").trainable = False
    fitting = {"sample_weight": [weights, weights], "validation_split": 0.25}
    assert_same_history(result, fit(model, ([X, -Y], [classes, Y]), fitting=fitting, **objectives))
    assert_same_weights(trained, model)
    np.testing.assert_array_equal(trained.get_layer("first").get_weights()[0], before)


def recurrent():
    return chain(layers.Reshape((3, 2)), layers.GRU(3, name="a"))


@pytest.fixture(scope="module")
def imported_recurrent():
    return partitioner.load(recurrent())


@slow
@pytest.mark.parametrize(
    ("name", "targets"),
    [
        ("adam", ["xla", "tf"]),
        *((n, None) for n in ("adamw", "rmsprop", "lamb")),
    ],
)
def test_optimizers_through_a_recurrent_stage(name, targets, imported_recurrent, tmp_path):
    model = recurrent()
    options = {"optimizer": name, "learning_rate": 0.01, "momentum": None, "micro_batches": 2}
    trained, _ = train(imported_recurrent, ["a"], tmp_path, targets=targets, **options)
    fit(model, optimizer=type(keras.optimizers.get(name))(0.01))
    assert_same_weights(trained, model)


@slow
def test_a_wrapped_recurrent_layer_trains_on_xla(tmp_path):
    model = chain(layers.Reshape((3, 2)), layers.Bidirectional(layers.LSTM(3), name="a"))
    trained, _ = train(model, ["a"], tmp_path, targets=["xla", "tf"])
    fit(model)
    assert_same_weights(trained, model)


@slow
def test_a_keras_2_file_trains_as_it_did_in_keras_2(tmp_path):
    old = tf_keras.layers
    inner = tf_keras.Sequential(
        [old.Dense(5, activation="hard_sigmoid", input_shape=(6,), name="a")], name="in"
    )
    x = tf_keras.Input((6,))
    model = randomise(tf_keras.Model(x, old.Dense(2)(inner(x) * 2)))
    model.save(tmp_path / "old.h5")
    trained, _ = train(tmp_path / "old.h5", ["in/a"], tmp_path, micro_batches=2)
    fit(model, optimizer=tf_keras.optimizers.SGD(0.05, 0.5))
    assert_same_weights(trained, model)


@slow
@pytest.mark.parametrize("target", ["tf-bf16", "tf-fp16"])
def test_mixed_precision_stays_near_float32_training(target, tmp_path):
    model = chain(dense("a"), dense("b"))
    before = model.get_weights()
    trained, result = train(model, ["a"], tmp_path, (X, Y / 10), [target, "tf"], micro_batches=2)
    fit(model, (X, Y / 10))
    assert (result["loss_scale"], result["skipped_steps"]) == (
        2**15 if target == "tf-fp16" else 1,
        0,
    )
    for found, wanted, start in zip(
        trained.get_weights(), model.get_weights(), before, strict=True
    ):
        assert 0 < np.abs(found - wanted).max() < 0.05 * np.abs(wanted - start).max()
    assert trained.get_layer("a").dtype_policy.name == "float32"


def test_an_overflow_in_one_stage_skips_the_step_in_all(tmp_path):
    model = chain(dense("a"), dense("b"))
    trained, result = train(model, ["a"], tmp_path, (X, Y * 1e4), ["tf-fp16", "tf"], epochs=1)
    assert (result["skipped_steps"], result["loss_scale"]) == (3, 2**12)
    assert_same_weights(trained, model)


def test_what_cannot_train_is_refused_up_front(skips, tmp_path):
    model = skips[0]

    def refused(targets=None, out="out.keras", **options):
        plan = Plan.from_cuts(model, ["a"], targets)
        return refusal(partitioner.train, model, plan, (X, Y), tmp_path / out, **options).detail

    assert "Stage 2 is on LiteRT, which cannot train" in refused(["tf", "litert"])
    assert "Did you mean 'adam'" in refused(optimizer="adan")
    assert "`recompute`" in refused(recompute=1)  # a stage's number is not True
    assert "ends in .keras" in refused(out="out.h5")
    assert "No trainable weight" in refused(freeze=[node.id for node in model.graph.operations])
    assert list(tmp_path.iterdir()) == []
