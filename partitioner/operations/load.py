"""Read a model."""

import os
import re
import shutil
import sys
import tempfile
import warnings
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field, SkipValidation

from partitioner.data.file import Data
from partitioner.data.samples import Samples, read_arrays
from partitioner.data.sampling import are_arrays, with_samples
from partitioner.deferred import Deferred
from partitioner.errors import StagecutError
from partitioner.execution import hub
from partitioner.execution.model import Model, build_zoo_model, read, read_again
from partitioner.files import PathLike
from partitioner.formats import hub_names, zoo
from partitioner.formats.base import Source
from partitioner.formats.checkpoints import require_extra
from partitioner.formats.undating import remove_dates
from partitioner.graph.fitting import describe_inputs
from partitioner.operations.processing import ProcessingOptions, with_processing
from partitioner.progress import Progress
from partitioner.runtime.layout import picture_layout
from partitioner.spec import ONE_OR_MORE, Flag, Role, invalid, option
from partitioner.wording import name_some

if TYPE_CHECKING:
    from partitioner.formats.pytorch import modules as pytorch
else:
    pytorch = Deferred("partitioner.formats.pytorch.modules")


def _read_shapes(texts: Sequence[str]) -> dict[str, list[int]]:
    shapes = {}
    for text in texts:
        name, _, sizes = text.rpartition("=")
        sizes = sizes.strip("()[] ,").lower()
        parts = [] if sizes in ("", "scalar") else sizes.replace("x", ",").split(",")
        if not name or not all(part.strip().isdecimal() for part in parts):
            raise ValueError(f"write NAME=1,32,32,3 or NAME=scalar, not '{text}'")
        shapes[name] = [int(part) for part in parts]
    return shapes


def _write_shapes(shapes: Mapping[str, Sequence[int]]) -> list[str]:
    return [f"{name}={','.join(map(str, shape)) or 'scalar'}" for name, shape in shapes.items()]


def _read_dims(texts: Sequence[str]) -> dict[str, int]:
    dims = {}
    for text in texts:
        name, _, size = text.rpartition("=")
        if not name or not size.strip().isdecimal():
            raise ValueError(f"write NAME=128, not '{text}'")
        dims[name.strip()] = int(size)
    return dims


def _read_pairs(texts: Sequence[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        fed, _, given = (part.strip() for part in text.partition("="))
        if not (fed and given):
            raise ValueError(f"write INPUT=OUTPUT, not '{text}'")
        if pairs.setdefault(fed, given) != given:
            raise ValueError(f"'{fed}' is in two pairs")
    return pairs


Modules = Annotated[
    Sequence[str],
    SkipValidation,
    option("Modules", "A module or .py file that defines custom layers. Its code is run."),
    Flag("--import", "MODULE"),
]


class Spec(ProcessingOptions):
    """List a model's nodes, shapes, parameters and FLOPs."""

    model: Annotated[PathLike | Any, SkipValidation, Role.PYTHON_ONLY] = Field(kw_only=False)
    weights: Annotated[
        PathLike | None,
        SkipValidation,
        option("Weights", "Weights for an architecture, or 'imagenet'."),
        Flag(metavar="FILE"),
    ] = None
    input_shapes: Annotated[
        Mapping[str, Annotated[Sequence[int], ONE_OR_MORE]] | None,
        BeforeValidator(lambda shapes: shapes or None),
        option(
            "Input shapes",
            "The shape of an input whose size the model leaves open, or NAME=scalar.",
        ),
        Flag("--input-shape", "NAME=1,32,32,3", _read_shapes, _write_shapes),
    ] = None
    dims: Annotated[
        Mapping[str, Annotated[int, Field(ge=0, le=2**31)]] | None,
        option("Dimensions", "The size of a named dimension, in all inputs that have it."),
        Flag("--dim", "NAME=N", _read_dims),
    ] = None
    state: Annotated[
        Mapping[str, str] | None,
        option("State", "An input, and the output that is fed back into it at the next call."),
        Flag("--state", "INPUT=OUTPUT", _read_pairs),
    ] = None
    signature: Annotated[
        str | None,
        option("Signature", "A signature of a SavedModel or TFLite file, or encoder or decoder."),
    ] = None
    outputs: Annotated[
        Sequence[str],
        ONE_OR_MORE,
        option("Outputs", "An output of a frozen graph."),
        Flag("--output"),
    ] = ()
    modules: Modules = ()
    inputs: Annotated[Samples | Data | None, SkipValidation, Role.PYTHON_ONLY] = None
    example_inputs: Annotated[Any, SkipValidation, Role.PYTHON_ONLY] = None
    progress: Annotated[Progress | None, SkipValidation, Role.PYTHON_ONLY] = None


def run(spec: Spec) -> Model:
    """Read a model file or folder, `zoo:NAME`, `hf:OWNER/NAME`, a `keras.Model` or a torch module.

    A torch module needs `example_inputs`: the arguments of its `forward`, as a tuple or a dict.
    `weights` goes with an architecture JSON, or is "imagenet" for a zoo model. `signature` chooses
    within a SavedModel or TFLite file or between an encoder and a decoder, and `outputs` within a
    frozen graph. `modules` names Python modules or .py files that define custom layers; they are
    imported, so they must be trusted.
    `inputs` become the model's samples: arrays, a list of texts, or a data set. They give the sizes
    that `input_shapes` and `dims` leave open, and everything is verified and measured on them.
    `state` names, for some inputs, the output that is fed back into each. The pair then stays in
    its stage from call to call, as a language model's caches do by themselves.

    Given a `Model`, this returns it with those sizes, samples, state or processing changed.
    """
    progress, given = spec.progress or Progress(), spec.inputs
    if _is_torch_module(spec.model) != (spec.example_inputs is not None):
        raise invalid(
            "A torch module needs `example_inputs`, and nothing else takes them. Load it with "
            "`partitioner.load(module, example_inputs=(x,))`, and pass on what that returns."
        )
    if not isinstance(spec.model, Model):
        model = _read(spec, progress)
        # A module's examples are its samples, unless it is given others.
        given = model.source.samples if given is None else given
        return complete(model, spec, given, progress, probed=model.source.samples is not None)
    if given is None and spec.model.samples:
        given = spec.model.samples.origin
    model = _resized(_paired(spec.model, spec, progress), spec, progress)
    return complete(model, spec, given, progress, probed=False)


def complete(
    model: Model, options: ProcessingOptions, samples: Any, progress: Progress, probed: bool
) -> Model:
    """A model that has been read, with what its user adds. It may have been `probed` already."""
    model = _sized_as_recorded(with_processing(model, options, progress), progress)
    return with_samples(model, samples, progress, probed)


def _paired(model: Model, spec: Spec, progress: Progress) -> Model:
    """The pairs take the place of earlier ones, so that `{}` removes them."""
    if spec.state is None or spec.state == model.source.state:
        return model
    return read_again(model, replace(model.source, state=dict(spec.state)), progress)


def _resized(model: Model, spec: Spec, progress: Progress) -> Model:
    """A new shape also sets aside the earlier sizes of that input's dimensions."""
    if not (spec.input_shapes or spec.dims):
        return model
    graph, source, shapes = model.graph, model.source, _shapes(spec)
    reshaped = [port.tensor for port in graph.inputs if port.name in shapes]
    outdated = {name for tensor in reshaped for name in graph.dimensions.get(tensor, ())}
    dims = {name: size for name, size in source.dims.items() if name not in outdated}
    changed = replace(
        source, input_shapes=source.input_shapes | shapes, dims=dims | {**(spec.dims or {})}
    )
    return read_again(model, changed, progress)


def _sized_as_recorded(model: Model, progress: Progress) -> Model:
    """An input that takes pictures of any size gets the size that its processing has."""
    shapes = {}
    for port in describe_inputs(model.graph):
        size, layout = port.get("picture", {}).get("size"), picture_layout(port)
        if port["example"] is None and size and layout:
            shapes[port["name"]] = layout.shape(*size)
    if not shapes:
        return model
    source = replace(model.source, input_shapes=model.source.input_shapes | shapes)
    return read_again(model, source, progress)


def _shapes(spec: Spec) -> dict[str, tuple[int, ...]]:
    return {name: tuple(shape) for name, shape in (spec.input_shapes or {}).items()}


def _read(spec: Spec, progress: Progress) -> Model:
    model, weights = spec.model, spec.weights
    source = Source(
        Path(),
        "",
        input_shapes=_shapes(spec),
        dims=dict(spec.dims or {}),
        signature=spec.signature,
        outputs=tuple(spec.outputs),
        modules=tuple(spec.modules),
        samples=read_arrays(spec.inputs)
        if spec.inputs is not None and are_arrays(spec.inputs) and not spec.state
        else None,
        state=dict(spec.state or {}),
    )
    if isinstance(model, str | os.PathLike) and not str(model).startswith(zoo.PREFIX):
        source = replace(source, weights=_existing(weights) if weights else None)
        if isinstance(model, str) and hub_names.is_name(model):
            return _read_from_hub(hub_names.parse(model), source, progress)
        path = _existing(model)
        return read(replace(source, path=path, name=_name_of(path)), progress)
    folder = Path(tempfile.mkdtemp(prefix="stagecut-"))
    source = replace(source, path=folder / "model.keras")
    try:
        if isinstance(model, str):
            source = replace(source, name=model.removeprefix(zoo.PREFIX))
            build_zoo_model(source.name, source.path, str(weights) if weights else None, progress)
        elif _is_torch_module(model):
            source = _export_module(spec, replace(source, path=folder / "model.onnx"), progress)
        else:
            source = _save_keras_model(model, source)
        loaded = read(source, progress)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    weakref.finalize(loaded.source.found, shutil.rmtree, folder, ignore_errors=True)
    return loaded


def _read_from_hub(name: hub_names.HubName, source: Source, progress: Progress) -> Model:
    with progress.span(0, 0.4):
        fetched = hub.fetch(name, progress)
    notes = (f"From the Hub, as {hub_names.PREFIX}{fetched.name}", *fetched.notes)
    for note in notes:
        progress.notice(note)
    source = replace(source, path=fetched.folder, name=name.repo.split("/")[1], notes=notes)
    with progress.span(0.4, 1):
        return read(source, progress)


def _name_of(path: Path) -> str:
    """A snapshot in the Hub's cache is named after its commit."""
    is_snapshot = path.parent.name == "snapshots" and "--" in path.parent.parent.name
    return path.parent.parent.name.rpartition("--")[2] if is_snapshot else path.name


def _is_torch_module(model: Any) -> bool:
    """On its torch backend, a Keras model is one too."""
    torch, keras = sys.modules.get("torch"), sys.modules.get("keras")
    is_keras = keras is not None and isinstance(model, keras.Model)
    return torch is not None and isinstance(model, torch.nn.Module) and not is_keras


def _export_module(spec: Spec, source: Source, progress: Progress) -> Source:
    name = type(spec.model).__name__
    require_extra(name)
    examples, notes = pytorch.save_module(progress, spec.model, spec.example_inputs, source.path)
    samples = examples if spec.inputs is None else source.samples
    return replace(source, name=name, samples=samples, notes=tuple(notes))


def _existing(path: PathLike) -> Path:
    found = Path(path).expanduser()
    if not found.exists():
        hint = (
            f" For the built-in model, write {zoo.PREFIX}{path}." if str(path) in zoo.NAMES else ""
        )
        if re.fullmatch(r"\w[\w.-]*/\w[\w-]*", str(path)) and not found.parent.exists():
            hint = f" For a model on the Hub, write {hub_names.PREFIX}{path}."
        raise StagecutError("file_not_found", f"There is no file '{path}'. Check the path.{hint}")
    if not os.access(found, os.R_OK):
        raise StagecutError("file_not_found", f"'{path}' cannot be read. Check its permissions.")
    return found.absolute()


def _save_keras_model(model: Any, source: Source) -> Source:
    keras = sys.modules.get("keras")
    if keras is None or not isinstance(model, keras.Model):
        raise StagecutError(
            "unsupported_file",
            "Expected a path, 'zoo:NAME', 'hf:OWNER/NAME', a Keras 3 model or a torch module, but "
            f"got {type(model).__name__}. Save the model to a file and give its path.",
        )
    model.save(source.path)
    remove_dates(source.path)
    attention = (keras.layers.MultiHeadAttention, keras.layers.GroupQueryAttention)
    adapted = [
        layer.name
        for layer in model._flatten_layers()
        if isinstance(layer, attention)
        and any(getattr(inner, "lora_enabled", False) for inner in layer._flatten_layers())
    ]
    if adapted:
        warnings.warn(
            f"Keras does not save LoRA inside attention layers, as in {name_some(adapted)}. The "
            "factors are merged into the kernels, and those would train in full.",
            stacklevel=4,
        )
    # The caller runs this code already, so the modules of its layers are trusted.
    owners = {type(layer).__module__ for layer in model._flatten_layers(include_self=False)}
    custom = [m for m in owners if m.split(".")[0] not in ("keras", "partitioner", "__main__")]
    return replace(source, name=model.name, modules=(*source.modules, *sorted(custom)))
