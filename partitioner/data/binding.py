"""Which array feeds which input or loss, and what must be done to it on the way."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from partitioner.data import keras_names
from partitioner.data.preparation import Objective, Preparation, last_activation
from partitioner.data.samples import input_hints
from partitioner.data.table import Column, Table, bad_data
from partitioner.graph.examples import fits, show_shape
from partitioner.graph.graph import Graph, Port
from partitioner.wording import name_some

_TRAINING = ("{}", "{}_train", "train_{}")
_VALIDATION = ("{}_val", "val_{}", "{}_valid", "{}_test", "test_{}")
_SCALES_PIXELS = ("Rescaling", "Normalization")
_SMALL_INTEGERS = ("int8", "uint8", "int16", "uint16")
_IMAGE_SETS = ("images", "builtin", "cifar")


@dataclass(frozen=True)
class Feed:
    """How rows of one file become a batch. The steps are applied in this order."""

    file: str
    shape: tuple[int, ...]
    dtype: str
    # A file with the numbers of the rows, where they are not taken in their own order.
    order: str = ""
    scale: float = 1.0
    crop: tuple[int, int] | None = None
    flip: bool = False
    standardise: bool = False
    channels_first: bool = False
    one_hot: int = 0
    argmax: bool = False


@dataclass(frozen=True)
class Part:
    """Training or validation rows. Inputs are keyed by tensor, labels and weights by output."""

    start: int
    stop: int
    inputs: dict[str, Feed]
    labels: dict[str, Feed]
    weights: dict[str, Feed]

    def __len__(self) -> int:
        return self.stop - self.start

    @property
    def rows(self) -> np.ndarray:
        return np.arange(self.start, self.stop)

    def loss_feeds(self, objectives: Sequence[Objective]) -> list[Feed]:
        """The labels and sample weights that these objectives read."""
        outputs = [objective.output for objective in objectives]
        weights = [self.weights[output] for output in outputs if output in self.weights]
        return [self.labels[output] for output in outputs] + weights


@dataclass(frozen=True)
class Binding:
    training: Part
    validation: Part | None
    notes: tuple[str, ...]


def bind(table: Table, graph: Graph, preparation: Preparation) -> Binding:
    """Raises for any mismatch. It needs the table's facts only, and reads no data."""
    return _bind(table, graph, preparation, preparation.objectives(graph))


def bind_samples(table: Table, graph: Graph, preparation: Preparation, scored: bool) -> Binding:
    """The inputs alone. With `scored`, also the classes of a first output that ends in softmax."""
    output = graph.outputs[0]
    if scored and last_activation(graph, output.tensor) == "softmax":
        classes = [Objective(output.name, output.tensor, keras_names.SPARSE_LOSS, 1.0, ())]
        width = (graph.tensors[output.tensor].example or (0,))[-1]
        if table.classes and len(table.classes) != width:
            note = (
                f"The data names {len(table.classes)} classes and the model has {width}, so no "
                "accuracy is given. For that, number the labels as the model does."
            )
            table = replace(table, notes=(*table.notes, note))
        elif _Binder(table, graph, preparation, classes).part(_TRAINING):
            return _bind(table, graph, preparation, classes)
    return _bind(table, graph, preparation, [])


def _bind(
    table: Table, graph: Graph, preparation: Preparation, objectives: list[Objective]
) -> Binding:
    binder = _Binder(table, graph, preparation, objectives)
    training = binder.part(_TRAINING)
    if training is None:
        raise _missing_arrays(table, graph, objectives)
    validation = binder.part(_VALIDATION)
    if preparation.validation_split:
        if validation:
            binder.notes.append("The validation split replaces the data's own validation set.")
        boundary = int(len(training) * (1 - preparation.validation_split))
        if not 0 < boundary < len(training):
            raise bad_data(f"{len(training)} samples are too few for that validation split.")
        training, validation = replace(training, stop=boundary), replace(training, start=boundary)
    unused = [column.name for column in table.columns if column not in binder.used]
    if unused and table.kind == "npz":
        binder.notes.append(f"Not given to the model: the arrays {name_some(unused, 10)}.")
    return Binding(training, validation, tuple(dict.fromkeys([*table.report(), *binder.notes])))


def _missing_arrays(table: Table, graph: Graph, objectives: list[Objective]) -> Exception:
    found = [column.name for column in table.columns]
    if table.kind in ("csv", "images") and len(graph.inputs) > 1:
        return bad_data(
            f"The model has {len(graph.inputs)} inputs, and a table or a set of images feeds one. "
            "Give an .npz file with an array for each."
        )
    if table.kind in ("csv", "images") and "y" not in found:
        return bad_data("The data has no labels, and training needs them. Give other data.")
    wanted = [port.name for port in graph.inputs] + [o.output for o in objectives]
    left_out = table.contents["left_out"] if table.contents else []
    return bad_data(
        f"The model needs arrays for {name_some(wanted, 20)}, and the data has "
        f"{name_some(found, 20)}. Name them so, or x and y, or give them in that order."
        + "".join(f" Left out: {item}." for item in left_out)
    )


class _Binder:
    def __init__(
        self, table: Table, graph: Graph, preparation: Preparation, objectives: list[Objective]
    ) -> None:
        self._table, self._graph, self._preparation, self._objectives = (
            table,
            graph,
            preparation,
            objectives,
        )
        self.used: set[Column] = set()
        self.notes: list[str] = []

    def part(self, patterns: Sequence[str]) -> Part | None:
        ports, objectives = self._graph.inputs, self._objectives
        count = len(ports) + len(objectives)
        spellings = [
            [port.name, "x" if len(ports) == 1 else f"x{n}", f"arr_{n}"]
            for n, port in enumerate(ports)
        ] + [
            [o.output, "y" if len(objectives) == 1 else f"y{n}", f"arr_{n + len(ports)}"]
            for n, o in enumerate(objectives)
        ]
        columns = [column for own in spellings if (column := self._find(own, patterns))]
        if len(columns) < count:
            return None
        weights = {
            o.output: column
            for o in objectives
            if (
                column := self._find(
                    [f"sample_weight_{o.output}", "sample_weight", f"arr_{count}"], patterns
                )
            )
        }
        rows = self._common_rows([*columns, *weights.values()])
        self.used.update(columns, weights.values())
        return Part(
            0,
            rows,
            {port.tensor: self._input(port, c) for port, c in zip(ports, columns, strict=False)},
            {
                o.output: self._labels(o, c)
                for o, c in zip(objectives, columns[len(ports) :], strict=True)
            },
            {output: Feed(c.file, c.shape[1:], "float32") for output, c in weights.items()},
        )

    def _find(self, spellings: Sequence[str], patterns: Sequence[str]) -> Column | None:
        exact = {column.name: column for column in self._table.columns}
        known = {**{name.lower(): column for name, column in exact.items()}, **exact}
        keys = (pattern.format(name) for name in spellings for pattern in patterns)
        return next((known[key] for key in keys if key in known), None)

    @staticmethod
    def _common_rows(columns: Sequence[Column]) -> int:
        counts = {column.name: (column.shape or (0,))[0] for column in columns}
        if len(set(counts.values())) > 1 or 0 in counts.values():
            raise bad_data(f"Each array needs one row for each sample, but the rows are {counts}.")
        for column in columns:
            if column.first_gap is not None:
                raise bad_data(
                    f"'{column.name}' has NaN or infinity in row {column.first_gap}, counting from "
                    "0. Fill it in or remove the row."
                )
        return counts[columns[0].name]

    def _input(self, port: Port, column: Column) -> Feed:
        tensor = self._graph.tensors[port.tensor]
        wanted, given = (tensor.shape or ())[1:], column.shape[1:]
        hints = input_hints(self._graph, tensor)
        if column.is_text != (tensor.dtype == "string") or (
            "int" in tensor.dtype and not column.whole
        ):
            raise bad_data(
                f"Input '{port.name}' takes {tensor.dtype}, and '{column.name}' holds "
                f"{'text' if column.is_text else 'fractions'}. Convert it first."
            )
        limit = hints.get("vocabulary")
        if limit and not 0 <= column.low <= column.high < limit:
            raise bad_data(
                f"Input '{port.name}' takes indices from 0 to {limit - 1}, and '{column.name}' has "
                f"{column.low:g} to {column.high:g}. Use the model's own vocabulary."
            )
        if tensor.dtype in _SMALL_INTEGERS:
            span = np.iinfo(tensor.dtype)
            if not span.min <= column.low <= column.high <= span.max:
                raise bad_data(
                    f"Input '{port.name}' takes {tensor.dtype}, and '{column.name}' has "
                    f"{column.low:g} to {column.high:g}. Convert or quantise it first."
                )
        feed = Feed(column.file, given, tensor.dtype)
        if self._table.kind in _IMAGE_SETS and not fits(wanted, given):
            moved = (*given[2:], *given[:2]) if len(given) == 3 else (1, *given)
            if fits(wanted, moved):
                self.notes.append("The channels of each image are moved first, as the model's are.")
                feed = replace(feed, shape=(*moved[1:], moved[0]), channels_first=True)
                given = moved
        example = (tensor.example or ())[1:]
        crops = (self._preparation.crop or self._table.kind == "cifar") and len(example) == len(
            given
        ) == 3
        if crops and example[:2] != given[:2] and example[0] <= given[0] and example[1] <= given[1]:
            self.notes.append("Images are cropped: at random for training, centrally otherwise.")
            feed, given = replace(feed, crop=(example[0], example[1])), (*example[:2], given[2])
        if not fits(wanted, given):
            feed = replace(
                feed, shape=self._reshaped(f"Input '{port.name}'", column, wanted, given)
            )
        is_image = len(feed.shape) == 3 or (len(feed.shape) == 2 and column.dtype == "uint8")
        if not is_image or limit or "float" not in tensor.dtype:
            return feed
        feed = replace(feed, flip=self._preparation.flip, standardise=self._preparation.standardise)
        is_pixels = column.whole and column.low >= 0 and 1 < column.high <= 255
        is_pixels &= "int" in column.dtype or self._table.kind == "csv"
        scales_itself = any(node.op in _SCALES_PIXELS for node in self._graph.operations[:5])
        if not is_pixels or scales_itself or self._preparation.raw_pixels:
            return feed
        self.notes.append("Integer pixels are divided by 255. The option raw_pixels keeps them.")
        return replace(feed, scale=1 / 255)

    def _reshaped(
        self, what: str, column: Column, wanted: Sequence[int | None], given: tuple[int, ...]
    ) -> tuple[int, ...]:
        """Only changes that cannot reorder anything: an axis of one, or a flat row folded."""
        candidates = [(*given, 1), given[:-1] if given[-1:] == (1,) else given]
        sizes = tuple(size or 0 for size in wanted)
        if 1 in (len(given), len(sizes)) and math.prod(sizes) == math.prod(given):
            candidates.append(sizes)
        for shape in candidates:
            if fits(tuple(wanted), shape):
                if given:
                    self.notes.append(
                        f"Samples are reshaped from {show_shape(given)} to {show_shape(shape)}."
                    )
                return shape
        raise bad_data(
            f"{what} takes samples of the shape {show_shape(wanted)}, and '{column.name}' has "
            f"{show_shape(given)}. Reshape the data, or choose data that suits the model."
        )

    def _labels(self, objective: Objective, column: Column) -> Feed:
        wanted = (self._graph.tensors[objective.tensor].shape or ())[1:]
        given, what = column.shape[1:], f"The loss of '{objective.output}'"
        if column.is_text:
            raise bad_data(f"The labels '{column.name}' are text. Number the classes from 0.")
        if "crossentropy" in objective.loss and not self._preparation.from_logits:
            self._note_logits(objective)
        if "categorical" not in objective.loss:
            if "binary" in objective.loss and not 0 <= column.low <= column.high <= 1:
                raise self._out_of_range(what, column, 1)
            shape = given if fits(wanted, given) else self._reshaped(what, column, wanted, given)
            return Feed(column.file, shape, "float32")
        classes, sparse = (
            (wanted[-1] if wanted else None) or 0,
            objective.loss == keras_names.SPARSE_LOSS,
        )
        if classes < 2:
            raise bad_data(
                f"{what} needs two classes or more. For one unit, use {keras_names.BINARY_LOSS}."
            )
        if fits(wanted, given):
            if sparse:
                self.notes.append("One-hot labels are turned into class numbers.")
            return Feed(column.file, given, "int32" if sparse else "float32", argmax=sparse)
        shape = (
            given if fits(wanted[:-1], given) else self._reshaped(what, column, wanted[:-1], given)
        )
        if not column.whole or not 0 <= column.low <= column.high < classes:
            raise self._out_of_range(what, column, classes - 1)
        if 0 < len(self._table.classes) < classes:
            self.notes.append(
                f"The data's {len(self._table.classes)} classes are taken as the first of the "
                f"{classes} of '{objective.output}', whatever those meant before."
            )
        if sparse:
            return Feed(column.file, shape, "int32")
        self.notes.append("Class numbers are turned into one-hot labels.")
        return Feed(column.file, shape, "float32", one_hot=classes)

    def _note_logits(self, objective: Objective) -> None:
        if last_activation(self._graph, objective.tensor) not in ("softmax", "sigmoid"):
            self.notes.append(
                f"'{objective.output}' does not end in softmax or sigmoid. If it gives logits, "
                "set the option from_logits."
            )

    def _out_of_range(self, what: str, column: Column, highest: int) -> Exception:
        classes = self._table.classes
        found = f"{len(classes)} classes" if classes else f"{column.low:g} to {column.high:g}"
        return bad_data(
            f"{what} takes labels from 0 to {highest}, and '{column.name}' has {found}"
            f"{'' if column.whole else ' with fractions'}. Renumber the labels, or choose another "
            "loss or model."
        )
