"""A graph and its targets as a placement problem, and a solution as stages."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph
from partitioner.plan.costs import Codings, CostModel
from partitioner.plan.fusion import fused_pairs, quantised_pairs
from partitioner.plan.holding import bytes_alone, working_bytes
from partitioner.plan.machine import Machine
from partitioner.plan.search.problem import Device, Flow, Lineup, Problem
from partitioner.plan.search.solve import Solution, solve
from partitioner.plan.sending import Coding, codable, sent_share
from partitioner.plan.target import CustomTarget
from partitioner.plan.validate import check_stage_count
from partitioner.wording import name_some, plural

Placed = list[tuple[list[str], CustomTarget]]


@dataclass(frozen=True)
class Request:
    """`targets` has one for each stage. For latency, some may go unused.

    `pinned` are the node groups that fixed cuts leave, first to last. With `counts`, the targets
    are machines to choose from: so many of them get a stage each, in any order. With a
    `coding`, cuts are priced as if every split travelled so.
    """

    costs: CostModel
    targets: Sequence[CustomTarget]
    for_latency: bool = False
    keep_tied: bool = False
    pinned: Sequence[Sequence[str]] = ()
    counts: range | None = None
    coding: Coding | None = None

    @property
    def codings(self) -> Codings:
        return dict.fromkeys(codable(self.costs.graph), self.coding) if self.coding else {}

    @property
    def fewest_stages(self) -> int:
        return self.counts[0] if self.counts else 1 if self.for_latency else len(self.targets)

    @property
    def shares_machines(self) -> bool:
        """The search then gives each stage an even share, which need not be the best."""
        return max(self.costs.hosts.sharing(self.targets)) > 1

    def machine(self, target: CustomTarget) -> Machine:
        sharing = sum(other.machine_name == target.machine_name for other in self.targets)
        return self.costs.hosts.priced(target, sharing)

    def lineup(self, slots: Sequence[Sequence[int]]) -> Lineup:
        if self.counts:
            return Lineup.choosing(slots, self.counts)
        return Lineup.in_order(slots, optional=self.for_latency)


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

    def _nothing_fits(self, proven: bool) -> StagecutError:
        """Name the limit that stands in the way."""
        request, costs = self._request, self._request.costs
        times = {choice: self._device(choice).times for choice in self._choices}
        alone = {choice: bytes_alone(costs, choice.runtime) for choice in self._choices}
        limits = {
            t: request.machine(t).memory_limit or 0 for t in (*self._choices, *request.targets)
        }
        for unit, node in enumerate(self._nodes):
            able = [choice for choice in self._choices if times[choice][unit] < math.inf]
            if not able:
                known = (c.runtime.obstacles(costs.graph, [node.id]) for c in self._choices)
                why = next((f": {reason}" for reasons in known for reason in reasons), "")
                return no_plan(f"none of the targets can run '{node.id}'{why}. Add one that can.")
            need = {choice: alone[choice][unit] for choice in able}
            if all(size > (limits[choice] or size) for choice, size in need.items()):
                roomiest = max(able, key=limits.__getitem__)
                return no_plan(
                    f"'{node.id}' alone needs {need[roomiest] / 1e6:.3g} MB, and the largest "
                    f"memory limit, of '{roomiest.name}', is "
                    f"{limits[roomiest] / 1e6:.3g} MB. Raise it, or use a smaller "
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
        if limited := [target for target in request.targets if limits[target]]:
            total = sum(limits[target] for target in limited) / 1e6
            runtime = self._choices[0].runtime
            whole = (costs.held_bytes(runtime).sum() + working_bytes(costs, [runtime]).max()) / 1e6
            return no_plan(
                f"the model needs about {whole:.3g} MB, and {'no' if proven else 'no tried'} cut "
                "shares that out within the memory limits of "
                f"{name_some(sorted({target.name for target in limited}))} ({total:.3g} MB in all)"
                f"{also}. Add a {'machine' if request.counts else 'stage'} or raise a limit."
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
