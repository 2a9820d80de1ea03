"""A model's own samples: they size its graph, and every measurement runs on them."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

from partitioner import limits
from partitioner.data import samples
from partitioner.data.builtin import BUILTINS, SYNTHETIC
from partitioner.data.calibration import (
    SAMPLE_ROWS,
    affordable_rows,
    is_data_set,
    read_first_sample,
    read_samples,
)
from partitioner.data.compressed import compressed_size
from partitioner.data.file import DataFile, with_options
from partitioner.data.passages import with_passage
from partitioner.data.reading import existing, holds_picture
from partitioner.data.state import given_feeds, with_zero_state
from partitioner.data.table import bad_data
from partitioner.data.texts import read_texts
from partitioner.errors import StagecutError
from partitioner.execution.bundle.accuracy import Exam
from partitioner.execution.model import Model, SampleSet, read_again
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import Task
from partitioner.graph.dimensions import open_axes
from partitioner.graph.examples import with_batch
from partitioner.graph.fitting import class_count, describe_answer, describe_inputs
from partitioner.graph.graph import Graph
from partitioner.graph.state import without_state
from partitioner.graph.stored import SampleFacts
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds, as_dtype, storable
from partitioner.runtime.feeding import Feeder, Request, count_rows, take_rows
from partitioner.runtime.layout import picture_layout
from partitioner.runtime.sources import is_text_for
from partitioner.wording import plural

_LABEL_NAMES = ("y", "labels", "label")
_UNFIT = (
    "The samples do not have the sizes that were given. They are used to verify, but "
    "figures use generated samples."
)


def are_texts(given: Any) -> bool:
    is_list = isinstance(given, list | tuple) and len(given) > 0
    return is_list and all(isinstance(item, str) for item in given)


def are_arrays(given: Any) -> bool:
    return given is not None and not are_texts(given) and not is_data_set(given)


def with_samples(model: Model, given: Any, progress: Progress, probed: bool = False) -> Model:
    """`given` are arrays, texts or a data set. A model that was `probed` with them stays read."""
    if given is None or model.graph.blockers or (model.samples and model.samples.origin is given):
        return model
    if isinstance(path := getattr(given, "path", given), str) and path == SYNTHETIC:
        return replace(model, graph=replace(model.graph, samples=None), samples=None)
    bare = replace(model, graph=without_state(model.graph))
    if texts := texts_among(given, model):
        if model.graph.decoder and model.tokenizer:
            return with_passage(model, given, texts, progress)
        feeds, labelled = _tokenized(bare, texts, progress), False
    elif is_data_set(given):
        if model.graph.shapes_needed or _takes_any_size(model):
            first = read_first_sample(given, model.graph, progress)
            if not _fit(model.graph, first):
                model = _sized_by(model, first, progress)
        feeds, labelled = read_samples(given, model.graph, progress)
    else:
        feeds = given_feeds(model.graph, given, progress)
        probed = probed and len(feeds) == len(model.graph.inputs)
        feeds = with_zero_state(model.graph, feeds)
        samples.require_samples(model.graph, feeds)
        labelled = _labels_beside(given, model.graph, feeds) is not None
    feeds = with_zero_state(model.graph, feeds)
    ports, digest = describe_inputs(model.graph), _digest(feeds)
    count = count_rows(ports, feeds)
    is_whole = are_arrays(given) or model.graph.fixed_batch
    probe = feeds if is_whole else take_rows(ports, feeds, [0])
    is_sized = probed or (model.graph.samples and model.graph.samples["digest"] == digest)
    model = _sized_by(model, probe, progress, is_sized=bool(is_sized))
    graph = model.graph
    if not is_whole and count > affordable_rows(graph):
        count = affordable_rows(graph)
        feeds = take_rows(ports, feeds, range(count))
    name = Path(with_options(given, {}).name).name if isinstance(given, str | os.PathLike) else ""
    facts = SampleFacts(
        name=name, count=count, labelled=labelled, fit=_fit(graph, feeds), digest=digest
    )
    facts["compressed"] = compressed_size(graph, feeds, texts)
    if not are_arrays(given):
        progress.notice(f"The inputs are {plural(count, 'sample')} of the data set.")
    if not facts["fit"]:
        progress.notice(_UNFIT)
    return replace(model, graph=replace(graph, samples=facts), samples=SampleSet(feeds, given))


def _takes_any_size(model: Model) -> bool:
    """Of picture, and nothing but earlier samples has set one."""
    port, source = describe_inputs(model.graph)[0], model.source
    layout = picture_layout(port)
    is_given = port["name"] in source.input_shapes or source.dims.keys() & port["dimensions"]
    is_open = layout is not None and layout.channel_axis is not None and layout.size is None
    return is_open and not is_given and port["name"] not in model.graph.guessed


def batch_of(model: Model, batch_size: int) -> Feeds:
    """A batch to time: its samples, over again if they are few, or else generated ones."""
    graph = model.graph
    if model.samples is None or graph.sample_kind == "generated":
        return samples.generate(graph, batch_size)
    if graph.fixed_batch:
        return model.samples.feeds
    size = batch_size * sum(graph.tensors[port.tensor].nbytes for port in graph.inputs)
    if size > limits.MAX_SAMPLE_BYTES:
        raise limits.too_large("The batch would take", size, limits.MAX_SAMPLE_BYTES, "bytes")
    ports, feeds = describe_inputs(graph), model.samples.feeds
    rows = np.arange(batch_size) % count_rows(ports, feeds)
    return take_rows(ports, feeds, rows.tolist())


def exam_of_arrays(graph: Graph, own: SampleSet, is_calibration: bool) -> Exam:
    labels = _labels_beside(own.origin, graph, own.feeds)
    request = Request([""] * len(labels), _Whole(own.feeds))
    return Exam(request, labels, "the given arrays" + ", which also calibrated" * is_calibration)


class _Whole:
    def __init__(self, feeds: Feeds) -> None:
        self._feeds = feeds

    def __call__(self, _: Sequence[int]) -> Feeds:
        return self._feeds


def _labels_beside(given: Any, graph: Graph, feeds: Feeds) -> Any:
    """A class number for each sample, in an array that is no input."""
    arrays, count = samples.read_arrays(given), class_count(graph)
    output = graph.tensors[describe_answer(graph)["id"]]
    names = [name for name in _LABEL_NAMES if name not in {port.name for port in graph.inputs}]
    labels = next((arrays[name] for name in names if name in arrays), None)
    if not isinstance(labels, np.ndarray) or not count or len(output.shape or ()) != 2:
        return None
    is_number = labels.dtype.kind in "iub" and labels.size > 0
    is_each = labels.size == count_rows(describe_inputs(graph), feeds)
    return (
        labels.ravel()
        if is_number and is_each and 0 <= labels.min() <= labels.max() < count
        else None
    )


def texts_among(given: Any, model: Model) -> list[str]:
    ports = describe_inputs(without_state(model.graph))
    feeder = Feeder(ports, print, model.tokenizer)
    if not feeder.takes_text:
        if are_texts(given) and all(port["dtype"] != "string" for port in ports):
            raise bad_data("The model has no tokenizer. Give its tokenizer.json (`tokenizer`).")
        return []
    if are_texts(given):
        return list(given) if model.tokenizer or ports[0]["shape"] else []
    if not is_data_set(given) or os.fspath(given) in BUILTINS:
        return []
    file: DataFile = existing(with_options(given, {}))
    if Path(file).is_dir() or holds_picture(file) or file.name.lower().endswith((".zip", ".npz")):
        return []
    return read_texts(file) if is_text_for(feeder, Path(file), file.name) else []


def _tokenized(model: Model, texts: list[str], progress: Progress) -> Feeds:
    """They are as long as the longest, unless a length was given."""
    graph, source = model.graph, model.source
    given = [
        size
        for port in graph.inputs
        for axis in open_axes(graph.tensors[port.tensor].shape or (), graph.batch_axis(port))
        if port.name in source.input_shapes or source.dims.keys() & graph.dimensions[port.tensor]
        for size in (graph.tensors[port.tensor].example or ())[axis : axis + 1]
    ]
    texts = list(islice(cycle(texts), graph.fixed_batch or min(len(texts), SAMPLE_ROWS)))
    facts = graph.processing.get("tokenizer")
    most = facts["max_length"] if facts else None
    ports = describe_inputs(graph)
    task = Task(_tokenize, ports, model.tokenizer, most, texts, next(iter(given), None))
    # A tokenizer holds a stranger's patterns, which may never end.
    values = call(progress, "Tokenizing", task, seconds=limits.TOKENIZING_SECONDS)
    return {port["id"]: as_dtype(values[port["id"]], port["dtype"]) for port in ports}


def _tokenize(
    progress: Progress,
    ports: Sequence[Mapping[str, Any]],
    tokenizer: str | None,
    most: int | None,
    texts: list[str],
    length: int | None,
) -> dict[str, list[Any]]:
    try:
        feeds = Feeder(ports, progress.notice, tokenizer, most).text_feeds(texts, length)
    except ValueError as error:
        raise StagecutError("invalid_inputs", str(error)) from None
    return {key: array.tolist() for key, array in feeds.items()}


def _sized_by(model: Model, feeds: Feeds, progress: Progress, is_sized: bool = False) -> Model:
    """The model is read again only if samples can change one of its sizes."""
    graph = model.graph
    source = replace(model.source, samples={port.name: feeds[port.tensor] for port in graph.inputs})
    shapes = [tensor.shape for tensor in graph.tensors.values()]
    is_fixed = all(shape is not None and None not in shape for shape in shapes)
    has_length = graph.shapes_needed or any(
        open_axes(graph.tensors[port.tensor].shape or (), graph.batch_axis(port))
        for port in graph.inputs
    )
    if is_sized or not (has_length or (graph.traits.is_probed and not is_fixed)):
        return replace(model, source=source)
    with progress.span(0, 0):
        return read_again(model, source, progress)


def _fit(graph: Graph, feeds: Feeds) -> bool:
    return all(
        with_batch(feeds[port.tensor].shape, graph.batch_axis(port), 1)
        == graph.tensors[port.tensor].example
        for port in graph.inputs
    )


def _digest(feeds: Feeds) -> str:
    digest = hashlib.sha256()
    for array in feeds.values():
        digest.update(repr(array.shape).encode() + storable(array).tobytes())
    return digest.hexdigest()[:16]
