"""A graph and its targets as a placement problem, and a solution as stages."""

import math
from collections.abc import Callable
from itertools import accumulate, chain, pairwise

from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph
from partitioner.plan.fusion import fused_pairs, quantised_pairs
from partitioner.plan.holding import working_bytes
from partitioner.plan.refusals import Diagnosis, no_plan
from partitioner.plan.request import Request
from partitioner.plan.room import Room
from partitioner.plan.search.narrowing import Places, narrowed
from partitioner.plan.search.problem import Device, Flow, Problem
from partitioner.plan.search.solve import Solution, solve
from partitioner.plan.sending import sent_share
from partitioner.plan.target import CustomTarget
from partitioner.plan.validate import check_stage_count
from partitioner.wording import plural

Placed = list[tuple[list[str], CustomTarget]]

# A cut's bytes count so many times more for each block around the one that it ends, and so many
# times those of the innermost where it ends none.
_PER_LEVEL, _MOST_LEVELS, _NO_END = 1.25, 4, 2.0


class Planner:
    def __init__(self, request: Request) -> None:
        check_stage_count(len(request.targets))
        self._request, self._graph = request, request.costs.graph
        self._nodes = self._graph.operations
        self._unit = {node.id: index for index, node in enumerate(self._nodes)}
        if request.fewest_stages > len(self._nodes):
            raise StagecutError(
                "invalid_plan",
                f"The model has {plural(len(self._nodes), 'computing node')}, too few for "
                f"{request.fewest_stages} stages. Ask for fewer stages.",
            )
        options = [request.costs.choices(target) for target in request.targets]
        self._choices = list(dict.fromkeys(chain(*options)))
        self._slots = [list(map(self._choices.index, choices)) for choices in options]

    def best(self, seconds: float, check: Callable[[], None] = lambda: None) -> Solution:
        """The fastest, with its cuts narrowed."""
        if not (solution := self.fastest(seconds, check)).stages:
            raise self.refusal()
        return self.narrowed(solution)

    def fastest(self, seconds: float, check: Callable[[], None] = lambda: None) -> Solution:
        """It has no stages where nothing fits."""
        solution = solve(self.problem(), seconds, check)
        return solution if solution.stages else solve(self.problem(fuse=False), seconds, check)

    def narrowed(self, solution: Solution) -> Solution:
        if len(solution.stages) < 2 or not self._request.margin:
            return solution
        return narrowed(solution, self._places(), self._request.margin)

    def _places(self) -> Places:
        outline = self._graph.outline
        nodes = [self._graph.nodes[index] for index in outline.order]
        units_before = [0, *accumulate(not node.is_input for node in nodes)]
        levels, at_ends = list[int](), dict[int, float]()
        for block in outline.blocks:  # the outer ones come first
            levels.append(0 if block.parent is None else levels[block.parent] + 1)
            at_ends.setdefault(units_before[block.end], _PER_LEVEL ** min(levels[-1], _MOST_LEVELS))
        elsewhere = _NO_END * max(at_ends.values(), default=1)
        factors = [at_ends.get(count, elsewhere) for count in range(len(self._nodes) + 1)]
        return Places([self._unit[n.id] for n in nodes if not n.is_input], factors, elsewhere)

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
            request.lineup(self._slots),
            order,
            self._flows(),
            working_bytes(request.costs, [choice.runtime for choice in self._choices]).tolist(),
            [level.get(node.id, 0) for node in self._nodes],
            [*fused, *tied],
            summed=request.for_latency,
        )

    def _device(self, choice: CustomTarget) -> Device:
        costs, machine = self._request.costs, self._request.machine(choice)
        rates = costs.rates(choice, machine.threads)
        # In training, half of a tensor's bytes are its gradient, which goes the other way.
        overlapped = rates.link_per_byte / 2 if costs.training else rates.link_per_byte
        obstacles = choice.runtime.obstacles(self._graph, self._unit)
        times = rates.nodes.copy()
        for barred in obstacles.values():
            times[self._graph.columns.rows(barred)] = math.inf
        return Device(
            times.tolist(),
            costs.held_bytes(choice.runtime).tolist(),
            machine.memory_limit or math.inf,
            rates.per_byte,
            rates.call + rates.latency if self._request.for_latency else rates.call,
            overlapped,
        )

    def _flows(self) -> list[Flow]:
        graph, results = self._graph, {port.tensor for port in self._graph.outputs}
        flows = []
        for key, tensor in graph.tensors.items():
            touching = (graph.producers[key], *graph.consumers[key])
            units = frozenset(self._unit[node.id] for node in touching if not node.is_input)
            is_fed, size = graph.producers[key].is_input, self._request.costs.moved_bytes(tensor)
            share = 1 if is_fed else sent_share(graph, key, self._request.coding)
            # In training, a stage reads its own data, and keeps its answers.
            is_external = (is_fed or key in results) and not self._request.costs.training
            if is_external or not is_fed:
                flows.append(Flow(units, size * share, is_external, is_fed))
        return flows

    def placed(self, solution: Solution) -> Placed:
        return [
            ([self._nodes[unit].id for unit in units], self._choices[device])
            for device, units in solution.stages
        ]

    def refusal(self) -> StagecutError:
        """Names what stands in the way, where nothing fits."""
        why = Diagnosis(self._request, Room(self.problem(fuse=False)))
        return no_plan(
            why.apart_from_memory()
            or why.large_node()
            or why.small_target()
            or why.too_little_memory()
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
