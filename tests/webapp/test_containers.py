"""What docker/compose.yaml relies on, checked with the kernel's namespaces and without Docker."""

import contextlib
import os
import re
import shlex
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest
import yaml
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from tests.support.site import ROOT, give_up

SERVICES = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
MEASUREMENT = """
import sys, threading, django
django.setup()
from worker.progress import JobProgress

progress = JobProgress(None, threading.Event())
progress.emit = progress.check = lambda *_: None
with progress.sharing_cores(), progress.exclusive_cores():
    print("measuring", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def namespaces():
    if subprocess.run("unshare --uts --mount --net true", shell=True).returncode:
        give_up("Namespaces take root.")


@contextlib.contextmanager
def measuring(site, preparation):
    """Holds the cores as a benchmark does, in namespaces of its own on the site's data folder."""
    script = f'{preparation} && exec "$0" -c "$1"'
    command = ["unshare", "--uts", "--mount", "sh", "-c", script, sys.executable, MEASUREMENT]
    environment = {**site.environment, "DJANGO_SETTINGS_MODULE": "webapp.settings"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as process:
        assert process.stdout.readline() == "measuring\n"
        yield


def test_containers_share_their_machines_cores_and_machines_do_not(
    site, owner, namespaces, tmp_path
):
    with measuring(site, "hostname container"):
        job = owner.create("models/", zoo="fc")["job"]
        assert owner.until(job, "progress")["message"].startswith("Waiting for a measurement")
    owner.finished(job)

    (tmp_path / "id").write_text(f"{uuid.uuid4()}\n")
    with measuring(site, f"mount --bind {tmp_path / 'id'} /proc/sys/kernel/random/boot_id"):
        owner.imported("fc")


def test_the_compose_file_trusts_dockers_gateways_on_a_loopback_port_only():
    web = SERVICES["web"]
    default = re.fullmatch(r"\$\{\w+:-(.*)\}", web["environment"]["STAGECUT_TRUSTED_PROXIES"])[1]
    trusted = ProxyHeadersMiddleware(None, default).trusted_hosts
    addresses = ("172.18.0.1", "192.168.65.1", "203.0.113.9")
    assert [address in trusted for address in addresses] == [True, True, False]
    assert all(port.startswith("127.0.0.1:") for port in web["ports"])


@pytest.mark.slow
def test_the_ray_profile_starts_without_being_given_a_token(namespaces):
    """Its commands run on a loopback with no way out, and end with their process namespace."""
    head, node = SERVICES["ray-worker"], SERVICES["ray-node"]
    assert "ray:/home/stagecut/.ray" in head["volumes"]
    assert "ray:/home/stagecut/.ray:ro" in node["volumes"]
    start = head["command"][-1].removesuffix(" && exec stagecut worker")
    join = shlex.join(word for word in node["command"] if word != "--block")
    check = shlex.join(node["healthcheck"]["test"][1:])
    steps = f"ip link set lo up && {start} && {join} && {check}".replace("ray-worker", "127.0.0.1")
    script = f"{steps} && ! RAY_AUTH_TOKEN=wrong {check.replace('ray-worker', '127.0.0.1')}"
    # Short, because Ray puts its sockets there.
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        environment = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": head["environment"]["RAY_AUTH_MODE"],
        }
        isolated = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child", "sh", "-c", script]
        done = subprocess.run(isolated, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert (Path(home) / ".ray/auth_token").read_text() not in done.stdout + done.stderr
