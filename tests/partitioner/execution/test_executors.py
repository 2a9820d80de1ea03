"""One suite for both executors, through the command line."""

import contextlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass

import keras
import numpy as np
import psutil
import pytest

from tests.decoders import write_decoder
from tests.support.cluster import FAR, HOME, Cluster
from tests.support.commands import command_server, output_in
from tests.support.models import assert_close, noise, randomise
from tests.support.onnx_models import onnx_file
from tests.support.site import ROOT, STAGECUT, is_alive, wait_for

pytestmark = pytest.mark.slow

X, Y = noise(16, 4), noise(16, 2, seed=1)
FIT = ("--data", "d.npz", "--loss", "mse", "--optimizer", "sgd", "--no-shuffle", "--out", "o.keras")
SERVE_ONCE = """
import httpx, partitioner
x = {"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [-1, 0, 1, 2]}
with partitioner.serve("bundle", port=0) as service:
    print(httpx.post(f"{service.url}/v2/models/bundle/infer", json={"inputs": [x]}).text)
"""


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as running:
        yield running


@pytest.fixture(scope="module")
def at_home(cluster):
    with command_server(cluster.at_home(), cluster.environment) as run:
        yield run


@dataclass
class Commands:
    """TensorFlow takes seconds to start on each node, so only what trains uses it."""

    folder: object
    cluster: object = None
    output_in: object = output_in

    def arguments(self, name, *options, places=("resource=far", "resource=near")):
        model, runtime = ("model.onnx", "onnxruntime") if name == "bench" else ("m.keras", "tf")
        targets = [f"--target={runtime},{own}" for own in places if self.cluster]
        return [name, model, "--cut=cut", *targets, "--json", *options]

    def start(self, *arguments, **settings):
        """In a process of its own, which a test may kill."""
        prefix = self.cluster.at_home() if self.cluster else []
        environment = (
            self.cluster.environment if self.cluster else {**os.environ, "PYTHONPATH": str(ROOT)}
        )
        command = [*prefix, *STAGECUT, *self.arguments(*arguments)]
        options = {"cwd": self.folder, "env": environment | settings, "stdout": subprocess.PIPE}
        return subprocess.Popen(command, **options)

    def run(self, *arguments, **options):
        return json.loads(self.output_in(self.folder, *self.arguments(*arguments, **options)))

    def measuring_for_ever(self):
        """Gives the command, and its stages' processes once they run."""
        command = self.start("bench", "--seconds=600", "--baselines=unsplit")

        def running():
            # Only a stage that has got a batch maps the memory of a channel.
            with contextlib.suppress(psutil.Error):
                maps = {p: str(p.memory_maps()) for p in self.stages(command)}
                found = [p for p, own in maps.items() if "stagecut-channel" in own]
                return len(found) >= (1 if self.cluster else 3) and found

        return command, wait_for(running, 200)

    def stages(self, command):
        """Children of a fork server: the first stage's, on a cluster."""
        near = (
            self.cluster.processes() if self.cluster else psutil.Process(command.pid).children(True)
        )
        found = []
        for process in near:
            with contextlib.suppress(psutil.Error, AttributeError):
                if all("fork_server" in " ".join(p.cmdline()) for p in (process, process.parent())):
                    found.append(process)
        return sorted(found, key=lambda process: process.pid)

    def weights(self):
        return keras.saving.load_model(self.folder / "o.keras").get_weights()


def answer(process):
    return json.loads(process.communicate(timeout=200)[0])


@pytest.fixture
def model(tmp_path):
    x = keras.Input((4,))
    tied = keras.layers.Dense(4, "tanh", name="cut")
    early = tied(x)
    built = randomise(keras.Model(x, keras.layers.Dense(2)(tied(early) + early)))
    built.save(tmp_path / "m.keras")
    np.savez(tmp_path / "d.npz", x=X, y=Y)
    onnx_file(tmp_path, "g (float[N, 4] x) => (float[N, 4] y) { cut = Relu(x) y = Tanh(cut) }")
    built.compile("sgd", "mse")
    return built


@pytest.fixture
def on_ray(cluster, at_home, model, tmp_path):
    return Commands(tmp_path, cluster, at_home)


@pytest.fixture(params=["local", "ray"])
def commands(request, model, tmp_path):
    return request.getfixturevalue("on_ray") if request.param == "ray" else Commands(tmp_path)


def test_a_benchmark_runs_each_stage_where_it_belongs(commands):
    result = commands.run("bench", "--seconds=0.5", "--baselines=unsplit")
    assert result["throughput"] > 0
    first, second = (
        [span for span in result["timeline"] if (span["stage"], span["action"]) == (n, "compute")]
        for n in (0, 1)
    )
    assert [span["batch"] for span in first] == [span["batch"] for span in second] != []
    machines = [stage.get("machine") for stage in result["stages"]]
    assert machines == ([FAR, HOME] if commands.cluster else [None, None])


def test_a_language_model_generates_across_nodes(on_ray):
    write_decoder(on_ray.folder / "decoder")
    targets = [f"--target=onnxruntime,resource={own}" for own in ("far", "near")]
    brief = ("--prompt-tokens=300", "--new-tokens=4", "--seconds=0.01", "--json")
    command = ("bench", "decoder", "--cut=layers.1.out", *targets, *brief)
    result = json.loads(on_ray.output_in(on_ray.folder, *command))
    assert [stage["machine"] for stage in result["stages"]] == [FAR, HOME]
    assert result["latency_ms"]["count"] >= 3 * 3


def test_training_equals_keras(commands, model):
    assert commands.run("train", *FIT, "--batch-size=8", "--epochs=2", "--replicas=2")["steps"] == 4
    model.fit(X, Y, batch_size=8, epochs=2, shuffle=False, verbose=0)
    assert_close(commands.weights(), model.get_weights())


def test_a_federated_round_on_joined_machines_equals_a_central_step(commands, model):
    places = ("machine=far", "machine=near")
    result = commands.run("federate", *FIT, "--clients=3", "--rounds=1", places=places)
    assert result["history"]["clients"] == [3]
    model.train_on_batch(X, Y)
    assert_close(commands.weights(), model.get_weights())


def test_a_killed_stage_is_named_and_a_killed_caller_leaves_nothing(commands):
    command, stages = commands.measuring_for_ever()
    stages[0].kill()
    assert "Stage 1 of the pipeline was ended by SIGKILL" in answer(command)["detail"]
    command, stages = commands.measuring_for_ever()
    command.kill()
    command.communicate()
    wait_for(lambda: not any(map(is_alive, stages)), 60)


def test_stages_are_placed_all_or_none(on_ray):
    refusal = on_ray.run(
        "bench", "--baselines=unsplit", places=("resource=far", "resource=nowhere")
    )
    assert (refusal["code"], "'nowhere'" in refusal["detail"]) == ("not_placed", True)


def test_a_bundle_is_served_on_a_resource(on_ray):
    targets = ("--cut=cut", "--target=onnxruntime,resource=far")
    on_ray.output_in(on_ray.folder, "split", "model.onnx", *targets, "--out=bundle")
    command = [*on_ray.cluster.at_home(), sys.executable, "-c", SERVE_ONCE]
    said = subprocess.check_output(command, cwd=on_ray.folder, env=on_ray.cluster.environment)
    assert_close(np.array(json.loads(said)["outputs"][0]["data"]), np.tanh([0, 0, 1, 2]))


def test_a_lost_node_fails_the_run_which_resumes_once_it_is_back(on_ray, model, tmp_path):
    commands, cluster = on_ray, on_ray.cluster
    command = commands.start("train", *FIT, "--epochs=100000", STAGECUT_RAY_SILENCE_SECONDS="5")
    wait_for((tmp_path / "o.keras.checkpoints/checkpoint.json").exists)
    stages = commands.stages(command)
    assert stages
    cluster.set_wire("down")
    failure = answer(command)
    assert (failure["code"], FAR in failure["detail"]) == ("node_lost", True)
    wait_for(lambda: not any(map(is_alive, stages)), 60)
    cluster.lose_far_node()
    cluster.set_wire("up")
    cluster.start_far_node()
    epochs = json.loads((tmp_path / "o.keras.checkpoints/checkpoint.json").read_text())["epoch"] + 2
    assert "Resuming" in str(commands.run("train", *FIT, f"--epochs={epochs}", "--resume")["notes"])
    model.fit(X, Y, epochs=epochs, shuffle=False, verbose=0)
    assert_close(commands.weights(), model.get_weights())
