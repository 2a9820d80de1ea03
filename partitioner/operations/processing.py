"""What a user says of how a model is fed and what it answers."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, SkipValidation

from partitioner import limits
from partitioner.data.preparation import Pixels
from partitioner.errors import StagecutError, summarise
from partitioner.execution.model import Model
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import Task
from partitioner.files import PathLike
from partitioner.formats import sidecars
from partitioner.graph.fitting import describe_inputs, misfit
from partitioner.graph.graph import Graph
from partitioner.graph.processing import SCALINGS, PictureSettings, Processing, Resize, with_picture
from partitioner.progress import Progress
from partitioner.runtime.layout import picture_layout
from partitioner.spec import ONE_OR_MORE, Flag, Role, Spec, invalid, option

_Name = Annotated[str, Field(min_length=1)]


class ProcessingOptions(Spec):
    """They go over what the model's files say."""

    classes: Annotated[
        Sequence[_Name],
        ONE_OR_MORE,
        option("Class names", "The name of each class, in the model's order."),
        Flag("--class", "NAME"),
    ] = ()
    classes_file: Annotated[
        PathLike | None,
        SkipValidation,
        option("File of class names", "A file with a class name on each line."),
        Flag("--classes", "FILE"),
        Role.LOCAL,
    ] = None
    columns: Annotated[
        Sequence[_Name],
        ONE_OR_MORE,
        option("Feature columns", "The name of each column that the model takes, in its order."),
        Flag("--column", "NAME"),
    ] = ()
    pixels: Annotated[
        Literal["raw", "unit", "signed", "imagenet", "caffe", "standardised"] | None,
        option("Pixel scaling", "raw is 0 to 255, unit 0 to 1, and signed -1 to 1."),
    ] = None
    pixel_mean: Annotated[
        Sequence[float],
        ONE_OR_MORE,
        option("Pixel mean", "Taken from pixels of 0 to 255: once, or for each channel."),
        Flag(metavar="X"),
    ] = ()
    pixel_std: Annotated[
        Sequence[Annotated[float, Field(gt=0)]],
        ONE_OR_MORE,
        option("Pixel divisor", "What pixels are then divided by."),
        Flag(metavar="X"),
    ] = ()
    resize: Annotated[
        Resize | None, option("Resizing", "Stretch a picture, or keep its proportions and crop it.")
    ] = None
    tokenizer: Annotated[
        PathLike | None,
        SkipValidation,
        option("Tokenizer", "A tokenizer.json, so that the model takes text."),
        Flag(metavar="FILE"),
        Role.LOCAL,
    ] = None

    def picture(self) -> PictureSettings:
        settings = SCALINGS[self.pixels].copy() if self.pixels else {}
        if self.pixel_mean or self.pixel_std:
            if self.pixels:
                raise invalid("Give either `pixels`, or `pixel_mean` and `pixel_std`.")
            settings = {"mean": [*self.pixel_mean] or [0.0], "std": [*self.pixel_std] or [1.0]}
        if self.resize:
            settings["resize"] = self.resize
        return settings


def with_processing(model: Model, options: ProcessingOptions, progress: Progress) -> Model:
    graph, tokenizer = model.graph, model.tokenizer
    processing = graph.processing.copy()
    if classes := options.classes or _read_classes(options.classes_file):
        processing["classes"] = list(classes)
    if options.columns:
        processing["columns"] = list(options.columns)
    if settings := options.picture():
        for position in _picture_inputs(graph) or [0]:
            processing = with_picture(processing, position, settings)
    if options.tokenizer:
        task = Task(_read_tokenizer, Path(options.tokenizer).expanduser().absolute())
        read = call(progress, "Reading the tokenizer", task, seconds=limits.TOKENIZING_SECONDS)
        processing, tokenizer = processing | read["processing"], read["tokenizer"]
    return _changed(model, processing, tokenizer)


def with_pixels(model: Model, pixels: Pixels) -> Model:
    """As training takes these two. They mean nothing to a model that takes no pictures."""
    if not (pixels.raw_pixels or pixels.standardise):
        return model
    processing, ports = model.graph.processing, describe_inputs(model.graph)
    for position in _picture_inputs(model.graph):
        is_raw = pixels.raw_pixels or ports[position].get("scales_itself")
        settings = SCALINGS["raw" if is_raw else "unit"].copy()
        if not pixels.raw_pixels:
            settings |= ports[position].get("picture", {})
        if pixels.standardise:
            settings["standardise"] = True
        processing = with_picture(processing, position, settings)
    return _changed(model, processing, model.tokenizer)


def _picture_inputs(graph: Graph) -> list[int]:
    """An input of three axes is more often a sequence, so it counts only on its own."""
    ports = describe_inputs(graph)
    return [
        position
        for position, port in enumerate(ports)
        if picture_layout(port) and (len(ports) == 1 or len(port["shape"] or ()) == 4)
    ]


def _changed(model: Model, processing: Processing, tokenizer: str | None) -> Model:
    """Samples that were prepared in the old way are let go."""
    if (processing, tokenizer) == (model.graph.processing, model.tokenizer):
        return model
    if problem := misfit(model.graph, processing):
        raise invalid(f"{problem} Correct that, or leave it out.")
    return Model(model.source, replace(model.graph, processing=processing), tokenizer)


def _read_classes(path: PathLike | None) -> list[str]:
    try:
        return sidecars.read_class_names(Path(path).expanduser()) if path else []
    except (OSError, ValueError) as error:
        raise invalid(f"The class names in '{path}' cannot be read: {error}.") from None


def _read_tokenizer(_: Progress, path: Path) -> dict[str, Any]:
    try:
        return asdict(sidecars.read_tokenizer(path))
    except (OSError, ValueError, RecursionError) as error:
        detail = f"The tokenizer cannot be read: {summarise(error, 150)}. Give a tokenizer.json."
        raise StagecutError("invalid_parameter", detail) from None
