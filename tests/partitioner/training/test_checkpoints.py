import json

import keras
import numpy as np
import pytest
from keras import layers

import partitioner
from partitioner import Plan
from partitioner.progress import Progress
from partitioner.training import checks
from tests.support.models import noise, refusal

DATA = noise(200, 6), np.arange(200) % 3


class InterruptedMidEpochError(Exception):
    pass


class StopMidEpoch(Progress):
    def __init__(self, folder):
        super().__init__()
        self._pointer = folder / "checkpoint.json"

    def check(self):
        if self._pointer.exists() and json.loads(self._pointer.read_text())["step"]:
            raise InterruptedMidEpochError


@pytest.fixture(scope="module")
def model():
    steps = [layers.Dense(8), layers.Dropout(0.3), layers.BatchNormalization(name="cut")]
    head = [layers.Dropout(0.3), layers.Dense(3, activation="softmax")]
    return partitioner.load(keras.Sequential([keras.Input((6,)), *steps, *head]))


def train(model, out, **options):
    options = {"batch_size": 4, "epochs": 2, "micro_batches": 1, "replicas": 2, **options}
    return partitioner.train(model, Plan.from_cuts(model, ["cut"]), DATA, out, **options)


@pytest.mark.slow
def test_an_interrupted_run_resumes_to_the_very_same_weights_and_history(model, tmp_path):
    whole = train(model, tmp_path / "whole.keras")
    saves = tmp_path / "resumed.keras.checkpoints"
    with pytest.raises(InterruptedMidEpochError):
        train(model, tmp_path / "resumed.keras", checkpoint_seconds=0, progress=StopMidEpoch(saves))
    assert (
        refusal(train, model, tmp_path / "resumed.keras", resume=True, seed=1).code
        == "checkpoint_mismatch"
    )
    resumed = train(model, tmp_path / "resumed.keras", resume=True)
    assert resumed["timed_steps"] < whole["timed_steps"]
    assert resumed["history"] == whole["history"]
    weights = (
        keras.saving.load_model(tmp_path / f"{n}.keras").get_weights() for n in ("whole", "resumed")
    )
    for first, second in zip(*weights, strict=True):
        np.testing.assert_array_equal(first, second)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["resumed.keras", "whole.keras"]


@pytest.mark.slow
def test_a_run_resumes_with_its_micro_batches_when_the_estimates_have_changed(
    model, tmp_path, monkeypatch
):
    options = {"batch_size": 100, "micro_batches": None, "replicas": 1, "checkpoint_dir": tmp_path}
    monkeypatch.setattr(checks, "best_micro_batches", lambda *_: 5)
    train(model, tmp_path / "out.keras", epochs=1, **options)
    monkeypatch.setattr(checks, "best_micro_batches", lambda *_: 2)
    resumed = train(model, tmp_path / "out.keras", resume=True, **options)
    assert (resumed["micro_batches"], resumed["steps"]) == (5, 4)


def test_a_nan_between_two_meetings_is_blamed_on_its_own_step(tmp_path):
    x = keras.Input((6,))
    model = partitioner.load(keras.Model(x, layers.Dense(1)(keras.ops.log(x))))
    inputs = np.ones((12, 6), "float32")
    inputs[5] = -1
    data, options = (inputs, inputs[:, :1]), {"batch_size": 1, "shuffle": False}
    out = tmp_path / "out.keras"
    error = refusal(partitioner.train, model, Plan.whole(model), data, out, **options)
    assert "The loss became NaN or infinite in epoch 1, step 6. No checkpoint" in error.detail


def test_a_nan_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path):
    model = keras.Sequential([keras.Input((6,)), layers.Dense(4, name="cut"), layers.Dense(1)])
    options = {"optimizer": "sgd", "learning_rate": 50.0, "checkpoint_seconds": 0, "replicas": 1}
    error = refusal(train, partitioner.load(model), tmp_path / "out.keras", **options)
    assert error.code == "loss_diverged"
    assert "last good checkpoint is kept" in error.detail
    saves = tmp_path / "out.keras.checkpoints"
    kept = saves / json.loads((saves / "checkpoint.json").read_text())["saved_in"]
    arrays = [array for path in kept.iterdir() for array in np.load(path).values()]
    assert len(arrays) > 4
    assert all(np.isfinite(array).all() for array in arrays)
    assert not (tmp_path / "out.keras").exists()
