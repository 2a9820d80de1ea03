"""How a data set's classes relate to a model's."""

from collections.abc import Sequence
from typing import Literal

from partitioner.data.labels import class_key
from partitioner.data.table import Table
from partitioner.graph.fitting import gives_probabilities
from partitioner.graph.graph import Graph
from partitioner.graph.heads import head_base
from partitioner.wording import name_some, setting


def is_known_classifier(graph: Graph) -> bool:
    return "classes" in graph.processing or gives_probabilities(graph)


def label_type_for(classes: Sequence[str]) -> Literal["classes"] | None:
    """Where a model's classes are called 1, 2 and 3, a label of 1 is a name and no position."""
    are_numbers = all(name.removeprefix("-").isdecimal() for name in classes)
    are_positions = list(classes) == [str(number) for number in range(len(classes))]
    return "classes" if are_numbers and not are_positions else None


def model_numbers(table: Table, graph: Graph) -> tuple[int, ...] | None:
    """The model's number for each of the data's classes, if it knows them all by name."""
    known = list(enumerate(graph.processing.get("classes", ())))
    exact, alike = ({key(name): n for n, name in reversed(known)} for key in (str, class_key))
    if not table.classes or not all(class_key(name) in alike for name in table.classes):
        return None
    numbers = tuple(exact.get(name, alike[class_key(name)]) for name in table.classes)
    return numbers if len(set(numbers)) == len(numbers) else None


def class_mismatch(table: Table, graph: Graph, count: int) -> str | None:
    """Why the data's class numbers cannot be taken for the model's."""
    if not table.classes or model_numbers(table, graph):
        return None
    if len(table.classes) != count:
        return f"The data names {len(table.classes)} classes and the model has {count}"
    known = {class_key(name) for name in graph.processing.get("classes", ())}
    strangers = [name for name in table.classes if class_key(name) not in known]
    are_positions = all(name.isdecimal() for name in table.classes)
    if known and (not are_positions or label_type_for(graph.processing["classes"])):
        return f"The model has no class {name_some(strangers, 3)}"
    return None


def spare_classes_note(table: Table, graph: Graph, output: str, count: int) -> str:
    note = (
        f"The data's {len(table.classes)} classes are taken as the first of the {count} of "
        f"'{output}', whatever those meant before."
    )
    if base := head_base(graph):
        note += f" That learns slowly: train a new head instead, with {setting('new_head', base)}."
    return note
