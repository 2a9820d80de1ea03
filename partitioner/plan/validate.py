"""The rules that make an assignment of nodes to stages a pipeline."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from partitioner import limits
from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph
from partitioner.wording import name_some

_UNPLACED = -1


@contextmanager
def blockers_first(graph: Graph) -> Iterator[None]:
    """A blocked model may be planned, to look at it. Where that fails, its blocker is the cause
    to name: such a model is read only in part, and no other plan would make it run."""
    try:
        yield
    except StagecutError:
        graph.require_runnable()
        raise


def check_stage_count(count: int) -> None:
    if not 1 <= count <= limits.MAX_STAGES:
        raise StagecutError(
            "invalid_plan", f"A plan has from 1 to {limits.MAX_STAGES} stages, not {count}."
        )


def check_assignment(graph: Graph, groups: Sequence[Sequence[str]]) -> np.ndarray:
    """The stage of each operation. Inputs belong to no stage, wherever they are listed."""
    check_stage_count(len(groups))
    columns = graph.columns
    stage_of = np.full(len(columns.ids), _UNPLACED)
    for index, group in enumerate(groups):
        try:
            rows = columns.rows(
                [graph.aliases.get(n, n) for n in group] if graph.aliases else group
            )
        except KeyError:
            raise _unknown_nodes(graph, groups) from None
        if not rows.size:
            raise StagecutError(
                "invalid_plan",
                f"Stage {index + 1} computes nothing. Give it a node that is not a model input, "
                "or remove it.",
            )
        if (taken := rows[stage_of[rows] != _UNPLACED]).size:
            node_id = columns.ids[taken[0]]
            raise StagecutError(
                "invalid_plan",
                f"Node '{node_id}' is in stages {stage_of[taken[0]] + 1} and {index + 1}. "
                "Keep it in one.",
                {"nodes": [node_id]},
            )
        stage_of[rows] = index
    if missing := columns.ids[stage_of == _UNPLACED].tolist():
        raise StagecutError(
            "invalid_plan",
            f"No stage holds {name_some(missing)}. Put every node in a stage, or check that "
            "the plan was made for this model.",
            {"nodes": missing},
        )
    sources, sinks = stage_of[columns.edges.T]
    if (backward := columns.edges[sources > sinks]).size:
        (parent, child), (later, earlier) = columns.ids[backward[0]], stage_of[backward[0]] + 1
        raise StagecutError(
            "backward_edge",
            f"'{child}' in stage {earlier} reads '{parent}' from the later stage {later}. "
            f"Data only flows forward: move '{parent}' earlier or '{child}' later.",
            {"edge": [parent, child]},
        )
    return stage_of


def _unknown_nodes(graph: Graph, groups: Sequence[Sequence[str]]) -> StagecutError:
    """One unknown name among many is a slip of the pen. More mean another model."""
    names = list(dict.fromkeys(name for group in groups for name in group))
    unknown = [name for name in names if graph.aliases.get(name, name) not in graph.by_id]
    if len(unknown) == 1:
        return graph.unknown_node(unknown[0])
    share = "any" if unknown == names else f"{len(unknown):,}"
    other = "another model" if 2 * len(unknown) > len(names) else "another model or version"
    return StagecutError(
        "unknown_node",
        f"This plan was made for {other}: '{graph.name}' does not have {share} of its "
        f"{len(names):,} nodes, such as '{unknown[0][:200]}'. Use it with the model that it was "
        "made for, or make a new plan for this one.",
    )


def place_inputs(graph: Graph, stage_of: np.ndarray, count: int) -> list[list[str]]:
    """Each stage's nodes in graph order, with an input shown in the first stage that reads it."""
    columns = graph.columns
    shown_in = np.zeros(len(graph.nodes), int)
    shown_in[~columns.is_input] = stage_of
    for index in np.flatnonzero(columns.is_input):
        outputs = graph.nodes[index].outputs
        readers = [reader.id for tensor in outputs for reader in graph.consumers[tensor.id]]
        shown_in[index] = min(stage_of[columns.rows(readers)], default=0)
    return [columns.all_ids[shown_in == stage].tolist() for stage in range(count)]
