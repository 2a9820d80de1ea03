"""Stages on joined machines, which have no Stagecut."""

import contextlib
import json
import subprocess
import sys

import psutil
import pytest

from partitioner.cli.bench_text import benchmark_lines
from tests.support.commands import command_server
from tests.support.models import noise
from tests.support.onnx_models import onnx_file
from tests.support.served import split_chain
from tests.support.site import ROOT, STAGECUT, is_alive, wait_for

pytestmark = pytest.mark.slow

TEXT = """g (float[N, 256] x) => (float[N, 8] y) {
    a = MatMul(x, v) b = Relu(a) c = MatMul(b, w) y = Add(c, c) }"""
ON = {name: f"--target=onnxruntime,machine={name}" for name in ("big", "small")}


@pytest.fixture(scope="module")
def command(lab):
    """Runs one on the site's computer, and gives its JSON."""
    with command_server(lab.at_home(), {**lab.environment, "PYTHONPATH": str(ROOT)}) as run:
        yield lambda *words: json.loads(run(lab.site.folder, *map(str, words), "--json"))


@pytest.fixture
def model(tmp_path):
    return onnx_file(tmp_path, TEXT, v=noise(256, 512), w=noise(512, 8))


@contextlib.contextmanager
def started(lab, *words):
    options = {"env": lab.environment, "cwd": lab.site.folder, "stdout": subprocess.PIPE}
    with subprocess.Popen([*lab.at_home(), *STAGECUT, *map(str, words)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def listening_server(lab, name):
    for process in lab.processes(name):
        with contextlib.suppress(psutil.Error):
            if "run.py" in process.cmdline() and "onnxruntime" in str(process.memory_maps()):
                return process


def test_a_host_keeps_files_runs_programs_and_explains_failures(lab, tmp_path):
    split_chain(tmp_path)
    script = [*lab.at_home(), sys.executable, "-m", "tests.support.hosted", tmp_path]
    environment = {**lab.environment, "PYTHONPATH": str(ROOT)}
    found = json.loads(subprocess.check_output(script, env=environment, cwd=tmp_path))
    assert (found["is_whole"], found["doubling"], found["second"]) == (True, 42, [])
    assert found["first"][0].startswith("Sending files to the machine 'big': 0 bytes of 9")
    assert found["growing"].startswith("out_of_memory: The growing on the machine 'big' grew")
    assert "'big' failed: ModuleNotFoundError: No module named 'tensorflow'" in found["lacking"]
    assert "does not have the SHA-256" in found["changed"]
    rotten, unreadable = found["loads"]
    assert rotten.startswith("process_died: Stage 1 on the machine 'big' found a damaged file")
    assert unreadable.startswith("stage_failed: Stage 1 on the machine 'big' failed")
    assert "Protobuf parsing failed" in unreadable
    assert found["training"].startswith("unsupported_on_target: The machine 'big' needs all of")


def test_a_benchmark_is_measured_there_and_notices_a_deployment(lab, command, model, tmp_path):
    command("split", model, ON["small"], "--out", tmp_path / "bundle")
    with started(lab, "serve", tmp_path / "bundle", "--port=0") as serving:
        server = wait_for(lambda: listening_server(lab, "small"), 200)
        names = server.environ()
        assert not [name for name in names if name.startswith("RAY_")]
        assert names["STAGECUT_SERVE_TOKEN"] not in str(server.cmdline())
        assert names["ORT_DISABLE_TELEMETRY"] == "1"
        assert server.nice() == psutil.Process().nice()
        targets = ("--target=openvino,machine=big", "--target=onnxruntime", ON["small"])
        plan = ("--cut=a", "--cut=b", *targets)
        brief = ("--batch-size=64", "--seconds=0.1", "--baselines=unsplit")
        result = command("bench", model, *plan, *brief)
        serving.kill()
        wait_for(lambda: not is_alive(server), 60)
    big, here, small = result["stages"]
    assert (result["basis"], "machine" in here) == ("measured", False)
    assert "measured on the machines 'big', 'small'" in result["summary"]
    for name, stage, sizes in (("big", big, (256, 512)), ("small", small, (512, 8))):
        listed, ran_on = lab.machine(name), stage["ran_on"]
        assert (stage["machine"], ran_on["was_shared"]) == (name, name == "small")
        assert [ran_on[key] - listed[key] for key in ("cores", "memory_bytes")] == [0, 0]
        for key, size in zip(("received_bytes", "sent_bytes"), sizes, strict=True):
            assert 0 < stage[key] - 64 * 4 * size < 1000
    assert f"{small['received_bytes']:,}" in "\n".join(benchmark_lines(result))
    spans = {
        (s["stage"], s["batch"], s.get("direction", s["action"])): s for s in result["timeline"]
    }
    for batch in range(1, 13):
        own = [spans[0, batch, part] for part in ("receiving", "compute", "sending")]
        own += [spans[1, batch, "compute"], spans[2, batch, "compute"]]
        moments = [round(span[key], 3) for span in own for key in ("start_ms", "end_ms")]
        assert moments == sorted(moments)
    assert not any(listening_server(lab, name) for name in ON)


def test_a_language_model_generates_there(command, talker):
    brief = ("--prompt-tokens=300", "--new-tokens=4", "--streams=2", "--seconds=0.01")
    result = command("bench", talker[0], "--cut=layers.1.out", *ON.values(), *brief)
    assert (result["basis"], [s["machine"] for s in result["stages"]]) == ("measured", [*ON])
    assert [point["streams"] for point in result["by_streams"]] == [1, 2]
    for stage in result["stages"]:
        assert min(stage["prompt_ms"], stage["compute_ms"], stage["sent_bytes"]) > 0
        assert 0 < stage["busy_share"] <= 1 <= stage["mean_batch"] <= 2


def test_a_machine_that_drops_out_is_named_and_a_split_needs_none(lab, command, model, tmp_path):
    arguments = (model, ON["small"], "--baselines=unsplit")
    try:
        with started(lab, "bench", *arguments, "--seconds=600", "--json") as benchmark:
            wait_for(lambda: listening_server(lab, "small"), 200)
            lab.kill("small")
            failure = json.loads(benchmark.communicate(timeout=200)[0])
        assert (failure["code"], "machine 'small'" in failure["detail"]) == ("node_lost", True)
        lab.until("small", "offline")
        assert command("bench", *arguments)["code"] == "machine_offline"
        split = command("split", model, ON["small"], "--out", tmp_path / "bundle")
        assert split["verification"]["passed"]
    finally:
        lab.rejoin("small")
