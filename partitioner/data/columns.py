"""Which of a table's columns are features, which holds the labels, and which are left out."""

import re
from dataclasses import dataclass

from partitioner.data.file import DataFile
from partitioner.data.table import Needs, bad_data
from partitioner.wording import name_some, suggest

# In order of preference.
USUAL_LABELS = ("label", "target", "class", "y")


@dataclass(frozen=True)
class Roles:
    """Columns by their index."""

    features: list[int]
    label: int | None
    group: int | None
    left_out: list[str]
    notes: list[str]


def assign_roles(names: list[str], file: DataFile, needs: Needs) -> Roles:
    group = _index_of(needs.group_column, names) if needs.group_column else None
    ignored = sorted({_index_of(column, names) for column in file.ignore_columns})
    unnamed = [n for n, name in enumerate(names) if re.fullmatch(r"(Unnamed: [\d.]+)?", name)]
    free = [n for n in range(len(names)) if n not in (group, *ignored)]
    named = [n for n in free if n not in unnamed]
    label, notes = None, list[str]()
    own = _models_columns(names, named, needs, notes)
    if file.label_column:
        label = _index_of(file.label_column, names)
    elif own and file.label_type != "none":
        label = _label_beside(names, [n for n in named if n not in own], needs)
    elif file.label_type != "none" and free:
        label = _usual_label(names, free)
        if label is None and len(named) == needs.features and not file.label_type:
            notes.append("The model takes as many values as there are columns, so none is a label.")
        else:
            label = free[-1] if label is None else label
            notes.append(f"The labels are taken from the column '{title_of(label, names)}'.")
    left_out = []
    if titles := [title_of(n, names) for n in ignored if n not in (label, group)]:
        left_out.append(f"the ignored {_columns(titles)} {name_some(titles, 20)}")
    if numbers := [str(n + 1) for n in unnamed if n in free and n != label]:
        left_out.append(
            f"{_columns(numbers)} {', '.join(numbers[:20])} without a name, such as a row index"
        )
    features = [n for n in own or named if n != label]
    if titles := [names[n] for n in named if n not in (*features, label)]:
        unused = f"{_columns(titles)} {name_some(titles, 20)}"
        left_out.append(f"the {unused}, which the model does not take")
    return Roles(features, label, group, left_out, notes)


def _models_columns(
    names: list[str], named: list[int], needs: Needs, notes: list[str]
) -> list[int]:
    """The model's own columns in its own order, if the table has them all."""
    has_header = not all(names[n].isdecimal() for n in named)
    if not needs.columns or not has_header:
        return []
    present = {names[n].casefold() for n in named}
    missing = [column for column in needs.columns if column.casefold() not in present]
    if not missing:
        return [_index_of(column, names) for column in needs.columns]
    lack = f"The table lacks the model's {_columns(missing)} {name_some(missing, 10)}"
    if not needs.labels:
        raise bad_data(f"{lack}. It has {name_some(names, 20)}. Add or rename them.")
    notes.append(f"{lack}, so its own are taken in their order.")
    return []


def _label_beside(names: list[str], others: list[int], needs: Needs) -> int | None:
    if needs.label_column is None or not others:
        return None
    remembered = (n for n in others if names[n].casefold() == needs.label_column.casefold())
    label = next(remembered, None)
    label = _usual_label(names, others) if label is None else label
    return others[-1] if label is None and needs.labels else label


def title_of(column: int, names: list[str]) -> str:
    return names[column] or str(column + 1)


def _columns(items: list[str]) -> str:
    return "column" if len(items) == 1 else "columns"


def _usual_label(names: list[str], free: list[int]) -> int | None:
    index_of = {names[n].casefold(): n for n in reversed(free)}
    usual = next((name for name in USUAL_LABELS if name in index_of), None)
    if usual == "y" and "x" in index_of and index_of["x"] < index_of["y"] < free[-1]:
        raise bad_data(
            f"The labels may be in '{names[index_of['y']]}', or that may be a coordinate and the "
            f"labels in '{title_of(free[-1], names)}'. Name the label column (`label_column`)."
        )
    return index_of[usual] if usual else None


def _index_of(column: str, names: list[str]) -> int:
    """By its name, or else by its number from 1."""
    exact = [n for n, name in enumerate(names) if name == column]
    alike = [n for n, name in enumerate(names) if name.casefold() == column.strip().casefold()]
    found = exact or alike
    if len(found) > 1:
        raise bad_data(
            f"The columns {' and '.join(str(n + 1) for n in found[:5])} are all named '{column}'. "
            "Give the number of one."
        )
    numbers = [str(n + 1) for n in range(len(names))]
    if found or column in numbers:
        return found[0] if found else numbers.index(column)
    raise bad_data(
        f"The table has no column '{column}'.{suggest(column, names)} Its columns are "
        f"{name_some(names, 20)}."
    )
