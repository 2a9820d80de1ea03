"""Which array feeds which input or loss, and what must be done to it on the way."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from partitioner.data import keras_names
from partitioner.data.classes import (
    class_mismatch,
    is_known_classifier,
    model_numbers,
    spare_classes_note,
)
from partitioner.data.preparation import Objective, Preparation, last_activation
from partitioner.data.samples import input_hints
from partitioner.data.table import StoredArray, Table, bad_data
from partitioner.errors import StagecutError
from partitioner.graph.examples import fits, show_shape
from partitioner.graph.fitting import FedPort, class_count, describe_inputs
from partitioner.graph.graph import Graph
from partitioner.runtime.layout import picture_layout
from partitioner.runtime.scaling import Scaling
from partitioner.wording import name_some

_TRAINING = ("{}", "{}_train", "train_{}")
_VALIDATION = ("{}_val", "val_{}", "{}_valid", "{}_test", "test_{}")
ARRAY_PATTERNS = (*_TRAINING, *_VALIDATION)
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
    crop: tuple[int, int] | None = None
    flip: bool = False
    scaling: Scaling | None = None
    channels_first: bool = False
    argmax: bool = False
    # The model's number for each of the data's classes, where they differ.
    renumber: tuple[int, ...] = ()
    one_hot: int = 0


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


def bind_samples(table: Table, graph: Graph, preparation: Preparation) -> Binding:
    """The inputs, and the classes of the first output where the data and the model have some."""
    output, unlabelled = graph.outputs[0], bind(table, graph, preparation, [])
    count, is_classifier = class_count(graph), is_known_classifier(graph)
    sizes = (graph.tensors[output.tensor].example or (0, 0))[1:]
    is_single, width = math.prod(sizes) == 1, math.prod(sizes)
    if count is None or (is_single and not is_classifier):
        return unlabelled
    loss = keras_names.BINARY_LOSS if is_single else keras_names.SPARSE_LOSS
    classes = [
        Objective(output.name, output.tensor, loss, 1.0, (), width if width in sizes else None)
    ]
    if not (problem := class_mismatch(table, graph, count)):
        scoring = preparation.model_copy(update={"from_logits": True})
        try:
            if not _Binder(table, graph, scoring, classes).part(_TRAINING):
                return unlabelled
            labelled = bind(table, graph, scoring, classes)
        except StagecutError:
            problem = f"The labels are not the numbers of the model's {count:,} classes"
        else:
            # A row of values for each sample is a class only where just one can be right.
            is_row = labelled.training.labels[output.name].argmax
            is_exclusive = is_classifier and last_activation(graph, output.tensor) != "sigmoid"
            return unlabelled if is_row and not is_exclusive else labelled
    if not is_classifier:
        return unlabelled
    note = f"{problem}, so no accuracy is given. For that, label the data as the model does."
    return replace(unlabelled, notes=(*unlabelled.notes, note))


def bind(
    table: Table, graph: Graph, preparation: Preparation, objectives: list[Objective] | None = None
) -> Binding:
    """Raises for any mismatch. It needs the table's facts only, and reads no data."""
    objectives = preparation.objectives(graph) if objectives is None else objectives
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
            raise bad_data(f"{len(training)} samples are too few for that `validation_split`.")
        training, validation = replace(training, stop=boundary), replace(training, start=boundary)
    unused = [array.name for array in table.arrays if array not in binder.used]
    if unused and table.kind == "npz":
        binder.notes.append(f"Not given to the model: the arrays {name_some(unused, 10)}.")
    return Binding(training, validation, tuple(dict.fromkeys([*table.report(), *binder.notes])))


def label_array(table: Table, graph: Graph) -> StoredArray | None:
    """The training labels of a model that is to have one output."""
    (spellings,) = _spellings([graph.outputs[0].name], "y", len(graph.inputs))
    return _Binder(table, graph, Preparation(), []).find(spellings, _TRAINING)


def _missing_arrays(table: Table, graph: Graph, objectives: list[Objective]) -> Exception:
    found = [array.name for array in table.arrays]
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


def _spellings(names: Sequence[str], letter: str, first: int) -> list[list[str]]:
    """An array is found by its name, as x or y (x0, x1 and so on), or by its position."""
    return [
        [name, letter if len(names) == 1 else f"{letter}{n}", f"arr_{first + n}"]
        for n, name in enumerate(names)
    ]


def _check_values(name: str, dtype: str, vocabulary: int | None, array: StoredArray) -> None:
    if array.is_text != (dtype == "string") or ("int" in dtype and not array.whole):
        raise bad_data(
            f"Input '{name}' takes {dtype}, and '{array.name}' holds "
            f"{'text' if array.is_text else 'fractions'}. Convert it first."
        )
    found = f"'{array.name}' has {array.low:g} to {array.high:g}"
    if vocabulary and not 0 <= array.low <= array.high < vocabulary:
        raise bad_data(
            f"Input '{name}' takes indices from 0 to {vocabulary - 1}, and {found}. Use the "
            "model's own vocabulary."
        )
    if dtype in _SMALL_INTEGERS and not array.lies_in(np.iinfo(dtype).min, np.iinfo(dtype).max):
        raise bad_data(f"Input '{name}' takes {dtype}, and {found}. Convert or quantise it first.")


@dataclass
class _Binder:
    table: Table
    graph: Graph
    preparation: Preparation
    objectives: list[Objective]
    used: set[StoredArray] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    def part(self, patterns: Sequence[str]) -> Part | None:
        ports, outputs = self.graph.inputs, [objective.output for objective in self.objectives]
        spellings = [
            *_spellings([port.name for port in ports], "x", 0),
            *_spellings(outputs, "y", len(ports)),
        ]
        arrays = [array for names in spellings if (array := self.find(names, patterns))]
        if len(arrays) < len(spellings):
            return None
        weights = {}
        for output in outputs:
            names = [f"sample_weight_{output}", "sample_weight", f"arr_{len(arrays)}"]
            if array := self.find(names, patterns):
                weights[output] = array
        rows = self._common_rows([*arrays, *weights.values()])
        self.used.update(arrays, weights.values())
        inputs = zip(describe_inputs(self.graph), arrays, strict=False)
        labels = zip(self.objectives, arrays[len(ports) :], strict=True)
        return Part(
            0,
            rows,
            {port["id"]: self._input(port, array) for port, array in inputs},
            {objective.output: self._labels(objective, array) for objective, array in labels},
            {output: Feed(a.file, a.shape[1:], "float32") for output, a in weights.items()},
        )

    def find(self, spellings: Sequence[str], patterns: Sequence[str]) -> StoredArray | None:
        exact = {array.name: array for array in self.table.arrays}
        known = {name.lower(): array for name, array in exact.items()} | exact
        keys = (pattern.format(name) for name in spellings for pattern in patterns)
        return next((known[key] for key in keys if key in known), None)

    @staticmethod
    def _common_rows(arrays: Sequence[StoredArray]) -> int:
        counts = {array.name: (array.shape or (0,))[0] for array in arrays}
        if len(set(counts.values())) > 1 or 0 in counts.values():
            raise bad_data(f"Each array needs one row for each sample, but the rows are {counts}.")
        for array in arrays:
            if array.first_gap is not None:
                raise bad_data(
                    f"'{array.name}' has NaN or infinity in row {array.first_gap}, counting from "
                    "0. Fill it in or remove the row."
                )
        return counts[arrays[0].name]

    def _input(self, port: FedPort, array: StoredArray) -> Feed:
        tensor, name = self.graph.tensors[port["id"]], port["name"]
        wanted, given = (tensor.shape or ())[1:], array.shape[1:]
        vocabulary = input_hints(self.graph, tensor).get("vocabulary")
        is_image_set, layout = self.table.kind in _IMAGE_SETS, picture_layout(port)
        is_quantised = is_image_set and "quantisation" in port
        if not is_quantised:
            _check_values(name, tensor.dtype, vocabulary, array)
        feed = Feed(array.file, given, tensor.dtype)
        is_open_and_first = None in wanted and layout is not None and layout.channel_axis == 1
        if is_image_set and (is_open_and_first or not fits(wanted, given)):
            moved = (*given[2:], *given[:2]) if len(given) == 3 else (1, *given)
            if fits(wanted, moved):
                self.notes.append("The channels of each image are moved first, as the model's are.")
                feed = replace(feed, shape=(*moved[1:], moved[0]), channels_first=True)
                given = moved
        example = (tensor.example or ())[1:]
        may_crop = self.preparation.crop or self.table.kind == "cifar"
        are_images = len(example) == len(given) == 3
        is_larger = are_images and example[0] <= given[0] and example[1] <= given[1]
        if may_crop and is_larger and example[:2] != given[:2]:
            self.notes.append("Images are cropped: at random for training, centrally otherwise.")
            feed, given = replace(feed, crop=(example[0], example[1])), (*example[:2], given[2])
        if not fits(wanted, given):
            feed = replace(feed, shape=self._fitted(f"Input '{name}'", array, wanted, given))
        is_image = len(feed.shape) == 3 or (len(feed.shape) == 2 and array.dtype == "uint8")
        is_image |= "picture" in port
        if not is_image or vocabulary or not ("float" in tensor.dtype or is_quantised):
            return feed
        return replace(feed, flip=self.preparation.flip, scaling=self._scaling(port, array))

    def _scaling(self, port: FedPort, array: StoredArray) -> Scaling | None:
        """An option goes over what the model remembers, and that over the usual."""
        is_pixels = array.whole and array.low >= 0 and 1 < array.high <= 255
        is_pixels &= "int" in array.dtype or self.table.kind == "csv"
        is_raw = self.preparation.raw_pixels
        recorded = None if is_raw else Scaling.recorded(port)
        standardise = self.preparation.standardise or bool(recorded and recorded.standardise)
        if not is_pixels:
            return Scaling(standardise=True) if standardise else None
        scaling = Scaling() if is_raw else recorded or Scaling.assumed(port)
        if recorded:
            self.notes.append(f"Integer pixels are {recorded}, as the model expects.")
        elif scaling != Scaling():
            self.notes.append(
                f"Integer pixels are {scaling}. If the model expects another scaling, set "
                "`pixels`, or `raw_pixels` to keep them."
            )
        return replace(scaling, standardise=standardise)

    def _fitted(
        self, what: str, array: StoredArray, wanted: tuple[int | None, ...], given: tuple[int, ...]
    ) -> tuple[int, ...]:
        """Only changes that cannot reorder anything: an axis of one, or a flat row folded."""
        if fits(wanted, given):
            return given
        candidates = [(*given, 1), given[:-1] if given[-1:] == (1,) else given]
        sizes = tuple(size or 0 for size in wanted)
        if 1 in (len(given), len(sizes)) and math.prod(sizes) == math.prod(given):
            candidates.append(sizes)
        for shape in candidates:
            if fits(wanted, shape):
                if given:
                    self.notes.append(
                        f"Samples are reshaped from {show_shape(given)} to {show_shape(shape)}."
                    )
                return shape
        raise bad_data(
            f"{what} takes samples of the shape {show_shape(wanted)}, and '{array.name}' has "
            f"{show_shape(given)}. Reshape the data, or choose data that suits the model."
        )

    def _labels(self, objective: Objective, array: StoredArray) -> Feed:
        feed = self._fitted_labels(objective, array)
        is_named = objective.tensor == self.graph.outputs[0].tensor
        numbers = model_numbers(self.table, self.graph) if is_named else None
        if numbers is None or numbers == tuple(range(len(numbers))):
            return feed
        self.notes.append("The data's classes are matched to the model's by their names.")
        return replace(feed, renumber=numbers)

    def _fitted_labels(self, objective: Objective, array: StoredArray) -> Feed:
        tensor = self.graph.tensors[objective.tensor]
        wanted = (objective.width,) if objective.width else (tensor.shape or ())[1:]
        given, what = array.shape[1:], f"The loss of '{objective.output}'"
        if array.is_text:
            raise bad_data(f"The labels '{array.name}' are text. Number the classes from 0.")
        wants_probabilities = "crossentropy" in objective.loss and not self.preparation.from_logits
        activation = last_activation(self.graph, objective.tensor)
        if wants_probabilities and activation not in ("softmax", "sigmoid"):
            self.notes.append(
                f"'{objective.output}' does not end in softmax or sigmoid. If it gives logits, "
                "set `from_logits`."
            )
        if "categorical" not in objective.loss:
            if "binary" in objective.loss and not array.lies_in(0, 1):
                raise self._out_of_range(what, array, 1)
            return Feed(array.file, self._fitted(what, array, wanted, given), "float32")
        classes = (wanted[-1] or (tensor.example or (0,))[-1]) if wanted else 0
        sparse = objective.loss == keras_names.SPARSE_LOSS
        if classes < 2:
            raise bad_data(
                f"{what} needs two classes or more. For one unit, use {keras_names.BINARY_LOSS}."
            )
        if fits(wanted, given):
            if sparse:
                self.notes.append("One-hot labels are turned into class numbers.")
            return Feed(array.file, given, "int32" if sparse else "float32", argmax=sparse)
        shape = self._fitted(what, array, wanted[:-1], given)
        if not array.whole or not array.lies_in(0, classes - 1):
            raise self._out_of_range(what, array, classes - 1)
        if 0 < len(self.table.classes) < classes and not model_numbers(self.table, self.graph):
            self.notes.append(spare_classes_note(self.table, self.graph, objective.output, classes))
        if sparse:
            return Feed(array.file, shape, "int32")
        self.notes.append("Class numbers are turned into one-hot labels.")
        return Feed(array.file, shape, "float32", one_hot=classes)

    def _out_of_range(self, what: str, array: StoredArray, highest: int) -> Exception:
        classes = self.table.classes
        found = f"{len(classes)} classes" if classes else f"{array.low:g} to {array.high:g}"
        return bad_data(
            f"{what} takes labels from 0 to {highest}, and '{array.name}' has {found}"
            f"{'' if array.whole else ' with fractions'}. Renumber the labels, choose another "
            "loss or model, or train a new head (`new_head`)."
        )
