"""A checkpoint in memory, with every weight from its files."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors
import torch
import transformers

from partitioner.errors import StagecutError, is_out_of_memory, summarise
from partitioner.formats import generation_files
from partitioner.formats.base import damaged
from partitioner.formats.checkpoints import classes, layout, vetting
from partitioner.formats.detect import require_not_pointer
from partitioner.formats.generation_files import TOKENS_NAME
from partitioner.wording import name_some, plural

_NARROW = {"F16": "float16", "BF16": "bfloat16"}
# transformers has no need of these, and a fault in one should not stop the conversion.
UNSEEN = set(generation_files.NAMES) - {layout.CONFIG, "special_tokens_map.json", TOKENS_NAME}


def staged(settings: Mapping[str, Path], name: str) -> Path:
    """A new folder with just the settings, made harmless. transformers sees no other."""
    folder = Path(tempfile.mkdtemp())
    for file, path in settings.items():
        layout.require_small(path.stat().st_size, file, name)
        if file in UNSEEN:
            continue
        (copy := folder / file).parent.mkdir(exist_ok=True)
        if file in layout.READ_BY_STAGECUT or file.endswith(".model"):
            copy.symlink_to(path)
        elif file.endswith(".json"):
            content = layout.read_json(path, name, list if file == "modules.json" else dict)
            # The keys of the others are a vocabulary's words.
            is_options = file.endswith(("config.json", "_map.json"))
            copy.write_text(json.dumps(vetting.harmless(content) if is_options else content))
        else:
            try:
                copy.write_text(path.read_text("utf-8-sig"), "utf-8")
            except UnicodeError:
                raise damaged(name, "a checkpoint", f"its {file} is not UTF-8 text") from None
    return folder


def load_model(
    folder: Path, weights: Sequence[Path], name: str, with_head: bool
) -> tuple[Any, list[str]]:
    """In float32, with the attention that is written in plain operations."""
    config = json.loads((folder / layout.CONFIG).read_text())
    model_class = classes.class_of(config, with_head)
    if model_class is None:
        kind = classes.architecture(config) or config["model_type"]
        version = transformers.__version__
        raise vetting.unsupported(name, f"is a '{kind}', which transformers {version} lacks")
    types = _link_weights(folder, weights, name)
    try:
        model, report = model_class.from_pretrained(
            os.fspath(folder),
            dtype=torch.float32,
            attn_implementation="eager",
            use_safetensors=True,
            trust_remote_code=False,
            local_files_only=True,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    except Exception as error:
        if is_out_of_memory(error):
            raise
        cause = summarise(error, 250).rstrip(".")
        raise vetting.unsupported(name, f"cannot be loaded by transformers: {cause}") from None
    notes = _check_weights(model, report, name)
    if narrow := sorted(_NARROW[kind] for kind in types & _NARROW.keys()):
        notes.append(f"Its weights are widened from {narrow[0]} to float32, which doubles them.")
    return model.eval(), notes


def _link_weights(folder: Path, weights: Sequence[Path], name: str) -> set[str]:
    """As shards, under an index that is made from their own headers. Returns their types."""
    shards, types = dict[str, str](), set[str]()
    for number, path in enumerate(weights):
        require_not_pointer(path, f"{name}: {path.name}")
        link = folder / f"shard-{number}{layout.SUFFIX}"
        link.symlink_to(path)
        try:
            with safetensors.safe_open(link, "pt") as file:
                shards |= dict.fromkeys(keys := file.keys(), link.name)
                types |= {file.get_slice(key).get_dtype() for key in keys}
        except safetensors.SafetensorError as error:
            raise damaged(f"{name}: {path.name}", "a safetensors file", error) from None
    (folder / layout.INDEX).write_text(json.dumps({"metadata": {}, "weight_map": shards}))
    return types


def _check_weights(model: Any, report: Mapping[str, Any], name: str) -> list[str]:
    """transformers fills what is missing with random numbers."""
    missing = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    if missing and all(key.startswith("pooler.") for key in missing):
        # A bare encoder that was saved from a model with another head. It works without one.
        model.pooler, missing = None, set()
    kind = type(model).__name__
    if missing:
        raise StagecutError(
            "weights_needed",
            f"The weights of '{name}' do not fill a {kind}: {name_some(sorted(missing), 3)} are "
            "missing or have other shapes. Give all of its files, with the config.json that was "
            "saved with them.",
        )
    if unused := sorted(report["unexpected_keys"]):
        count = plural(len(unused), "tensor")
        return [f"A {kind} has no use for {count} of the checkpoint: {name_some(unused, 3)}."]
    return []
