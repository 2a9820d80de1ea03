"""Divide a bundle among its machines."""

import secrets
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field, SkipValidation
from typing_extensions import TypedDict

from partitioner.errors import StagecutError
from partitioner.execution.bundle.manifest import read_manifest
from partitioner.execution.shipping import Part, Shipment, parts_of, shipments
from partitioner.files import PathLike
from partitioner.progress import Progress
from partitioner.runtime.serving.cli import FIRST_PORT
from partitioner.spec import ONE_OR_MORE, Flag, Role, option
from partitioner.spec import Spec as BaseSpec


class Network(BaseSpec):
    """How the first machine reaches the others."""

    addresses: Annotated[
        Sequence[str],
        ONE_OR_MORE,
        option("Addresses", "Of each machine after the first, in order, for the commands."),
        Flag("--address", metavar="HOST"),
    ] = ()
    port: Annotated[
        int, option("Port", "A stage listens on this port plus its number.", ge=1, le=65535)
    ] = FIRST_PORT


class Spec(Network):
    """Write a folder for each machine of a bundle, and print what to type there."""

    bundle: Annotated[PathLike, SkipValidation, Role.PYTHON_ONLY] = Field(kw_only=False)
    out: Annotated[
        PathLike,
        SkipValidation,
        option("Output", "The folder to put the machines' folders in."),
        Flag(metavar="FOLDER"),
    ] = Field(kw_only=False)
    progress: Annotated[Progress | None, SkipValidation, Role.PYTHON_ONLY] = None


class ShippedFolder(Shipment):
    folder: str


class Result(TypedDict):
    machines: list[ShippedFolder]


def run(spec: Spec) -> Result:
    """Write a folder for each machine into `out`, with only its own stages and packages.

    The result has the commands for each, which share a new token.
    """
    bundle, out = Path(spec.bundle).expanduser(), Path(spec.out).expanduser()
    progress = spec.progress or Progress()
    progress.update(0, "Checking the stages' files")
    parts, present = parts_of(read_manifest(bundle)), {path.name for path in bundle.iterdir()}
    listed = shipments(parts, present, spec.addresses, spec.port, secrets.token_hex(16))
    for part in parts:
        if (taken := out / part.name).exists() or taken.is_symlink():
            detail = f"'{taken}' is there already. Remove it, or choose another folder."
            raise StagecutError("unwritable", detail)
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        detail = f"Cannot write to '{out}': {error.strerror}. Choose another folder."
        raise StagecutError("unwritable", detail) from None
    with tempfile.TemporaryDirectory(prefix=".stagecut-", dir=out) as aside:
        for part in parts:
            progress.update((part.number - 1) / len(parts), f"Writing {part.name}")
            _write(part, bundle, present, Path(aside, part.name))
        for part in parts:
            Path(aside, part.name).rename(out / part.name)
    return {"machines": [{**each, "folder": str(out / each["name"])} for each in listed]}


def _write(part: Part, bundle: Path, present: set[str], folder: Path) -> None:
    for name, content in part.added_files().items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    for name in part.own_files(present):
        shutil.copyfile(bundle / name, folder / name)
