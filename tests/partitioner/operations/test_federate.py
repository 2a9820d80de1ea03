import keras
import numpy as np
import pytest
from keras import layers

import partitioner
from partitioner.progress import Progress
from partitioner.training.federated.division import sample_round
from partitioner.training.federated.federation import Federation
from tests.support.models import assert_close, noise, randomise, refusal

X, Y = noise(30, 4), np.arange(30) % 3
HOLDERS = np.repeat(["ann", "bo", "cy", "di"], [2, 5, 9, 14])
DATA = {"x": X, "y": Y, "who": HOLDERS, "x_test": X[:7], "y_test": Y[:7]}
LOSS = "sparse_categorical_crossentropy"


def network(*extra):
    y = x = keras.Input((4,))
    tied = layers.Dense(4, activation="tanh", name="tied")
    for step in (tied, *extra, layers.Dense(4, name="cut"), tied, layers.Dense(3, "softmax")):
        y = step(y)
    return randomise(keras.Model(x, y))


@pytest.fixture(scope="module")
def imported():
    """Every `network()` has the same weights, so one import serves all."""
    return partitioner.load(network())


def federated(model, folder, cuts=(), data=DATA, halved=(), targets=None, **options):
    loaded, out = partitioner.load(model), folder / "out.keras"
    plan = partitioner.Plan.from_cuts(loaded, cuts, targets).with_half_transfer(halved)
    result = partitioner.federate(loaded, plan, data, out, **options)
    return result, keras.saving.load_model(out).get_weights()


def central_step(model, rows=slice(None)):
    model.compile(keras.optimizers.SGD(0.5), LOSS, metrics=["accuracy"])
    model.train_on_batch(X[rows], Y[rows])
    return model.get_weights()


@pytest.mark.parametrize("cuts", [(), ("cut",)], ids=["whole", "split"])
def test_one_full_batch_step_of_unequal_clients_is_one_central_step(cuts, imported, tmp_path):
    model = network()
    options = {"client_column": "who", "rounds": 1, "learning_rate": 0.5}
    if cuts:  # the clients' link carries 10,000 bytes a second
        options |= {"halved": [1], "targets": ["tf,bandwidth=0.08,latency=150", "tf"]}
    result, weights = federated(imported, tmp_path, cuts, **options)
    assert_close(weights, central_step(model), 1e-5)
    history = result["history"]
    tested = model.evaluate(X[:7], Y[:7], verbose=0)
    assert [*history["val_loss"], *history["val_accuracy"]] == pytest.approx(tested, 1e-5)
    assert result["division"]["sizes"] == [2, 5, 9, 14]
    # Two layers of 20 weights, then either the last layer or 7.5 samples' tensors and labels.
    assert history["bytes_up"] == [160 + (7.5 * (16 + 4) if cuts else 60)]
    assert history["bytes_down"] == [160 + (7.5 * 16 if cuts else 60)]
    assert result["basis"] == ("emulated" if cuts else "measured")
    if cuts:  # for each client, the weights, the tensors and the meeting cross both ways
        each = 2 * (160 + 7.5 * 16) / 10_000 + 6 * 0.150
        assert history["seconds"][0] > 4 * each / result["workers"]
    for warning in ("labels reach the last stage", "not shrink transfers", "take turns"):
        assert any(warning in note for note in result["notes"]) == bool(cuts)


@pytest.mark.slow
def test_each_client_starts_with_a_fresh_optimizer_and_runs_its_epochs(imported, tmp_path):
    model, local = network(), {"batch_size": 4, "epochs": 2, "shuffle": False}
    start = model.get_weights()
    options = {"client_column": "who", "rounds": 1, "optimizer": "adam", "workers": 1}
    _, weights = federated(imported, tmp_path, **options, **local)
    mean = [0] * len(start)
    for name in np.unique(HOLDERS):
        model.set_weights(start)
        model.compile("adam", LOSS)
        model.fit(X[name == HOLDERS], Y[name == HOLDERS], verbose=0, **local)
        mean = [
            m + w * np.mean(name == HOLDERS) for m, w in zip(mean, model.get_weights(), strict=True)
        ]
    assert_close(weights, mean, 1e-5)


def test_a_change_that_is_not_finite_gets_weight_zero_and_is_reported(tmp_path):
    x = keras.Input((4,))
    model = randomise(keras.Model(x, layers.Dense(3, "softmax")(keras.ops.log(x + 10))))
    data = {**DATA, "x": np.where((HOLDERS == "bo")[:, None], -20, X)}
    result, weights = federated(
        model, tmp_path, (), data, client_column="who", rounds=1, learning_rate=0.5
    )
    assert (result["history"]["non_finite"], result["history"]["clients"]) == ([1], [3])
    assert_close(weights, central_step(model, HOLDERS != "bo"), 1e-5)


@pytest.mark.slow
def test_batch_statistics_stay_unless_averaging_is_asked_for(tmp_path):
    model = network(layers.BatchNormalization(momentum=0.0))
    options, statistics = {"client_column": "who", "rounds": 1}, slice(4, 6)
    loaded = partitioner.load(model)
    result, kept = federated(loaded, tmp_path, **options)
    assert_close(kept[statistics], model.get_weights()[statistics], 0)
    assert any("average_statistics" in note for note in result["notes"])
    _, averaged = federated(loaded, tmp_path, average_statistics=True, **options)
    assert_close(averaged[4], np.mean(model.get_layer("tied")(X), axis=0), 1e-5)


class StopAtFirstRound(Progress):
    def emit(self, kind, data):
        if data.get("series") == "round":
            raise KeyboardInterrupt


@pytest.mark.slow
def test_a_seed_repeats_a_run_even_when_it_is_stopped_and_resumed(tmp_path):
    model = partitioner.load(network(layers.Dropout(0.3)))
    options = {"clients": 6, "clients_per_round": 3, "partition": "dirichlet", "drop_out": 0.3}
    options |= {"rounds": 40, "batch_size": 4, "server_optimizer": "yogi"}
    whole, weights = federated(model, tmp_path, **options)
    assert 0 < sum(whole["history"]["dropped"]) < 3 * 40
    with pytest.raises(KeyboardInterrupt):
        federated(model, tmp_path, progress=StopAtFirstRound(), **options)
    resumed, same = federated(model, tmp_path, resume=True, **options)
    assert any("Resuming" in note for note in resumed["notes"])
    assert_close(same, weights, 0)
    assert resumed["history"]["val_loss"] == whole["history"]["val_loss"]
    reseeded, _ = federated(model, tmp_path, **options | {"seed": 1, "rounds": 1})
    assert reseeded["division"] != whole["division"]


def test_rounds_sample_uniformly_without_replacement():
    federation = Federation(clients=10, clients_per_round=4)
    rounds = [sample_round(federation, 10, 0, number)[0] for number in range(2000)]
    assert {len(set(clients)) for clients in rounds} == {4}
    np.testing.assert_allclose(np.bincount(np.ravel(rounds)), 800, rtol=0.1)


def test_clients_come_from_a_csv_column(imported, tmp_path):
    rows = (",".join(map(str, (*x, y, who))) for x, y, who in zip(X, Y, HOLDERS, strict=True))
    (tmp_path / "d.csv").write_text("\n".join(("a,b,c,d,kind,Site", *rows)))
    result, _ = federated(
        imported, tmp_path, (), tmp_path / "d.csv", client_column="site", rounds=1
    )
    assert result["division"]["by_class"][0] == [1, 1, 0]


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"clients": 31}, "too few for 31 clients"),
        ({"clients": 3, "clients_per_round": 4}, "Lower it"),
        ({"client_column": "whom"}, "no array 'whom'"),
        ({"server_optimizer": "adam", "server_momentum": 0.9}, "Only the server optimizer sgd"),
    ],
)
def test_mistakes_are_named(options, advice, imported, tmp_path):
    assert advice in refusal(federated, imported, tmp_path, **options).detail


def test_raw_inputs_never_reach_the_server(zoo, tmp_path):
    error = refusal(
        partitioner.federate, zoo("multi-input"), None, "synthetic", tmp_path / "o.keras"
    )
    assert "raw input 'features'" in error.detail


@pytest.mark.slow
def test_the_cifar_preset_runs_on_generated_data_of_its_shape(zoo, tmp_path):
    random = np.random.default_rng(0)
    data = random.integers(0, 256, (2000, 32, 32, 3), "uint8"), random.integers(0, 100, 2000)
    result = partitioner.federate(
        zoo("resnet18-gn"), None, data, tmp_path / "o.keras", preset="cifar100", rounds=1
    )
    assert (result["clients"], result["history"]["clients"]) == (500, [10])
    assert any("cropped" in note for note in result["notes"])
