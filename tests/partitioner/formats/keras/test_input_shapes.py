"""Shapes that a Keras file leaves open."""

import keras
import numpy as np
from keras import layers

from partitioner import Plan
from tests.support.models import assert_close, noise, open_here, randomise, refusal, run_here


def saved(model, folder):
    randomise(model).save(folder / "model.keras")
    return folder / "model.keras"


def assert_runs(opened, model, arrays):
    assert_close(run_here(opened, Plan.from_cuts(opened.graph, []), arrays), model(arrays))


def test_a_length_that_fails_is_called_a_guess_and_samples_settle_it(tmp_path):
    x = keras.Input((None, 2), name="audio")
    path = saved(model := keras.Model(x, layers.Conv1D(3, 40)(x)), tmp_path)
    detail = refusal(open_here, path).detail
    assert "(1, 32, 2) was a guess" in detail
    assert "`input_shapes" in detail
    opened = open_here(path, samples={"audio": noise(3, 50, 2)})
    assert (opened.graph.guessed, opened.graph.nodes[-1].outputs[0].example) == ((), (1, 11, 3))
    assert_runs(opened, model, noise(3, 50, 2))


def test_samples_give_a_shape_that_the_file_does_not_record(tmp_path):
    model = keras.Sequential([layers.Dense(3), layers.Dense(2)])
    (tmp_path / "net.json").write_text(model.to_json())
    model.build((None, 5))
    randomise(model).save_weights(tmp_path / "net.weights.h5")
    assert "does not record the shape" in refusal(open_here, tmp_path).detail
    opened = open_here(tmp_path, samples={"arr_0": noise(4, 5)})
    assert_runs(opened, model, noise(4, 5))
    assert opened.reference == "the unsplit model as Keras loads it"


def test_a_scalar_input(tmp_path):
    x, gain = keras.Input((3,), name="x"), keras.Input(batch_shape=(), name="gain")
    path = saved(model := keras.Model([x, gain], layers.Dense(2)(x * gain)), tmp_path)
    opened, arrays = open_here(path), [noise(4, 3), np.array(2, "float32")]
    assert opened.graph.tensors["gain"].example == ()
    assert_runs(opened, model, arrays)
    assert_close(opened.run_original(dict(zip(["x", "gain"], arrays, strict=True))), model(arrays))


def test_an_empty_cache(tmp_path):
    new, past = keras.Input((1, 4), name="new"), keras.Input((None, 4), name="past")
    seen = layers.Concatenate(axis=1)([layers.Dense(4)(past), new])
    path = saved(
        model := keras.Model([new, past], layers.MultiHeadAttention(2, 2)(new, seen)), tmp_path
    )
    samples = {"new": noise(2, 1, 4), "past": noise(2, 0, 4)}
    opened = open_here(path, samples=samples)
    assert opened.graph.tensors["past"].example == (1, 0, 4)
    assert_runs(opened, model, list(samples.values()))


def test_a_state_with_its_batch_on_the_second_axis(tmp_path):
    x, state = keras.Input((5, 3), name="x"), keras.Input(batch_shape=(2, None, 4), name="state")
    path = saved(keras.Model([x, state], keras.ops.hstack([x[:, 0], state[0]])), tmp_path)
    assert open_here(path).graph.batch_axes == {"x": 0, "state": 1}
