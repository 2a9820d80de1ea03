"""What lets a bundle run without Stagecut: its script, the runtime, and a list of packages."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from partitioner import runtime
from partitioner.execution.bundle.manifest import Manifest
from partitioner.runtime.layout import picture_layout
from partitioner.runtime.state import without_state

SCRIPT_NAME, REQUIREMENTS_NAME = "run.py", "requirements.txt"
# A plain `runtime` would shadow a project's own module of that name. run.py names it too.
RUNTIME_NAME = "stagecut_runtime"
SERVER_PACKAGES = ("starlette>=1,<2", "uvicorn>=0.35")
# Any other engine is named after its package.
_PACKAGES = {"litert": "ai-edge-litert", "smaug": "protobuf"}
# NumPy only has these types through ml_dtypes.
_NARROW_TYPES = ("bfloat16", "float8", "float4", "int4", "uint4", "int2", "uint2")


def copied_files() -> dict[str, Path]:
    """By their names in a bundle."""
    folder = Path(runtime.__file__).parent
    files = {f"{RUNTIME_NAME}/{path.relative_to(folder)}": path for path in folder.rglob("*.py")}
    return {SCRIPT_NAME: Path(__file__).with_name(SCRIPT_NAME), **dict(sorted(files.items()))}


def packages_of(manifest: Manifest, indices: Sequence[int], *, feeds: bool) -> list[str]:
    """What these stages need. A program that `feeds` the model also reads pictures and text."""
    engines = {manifest["stages"][index]["engine"] for index in indices}
    packages = ["numpy", *(_PACKAGES.get(engine, engine) for engine in sorted(engines))]
    if any(tensor["dtype"].startswith(_NARROW_TYPES) for tensor in manifest["tensors"].values()):
        packages.append("ml-dtypes")
    if not feeds:
        return packages
    inputs = without_state(manifest, "inputs")
    if len(inputs) == 1 and picture_layout(inputs[0]):
        packages.append("pillow")
    if "tokenizer" in manifest:
        packages.append("tokenizers>=0.23,<1")
    if "generation" in manifest and "chat_template" in manifest["generation"]:
        packages.append("jinja2>=3.1.6")
    return packages


def make_standalone(folder: Path, manifest: Manifest, requirements: str) -> list[str]:
    """Returns the names of the files that it adds."""
    copied = copied_files()
    for name, source in copied.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / name)
    packages = packages_of(manifest, range(len(manifest["stages"])), feeds=True)
    (folder / requirements).write_text("\n".join([*packages, *SERVER_PACKAGES, ""]), "utf-8")
    return [*copied, requirements]
