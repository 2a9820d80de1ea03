"""Which files make up a checkpoint, in a folder or in a repository. This loads no framework."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from partitioner import limits
from partitioner.errors import StagecutError, summarise
from partitioner.formats import generation_files
from partitioner.formats.archives import files_in
from partitioner.formats.base import damaged
from partitioner.wording import name_some

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
SUFFIX = ".safetensors"
# The same weights for transformers' TensorFlow classes, without a graph.
TENSORFLOW_WEIGHTS = ("tf_model.h5", "tf_model-0")
VOCABULARIES = (
    *("tokenizer.json", "vocab.txt", "vocab.json"),
    *("spiece.model", "sentencepiece.bpe.model", "spm.model", "tokenizer.model"),
)
READ_BY_STAGECUT = ("labels.txt", "processing.json")
_SETTINGS = (
    *(CONFIG, "preprocessor_config.json", *READ_BY_STAGECUT, *generation_files.NAMES),
    *("added_tokens.json", "merges.txt", "modules.json", "sentence_bert_config.json"),
)
_POOLING = re.compile(r"\d+_pooling/config\.json")
_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl", ".pickle", ".pt2")
# What transformers' Trainer leaves beside the weights.
_TRAINING_STATE = ("training_args", "optimizer", "scheduler", "rng_state", "scaler")

# The content of a JSON file, by its name.
ReadJson = Callable[[str], Any]


def is_pickle(name: str) -> bool:
    return name.lower().endswith(_PICKLES) and not name.lower().startswith(_TRAINING_STATE)


def is_setting(name: str) -> bool:
    """Whether the file is one of the small ones that a conversion reads."""
    return name.lower() in (*_SETTINGS, *VOCABULARIES) or bool(_POOLING.fullmatch(name.lower()))


def folders_among(files: Sequence[Path], holds: Callable[[str], bool]) -> list[Path]:
    """The outermost that have a config.json and such a file. Training leaves more within."""
    configured = {path.parent for path in files if path.name.lower() == CONFIG}
    found = configured & {path.parent for path in files if holds(path.name.lower())}
    return sorted(folder for folder in found if found.isdisjoint(folder.parents))


def files_of(folder: Path, name: str) -> tuple[dict[str, Path], list[Path]]:
    """Its settings by their usual names, and its weights."""
    files = {str(path.relative_to(folder)): path for path in files_in(folder)}
    weights = weights_among(files, name, lambda file: read_json(files[file], name))
    settings = {usual_name(file): path for file, path in files.items() if is_setting(file)}
    return settings, [files[file] for file in weights]


def usual_name(file: str) -> str:
    return file.lower().replace("_pooling/", "_Pooling/")


def weights_among(files: Collection[str], name: str, read: ReadJson) -> list[str]:
    known = {file.lower(): file for file in files if "/" not in file}
    if WEIGHTS in known:
        return [known[WEIGHTS]]
    if INDEX in known:
        shards = read(known[INDEX]).get("weight_map")
        if not shards or not isinstance(shards, dict):
            raise damaged(name, "a checkpoint", f"its {INDEX} lists no weights")
        wanted = sorted({str(shard).lower() for shard in shards.values()})
        if missing := [shard for shard in wanted if shard not in known]:
            raise StagecutError(
                "weights_needed",
                f"'{name}' keeps weights in {name_some(missing)}, which it lacks. Give all of its "
                "files together.",
            )
        if not all(shard.endswith(SUFFIX) for shard in wanted):
            raise only_pickles(name)
        return [known[shard] for shard in wanted]
    found = [file for key, file in sorted(known.items()) if key.endswith(SUFFIX)]
    if len(found) > 1 and not all(re.search(r"-\d+-of-\d+\.\w+$", file) for file in found):
        raise StagecutError(
            "ambiguous_archive",
            f"'{name}' holds several sets of weights: {name_some(found)}. Give a folder with its "
            f"{CONFIG} and just one of them.",
        )
    return found


def require_small(size: int, file: str, name: str) -> None:
    if size > limits.MAX_PROCESSING_BYTES:
        what = f"The {file} of '{name}' has"
        raise limits.too_large(what, size, limits.MAX_PROCESSING_BYTES, "bytes")


def read_json(path: Path, name: str, kind: type = dict) -> Any:
    require_small(path.stat().st_size, path.name, name)
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise damaged(name, "a checkpoint", f"in {path.name}, {summarise(error, 150)}") from None
    if not isinstance(content, kind):
        raise damaged(name, "a checkpoint", f"its {path.name} holds something else")
    return content


def only_pickles(name: str) -> StagecutError:
    return StagecutError(
        "unsafe_file",
        f"'{name}' has its weights only as pickles, and opening one would run its code. Use a "
        "copy with safetensors. If you trust it, load it with transformers, and `save_pretrained` "
        "writes one.",
    )
