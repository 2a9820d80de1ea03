import os
import signal
import subprocess
import sys

import psutil
import pytest

from partitioner.execution.processes import launcher
from partitioner.execution.processes.children import Children, call
from partitioner.execution.processes.task import TENSORFLOW, Task
from partitioner.progress import Progress
from tests.support.models import refusal
from tests.support.onnx_models import onnx_file
from tests.support.site import ROOT, is_alive, wait_for
from tests.support.tasks import allocate, has_imported, sleep


def test_a_killed_child_is_named_and_takes_the_others_with_it():
    with Children(Progress()) as children:
        first, second = (children.start(name, Task(sleep)) for name in ("One", "Two"))
        survivor = psutil.Process(first.pid)
        os.kill(second.pid, signal.SIGKILL)
        assert "Two was ended by SIGKILL" in refusal(children.wait).detail
    assert not is_alive(survivor)
    assert not first.scratch.exists()


def test_limits_on_time_and_memory_stop_a_child():
    assert refusal(call, Progress(), "It", Task(sleep), seconds=0.3).code == "timed_out"
    limited = {"memory_bytes": 2**29}
    assert call(Progress(), "It", Task(allocate, size=2**20), **limited) == 2**20
    error = refusal(call, Progress(), "It", Task(allocate, size=2**31), **limited)
    assert error.code == "out_of_memory"


def test_a_child_starts_with_the_frameworks_that_its_task_names():
    assert call(Progress(), "It", Task(has_imported, "keras").using(TENSORFLOW))
    assert not call(Progress(), "It", Task(has_imported, "tensorflow").using("onnxruntime"))


def test_an_onnx_job_imports_tensorflow_in_no_process(tmp_path):
    """Stand-ins come first on the path of every process, and leave a mark when imported."""
    for name in ("tensorflow", "keras", "ai_edge_litert"):
        (tmp_path / f"{name}.py").write_text(f"open({str(tmp_path / 'mark')!r}, 'w'); 1 / 0")
    onnx_file(tmp_path)
    job = """
model = partitioner.load("model.onnx")
plan = partitioner.Plan.from_cuts(model, ["b"])
partitioner.split(model, plan, "bundle")
partitioner.run("bundle", "bundle/sample_inputs.npz")
partitioner.benchmark(model, plan, seconds=0.1)
partitioner.profile(model, refresh=True)
partitioner.offload(model, "onnxruntime")
"""
    path = f"{tmp_path}{os.pathsep}{ROOT}"
    environment = {**os.environ, "PYTHONPATH": path, "STAGECUT_CACHE_DIR": str(tmp_path)}

    def run(code):
        command = [sys.executable, "-c", f"import partitioner\n{code}"]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)

    done = run(job)
    assert done.returncode == 0, done.stderr.decode()
    assert not (tmp_path / "mark").exists()
    assert b"could not be started" in run("partitioner.load('zoo:fc')").stderr
    assert (tmp_path / "mark").exists()


@pytest.mark.parametrize("renewed", ["before", "after"])
def test_a_lapsed_lease_ends_the_children_of_a_server_whenever_it_started(monkeypatch, renewed):
    monkeypatch.setattr(launcher, "_servers", {})
    monkeypatch.setattr(launcher, "_lapses", launcher._lapses)
    if renewed == "before":
        launcher.renew_lease(0)
    with Children(Progress()) as children:
        children.start("It", Task(sleep))
        if renewed == "after":
            launcher.renew_lease(0)
        assert "was ended by SIGKILL" in refusal(children.wait, 60).detail


@pytest.mark.parametrize("name", ["DATABASE_URL", "BROKER_URL", "STAGECUT_SECRET_KEY", "AWS_KEY"])
def test_secrets_do_not_reach_model_code(monkeypatch, name):
    monkeypatch.setenv(name, "secret")
    assert name not in launcher.child_environment()


def test_a_plain_script_runs_once_without_tensorflow_and_its_children_die_with_it(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(
        "import sys, partitioner\n"
        "from partitioner.execution.processes.children import call\n"
        "from partitioner.execution.processes.task import Task\n"
        "from tests.support.tasks import sleep\n"
        "class Show(partitioner.progress.Progress):\n"
        "    def emit(self, kind, data):\n"
        "        print(data['message'], 'tensorflow' in sys.modules, flush=True)\n"
        "call(Show(), 'It', Task(sleep))\n"
    )
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    command = [sys.executable, script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as parent:
        pid, imported = parent.stdout.readline().split()
        family = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert imported == "False"
    assert int(pid) in [member.pid for member in family]
    wait_for(lambda: not any(map(is_alive, family)), 30)
