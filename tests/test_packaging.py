"""The lock and the range of Pythons. `make test-package` installs with pip itself."""

import subprocess
import sys
import tomllib
from importlib.metadata import distribution

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from tests.support.site import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
SUPPORTED = SpecifierSet(PROJECT["requires-python"])
LOCKED = [Requirement(line) for line in (ROOT / "requirements.lock").read_text().splitlines()]


def test_pip_accepts_each_locked_package_on_each_supported_python():
    """uv, which writes the lock, ignores a package's upper bound on Python."""
    pythons = list(SUPPORTED.filter(f"3.{minor}.9" for minor in range(8, 30)))
    for requirement in LOCKED:
        if requirement.marker is None:
            installed = distribution(requirement.name)
            assert installed.version in requirement.specifier, "Run: make setup"
            accepted = SpecifierSet(installed.metadata.get("Requires-Python", ""))
            assert list(accepted.filter(pythons)) == pythons, requirement


def test_the_lock_brings_no_cuda():
    assert not [r for r in LOCKED if r.name.startswith(("nvidia", "tensorrt", "onnxruntime-gpu"))]


@pytest.mark.parametrize("minor", range(10, 15))
def test_make_setup_refuses_the_pythons_that_the_project_does(minor, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.version_info = (3, {minor}, 0)")
    for name in ("requirements.lock", "pyproject.toml"):
        (tmp_path / name).touch()
    make = ["make", "--dry-run", "--silent", "--file", ROOT / "Makefile", "setup"]
    recipe = subprocess.check_output([*make, f"PYTHON={sys.executable}"], cwd=tmp_path, text=True)
    check = subprocess.run(
        recipe.splitlines()[0], shell=True, env={"PYTHONPATH": tmp_path}, capture_output=True
    )
    is_supported = f"3.{minor}" in SUPPORTED
    assert (check.returncode == 0) == is_supported
    assert (f"3.11 to 3.13, not 3.{minor}".encode() in check.stderr) != is_supported
