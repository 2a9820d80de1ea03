"""Cuts that plain Keras gets wrong. Each model is cut at every node at once, saved, and run in a
fresh process."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import partitioner
from partitioner import Plan
from tests.support.models import (
    assert_close,
    flat,
    node_per_stage,
    noise,
    padded_tokens,
    randomise,
    refusal,
    split_and_run,
)

VECTOR, SERIES, TOKENS = noise(3, 4), noise(3, 6, 4), padded_tokens()


def functional(sample, body):
    x = keras.Input(sample.shape[1:], dtype=sample.dtype.name)
    return keras.Model(x, body(x)), sample


def skips():
    def body(x):
        a = layers.Dense(4)(x)
        b = layers.Dense(4)(a)
        return layers.Concatenate()([a, b, layers.Dense(4)(b), x])

    return functional(VECTOR, body)


def nested_models():
    inner = keras.Sequential([layers.Dense(4, name="dense"), layers.BatchNormalization()])
    base, _ = functional(VECTOR, lambda x: [inner(x), layers.Dense(4, name="dense")(x)])
    return functional(VECTOR, lambda x: layers.Add()([*base(x), base(inner(x))[1]]))


def sequential_of_models():
    base, _ = functional(VECTOR, lambda x: layers.Dense(3)(layers.Dense(5)(x)))
    return keras.Sequential([keras.Input((4,)), base, keras.Sequential([layers.Dense(2)])]), VECTOR


def states_and_attention():
    def body(x):
        memory, *state = layers.LSTM(4, return_sequences=True, return_state=True)(x)
        decoded = layers.LSTM(4, return_sequences=True)(x, initial_state=state)
        return layers.MultiHeadAttention(2, 2)(decoded, value=memory)

    return functional(SERIES, body)


def embedding_mask():
    def body(x):
        y = layers.Dense(4)(layers.Embedding(10, 4, mask_zero=True)(x))
        return layers.GRU(3)(y), layers.GlobalAveragePooling1D()(y)

    return functional(TOKENS, body)


def masking_inside_a_nested_model():
    padded = SERIES.copy()
    padded[0, 3:] = -1
    front = keras.Sequential([layers.Masking(-1), layers.Dense(4)])
    return functional(padded, lambda x: layers.Bidirectional(layers.LSTM(2))(front(x)))


def masked_transformer():
    def body(x):
        y = layers.Embedding(10, 4, mask_zero=True)(x)
        y = layers.Add()([y, layers.Dense(4)(y)])
        attended = layers.MultiHeadAttention(2, 2)(y, y, use_causal_mask=True)
        return layers.GlobalAveragePooling1D()(attended), layers.Add()([y, attended])

    return functional(TOKENS, body)


def shared_layer():
    shared = layers.Dense(4, activation="tanh")
    return functional(VECTOR, lambda x: shared(layers.Dense(4)(shared(x))))


def dict_inputs():
    inputs = {name: keras.Input((4,), name=name) for name in ("z", "a")}
    difference = layers.Dense(4)(inputs["z"]) - inputs["a"]
    model = keras.Model(inputs, {"second": difference, "first": layers.Dense(2)(difference)})
    return model, {"z": VECTOR, "a": noise(3, 4, seed=1)}


def ops_and_pinned_arguments():
    def body(x):
        y = ops.concatenate([x + x, 2 - x[:, ::-1][..., :2] * 2], axis=-1)
        y = layers.Dropout(0.5)(keras.activations.relu(y), training=False)
        first, second = ops.split(layers.BatchNormalization()(y, training=False), 2, axis=1)
        return ops.mean(first * second + np.ones(6, "float32"), axis=1)

    return functional(SERIES, body)


def augmentation():
    return functional(noise(3, 4, 4, 2), lambda x: layers.Conv2D(2, 2)(layers.RandomFlip()(x)))


def wrapped_model():
    inner = keras.Sequential([keras.Input((4,)), layers.Dense(3), layers.Dense(2)])
    return functional(SERIES, lambda x: layers.Flatten()(layers.TimeDistributed(inner)(x)))


CASES = [
    *(skips, nested_models, sequential_of_models, states_and_attention, embedding_mask),
    *(masking_inside_a_nested_model, masked_transformer, shared_layer, dict_inputs),
    *(ops_and_pinned_arguments, augmentation, wrapped_model),
]
# Once cut, these give a converter nothing that `skips` does not.
LIKE_SKIPS = (nested_models, sequential_of_models, shared_layer, dict_inputs)


def check(case, tmp_path, suffix=".keras", target=None):
    original, inputs = case()
    randomise(original).save(tmp_path / f"model{suffix}")
    model = partitioner.load(tmp_path / f"model{suffix}")
    plan = node_per_stage(model.graph, target)
    manifest, outputs = split_and_run(model, plan, inputs, tmp_path)
    assert_close(outputs, flat(original(inputs, training=False)))
    return manifest


@pytest.mark.parametrize("case", CASES)
def test_stages_equal_the_original(case, tmp_path):
    check(case, tmp_path)


@pytest.mark.parametrize("case", [ops_and_pinned_arguments, sequential_of_models, embedding_mask])
def test_also_from_hdf5(case, tmp_path):
    check(case, tmp_path, ".h5")


@pytest.mark.slow
@pytest.mark.parametrize("target", ["xla", "litert", "onnxruntime"])
@pytest.mark.parametrize(
    "case", [pytest.param(c, marks=[pytest.mark.wide] * (c in LIKE_SKIPS)) for c in CASES]
)
def test_also_on_other_targets(case, target, tmp_path):
    check(case, tmp_path, target=target)


def test_a_mask_crosses_once_as_a_tensor_of_its_own(tmp_path):
    manifest = check(embedding_mask, tmp_path)
    (mask,) = (tensor for tensor in manifest["tensors"].values() if tensor["kind"] == "mask")
    assert (mask["shape"], mask["dtype"]) == ([None, 6], "bool")
    assert all(mask["id"] in stage["inputs"] for stage in manifest["stages"][1:])


def test_a_shared_layer_is_a_node_for_each_call_and_counted_once():
    graph = partitioner.load(shared_layer()[0]).graph
    first, middle, second = graph.operations
    assert second.id == f"{first.id}#2"
    assert graph.params == first.params + middle.params


def test_a_bfloat16_boundary(tmp_path):
    def body(x):
        return layers.Dense(2, dtype="float32")(
            layers.Dense(4, dtype="mixed_bfloat16", name="low")(x)
        )

    original, inputs = functional(VECTOR, body)
    model = partitioner.load(original)
    manifest, outputs = split_and_run(model, Plan.from_cuts(model, ["low"]), inputs, tmp_path)
    assert manifest["tensors"]["low"]["dtype"] == "bfloat16"
    assert_close(outputs, original(inputs))


def test_a_stateful_rnn_keeps_its_state_or_is_refused(tmp_path):
    x = keras.Input((6, 4), batch_size=3)
    model = partitioner.load(
        keras.Model(x, layers.Dense(2)(layers.LSTM(3, stateful=True, name="rnn")(x)))
    )
    # Verification calls the stages twice, and the second call depends on the first.
    assert partitioner.split(model, Plan.from_cuts(model, ["rnn"]), tmp_path)["verification"][
        "passed"
    ]
    error = refusal(partitioner.split, model, Plan.whole(model, "litert"), tmp_path)
    assert "'rnn': its state would be lost" in error.detail


@pytest.mark.parametrize("target", ["tf", "litert", "onnxruntime"])
def test_dynamic_dimensions_stay_dynamic(target, tmp_path):
    x = keras.Input((None, None, 2), name="image")
    original = keras.Model(x, layers.Conv2D(2, 1)(layers.Conv2D(3, 3, strides=2)(x)))
    model = partitioner.load(original, input_shapes={"image": (1, 8, 8, 2)})
    partitioner.split(model, node_per_stage(model.graph, target), tmp_path)
    other = noise(4, 11, 15, 2)
    assert_close(partitioner.run(tmp_path, other), original(other))


def test_text_goes_through_its_vocabulary(tmp_path):
    vectorise = layers.TextVectorization(vocabulary=["good", "bad"], output_sequence_length=3)
    x = keras.Input((1,), dtype="string")
    original = keras.Model(x, layers.Embedding(4, 2)(vectorise(x)))
    model, texts = partitioner.load(original), np.array([["good film"], ["bad"]])
    _, outputs = split_and_run(model, node_per_stage(model.graph), texts, tmp_path)
    assert_close(outputs, original(ops.convert_to_tensor(texts.astype(object), "string")))


def test_a_padded_shortcut_does_not_crash_tensorflows_fusion(tmp_path):
    def body(x):
        return layers.Add()([layers.Conv2D(6, 1)(x), ops.pad(x, [[0, 0], [0, 0], [0, 0], [0, 2]])])

    original, inputs = functional(noise(2, 8, 8, 4), body)
    assert_close(split_and_run(original, None, inputs, tmp_path)[1], original(inputs))
