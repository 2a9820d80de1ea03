"""Weights that Keras has spread over several HDF5 files, with a JSON index beside them."""

import json
from pathlib import Path, PureWindowsPath

from partitioner import limits
from partitioner.errors import StagecutError
from partitioner.formats.base import damaged, unsafe
from partitioner.formats.keras.nesting import leaves
from partitioner.wording import name_some


def shard_files(index: Path) -> list[Path]:
    names = listed_names(index)
    for name in names:
        # A Windows path ends its parts at either kind of slash.
        if PureWindowsPath(name).name != name or name == "..":
            raise unsafe(index.name, f"its shard '{name}' lies outside its folder")
    if missing := [name for name in names if not (index.parent / name).is_file()]:
        raise StagecutError(
            "file_not_found",
            f"The weights are sharded, and {name_some(missing)} must lie beside '{index.name}'. "
            "Put the index and all of its shards in one folder or zip, and give that.",
        )
    return [index.parent / name for name in names]


def listed_names(index: Path) -> list[str]:
    size = index.stat().st_size
    if size > limits.MAX_CONFIG_BYTES:
        raise limits.too_large(f"'{index.name}' has", size, limits.MAX_CONFIG_BYTES, "bytes")
    try:
        names = leaves(json.loads(index.read_bytes())["weight_map"])
    except (ValueError, KeyError, RecursionError) as error:
        raise damaged(index.name, "an index of sharded weights", error) from None
    return sorted(set(map(str, names)))
