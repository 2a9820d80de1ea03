"""Who holds which rows, and who takes part in a round."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import TypedDict

from partitioner.data.batches import row_labels
from partitioner.data.binding import Part
from partitioner.data.table import Table, bad_data
from partitioner.training.federated.federation import Federation
from partitioner.wording import name_some

_MOST_CLASSES = 1000
_MOST_CLIENTS_SHOWN, _MOST_CLASSES_SHOWN = 500, 100
# Each use of the seed has a stream of its own.
_DIVIDING, _SAMPLING, _ORDERING = range(3)


class ClientShares(TypedDict):
    """Each client's number of samples, in all and by class."""

    sizes: list[int]
    by_class: list[list[int]] | None


@dataclass(frozen=True)
class Division:
    """Client `n` holds `rows[starts[n] : starts[n + 1]]`."""

    rows: Any
    starts: Any

    def __len__(self) -> int:
        return len(self.starts) - 1

    def rows_of(self, client: int) -> Any:
        return self.rows[self.starts[client] : self.starts[client + 1]]

    def order(self, client: int, shuffle: bool, *seed: int) -> Any:
        random = np.random.default_rng([_ORDERING, client, *seed])
        return random.permutation(self.rows_of(client)) if shuffle else self.rows_of(client)


def class_numbers(part: Part, folder: Path) -> Any | None:
    """Each row's class by the first output, or None where the labels are no classes."""
    labels = row_labels(next(iter(part.labels.values())), folder)
    if labels is None:
        return None
    labels = labels[part.start : part.stop]
    whole = (labels == np.rint(labels)).all() and 0 <= labels.min() <= labels.max() < _MOST_CLASSES
    return labels.astype(int) if whole else None


def divide(
    federation: Federation, table: Table, part: Part, folder: Path, classes: Any | None, seed: int
) -> Division:
    random, count = np.random.default_rng([_DIVIDING, seed]), federation.clients
    if federation.client_column:
        holders = _by_column(federation.client_column, table, part, folder)
    elif count > len(part):
        raise bad_data(f"{len(part):,} samples are too few for {count:,} clients. Use fewer.")
    elif federation.partition == "iid":
        holders = random.permutation(len(part)) % count
    elif classes is None:
        raise bad_data('A label skew needs one class for each sample. Use `partition="iid"`.')
    else:
        holders = skewed(classes, count, federation.alpha, random)
    starts = np.concatenate([[0], np.cumsum(np.bincount(holders))])
    return Division(np.argsort(holders, kind="stable") + part.start, starts)


def _by_column(name: str, table: Table, part: Part, folder: Path) -> Any:
    array = next((array for array in table.arrays if array.name == name), None)
    is_flat = array is not None and array.shape[1:] in ((), (1,))
    if array is None or not is_flat or array.shape[:1] < (part.stop,):
        raise bad_data(
            f"The data has no array '{name}' with a client for each sample. It has "
            f"{name_some([array.name for array in table.arrays], 20)}."
        )
    names = np.load(folder / array.file).ravel()[part.start : part.stop]
    return np.unique(names, return_inverse=True)[1]


def skewed(classes: Any, count: int, alpha: float, random: np.random.Generator) -> Any:
    """Each class is dealt out in shares from a Dirichlet distribution. Nobody is left empty."""
    holders = np.empty(len(classes), int)
    for label in np.unique(classes):
        rows = np.flatnonzero(classes == label)
        holders[rows] = random.choice(count, len(rows), p=random.dirichlet([alpha] * count))
    sizes = np.bincount(holders, minlength=count)
    for empty in np.flatnonzero(sizes == 0):
        richest = sizes.argmax()
        holders[random.choice(np.flatnonzero(holders == richest))] = empty
        sizes[richest] -= 1
    return holders


def sample_round(
    federation: Federation, clients: int, seed: int, number: int
) -> tuple[list[int], list[int]]:
    """The clients that answer, and those that were sampled and drop out."""
    random = np.random.default_rng([_SAMPLING, seed, number])
    sampled = np.sort(random.choice(clients, federation.sample_size(clients), replace=False))
    drops = random.random(len(sampled)) < federation.drop_out
    return sampled[~drops].tolist(), sampled[drops].tolist()


def describe(division: Division, classes: Any | None, part: Part) -> ClientShares:
    """For the chart of who holds what."""
    shown = range(min(len(division), _MOST_CLIENTS_SHOWN))
    width = 0 if classes is None else int(classes.max()) + 1
    by_class = None
    if classes is not None and width <= _MOST_CLASSES_SHOWN:
        held = (classes[division.rows_of(client) - part.start] for client in shown)
        by_class = [np.bincount(labels, minlength=width).tolist() for labels in held]
    return {"sizes": np.diff(division.starts)[: len(shown)].tolist(), "by_class": by_class}
