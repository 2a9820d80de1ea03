"""Fine-tuning: a head that suits the data, on a base that is computed once."""

import json

import keras
import numpy as np
import pytest
from keras import layers

import partitioner
from partitioner.data.table import StoredArray, Table
from partitioner.training.fit import Fit
from partitioner.training.head import head_for
from tests.support.commands import invoke, run_script
from tests.support.data import COLOURS, fruit, photograph, write_folder
from tests.support.models import assert_close, noise, open_here, pretrained, randomise, refusal


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return pretrained(tmp_path_factory.mktemp("base") / "base.keras")


def command(*arguments):
    done = invoke(*arguments, "--json")
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)


def test_three_commands_lead_from_a_folder_to_a_name(base, tmp_path):
    data, trained, bundle = (
        write_folder(tmp_path / "fruit", fruit()),
        tmp_path / "t.keras",
        tmp_path / "b",
    )
    options = ["--pixels", "signed", "--epochs", 15, "--learning-rate", 0.05, "--batch-size", 12]
    result = command(
        "train", base, "--data", data, "--new-head", "conv2", *options, "--out", trained
    )
    reported = result["history"]["val_accuracy"][-1]
    assert reported == 0.75
    assert [stage["samples_computed"] for stage in result["stages"]] == [48, 48 * 15]

    manifest = command("split", trained, "--cut", "norm", "--inputs", data, "--out", bundle)
    accuracy = manifest["verification"]["accuracy"]
    assert (accuracy["unsplit"], accuracy["split"], accuracy["samples"]) == (reported, reported, 12)
    assert command("run", bundle, "--inputs", data / "val")["accuracy"] == reported
    (tmp_path / "new.jpg").write_bytes(photograph(COLOURS["lime"], 99))
    assert "new.jpg: lime" in run_script(bundle, tmp_path / "new.jpg").stdout

    before, after = map(keras.saving.load_model, (base, trained))
    for name in ("conv1", "norm", "conv2"):
        np.testing.assert_equal(*(m.get_layer(name).get_weights() for m in (before, after)))
    pixels = np.random.default_rng(0).integers(0, 256, (2, 16, 16, 3), "uint8")
    assert_close(partitioner.run(bundle, pixels)["head"], after(pixels / 127.5 - 1))


@pytest.mark.slow
@pytest.mark.parametrize("rate", [0, 0.5])
def test_cached_stages_train_as_keras_does_unless_they_draw_noise(tmp_path, rate):
    """A tensor goes both to the next frozen stage and past it, and replicas miss other rows."""
    x = keras.Input((4,))
    first = layers.Dense(4, "tanh", name="first", trainable=False)(x)
    second = layers.Dense(4, "tanh", name="second", trainable=False)(first)
    second = layers.Dropout(rate, name="drop")(second)
    model = randomise(keras.Model(x, layers.Dense(1)(layers.Add()([first, second]))))
    loaded, data = partitioner.load(model), (noise(22, 4), noise(22, 1, seed=1))
    plan = partitioner.Plan.from_cuts(loaded, ["first", "drop"])
    options = {"optimizer": "sgd", "batch_size": 22, "epochs": 6}
    result = partitioner.train(loaded, plan, data, tmp_path / "t.keras", replicas=2, **options)
    computed = [stage["samples_computed"] for stage in result["stages"]]
    assert max(computed[0], computed[3]) <= 22
    if rate:
        assert computed[1] == computed[2] == 66
        assert any("Stage 2 is frozen, but runs in each epoch" in n for n in result["notes"])
        return
    assert computed[:2] == [computed[0]] * 2
    model.compile(options.pop("optimizer"), "mse")
    model.fit(*data, verbose=0, **options)
    assert_close(keras.saving.load_model(tmp_path / "t.keras").get_weights(), model.get_weights())


@pytest.mark.slow
def test_a_base_may_train_too_and_a_table_is_remembered(tmp_path):
    inner = keras.Sequential([keras.Input((4,)), layers.Dense(4, name="b")], name="inner")
    model = keras.Sequential([keras.Input((2,)), layers.Dense(4, name="a"), inner, layers.Dense(9)])
    model.trainable = False
    (tmp_path / "t.csv").write_text("size,mass,kind\n" + "1,2,fig\n3,1,pear\n" * 4)
    options = {"new_head": "inner", "train_base": True, "freeze": ["a"]}
    partitioner.train(model, None, tmp_path / "t.csv", tmp_path / "t.keras", **options)
    trained = keras.saving.load_model(tmp_path / "t.keras")
    pairs = zip(trained.get_weights()[:4:2], model.get_weights()[:4:2], strict=True)
    kept = [np.array_equal(after, before) for after, before in pairs]
    assert kept == [True, False]
    assert partitioner.load(tmp_path / "t.keras").graph.processing == {
        "columns": ["size", "mass"],
        "label_column": "kind",
        "classes": ["fig", "pear"],
    }


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        ({"high": 4}, {}, (5, "softmax")),
        ({"high": 4}, {"from_logits": True}, (5, None)),
        ({"high": 4}, {"loss": "mse"}, (1, None)),
        ({"high": 1}, {"loss": "binary_crossentropy"}, (1, "sigmoid")),
        ({"high": 4, "whole": False}, {}, (1, None)),
        ({"high": 250_000}, {}, (1, None)),
        ({"high": 1, "shape": (100, 7)}, {}, (7, "softmax")),
    ],
)
def test_the_head_is_sized_from_the_labels(base, labels, options, expected):
    array = StoredArray(**{"name": "y", "file": "", "shape": (100,), "dtype": "int64", **labels})
    head = head_for(open_here(base).graph, Table("npz", (array,)), Fit(new_head="pool", **options))
    assert (head.units, head.activation) == expected


def test_too_few_classes_are_pointed_to_a_new_head(base, tmp_path):
    data = write_folder(tmp_path / "fruit", fruit(2, 0))
    done = invoke("train", base, "--data", data, "--out", tmp_path / "t.keras")
    assert "train a new head instead, with --new-head pool" in done.stderr
    error = refusal(partitioner.train, base, None, data, tmp_path / "t.keras", new_head="image")
    assert "Try 'pool'" in error.detail
