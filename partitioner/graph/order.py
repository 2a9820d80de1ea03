"""Topological order without recursion, so that depth has no limit."""

from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from typing import TypeVar

from partitioner.errors import StagecutError
from partitioner.graph.graph import Node, Port

Key = TypeVar("Key", bound=Hashable)


def ancestors_first(
    roots: Iterable[Key], parents: Callable[[Key], Iterable[Key]], skip: Container[Key] = ()
) -> list[Key]:
    """The roots and all that they depend on, each after its parents.

    Depth-first order keeps a branch together, which is where people want to cut.
    """
    order: list[Key] = []
    finished: dict[Key, bool] = {}
    for root in roots:
        if root in finished or root in skip:
            continue
        finished[root] = False
        path = [(root, iter(parents(root)))]
        while path:
            key, remaining = path[-1]
            for parent in remaining:
                if parent in skip or finished.get(parent):
                    continue
                if parent in finished:
                    raise StagecutError(
                        "cyclic_graph",
                        f"The model's graph loops back on itself at {parent!r}. "
                        "The file is damaged: save the model again.",
                    )
                finished[parent] = False
                path.append((parent, iter(parents(parent))))
                break
            else:
                finished[key] = True
                order.append(key)
                path.pop()
    return order


def arrange(nodes: Sequence[Node], outputs: Sequence[Port]) -> tuple[Node, ...]:
    """Put nodes in order and drop those that no output needs. Inputs always stay."""
    by_id = {node.id: node for node in nodes}
    producer = {tensor.id: node.id for node in nodes for tensor in node.outputs}
    needed = ancestors_first(
        (producer[port.tensor] for port in outputs),
        lambda key: (producer[tensor] for tensor in by_id[key].reads),
    )
    if all(by_id[key].is_input for key in needed):
        raise StagecutError(
            "empty_model", "The model computes nothing from its inputs, so there is nothing to cut."
        )
    used = set(needed)
    unused_inputs = [node for node in nodes if node.is_input and node.id not in used]
    return (*unused_inputs, *(by_id[key] for key in needed))
