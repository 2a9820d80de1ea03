"""Limits on what a model file may ask for. Each lies well above real use."""

import os
import shutil
from pathlib import Path

from partitioner.errors import StagecutError
from partitioner.wording import byte_size

GIB = 1024**3

SIZE_SETTING = "STAGECUT_MAX_MODEL_GIB"
_DEFAULT_GIB = 64
# Left for the database, the logs and whatever else is being written.
_SPARE_BYTES = 2 * 1024**2

# Zero-filled weights compress about 1,000 times, so the ratio only counts past this size.
EXPANSION_GRACE_BYTES = GIB
MAX_EXPANSION_RATIO = 100
MAX_ARCHIVE_ENTRIES = 20_000
MAX_CONFIG_BYTES = 256 * 1024**2
MAX_PROCESSING_BYTES = 64 * 1024**2
MAX_NODES = 100_000
MAX_NESTING = 32
MAX_JSON_DEPTH = 400
MAX_STAGES = 64
MAX_SAMPLE_BYTES = 2 * GIB
MAX_TEXT_BYTES = 64 * 1024**2

# Past this, weights stay on disk, and stages are verified one at a time.
SMALL_MODEL_BYTES = 64 * 1024**2

IMPORT_SECONDS = 900
TOKENIZING_SECONDS = 60
IMPORT_BASE_MEMORY_BYTES = 4 * GIB
IMPORT_MEMORY_PER_FILE_BYTE = 8


def most_model_bytes() -> int:
    """For all of a model's files together, packed or unpacked."""
    text = os.environ.get(SIZE_SETTING) or str(_DEFAULT_GIB)
    try:
        if (most := int(float(text) * GIB)) > 0:
            return most
    except (ValueError, OverflowError):
        pass
    raise StagecutError(
        "invalid_parameter", f"{SIZE_SETTING} is '{text}'. Set it to a number of GiB above 0."
    )


def check_model_size(name: str, size: int) -> None:
    if size > (most := most_model_bytes()):
        raise StagecutError(
            "limit_exceeded",
            f"'{name}' has {byte_size(size)}, and the limit is {byte_size(most)}. Check that this "
            f"is the right model, or have {SIZE_SETTING} raised.",
        )


def check_expanded_size(name: str, expanded: int, packed: int, most: int) -> None:
    allowed = min(most, max(EXPANSION_GRACE_BYTES, packed * MAX_EXPANSION_RATIO))
    if expanded > allowed:
        raise too_large(f"'{name}' would expand to", expanded, allowed, "bytes")


def require_space(folder: Path, size: int, purpose: str) -> None:
    """`purpose` starts the message, as in "Unpacking 'model.zip'"."""
    existing = next(filter(Path.exists, (folder, *folder.absolute().parents)))
    free = shutil.disk_usage(existing).free
    if size + _SPARE_BYTES > free:
        raise StagecutError(
            "disk_full",
            f"{purpose} takes {byte_size(size)}, and the disk has {byte_size(free)} free. Free "
            "some space and try again.",
        )


def too_large(what: str, found: int, limit: int, unit: str) -> StagecutError:
    has, most = f"{found:,} {unit}", f"{limit:,}"
    if unit == "bytes":
        has, most = byte_size(found), byte_size(limit)
    return StagecutError(
        "limit_exceeded",
        f"{what} {has}, and the limit is {most}. "
        "Export a smaller part of the model, or check that this is the right file.",
    )


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise too_large("The model has at least", count, MAX_NODES, "nodes")
