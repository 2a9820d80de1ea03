"""Checkpoints: a folder with a file for each process, and a pointer that moves once it is whole."""

import json
import math
import os
import re
import shutil
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from partitioner.errors import StagecutError
from partitioner.runtime.arrays import save_arrays

CHECKPOINT_VERSION = 1
_POINTER = "checkpoint.json"
_STEP_FOLDER = re.compile(r"checkpoint-step-\d+-[0-9a-f]{6}")


@dataclass
class Position:
    """Where a run stands. With the seed, `epoch` and `step` fix the order of the data."""

    epoch: int = 0
    step: int = 0
    total_steps: int = 0
    loss_scale: float = 1.0
    steps_at_scale: int = 0
    skipped_steps: int = 0
    seen: int = 0
    loss_sums: dict[str, float] = field(default_factory=dict)
    history: dict[str, list[float]] = field(default_factory=dict)
    # False in checkpoints of version 0.1.0, which held out the last images whatever their class.
    stratified: bool = False
    # The folder of the checkpoint that holds this position.
    saved_in: str = ""

    def record(self, figures: Mapping[str, float]) -> None:
        for name, value in figures.items():
            self.history.setdefault(name, []).append(value)


def write_state(path: Path, arrays: Mapping[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    save_arrays(path, arrays)
    with path.open("rb") as file:
        os.fsync(file.fileno())


def exists(folder: Path) -> bool:
    return (folder / _POINTER).exists()


def refuse_foreign(folder: Path) -> None:
    """The folder may be the user's, and another program's checkpoint.json must not be replaced."""
    if not exists(folder):
        return
    try:
        is_ours = {"version", "fingerprint"} <= json.loads((folder / _POINTER).read_bytes()).keys()
    except (ValueError, AttributeError):
        is_ours = False
    if not is_ours:
        raise StagecutError(
            "unwritable",
            f"'{folder / _POINTER}' is not a Stagecut checkpoint, and would be overwritten. "
            "Choose another folder for checkpoints, or remove the file.",
        )


def commit(folder: Path, position: Position, fingerprint: str) -> None:
    document = {"version": CHECKPOINT_VERSION, "fingerprint": fingerprint, **asdict(position)}
    aside = folder / f"{_POINTER}.new"
    with aside.open("w") as file:
        json.dump(document, file)
        file.flush()
        os.fsync(file.fileno())
    aside.replace(folder / _POINTER)
    _remove_steps(folder, but=position.saved_in)


def latest(folder: Path, fingerprints: Collection[str]) -> tuple[Position, str]:
    """Where the checkpoint stands, and which of the fingerprints it has."""
    try:
        document = json.loads((folder / _POINTER).read_bytes())
        version, found = document.pop("version"), document.pop("fingerprint")
        position = Position(**document) if version == CHECKPOINT_VERSION else None
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise StagecutError(
            "no_checkpoint", f"'{folder}' holds no checkpoint to resume from. Start a new run."
        ) from None
    if position is None:
        raise StagecutError(
            "unsupported_version",
            "The checkpoint is from a newer version of Stagecut. Upgrade Stagecut.",
        )
    if not any(found == fingerprint for fingerprint in fingerprints):
        raise StagecutError(
            "checkpoint_mismatch",
            "The checkpoint belongs to another model, plan, data set or options, or to another "
            "reading of the data. Only the epochs or rounds, learning rate, clipping, schedule "
            "and recomputation may change.",
        )
    return position, found


def history(folder: Path) -> dict[str, list[float | None]] | None:
    """The figures of its finished epochs or rounds, if it can be read. JSON has no NaN."""
    try:
        saved = json.loads((folder / _POINTER).read_bytes())["history"]
        return {key: [v if math.isfinite(v) else None for v in own] for key, own in saved.items()}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


def copy(source: Path, target: Path) -> None:
    """As hard links, which take no room. No file of a checkpoint is ever changed in place."""
    try:
        unfinished = shutil.ignore_patterns(f"{_POINTER}.new")
        shutil.copytree(source, target, copy_function=os.link, ignore=unfinished)
    except OSError as error:
        shutil.rmtree(target, ignore_errors=True)
        raise StagecutError(
            "no_checkpoint",
            "The checkpoint cannot be copied. Check that it exists and that the disk has room.",
        ) from error


def remove(folder: Path) -> None:
    """Only what a run wrote: the folder may be the user's."""
    (folder / _POINTER).unlink(missing_ok=True)
    _remove_steps(folder)
    if folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()


def _remove_steps(folder: Path, but: str = "") -> None:
    for path in folder.glob("checkpoint-step-*"):
        if path.name != but and _STEP_FOLDER.fullmatch(path.name):
            shutil.rmtree(path, ignore_errors=True)
