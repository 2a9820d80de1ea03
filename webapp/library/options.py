"""A model's stored options, and how those of a new import go over them."""

from partitioner.data.builtin import BUILTINS
from partitioner.operations.processing import ProcessingOptions
from partitioner.spec import Options, Role
from webapp.library.models import Dataset, Model

_SIZES = ("input_shapes", "dims")
_SCALING = ("pixels", "pixel_mean", "pixel_std")


def processing_of(options: Options) -> ProcessingOptions:
    names = ProcessingOptions.model_fields.keys() - ProcessingOptions.marked(Role.LOCAL)
    return ProcessingOptions(**{name: options[name] for name in names if options.get(name)})


def samples_of(model: Model, options: Options | None = None) -> Dataset | str | None:
    """None also if their data set was deleted."""
    named = (model.options if options is None else options).get("inputs")
    if not isinstance(named, int):
        return named
    return Dataset.objects.filter(owner=model.owner_id, pk=named).first()


def merged_options(model: Model, params: Options) -> Options:
    """An empty value takes an option back. What is sent sets aside what it would clash with."""
    outdated: set[str] = set()
    if any(params.get(name) for name in _SCALING):
        outdated.update(_SCALING)
    if params.get("input_shapes"):
        outdated.add("dims")
    if _has_own_sizes(model, params.get("inputs")):
        outdated.update(_SIZES)
    kept = {key: value for key, value in model.options.items() if key not in outdated}
    return {key: value for key, value in (kept | params).items() if value and key != "hub"}


def _has_own_sizes(model: Model, samples: int | str | None) -> bool:
    """Pictures are resized to the model, and all else sizes it."""
    if samples is None or samples in BUILTINS or samples == model.options.get("inputs"):
        return False
    data = Dataset.objects.filter(pk=samples).first()
    return data is not None and data.facts.get("kind") != "images"
