"""A graph and its targets as a placement problem, and a solution as stages."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph
from partitioner.plan.costs import CostModel
from partitioner.plan.fusion import fused_pairs, quantised_pairs
from partitioner.plan.search.problem import Device, Flow, Lineup, Problem
from partitioner.plan.search.solve import Solution, solve
from partitioner.plan.target import CustomTarget
from partitioner.plan.validate import check_stage_count
from partitioner.wording import name_some, plural

Placed = list[tuple[list[str], CustomTarget]]


@dataclass(frozen=True)
class Request:
    """`targets` has one for each stage. For latency, some may go unused.

    `pinned` are the node groups that fixed cuts leave, first to last.
    """

    costs: CostModel
    targets: Sequence[CustomTarget]
    for_latency: bool = False
    keep_tied: bool = False
    pinned: Sequence[Sequence[str]] = ()


class Planner:
    def __init__(self, request: Request) -> None:
        check_stage_count(len(request.targets))
        self._request, self._graph = request, request.costs.graph
        self._nodes = self._graph.operations
        self._unit = {node.id: index for index, node in enumerate(self._nodes)}
        if len(request.targets) > len(self._nodes) and not request.for_latency:
            raise StagecutError(
                "invalid_plan",
                f"The model has {plural(len(self._nodes), 'computing node')}, too few for "
                f"{len(request.targets)} stages. Ask for fewer stages.",
            )
        options = [request.costs.choices(target) for target in request.targets]
        self._choices = list(dict.fromkeys(chain(*options)))
        self._slots = [list(map(self._choices.index, choices)) for choices in options]

    def best(self, seconds: float, check: Callable[[], None] = lambda: None) -> Solution:
        solution = solve(self.problem(), seconds, check)
        if not solution.stages:
            solution = solve(self.problem(fuse=False), seconds, check)
        if not solution.stages:
            raise self._nothing_fits(solution.proven)
        return solution

    def problem(self, fuse: bool = True) -> Problem:
        request, graph = self._request, self._graph
        level = {node: number for number, group in enumerate(request.pinned) for node in group}
        order = [(parent, child) for parent, child in graph.columns.edges.tolist()]
        pairs = [*quantised_pairs(graph), *(fused_pairs(graph) if fuse else ())]
        fused = [(self._unit[a], self._unit[b]) for a, b in pairs if level.get(a) == level.get(b)]
        groups = [*graph.state_groups, *(weight_ties(graph) if request.keep_tied else ())]
        tied = [(self._unit[a], self._unit[b]) for group in groups for a, b in pairwise(group)]
        return Problem(
            [self._device(choice) for choice in self._choices],
            Lineup.in_order(self._slots, optional=request.for_latency),
            order,
            self._flows(),
            request.costs.working_bytes().tolist(),
            [level.get(node.id, 0) for node in self._nodes],
            [*fused, *tied],
            summed=request.for_latency,
        )

    def _device(self, choice: CustomTarget) -> Device:
        costs = self._request.costs
        rates = costs.rates(choice)
        obstacles = choice.runtime.obstacles(self._graph, self._unit)
        times = rates.nodes.copy()
        for barred in obstacles.values():
            times[self._graph.columns.rows(barred)] = math.inf
        return Device(
            times.tolist(),
            costs.held_bytes(choice.runtime).tolist(),
            choice.memory_limit or math.inf,
            rates.per_byte,
            rates.call + rates.latency if self._request.for_latency else rates.call,
        )

    def _flows(self) -> list[Flow]:
        graph, results = self._graph, {port.tensor for port in self._graph.outputs}
        flows = []
        for key, tensor in graph.tensors.items():
            touching = (graph.producers[key], *graph.consumers[key])
            units = frozenset(self._unit[node.id] for node in touching if not node.is_input)
            external = key in results or graph.producers[key].is_input
            flows.append(Flow(units, self._request.costs.moved_bytes(tensor), external))
        return flows

    def placed(self, solution: Solution) -> Placed:
        return [
            ([self._nodes[unit].id for unit in units], self._choices[device])
            for device, units in solution.stages
        ]

    def _nothing_fits(self, proven: bool) -> StagecutError:
        """Name the limit that stands in the way."""
        request, costs = self._request, self._request.costs
        times = {choice: self._device(choice).times for choice in self._choices}
        alone = {choice: costs.bytes_alone(choice.runtime) for choice in self._choices}
        for unit, node in enumerate(self._nodes):
            able = [choice for choice in self._choices if times[choice][unit] < math.inf]
            if not able:
                known = (c.runtime.obstacles(costs.graph, [node.id]) for c in self._choices)
                why = next((f": {reason}" for reasons in known for reason in reasons), "")
                return no_plan(f"none of the targets can run '{node.id}'{why}. Add one that can.")
            need = {choice: alone[choice][unit] for choice in able}
            if all(size > (choice.memory_limit or size) for choice, size in need.items()):
                roomiest = max(able, key=lambda choice: choice.memory_limit or 0)
                return no_plan(
                    f"'{node.id}' alone needs {need[roomiest] / 1e6:.3g} MB, and the largest "
                    f"memory limit, of '{roomiest.name}', is "
                    f"{(roomiest.memory_limit or 0) / 1e6:.3g} MB. Raise it, or use a smaller "
                    "batch or precision. A dense layer can be sliced into parts: select it in "
                    "the studio, or use `stagecut slice`."
                )
        constraints = {
            "tied nodes": request.keep_tied,
            "pinned cuts": request.pinned,
            "nodes that share a state": self._graph.state,
            "quantised groups": any(quantised_pairs(self._graph)),
        }
        held = [name for name, applies in constraints.items() if applies]
        also = f", with the {' and '.join(held)}" if held else ""
        if limited := [target for target in request.targets if target.memory_limit]:
            total = sum(target.memory_limit or 0 for target in limited) / 1e6
            whole = costs.memory_bytes(slice(None), self._choices[0].runtime) / 1e6
            return no_plan(
                f"the model needs about {whole:.3g} MB, and {'no' if proven else 'no tried'} cut "
                "shares that out within the memory limits of "
                f"{name_some(sorted({target.name for target in limited}))} ({total:.3g} MB in all)"
                f"{also}. Add a stage or raise a limit."
            )
        return no_plan(
            f"{plural(len(request.targets), 'stage')} cannot be formed on these targets{also}. "
            "Change their number."
        )


def weight_ties(graph: Graph) -> list[list[str]]:
    """For each weight, the nodes that read it."""
    users: dict[str, list[str]] = {}
    for node in graph.operations:
        for weight in node.weights:
            # A shared scalar, such as an epsilon, ties nothing.
            if weight.count > 1:
                users.setdefault(weight.id, []).append(node.id)
    return [nodes for nodes in users.values() if len(nodes) > 1]


def no_plan(reason: str) -> StagecutError:
    return StagecutError("nothing_fits", f"No plan fits: {reason}")
