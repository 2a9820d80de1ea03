"""The manual's API examples, outside the checkout. `make test-package` runs them on an install."""

import os
import re
import shutil
import socket
import subprocess
import sys
import zipfile

import httpx
import keras
import pytest

from tests.support.site import ROOT, STAGECUT, Site, give_up


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    installed = os.environ.get("STAGECUT_TEST_COMMAND")
    program = [installed] if installed else STAGECUT
    with Site(tmp_path_factory.mktemp("walkthrough"), program=program) as running:
        running.token = running.run("token", "admin")
        yield running


def run(site, folder, *command, **changes):
    settings = {"STAGECUT_URL": site.url, "TOKEN": site.token, "no_proxy": "*", **changes}
    options = {"capture_output": True, "text": True, "timeout": 240}
    return subprocess.run(command, cwd=folder, env=os.environ | settings, **options)


def output(*arguments):
    done = run(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def script():
    if not (shutil.which("curl") and shutil.which("jq")):
        give_up("The walk-through needs curl and jq.")
    (found,) = re.findall(r"```bash\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.S)
    return found


def test_the_curl_walkthrough(site, tmp_path, script):
    assert "true" in output(site, tmp_path, "bash", "-c", script)
    assert "stage_2.tflite" in zipfile.ZipFile(tmp_path / "stages.zip").namelist()


def test_the_walkthrough_stops_at_the_first_error_and_says_why(site, tmp_path, script):
    # Only the import job finds that these weights are none.
    keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)]).save(tmp_path / "whole.keras")
    with zipfile.ZipFile(tmp_path / "model.h5", "w") as broken:
        broken.writestr(
            "config.json", zipfile.ZipFile(tmp_path / "whole.keras").read("config.json")
        )
        broken.writestr("model.weights.h5", "none")
    upload = re.sub(r"# To upload a file instead: (.*)\n.*", r"\1", script)
    # Bound and not listening, so that the port is ours and refuses.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}"
        for text, changes, reason in [
            (script, {"TOKEN": "wrong"}, "The token is unknown"),
            (script, {"STAGECUT_URL": nowhere}, "models/ failed"),
            (script, {"STAGECUT_URL": f"{site.url}/wrong"}, "models/ failed"),
            (upload, {}, "did not succeed: "),
        ]:
            done = run(site, tmp_path, "bash", "-c", f"{text}echo ended with $?", **changes)
            assert reason in done.stderr
            assert done.stdout == "ended with 1\n"


@pytest.mark.slow
def test_the_python_script_and_its_download(site, tmp_path):
    steps = [keras.layers.Dense(size, name=f"to_{size}") for size in (8, 3)]
    keras.Sequential([keras.Input((4,)), *steps]).save(tmp_path / "model.h5")
    script = ROOT / "docs/examples/benchmark.py"
    assert "samples/s (emulated)" in output(site, tmp_path, sys.executable, script, "model.h5")
    zipfile.ZipFile(tmp_path / "stages.zip").extractall(tmp_path)
    assert "(1, 3)" in output(
        site, tmp_path, sys.executable, "run.py", "sample_inputs.npz", "out.npz"
    )


@pytest.mark.parametrize(
    "path", ["accounts/login/", "api/docs/", "static/main.js", "static/plotly/plotly.min.js"]
)
def test_pages_and_assets_are_there(site, path):
    assert httpx.get(f"{site.url}/{path}", trust_env=False).status_code == 200
