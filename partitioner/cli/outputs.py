"""Refuses, before any work starts, a command whose output is one of its inputs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from partitioner.bundle.manifest import MANIFEST_NAME, parse_manifest, stage_files
from partitioner.files import paths_among, refuse_overwrite
from partitioner.formats.parts import model_files

# The names of the commands' parameters, by what they name.
_WRITTEN = ("out", "trace")
_MODELS = ("location", "weights")
_OTHER_FILES = ("plan_file", "inputs", "calibration", "data")
_BUNDLE = "folder"


def check_outputs(options: Mapping[str, Any]) -> None:
    def existing(keys: tuple[str, ...]) -> list[Path]:
        return paths_among(options.get(key) for key in keys)

    written = [path / MANIFEST_NAME if path.is_dir() else path for path in existing(_WRITTEN)]
    if not written:
        return
    read = [*existing(_OTHER_FILES), *paths_among(options.get("modules", ()))]
    read += [file for path in existing(_MODELS) for file in model_files(path)]
    for bundle in existing((_BUNDLE,)):
        read += [bundle / name for name in (MANIFEST_NAME, *stage_files(parse_manifest(bundle)))]
    refuse_overwrite(written, read)
