"""The script that a join line fetches, with what it must know of this installation."""

import functools
import hashlib
import importlib.metadata
import json
import sys
from pathlib import Path
from typing import Any

from partitioner.plan.runtimes import AUTO, RUNTIMES, Runtime
from worker.machines import joining

# Name, module, how many numbers of its version must be ours, and role.
_PACKAGES = (
    ("ray", "ray", 3, "needed"),
    ("numpy", "numpy", 1, "needed"),
    ("starlette", "starlette", 1, "needed"),
    ("uvicorn", "uvicorn", 1, "needed"),
    ("onnxruntime", "onnxruntime", 2, "engine"),
    ("ai-edge-litert", "ai_edge_litert.interpreter", 2, "engine"),
    ("openvino", "openvino", 2, "engine"),
    ("tensorflow", "tensorflow", 2, "tensorflow"),
    ("keras", "keras", 2, "tensorflow"),
    ("ml-dtypes", "ml_dtypes", 0, "helper"),
)
_MODULES = {
    "onnxruntime": ["onnxruntime"],
    "tensorrt": ["onnxruntime"],
    "litert": ["ai_edge_litert.interpreter"],
    "openvino": ["openvino"],
    "tensorflow": ["tensorflow", "keras"],
}


def packages() -> list[dict[str, Any]]:
    found = []
    for name, module, parts, role in _PACKAGES:
        # A GPU build has the version of the plain one, under another name.
        builds = (importlib.metadata.distributions(name=each) for each in (name, f"{name}-gpu"))
        if version := next((build.version for named in builds for build in named), None):
            described = {"name": name, "module": module, "parts": parts, "role": role}
            found.append({**described, "version": version.partition("+")[0]})
    return found


def _hardware(runtime: Runtime) -> str | None:
    """As the probe names it: a GPU goes by the engine that sees it."""
    if runtime.device == "gpu":
        return runtime.backend
    return "bfloat16" if (runtime.backend, runtime.precision) == ("openvino", "bfloat16") else None


@functools.cache
def _contents() -> tuple[dict[str, Any], dict[str, str]]:
    files = {path.name: path.read_text() for path in Path(joining.__file__).parent.glob("*.py")}
    order: dict[str, Any] = {
        "python": ".".join(map(str, sys.version_info[:2])),
        "packages": packages(),
        "runtimes": {
            name: {
                "modules": _MODULES[runtime.backend],
                "hardware": _hardware(runtime),
            }
            for name, runtime in RUNTIMES.items()
            if runtime.backend in _MODULES and not runtime.emulated and name != AUTO
        },
    }
    whole = json.dumps([order, files], sort_keys=True).encode()
    return {**order, "edition": hashlib.sha256(whole).hexdigest()}, files


def edition() -> str:
    """A machine that runs another fetches the script again."""
    return str(_contents()[0]["edition"])


def for_machine(name: str) -> str:
    order, files = _contents()
    # `c` is the line's connection.
    return f"{files['bootstrap.py']}\nstart(c, { ({**order, 'name': name})!a}, {files!a})\n"
