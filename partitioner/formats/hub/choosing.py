"""The files of a repository that one model needs, and no others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from partitioner.errors import StagecutError
from partitioner.formats import graphs
from partitioner.formats.checkpoints import can_convert, layout, require_extra, vetting
from partitioner.formats.hub_names import PREFIX, HubName
from partitioner.formats.sidecars import SIDECAR_NAMES
from partitioner.wording import name_some, suggest

# Those that are read as they are, the best first.
_SUFFIXES = (".onnx", ".tflite", ".keras")
_USUAL = ("model.onnx", "onnx/model.onnx")


@dataclass(frozen=True)
class Choice:
    """The model's own files come last, so that a copy which has them has the others too."""

    files: list[str]
    note: str | None = None


def choose(name: HubName, files: Sequence[str], read: layout.ReadJson) -> Choice:
    """A checkpoint goes before an export of it, since its conversion is checked."""
    models = next(filter(None, ([f for f in files if f.endswith(s)] for s in _SUFFIXES)), [])
    has_weights = any(file.endswith(layout.SUFFIX) and "/" not in file for file in files)
    if name.file:
        _require_file(name, name.file, files, models)
        if not name.file.endswith((layout.SUFFIX, layout.INDEX)):
            return Choice(_with_companions([name.file], files))
        models = []
    if has_weights and layout.CONFIG in files:
        refusal = vetting.refusal(read(layout.CONFIG), name.repo)
        if not models or (can_convert() and not refusal):
            if refusal:
                raise refusal
            return _checkpoint(name, files, read, models)
    if models:
        return _export(name, files, models)
    if any(file.endswith(layout.SUFFIX) for file in files):
        raise vetting.unsupported(
            name.repo, "is not a model of transformers: it has no config.json"
        )
    if any(map(layout.is_pickle, files)):
        raise layout.only_pickles(name.repo)
    raise StagecutError(
        "unsupported_file",
        f"'{name.repo}' has neither an ONNX file nor safetensors. Choose a repository that has, "
        f"or name a model's file, as in {_naming(name, 'FILE')}.",
    )


def _naming(name: HubName, file: str) -> str:
    return f"{PREFIX}{replace(name, file=file)}"


def _require_file(name: HubName, file: str, files: Sequence[str], models: Sequence[str]) -> None:
    if file not in files:
        offered = suggest(file, files) or (f" It has {name_some(models)}." if models else "")
        detail = f"'{name.repo}' has no file '{file}'.{offered or ' Leave the file out.'}"
        raise StagecutError("hub_not_found", detail)
    if layout.is_pickle(file):
        raise layout.only_pickles(str(name))


def _checkpoint(
    name: HubName, files: Sequence[str], read: layout.ReadJson, models: Sequence[str]
) -> Choice:
    require_extra(name.repo)
    weights = layout.weights_among(files, name.repo, read)
    if name.file and name.file not in (*weights, layout.INDEX):
        detail = f"Only the main weights of '{name.repo}' are converted. Leave the file out."
        raise StagecutError("invalid_parameter", detail)
    index = [layout.INDEX] if len(weights) > 1 and layout.INDEX in files else []
    note = None
    if models:
        own = next((file for file in _USUAL if file in models), models[0])
        note = f"For the repository's own export instead, give {_naming(name, own)}."
    return Choice([*filter(layout.is_setting, files), *index, *weights], note)


def _export(name: HubName, files: Sequence[str], models: Sequence[str]) -> Choice:
    usual = [file for file in _USUAL if file in models][:1]
    pair = list(map(str, graphs.pair_among(list(map(PurePosixPath, models)))))
    chosen = list(models) if len(models) == 1 else usual or pair
    others = [file for file in models if file not in chosen]
    if not chosen:
        raise StagecutError(
            "ambiguous_archive",
            f"'{name.repo}' holds several models: {name_some(others, 10)}. Name one of them, as "
            f"in {_naming(name, others[0])}.",
            {"files": others[:200]},
        )
    note = f"It uses the repository's {name_some(chosen)}."
    if others:
        note += f" For another of its files, give one such as {_naming(name, others[0])}."
    return Choice(_with_companions(chosen, files), note)


def _with_companions(models: Sequence[str], files: Sequence[str]) -> list[str]:
    """External weights go by the names that torch, optimum and Olive give them."""
    paths = list(map(PurePosixPath, models))
    places = set(paths[0].parents)
    sidecars = [
        str(path)
        for path in map(PurePosixPath, files)
        if path.name in SIDECAR_NAMES and path.parent in places
    ]
    starts = tuple(
        start
        for path in paths
        for start in (f"{path}.data", f"{path}_data", f"{path.with_suffix('.data')}")
    )
    return [*sidecars, *(file for file in files if file.startswith(starts)), *models]
