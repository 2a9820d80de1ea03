"""Refuses, before any work starts, a command whose output is one of its inputs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from partitioner.execution.bundle.manifest import MANIFEST_NAME, listed_files, parse_manifest
from partitioner.files import paths_among, refuse_overwrite
from partitioner.formats.parts import model_files
from partitioner.spec import Role, Spec, Writes

# The names of the commands' parameters, by what they name.
_MODELS = ("location", "weights", "unsplit")
_BUNDLE = "folder"


def check_outputs(spec: type[Spec], options: Mapping[str, Any]) -> None:
    def existing(keys: tuple[str, ...]) -> list[Path]:
        return paths_among(options.get(key) for key in keys)

    outputs = existing(("out", *spec.marks(Writes)))
    written = [path / MANIFEST_NAME if path.is_dir() else path for path in outputs]
    if not written:
        return
    read = [
        *existing(("plan_file", "inputs", "classes_file", "tokenizer", *spec.marked(Role.DATA))),
        *paths_among(options.get("modules", ())),
    ]
    read += [file for path in existing(_MODELS) for file in model_files(path)]
    for bundle in existing((_BUNDLE,)):
        read += [bundle / name for name in (MANIFEST_NAME, *listed_files(parse_manifest(bundle)))]
    refuse_overwrite(written, read)
