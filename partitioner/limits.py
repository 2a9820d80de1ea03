"""Limits on what a model file may ask for. Each lies well above real use."""

from partitioner.errors import StagecutError

GIB = 1024**3

MAX_FILE_BYTES = 4 * GIB
MAX_EXPANDED_BYTES = 8 * GIB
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

IMPORT_SECONDS = 900
TOKENIZING_SECONDS = 60
IMPORT_BASE_MEMORY_BYTES = 4 * GIB
IMPORT_MEMORY_PER_FILE_BYTE = 8


def too_large(what: str, found: int, limit: int, unit: str) -> StagecutError:
    return StagecutError(
        "limit_exceeded",
        f"{what} {found:,} {unit}, and the limit is {limit:,}. "
        "Export a smaller part of the model, or check that this is the right file.",
    )


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise too_large("The model has at least", count, MAX_NODES, "nodes")
