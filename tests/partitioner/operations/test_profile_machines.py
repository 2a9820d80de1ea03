"""Profiles on joined machines, and of models that do not fit."""

import json
import subprocess
import sys

import numpy as np
import pytest

import partitioner
from partitioner import StagecutError
from partitioner.execution.headroom import Headroom
from partitioner.execution.profiling import excerpts, places, repeats
from partitioner.execution.profiling.repeats import Kind, find_kinds
from partitioner.plan import profiles
from partitioner.plan.hosts import PROCESS_BYTES
from partitioner.plan.profiles import Profile
from partitioner.progress import Progress
from tests.decoders import write_decoder
from tests.support.joined import MB, publish  # noqa: F401
from tests.support.models import noise
from tests.support.onnx_models import onnx_file

pytestmark = pytest.mark.usefixtures("publish")


class Notices(Progress):
    def __init__(self):
        super().__init__()
        self.said = []

    def notice(self, message):
        self.said.append(message)


def tower(folder, blocks=12, width=512, last=8):
    """Blocks of 1 MB each, and then a product that is `last` times as large."""
    steps = "".join(f"p{n} = MatMul(h{n}, w{n}) h{n + 1} = Relu(p{n}) " for n in range(blocks))
    text = f"""g (float[N, {width}] h0) => (float[N, {last * width}] y) {{
        {steps} y = MatMul(h{blocks}, head)
    }}"""
    weights = {f"w{n}": noise(width, width) / width for n in range(blocks)}
    return onnx_file(folder, text, head=noise(width, last * width), **weights)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return partitioner.load(tower(tmp_path_factory.mktemp("tower")))


@pytest.fixture
def rounds(monkeypatch):
    """Gives a function that leaves so much room here, and the list of what is then timed."""
    asked, time_rounds = [], excerpts.time_rounds

    def recording(work, place, wanted):
        asked.extend(wanted)
        return time_rounds(work, place, wanted)

    def within(room):
        monkeypatch.setattr(places, "headroom", lambda: Headroom(PROCESS_BYTES + room))
        return asked

    monkeypatch.setattr(excerpts, "time_rounds", recording)
    monkeypatch.setattr("partitioner.execution.profiling.segments._TIMING_SECONDS", 0)
    monkeypatch.setattr(repeats, "BEYOND_CACHES_BYTES", 4 * 2**20)
    return within


def test_a_profile_never_passes_for_another_machines(model, publish):  # noqa: F811
    def found():
        names = (None, "a", "b", "gone")
        return [n for n in names if profiles.find(model.graph, "onnxruntime", 1, False, n)]

    same = {"processor": profiles.own_processor()}
    publish(a=same, b=same)
    profiles.keep(model.graph, "onnxruntime", 1, False, Profile([1.0]), "a")
    assert found() == ["a"]
    profiles.keep(model.graph, "onnxruntime", 1, False, Profile([1.0]))
    assert found() == [None, "a"]
    publish(a={"processor": "another"}, b=same)
    assert found() == [None]


def test_a_machine_that_cannot_measure_is_named_and_its_profile_outlasts_it(model, publish):  # noqa: F811
    def refusal(*target, **options):
        with pytest.raises(StagecutError) as raised:
            partitioner.profile(model, *target, **options)
        return raised.value.code, raised.value.detail

    full = {"free_memory_bytes": PROCESS_BYTES + MB}
    publish(
        off={"is_online": False, "processor": "model name: M"}, bare={"runtimes": []}, full=full
    )
    assert refusal(machines="of")[0] == "unknown_machine"
    assert refusal("onnxruntime,machine=off")[0] == "machine_offline"
    assert "'bare' cannot run 'onnxruntime'" in refusal(machines=["bare"])[1]
    code, detail = refusal(machines=["full"])
    assert (code, "on the machine 'full'" in detail) == ("out_of_memory", True)
    kept = Profile([1e-3] * len(model.graph.operations), total=0.025)
    profiles.keep(model.graph, "onnxruntime", 1, False, kept, "off")
    (shown,) = partitioner.profile(model, machines="off")["targets"]
    assert (shown["machine"], shown["processor"], shown["total_ms"]) == ("off", "M", 25)
    assert refusal(machines="off", refresh=True)[0] == "machine_offline"


def test_of_repeated_blocks_only_enough_are_timed_within_the_memory(model, rounds, publish):  # noqa: F811
    asked, progress = rounds(5 * MB), Notices()
    publish(full={"free_memory_bytes": 0})
    targets = ["onnxruntime", "onnxruntime,machine=full"]
    result = partitioner.profile(model, targets, progress=progress)
    (found,) = result["targets"]
    assert (found["segments"], found["timed_segments"]) == (13, 4)
    loaded = [[stage["bytes"] for stage in each.bundles[0][1]["stages"]] for each in asked]
    assert [len(sizes) for sizes in loaded] == [2] * 4
    assert max(map(sum, loaded)) < 5 * MB / 1.4
    assert "cannot be timed on the machine 'full'" in progress.said[0]
    assert [said for said in progress.said[1:] if "cannot be trusted" not in said] == [
        "There is no room on this machine to time 'y'. Those times are scaled from the rest."
    ]
    times = dict(zip(result["nodes"], found["forward_ms"], strict=True))
    assert times["p0"] == pytest.approx(times["p11"])
    assert times["y"] == pytest.approx(8 * times["p0"], rel=0.1)
    assert sum(times.values()) == pytest.approx(found["total_ms"])


@pytest.mark.parametrize("fused", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_language_model_is_timed_in_part_for_a_step_and_a_prompt(
    fused, tmp_path, rounds, monkeypatch
):
    model, asked = partitioner.load(write_decoder(tmp_path, fused, layers=16)), rounds(1000 * MB)
    monkeypatch.setattr("partitioner.execution.profiling.segments._MOST_WHOLE_BYTES", 0)
    monkeypatch.setattr(repeats, "BEYOND_CACHES_BYTES", 1)
    (found,) = partitioner.profile(model)["targets"]
    assert found["failure"] is None
    assert found["timed_segments"] < found["segments"] / 3
    assert min(found["forward_ms"]) > 0
    tokens = [each.feeds[model.graph.decoder.tokens].size for each in asked]
    assert tokens == [1, 1, 64]
    assert profiles.find(model.graph, "onnxruntime", 1, False).arithmetic_scale != 1


@pytest.mark.slow
def test_training_is_timed_in_part_too(zoo, rounds, monkeypatch):
    rounds(2000 * MB)
    monkeypatch.setattr("partitioner.execution.profiling.segments._MOST_WHOLE_BYTES", 0)
    time_rounds = excerpts.time_rounds

    def steady(work, place, wanted):
        """The passes run, but their times here are mostly noise. Both take 0.3 s, forward 0.1."""
        timed, disturbance = time_rounds(work, place, wanted)
        assert all(times.shape[1] == 2 and times.min() > 0 for (times,) in timed)
        return [[np.tile([0.1, 0.3], (len(times), 1))] for (times,) in timed], disturbance

    monkeypatch.setattr(excerpts, "time_rounds", steady)
    (found,) = partitioner.profile(zoo("fc"), "tf", batch_size=4, training=True)["targets"]
    assert found["timed_segments"] == found["segments"] > 1
    assert sum(found["backward_ms"]) == pytest.approx(200 * found["segments"])
    assert sum(found["forward_ms"] + found["backward_ms"]) == pytest.approx(found["total_ms"])


def test_segments_cover_the_model_and_a_table_is_not_sent(model):
    weights = model.graph.columns.weight_bytes
    seconds = weights + 1
    seconds[-1] = 1  # as if a row of the head were looked up
    blocks, table = find_kinds(model.graph, seconds, weights, np.inf)
    assert blocks.segments == blocks.timed == [range(n, n + 2) for n in range(0, 24, 2)]
    assert table == Kind([range(24, 25)], [])


def test_each_kind_keeps_its_own_pace_and_the_rest_takes_their_mean():
    a, b, c, d = range(2), range(2, 4), range(4, 5), range(5, 6)
    kinds = [Kind([a, b], [b]), Kind([c], [c]), Kind([d], [])]
    times = excerpts.extrapolate(kinds, {b: 8.0, c: 40.0}, np.array([1.0, 3, 1, 3, 8, 10]))
    assert times.tolist() == [2, 6, 2, 6, 40, 35]


@pytest.mark.slow
def test_machines_without_stagecut_time_what_they_are_sent(lab, tmp_path):
    def sent(name):
        kept = lab.machines[name].folder.glob("**/cache/files/*")
        return {path for path in kept if path.stat().st_size > MB}

    path, before = tower(tmp_path), sent("small")
    targets = ["--target", "onnxruntime,machine=big", "--target", "auto,machine=small,memory=5MB"]
    whole, partly, rival = json.loads(lab.run("profile", path, *targets, "--json"))["targets"]
    assert (rival["target"], rival["machine"], rival["failure"]) == ("openvino", "small", None)
    assert (whole["machine"], whole["timed_segments"], whole["failure"]) == ("big", None, None)
    assert (partly["machine"], partly["timed_segments"], partly["segments"]) == ("small", 12, 13)
    assert partly["processor"] == lab.machine("small")["processor"]
    assert max(path.stat().st_size for path in sent("small") - before) < 2 * MB
    assert min(whole["total_ms"], partly["total_ms"]) > 0

    # The dashboard's estimates rest on them, and only for those machines.
    model = lab.owner.imported(path)
    asked = {"cuts": ["h5"], "targets": ["onnxruntime,machine=small", "onnxruntime"]}
    estimate = lab.owner.post(f"models/{model}/estimate/", json=asked).json()
    assert [stage["profiled"] for stage in estimate["stages"]] == [True, False]
    job = lab.owner.finished(lab.owner.start("profile", model, **asked))
    assert [each["machine"] for each in job["result"]["targets"]] == ["small", None]
    assert job["result"]["targets"][0] == partly


# A machine that has TensorFlow passes the earlier checks. These have not, so it is asked directly.
_TRAINING = """
import pathlib
from partitioner.execution.profiling.places import Place
from partitioner.execution.profiling.timing import Round, time_there
from partitioner.progress import Progress
time_there(Progress(), Place("big", 1, 0, 0), [Round([], {}, 0, training=True)], [], pathlib.Path())
"""


@pytest.mark.slow
def test_a_profile_for_training_asks_for_stagecut_there(lab, tmp_path):
    command = [*lab.at_home(), sys.executable, "-c", _TRAINING]
    done = subprocess.run(
        command, env=lab.environment, cwd=tmp_path, capture_output=True, text=True
    )
    assert "needs all of Stagecut on the machine 'big', which lacks 'partitioner'" in done.stderr
