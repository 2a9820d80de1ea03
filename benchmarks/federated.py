"""Federated averaging against Flower on the same division of data, and memory against clients."""

import json
import os
import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np

import partitioner
from benchmarks.goals import at_most
from benchmarks.tools import environment
from partitioner.data.builtin import SAMPLE_FILE
from partitioner.training.federated.division import skewed

CLIENTS, ROUNDS, RATE = 20, 20, 0.1


def main() -> None:
    flower = environment(
        "flower", "flwr", *(f"{name}=={version(name)}" for name in ("tensorflow", "keras"))
    )
    model, sample = (
        partitioner.load("zoo:lenet5"),
        np.load(SAMPLE_FILE),
    )
    with tempfile.TemporaryDirectory() as folder:
        data, out = Path(folder) / "data.npz", Path(folder) / "out.keras"
        x, x_test = (
            sample[key][..., None].astype("float32") / 255 for key in ("x_train", "x_test")
        )
        client = skewed(sample["y_train"], CLIENTS, 0.5, np.random.default_rng(0))
        np.savez(
            data, x=x, y=sample["y_train"], x_test=x_test, y_test=sample["y_test"], client=client
        )
        ours = partitioner.federate(
            model,
            None,
            data,
            out,
            client_column="client",
            rounds=ROUNDS,
            learning_rate=RATE,
            shuffle=False,
        )
        script = Path(__file__).with_name("flower_fedavg.py")
        command = [flower / "python", "-P", script, model.source.path, data, ROUNDS, RATE]
        quiet = os.environ | {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
        theirs = json.loads(
            subprocess.check_output(list(map(str, command)), env=quiet, stderr=subprocess.DEVNULL)
        )
        accuracy, seconds = ours["history"]["val_accuracy"][-1], ours["round_seconds"]["mean"]
        both = f"{accuracy:.1%} and {theirs['accuracy']:.1%}"
        at_most(
            "Accuracy apart from Flower's, points",
            100 * abs(accuracy - theirs["accuracy"]),
            1,
            both,
        )
        both = f"{seconds:.2f} and {theirs['seconds']:.2f} s"
        at_most("A round / Flower's", seconds / theirs["seconds"], 1, both)
        runs = [
            partitioner.federate(model, None, data, out, clients=n, rounds=3) for n in (50, 500)
        ]
    few, many = (max(own["peak_memory_bytes"] for own in run["stages"]) / 1e6 for run in runs)
    at_most(
        "A worker's peak memory, 500 clients / 50", many / few, 1.05, f"{many:.0f} and {few:.0f} MB"
    )
