"""Which rows a validation split holds out, and whether they are like the others."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from partitioner.data.batches import row_labels
from partitioner.data.binding import Binding, Feed, Part
from partitioner.data.table import Table

_ORDER_FILE = "order.npy"
# Labels with more values than this are compared by quartile.
_MOST_VALUES = 20
# The share of one part's labels that would have to change for it to match the other.
_GROSS_DIFFERENCE = 0.35
_NOTABLE_SHARE = 0.05


def hold_out(binding: Binding, table: Table, folder: Path, seed: int, stratified: bool) -> Binding:
    """Settle which rows a validation split takes. Images lie sorted by class."""
    if table.kind != "images":
        return note_last_rows(binding, folder)
    if stratified:
        return stratify(binding, folder, seed)
    note = (
        "The checkpoint held out the last images, which are of the last classes, so its "
        "validation figures mislead. Start a new run to hold out a share of each class."
    )
    return replace(binding, notes=(*binding.notes, note))


def stratify(binding: Binding, folder: Path, seed: int) -> Binding:
    """Reorder the rows, so that the held-out ones are a seeded share of each class."""
    training, validation = binding.training, binding.validation
    assert validation is not None
    labels = row_labels(next(iter(training.labels.values())), folder)
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    # Each class is spread evenly from 0 to 1, so the end of that range has a share of each.
    places = np.empty(len(labels))
    for label in np.unique(labels):
        rows = shuffled[labels[shuffled] == label]
        places[rows] = (np.arange(len(rows)) + 0.5) / len(rows)
    order = shuffled[np.argsort(places[shuffled], kind="stable")]
    parts = np.split(order, [training.stop])
    np.save(folder / _ORDER_FILE, np.concatenate([np.sort(rows) for rows in parts]))
    note = (
        f"{len(validation):,} of the {len(labels):,} images are held out for validation: the same "
        "share of each class, chosen by the seed."
    )
    return Binding(_reordered(training), _reordered(validation), (*binding.notes, note))


def _reordered(part: Part) -> Part:
    def reordered(feeds: dict[str, Feed]) -> dict[str, Feed]:
        return {key: replace(feed, order=_ORDER_FILE) for key, feed in feeds.items()}

    return replace(part, inputs=reordered(part.inputs), labels=reordered(part.labels))


def note_last_rows(binding: Binding, folder: Path) -> Binding:
    """Say which rows Keras' rule holds out, and warn if their labels are unlike the rest."""
    training, validation = binding.training, binding.validation
    assert validation is not None
    notes = [
        f"The last {len(validation):,} of {validation.stop:,} rows are held out for validation."
    ]
    for output, feed in training.labels.items():
        labels = row_labels(feed, folder)
        if labels is not None and _differ(labels[: training.stop], labels[training.stop :]):
            notes.append(
                f"The held-out rows have very different labels for '{output}' from the training "
                "rows, so the validation figures will mislead. The data may be sorted by its "
                "labels: shuffle its rows first."
            )
    return replace(binding, notes=(*binding.notes, *notes))


def _differ(trained: Any, held_out: Any) -> bool:
    both = np.concatenate([trained, held_out])
    values, groups = np.unique(both, return_inverse=True)
    if len(values) > _MOST_VALUES:
        groups = np.searchsorted(np.quantile(both, (0.25, 0.5, 0.75)), both)
    first, second = (
        np.bincount(part, minlength=groups.max() + 1) / len(part)
        for part in np.split(groups, [len(trained)])
    )
    difference, never_trained = np.abs(first - second).sum() / 2, second[first == 0].sum()
    return bool(difference > _GROSS_DIFFERENCE or never_trained > _NOTABLE_SHARE)
