"""Finds or makes a Python that has Ray and the engines, in the dashboard's versions."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypedDict

from .contact import CannotJoinError

QUIET = {
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
}


class Package(TypedDict):
    """`parts` is how many numbers of its version must be the dashboard's."""

    name: str
    module: str
    version: str
    parts: int
    role: Literal["needed", "engine", "tensorflow", "helper"]


class Needs(TypedDict):
    """What a runtime takes: these modules, and any `hardware` that the probe must have found."""

    modules: list[str]
    hardware: str | None


@dataclass(frozen=True)
class Python:
    path: str
    modules: set[str]
    hardware: list[str]

    def runtimes(self, known: dict[str, Needs]) -> list[str]:
        return [
            name
            for name, needs in known.items()
            if self.modules.issuperset(needs["modules"])
            and needs["hardware"] in (None, *self.hardware)
        ]


def provide(
    folder: Path, packages: list[Package], with_tensorflow: bool, say: Callable[[str], None]
) -> Python:
    needed = [p for p in packages if p["role"] in ("needed", "tensorflow" * with_tensorflow)]
    engines = [p for p in packages if p["role"] == "engine"]

    def lacking(python: Python) -> list[str]:
        names = [p["name"] for p in needed if p["module"] not in python.modules]
        has_engine = any(
            p["module"] in python.modules for p in packages if p["role"] in ("engine", "tensorflow")
        )
        return names if has_engine else [*names, "any engine"]

    venv, record = folder / "venv", folder / "venv" / "installed.json"
    own = str(venv / "bin/python")
    # An install that was interrupted, or was for another version, has no such record.
    is_whole = record.exists() and json.loads(record.read_text()) == packages
    for path in [own] * is_whole + [sys.executable]:
        if not lacking(python := _probe(path, packages)):
            return python

    say("Installing Ray and the engines")
    record.unlink(missing_ok=True)
    if not is_whole:
        failure = "Python cannot make a virtual environment. On Debian, install python3-venv."
        _run([sys.executable, "-m", "venv", "--clear", str(venv)], failure)
    pip = [own, "-m", "pip", "install", "--disable-pip-version-check", "--only-binary=:all:"]
    _run(
        [*pip, *map(_pinned, needed)],
        "pip could not install what Stagecut needs. That takes a 64-bit system, room on the disk, "
        "and a way to a package index.",
    )
    for package in (*engines, *(p for p in packages if p["role"] == "helper")):
        if subprocess.run([*pip, _pinned(package)]).returncode:
            print(f"Going on without {package['name']}.", flush=True)
    if missing := lacking(python := _probe(own, packages)):
        raise CannotJoinError(
            f"After installing, Python cannot import {', '.join(missing)}. See pip's output there."
        )
    record.write_text(json.dumps(packages))
    return python


def _pinned(package: Package) -> str:
    return f"{package['name']}=={package['version']}"


def _run(command: list[str], failure: str) -> None:
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True, errors="replace")
    print(done.stderr, end="", file=sys.stderr)
    if done.returncode:
        last = done.stderr.strip().rpartition("\n")[2]
        raise CannotJoinError(f"{failure} {last}".strip())


def _probe(path: str, packages: list[Package]) -> Python:
    script = Path(__file__).with_name("probe.py")
    command = [path, "-P", str(script), *(package["module"] for package in packages)]
    try:
        output = subprocess.check_output(command, stderr=subprocess.DEVNULL, env=os.environ | QUIET)
    except (OSError, subprocess.CalledProcessError):
        return Python(path, set(), [])
    found: dict[str, Any] = json.loads(output.splitlines()[-1])

    def fits(package: Package) -> bool:
        version, parts = found["versions"].get(package["module"]), package["parts"]
        return bool(version) and version.split(".")[:parts] == package["version"].split(".")[:parts]

    modules = {package["module"] for package in packages if fits(package)}
    return Python(path, modules, found["hardware"])
