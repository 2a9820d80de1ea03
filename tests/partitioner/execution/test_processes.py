import os
import signal
import subprocess
import sys

import psutil
import pytest

from partitioner.execution.processes import launcher
from partitioner.execution.processes.children import Children, call
from partitioner.execution.processes.task import Task
from partitioner.progress import Progress
from tests.support.models import refusal
from tests.support.site import ROOT, is_alive, wait_for
from tests.support.tasks import allocate, sleep


def test_a_killed_child_is_named_and_takes_the_others_with_it():
    with Children(Progress()) as children:
        first, second = (
            children.start(
                name,
                Task(
                    sleep,
                ),
            )
            for name in ("One", "Two")
        )
        survivor = psutil.Process(first.pid)
        os.kill(second.pid, signal.SIGKILL)
        assert "Two was ended by SIGKILL" in refusal(children.wait).detail
    assert not is_alive(survivor)
    assert not first.scratch.exists()


def test_limits_on_time_and_memory_stop_a_child():
    assert (
        refusal(
            call,
            Progress(),
            "It",
            Task(
                sleep,
            ),
            seconds=0.3,
        ).code
        == "timed_out"
    )
    limited = {"memory_bytes": 2**29}
    assert call(Progress(), "It", Task(allocate, size=2**20), **limited) == 2**20
    error = refusal(call, Progress(), "It", Task(allocate, size=2**31), **limited)
    assert error.code == "out_of_memory"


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
