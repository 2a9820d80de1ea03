"""The folder that holds an installation's database, files and secret."""

import os
import secrets
from pathlib import Path

from filelock import FileLock

from partitioner.errors import StagecutError
from partitioner.plan.joined import data_folder


def prepare_data_dir() -> Path:
    folder = data_folder()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / "tmp").mkdir(exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise PermissionError(0, "Permission denied")
    except OSError as error:
        raise StagecutError(
            "unwritable",
            f"The data folder '{folder}' cannot be written: {error.strerror}. "
            "Choose another with --data-dir or STAGECUT_DATA_DIR.",
        ) from None
    return folder


def secret_key(folder: Path) -> str:
    """Made on first use, so that no two installations share one."""
    path = folder / "secret_key"
    with FileLock(folder / "secret_key.lock"):
        if not path.exists() or not path.stat().st_size:
            path.touch(mode=0o600)
            path.write_text(secrets.token_urlsafe(50))
    return path.read_text().strip()
