"""The manual's API examples, outside the checkout. `make test-package` runs them on an install."""

import os
import re
import shutil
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
        yield running


def run(site, folder, *command):
    settings = {"STAGECUT_URL": site.url, "TOKEN": site.run("token", "admin"), "no_proxy": "*"}
    done = subprocess.run(
        command, cwd=folder, env=os.environ | settings, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_curl_walkthrough(site, tmp_path):
    if not (shutil.which("curl") and shutil.which("jq")):
        give_up("The walk-through needs curl and jq.")
    (script,) = re.findall(r"```bash\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.S)
    assert "true" in run(site, tmp_path, "bash", "-euo", "pipefail", "-c", script)
    assert "stage_2.tflite" in zipfile.ZipFile(tmp_path / "stages.zip").namelist()


@pytest.mark.slow
def test_the_python_script_and_its_download(site, tmp_path):
    steps = [keras.layers.Dense(size, name=f"to_{size}") for size in (8, 3)]
    keras.Sequential([keras.Input((4,)), *steps]).save(tmp_path / "model.h5")
    script = ROOT / "docs/examples/benchmark.py"
    assert "samples/s (emulated)" in run(site, tmp_path, sys.executable, script, "model.h5")
    zipfile.ZipFile(tmp_path / "stages.zip").extractall(tmp_path)
    assert "(1, 3)" in run(site, tmp_path, sys.executable, "run.py", "sample_inputs.npz", "out.npz")


@pytest.mark.parametrize(
    "path", ["accounts/login/", "api/docs/", "static/main.js", "static/plotly/plotly.min.js"]
)
def test_pages_and_assets_are_there(site, path):
    assert httpx.get(f"{site.url}/{path}", trust_env=False).status_code == 200
