"""A stored checkpoint resumes only while its run has the digest that version 0.1.0 gave it."""

import json

import keras
import numpy as np
import pytest
from keras import layers

import partitioner
from partitioner import Plan
from partitioner.training import fingerprint
from partitioner.training.fit import Fit

ROWS = "a,b,id,site,kind\n" + "".join(f"{n % 3},{n % 5},{n},{n % 4},{n % 2}\n" for n in range(12))
COLUMNS = {"label_column": "kind", "ignore_columns": ["id", "site"]}
# Whole numbers and lists count as they are given: 1 is not 1.0, nor "mae" ["mae"].
FIT = {
    "loss": "SparseCategoricalCrossentropy",
    "loss_weights": [2],
    "metrics": "acc",
    "optimizer": "RMSprop",
    "momentum": 0.5,
    "weight_decay": 0,
    "freeze": ("cut",),
    "batch_size": 4,
    "shuffle": False,
    "seed": 7,
    "validation_split": 0.25,
    "micro_batches": 2,
}
FEDERATION = {
    "client_column": "site",
    "rounds": 1,
    "clients_per_round": 2,
    "alpha": 1,
    "drop_out": 0.0,
    "server_optimizer": "adam",
    "server_learning_rate": 0.1,
    "epochs": 2,
    "workers": 1,
}
RUNS = {
    "train-plain": (partitioner.train, None, {}),
    "train": (partitioner.train, ["tf", "tf,threads=1,link=wifi"], FIT),
    "federate-plain": (partitioner.federate, None, {"rounds": 1, "clients": 1}),
    "federate": (partitioner.federate, "tf", FEDERATION),
    "train-loose": (partitioner.train, None, {"shuffle": 0, "crop": None}),
    "federate-numpy": (
        partitioner.federate,
        None,
        {"rounds": 1, "clients": np.int64(1), "alpha": np.float64(0.3), "flip": None},
    ),
}
# What the code of version 0.1.0 wrote for these runs. Never change them.
DIGESTS = {
    "train-plain": "0c2faff8c26fdbee2e8c87cc2cb99aea7bfef042b5be6c4b86107ab9622b900a",
    "train": "add1675b2f340fae9557b933d98a0ebf87ac74d466aece6f79e18a1f334508ff",
    "federate-plain": "255a3dc8ba3367fd0aa0094e78c1900f55da83635bb87a3207165f928ead6834",
    "federate": "2c3319c96e9947634204856abc072424c45a4902f2f0453db741f9cf9c1a8aaf",
    "train-loose": "c21f952c8bdf4877fe3b41d57f8bdcea92ab45075bd911f05bf7d779535baecc",
    "federate-numpy": "b59ace60ae0d9feab25099e9bfb11b4ba38df92f933bca5fb45e29a0bfb9fe1c",
}


@pytest.fixture(scope="module")
def model():
    steps = [keras.Input((2,), name="x"), layers.Dense(2, name="cut")]
    network = keras.Sequential([*steps, layers.Dense(2, "softmax", name="head")])
    network.set_weights([np.full(weight.shape, 0.25) for weight in network.weights])
    return partitioner.load(network)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_has_the_digest_of_the_first_release(name, model, tmp_path):
    operation, targets, options = RUNS[name]
    plan = Plan.from_cuts(model, ["cut"] if targets else [], targets)
    (data := tmp_path / "data.csv").write_text(ROWS)
    out = tmp_path / "out.keras"
    operation(model, plan, data, out, checkpoint_dir=tmp_path, **COLUMNS, **options)
    assert json.loads((tmp_path / "checkpoint.json").read_text())["fingerprint"] == DIGESTS[name]


def test_a_later_option_counts_only_where_it_is_used(model):
    class LaterFit(Fit):
        warm_up: int = 0

    def digest(fit):
        return fingerprint.of_training(fit, None, 1, Plan.whole(model), [], "")

    assert digest(Fit()) == digest(LaterFit(epochs=5)) != digest(LaterFit(warm_up=3))
