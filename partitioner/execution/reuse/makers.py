"""The code that makes an entry. If any of it changes, the entry is not used."""

import contextlib
import functools
import os
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from partitioner.execution.reuse import digests
from partitioner.files import digest_of
from partitioner.formats.base import FORMATS
from partitioner.plan.runtimes import RUNTIMES

_PACKAGE = Path(__file__).parents[2]
_OWN_CODE = (
    *("formats/**/*.py", "graph/*.py", "targets/**/*.py", "limits.py", "runtime/arrays.py"),
    *("runtime/engines/*.py", "runtime/answers.py", "runtime/generation/steps.py"),
    *("execution/bundle/**/*.py", "execution/reuse/*.py"),
)
# How the names of the packages start that read, run and convert models.
_CONVERTERS = (
    *("stagecut", "tensorflow", "keras", "tf2onnx", "onnx", "ai_edge", "ethos"),
    *("numpy", "ml_dtypes", "h5py"),
)


@functools.cache
def code_digest(has_modules: bool = False) -> str:
    """A user's modules may lean on any package."""
    own = sorted(path for pattern in _OWN_CODE for path in _PACKAGE.glob(pattern))
    packages = [name for name in _installed() if has_modules or name.startswith(_CONVERTERS)]
    return digests.of_value((digest_of([*own, *_extensions()]), packages, sys.version_info[:2]))


def _installed() -> list[str]:
    """Names with versions. importlib.metadata would open a file for each."""
    names: set[str] = set()
    for folder in filter(None, sys.path):
        with contextlib.suppress(OSError):
            names.update(entry.name.lower() for entry in os.scandir(folder))
    return sorted(name for name in names if name.endswith(".dist-info"))


def _extensions() -> list[Path]:
    """The modules of formats and runtimes that were registered from outside."""
    added = (*FORMATS.values(), *(runtime.export for runtime in RUNTIMES.values()))
    modules = (sys.modules.get(getattr(each, "__module__", "")) for each in added)
    files = {Path(getattr(module, "__file__", None) or _PACKAGE) for module in modules}
    return sorted(path for path in files if path.is_file() and not path.is_relative_to(_PACKAGE))


def imported_files(modules: Sequence[str]) -> list[str]:
    """In a child: the files of a user's `modules`, and of the user's code that those imported."""
    if not modules:
        return []
    named = {Path(name).stem if name.endswith(".py") else name.split(".")[0] for name in modules}
    installed = [sysconfig.get_path(kind) for kind in ("stdlib", "platstdlib")]
    found = []
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or not (path := Path(file).absolute()).is_file():
            continue
        is_ours = any(path.is_relative_to(folder) for folder in (str(_PACKAGE), *installed))
        is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
        if name.split(".")[0] in named or not (is_ours or is_installed):
            found.append(str(path))
    return sorted(found)
