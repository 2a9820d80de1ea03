"""The data sets that are known by name."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from partitioner.data import keras_names
from partitioner.data.preparation import Objective
from partitioner.data.samples import generate
from partitioner.data.table import StoredArray, Table, bad_data, contents_of, store_arrays
from partitioner.deferred import Deferred
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import TENSORFLOW, Task
from partitioner.graph.graph import Graph
from partitioner.progress import Progress

if TYPE_CHECKING:
    from partitioner.data import download
else:
    download = Deferred("partitioner.data.download")

SYNTHETIC, SAMPLE = "synthetic", "fashion-mnist-sample"
SAMPLE_FILE = Path(__file__).with_name(f"{SAMPLE}.npz")
_SYNTHETIC_BYTES = 200e6
_CLOTHES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag"),
    "Ankle boot",
)
_DIGITS = tuple("0123456789")
_CIFAR10 = (
    *("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"),
)


@dataclass(frozen=True)
class Builtin:
    name: str
    summary: str
    image: tuple[int, ...] = ()
    classes: int = 10
    counts: tuple[int, int] = (60_000, 10_000)
    names: tuple[str, ...] = ()

    def outline(self) -> Table:
        """Enough to check a model against, without reading or downloading anything."""
        arrays = [
            StoredArray(f"{side}_{part}", "", (count, *shape), "uint8", 0, high)
            for part, count in zip(("train", "test"), self.counts, strict=True)
            for side, shape, high in (("x", self.image, 255), ("y", (), self.classes - 1))
        ]
        return Table(self.kind, tuple(arrays), self.names)

    @property
    def kind(self) -> str:
        return "cifar" if self.name.startswith("cifar") else "builtin"


BUILTINS = {
    entry.name: entry
    for entry in (
        Builtin(
            SAMPLE,
            "7,000 images of clothes; works offline",
            (28, 28),
            counts=(6000, 1000),
            names=_CLOTHES,
        ),
        Builtin(SYNTHETIC, "Random values shaped for any model; only good for timing"),
        Builtin("mnist", "Handwritten digits; downloaded on first use", (28, 28), names=_DIGITS),
        Builtin(
            "fashion-mnist", "Images of clothes; downloaded on first use", (28, 28), names=_CLOTHES
        ),
        Builtin(
            "cifar10",
            "Photos in 10 classes; downloaded",
            (32, 32, 3),
            10,
            (50_000, 10_000),
            _CIFAR10,
        ),
        Builtin(
            "cifar100", "Photos in 100 classes; downloaded", (32, 32, 3), 100, (50_000, 10_000)
        ),
    )
}


def read_builtin(name: str, folder: Path, progress: Progress) -> Table:
    if name == SAMPLE:
        with np.load(SAMPLE_FILE) as sample:
            table = Table("builtin", store_arrays(sample, folder))
    else:
        task = Task(download.download_data, name, BUILTINS[name].kind, folder).using(TENSORFLOW)
        table = Table.from_dict(call(progress, f"Downloading {name}", task))
    rows = {array.name: array.shape[0] for array in table.arrays}
    contents, names = contents_of(rows["x_train"], rows, rows["x_test"]), BUILTINS[name].names
    labels = next(array for array in table.arrays if array.name == "y_train")
    counts = np.bincount(np.load(folder / labels.file).ravel(), minlength=len(names)).tolist()
    contents["classes"] = dict(zip(names, counts, strict=False))
    return replace(table, classes=names, contents=contents)


def make_synthetic(graph: Graph, objectives: Sequence[Objective], folder: Path) -> Table:
    sample_bytes = sum(graph.tensors[port.tensor].nbytes for port in graph.inputs)
    count = int(np.clip(_SYNTHETIC_BYTES // max(1, sample_bytes), 16, 1024))
    batch = graph.fixed_batch or count
    drawn = [generate(graph, batch, seed) for seed in range(max(1, count // batch))]
    arrays = {p.name: np.concatenate([feeds[p.tensor] for feeds in drawn]) for p in graph.inputs}
    count, random = batch * len(drawn), np.random.default_rng(0)
    for objective in objectives:
        shape = graph.tensors[objective.tensor].example
        if shape is None:
            raise bad_data(f"The shape of '{objective.output}' is not known.")
        labels: Any = random.random((count, *shape[1:]), "float32")
        if "categorical" in objective.loss:
            labels = labels.argmax(axis=-1)
        elif objective.loss == keras_names.BINARY_LOSS:
            labels = labels > 0.5
        arrays[objective.output] = labels
    note = "The data is random: timings are real, and loss and accuracy mean nothing."
    contents = contents_of(count, arrays)
    return Table("synthetic", store_arrays(arrays, folder), notes=(note,), contents=contents)
