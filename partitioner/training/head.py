"""A new head: what it must be for some data, and the model and plan that have it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from partitioner.data.binding import ARRAY_PATTERNS, label_array
from partitioner.data.file import Data
from partitioner.data.table import Table, bad_data
from partitioner.deferred import Deferred
from partitioner.execution.model import Model, read
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import TENSORFLOW, Task
from partitioner.formats.base import Source
from partitioner.graph.graph import Graph
from partitioner.graph.heads import head_base
from partitioner.graph.naming import keras_name
from partitioner.graph.order import ancestors_first
from partitioner.plan.plan import Plan
from partitioner.plan.transfer import carry_over
from partitioner.progress import Progress
from partitioner.spec import invalid, listed
from partitioner.training.fit import Fit
from partitioner.wording import name_some, plural

if TYPE_CHECKING:
    from partitioner.training import grafting
else:
    grafting = Deferred("partitioner.training.grafting")

# More whole numbers than this, or than half the rows, are amounts and no classes.
_FEW_CLASSES = 20


@dataclass(frozen=True)
class Head:
    """An average over any positions, and a dense layer."""

    after: str
    units: int
    activation: str | None

    def __str__(self) -> str:
        answers = plural(self.units, "class" if self.activation == "softmax" else "value")
        return f"A new head for {answers} follows '{self.after}'."


def base_node(graph: Graph, name: str) -> str:
    """A nested model stands for its last node."""
    inside = [node.id for node in graph.nodes if node.id.startswith(f"{name}/")]
    return inside[-1] if inside and name not in graph.by_id else graph.node(name).id


def check_base(graph: Graph, name: str) -> None:
    node_id = base_node(graph, name)
    node = graph.node(node_id)
    tensor = node.outputs[0]
    shape = tensor.shape or ()
    channels = shape[1 if is_channels_first(graph, node_id) else -1] if len(shape) > 1 else None
    if node.is_input or "float" not in tensor.dtype or channels is None or len(shape) > 5:
        other = f" Try '{base}'." if (base := head_base(graph)) else ""
        raise invalid(f"'{node_id}' gives no features that a new head could read.{other}")
    before = ancestors_first([node_id], lambda key: graph.parents(graph.by_id[key]))
    if unused := [p.name for p in graph.inputs if graph.producers[p.tensor].id not in before]:
        raise invalid(
            f"'{node_id}' does not depend on the input {name_some(unused)}. Put the new head "
            "after a node that all inputs reach."
        )


def is_channels_first(graph: Graph, node_id: str) -> bool:
    """As the nearest node before it says."""
    node = graph.node(node_id)
    while node.channels_first is None and node.reads:
        node = graph.producers[node.reads[0]]
    return bool(node.channels_first) and len(graph.node(node_id).outputs[0].shape or ()) > 2


def head_for(graph: Graph, table: Table, fit: Fit, data: Data | None = None) -> Head:
    """It needs the table's facts only."""
    after, labels = base_node(graph, str(fit.new_head)), label_array(table, graph)
    if labels is None or labels.is_text or table.kind == "synthetic" or len(labels.shape) > 2:
        raise bad_data(
            "A new head is sized from real labels: a class, a number or a row of numbers for each "
            "sample. Give data that has them, in an .npz file under the name y."
        )
    losses = listed([*fit.loss.values()] if isinstance(fit.loss, dict) else fit.loss)
    loss, width = "".join(map(str, losses[:1])).lower(), (*labels.shape, 1)[1]
    softmax, sigmoid = (None, None) if fit.from_logits else ("softmax", "sigmoid")
    if "binary" in loss or loss == "bce":
        return Head(after, width, sigmoid)
    wants_classes = "categorical" in loss
    if loss and not wants_classes:
        return Head(after, width, None)
    if width > 1:
        is_one_hot = labels.whole and labels.lies_in(0, 1)
        return Head(after, width, softmax if wants_classes or is_one_hot else None)
    are_numbered = labels.whole and labels.low >= 0 and getattr(data, "label_type", "") != "numbers"
    are_few = labels.high < max(_FEW_CLASSES, labels.shape[0] / 2)
    if table.classes or (are_numbered and (wants_classes or are_few)):
        return Head(after, max(2, len(table.classes) or int(labels.high) + 1), softmax)
    return Head(after, 1, None)


def with_head(
    model: Model, head: Head, fit: Fit, folder: Path, progress: Progress
) -> tuple[Model, list[str]]:
    """The model from its inputs to the head, and the ids of the head's nodes."""
    path, graph = folder / "with_head.keras", model.graph
    first = is_channels_first(graph, head.after)
    task = Task(grafting.write_with_head, model.source, head, first, fit, path)
    nodes, inputs = call(progress, "Adding the head", task.using(TENSORFLOW))
    examples = {port.tensor: graph.tensors[port.tensor].example for port in graph.inputs}
    shapes = {name: shape for tensor, name in inputs.items() if (shape := examples[tensor])}
    modules, holder = model.source.modules, model.source.holder
    source = Source(path, graph.name, input_shapes=shapes, modules=modules, holder=holder)
    processing = graph.processing.copy()
    processing.pop("classes", None)
    headed = replace(read(source, progress).graph, processing=processing)
    return Model(source, headed, model.tokenizer), nodes


def for_new_names(table: Table, old: Graph, new: Graph) -> Table:
    """Arrays that are named after the old model's inputs or output go to the new one's."""
    ports = zip((*old.inputs, old.outputs[0]), (*new.inputs, new.outputs[0]), strict=True)
    names = {
        pattern.format(before.name): pattern.format(after.name)
        for before, after in ports
        for pattern in ARRAY_PATTERNS
    }
    arrays = tuple(replace(array, name=names.get(array.name, array.name)) for array in table.arrays)
    return replace(table, arrays=arrays)


def plan_with_head(plan: Plan, graph: Graph, head: list[str], is_apart: bool) -> Plan:
    """A head that `is_apart` gets a stage of its own, so that all before it may stay frozen."""
    moved = carry_over(plan, graph)
    if not is_apart:
        return moved
    *earlier, last = moved.stages
    base = replace(last, nodes=tuple(node for node in last.nodes if node not in head))
    following = plan.stages[min(len(moved.stages), len(plan.stages) - 1)]
    return Plan((*earlier, base, replace(following, nodes=tuple(head)))).checked(graph)


def frozen_with_head(
    graph: Graph, head: list[str], chosen: list[str], train_base: bool
) -> list[str]:
    """`chosen` are nodes of the model as it was, whose names are flat now."""
    names = {keras_name(node) for node in chosen} | set(chosen)
    base = (node.id for node in graph.operations if node.id not in head)
    return [node for node in base if not train_base or node in names]
