"""What one split of a plan would cost at each narrow cut, and what it costs to have no split.

Each figure is the estimate of a whole plan, so there is no second cost model to keep in step.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Literal

from typing_extensions import TypedDict

from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph
from partitioner.graph.guesses import require_shapes
from partitioner.plan.costs import Codings, CostModel
from partitioner.plan.decoding.usage import Usage
from partitioner.plan.narrow import Stretch
from partitioner.plan.plan import Plan
from partitioner.plan.rival import SentInput, sent_input
from partitioner.plan.summary import Estimate, summarise_stages
from partitioner.plan.target import CustomTarget
from partitioner.plan.trade_advice import Objective, advice_on, is_usable, notes_on, speed
from partitioner.plan.wiring import wire
from partitioner.wording import plural

Part = Literal["device", "link", "server", "others"]

# An estimate takes time for each of the graph's nodes.
_NODES_A_SECOND, _FEWEST_CUTS, _MOST_CUTS = 400_000, 20, 150
_EQUAL = 0.999


class TradeFigures(TypedDict):
    """The device is the stage before the split, and the server the one after it.

    The four times add up to `latency_ms`. `link_ms` is all that these two stages spend on moving
    tensors, and `others_ms` is that of the plan's other stages. `limited_by` sets the throughput.
    """

    latency_ms: float
    throughput: float
    device_ms: float
    link_ms: float
    server_ms: float
    others_ms: float
    limited_by: Part
    device_bytes: int
    server_bytes: int
    over_memory: list[Part]
    cannot_run: list[Part]


class NarrowCut(TradeFigures):
    """The device has the first `position` nodes of the order. `after` names the cut as
    `Plan.from_cuts` takes it, and `layer` the block that it lies in or ends."""

    position: int
    after: list[str]
    layer: str | None
    sent_bytes: int


class ByObjective(TypedDict):
    latency: str
    throughput: str


class BestCuts(TypedDict):
    """Indexes of cuts. None where no cut fits and runs."""

    latency: int | None
    throughput: int | None


class CutComparison(TypedDict):
    """Estimates, for a batch or for one token. `split` counts from 1.

    `order` has the nodes of the two stages, and `cuts` are some or all of its `narrow_count`.
    `all_on_server` is for the input as `sent_input` has it, and else as it is.
    """

    basis: str
    split: int
    unit: Literal["sample", "token"]
    batch_size: int
    order: list[str]
    narrow_count: int
    cuts: list[NarrowCut]
    all_on_device: TradeFigures
    all_on_server: TradeFigures
    sent_input: SentInput | None
    best: BestCuts
    advice: ByObjective
    notes: list[str]


class _CompressingCosts(CostModel):
    """The model's inputs take only a share of their size on a link."""

    input_share = 1.0

    def sent_bytes(self, target: CustomTarget, keys: Iterable[str], codings: Codings) -> float:
        plain = super().sent_bytes
        shares = {k: self.input_share if self.graph.producers[k].is_input else 1 for k in keys}
        return sum(share * plain(target, [key], codings) for key, share in shares.items())


def cuts_within(graph: Graph, seconds: int) -> int:
    """About how many can be estimated in that time. A few always are."""
    return max(_FEWEST_CUTS, seconds * _NODES_A_SECOND // len(graph.nodes))


def with_a_split(graph: Graph, plan: Plan) -> Plan:
    """A plan of one stage gets a second, on the same target."""
    if len(plan.stages) > 1:
        return plan
    stretch = Stretch(graph, plan.stages[0].nodes)
    if not (possible := stretch.possible_cuts()):
        raise StagecutError("invalid_plan", f"'{graph.name}' has no place at which it can be cut.")
    return _cut_at(Plan(plan.stages * 2), 0, stretch.ids, possible[0])


def compare_cuts(
    costs: CostModel,
    plan: Plan,
    split: int = 1,
    usage: Usage | None = None,
    most: int | None = None,
    micro_batches: Callable[[Plan], int] = lambda _: 1,
) -> CutComparison:
    """The plan's other splits, its targets and its transfers stay as they are."""
    graph, near = costs.graph, split - 1
    graph.require_runnable()
    require_shapes(graph)
    plan = with_a_split(graph, plan.checked(graph))
    if not 1 <= split < len(plan.stages):
        splits = plural(len(plan.stages) - 1, "split")
        detail = f"There is no split {split}: the plan has {splits}. Lower `split`."
        raise StagecutError("invalid_parameter", detail)

    def estimate(tried: Plan, prices: CostModel = costs) -> Estimate:
        return summarise_stages(prices, wire(graph, tried), micro_batches(tried), usage=usage)

    device, server = plan.stages[near : near + 2]
    earlier = [key for stage in plan.stages[:near] for key in stage.nodes]
    stretch = Stretch(graph, (*device.nodes, *server.nodes))
    narrow = stretch.narrow_cuts()
    most = most or min(_MOST_CUTS, cuts_within(graph, seconds=1))
    cuts: list[NarrowCut] = []
    for position in stretch.spread(narrow, most):
        found = estimate(_cut_at(plan, near, stretch.ids, position))
        block = graph.outline.name_of_cut([*earlier, *stretch.ids[:position]])
        cuts.append(
            {
                "position": position,
                "after": [block] if block else stretch.last_nodes(position),
                "layer": stretch.layer_before(position),
                "sent_bytes": found["splits"][near]["bytes"],
                **_figures(found, near, ("device", "server")),
            }
        )

    def joined_on(stage_index: int) -> Plan:
        stage = replace(plan.stages[stage_index], nodes=tuple(stretch.ids)).sending(server.transfer)
        return Plan((*plan.stages[:near], stage, *plan.stages[near + 2 :]))

    sent = sent_input(graph) if split == 1 and not costs.training else None
    compressing = _CompressingCosts(graph, costs.batch_size, costs.training)
    compressing.input_share = sent["bytes"] / sent["plain_bytes"] if sent else 1
    on_device = _figures(estimate(joined_on(near)), near, ("device",))
    on_server = _figures(estimate(joined_on(near + 1), compressing), near, ("server",))
    comparison: CutComparison = {
        "basis": estimate(plan)["basis"],
        "split": split,
        "unit": "token" if graph.decoder and not costs.training else "sample",
        "batch_size": costs.batch_size,
        "order": stretch.ids,
        "narrow_count": len(narrow),
        "cuts": cuts,
        "all_on_device": on_device,
        "all_on_server": on_server,
        "sent_input": sent,
        "best": {
            "latency": _best(cuts, stretch, "latency"),
            "throughput": _best(cuts, stretch, "throughput"),
        },
        "advice": {"latency": "", "throughput": ""},
        "notes": notes_on(costs, split, device.machine, server.machine),
    }
    comparison["advice"] = {
        "latency": advice_on(comparison, "latency"),
        "throughput": advice_on(comparison, "throughput"),
    }
    return comparison


def _best(cuts: Sequence[NarrowCut], stretch: Stretch, objective: Objective) -> int | None:
    """Of equals, one at a layer's end, and then the best by the other objective."""
    usable = [cut for cut in cuts if is_usable(cut)]
    if not usable:
        return None
    highest = max(speed(cut, objective) for cut in usable)
    equals = (cut for cut in usable if speed(cut, objective) >= _EQUAL * highest)
    other: Objective = "throughput" if objective == "latency" else "latency"
    best = max(equals, key=lambda cut: (stretch.ends_layer(cut["position"]), speed(cut, other)))
    return cuts.index(best)


def _cut_at(plan: Plan, near: int, order: Sequence[str], position: int) -> Plan:
    stages = list(plan.stages)
    stages[near] = replace(stages[near], nodes=tuple(order[:position]))
    stages[near + 1] = replace(stages[near + 1], nodes=tuple(order[position:]))
    return Plan(tuple(stages))


def _figures(estimate: Estimate, first: int, roles: Sequence[Part]) -> TradeFigures:
    """`roles` are those of the stages from `first` on."""
    stages, latency, rate = estimate["stages"], estimate["latency_ms"], estimate["throughput"]
    assert latency is not None
    assert rate is not None
    own = dict(zip(roles, stages[first:], strict=False))
    others = [*stages[:first], *stages[first + len(roles) :]]
    times: dict[Part, float] = {
        "device": 0.0,
        "server": 0.0,
        "link": sum(stage["transfer_ms"] + stage["link_latency_ms"] for stage in own.values()),
        "others": sum((stage["time_ms"] or 0) + stage["link_latency_ms"] for stage in others),
    }
    times |= {role: (stage["time_ms"] or 0) - stage["transfer_ms"] for role, stage in own.items()}
    slowest = max(stages, key=lambda stage: stage["period_ms"] or 0)
    limit: Part = next((role for role, stage in own.items() if stage is slowest), "others")
    if "generation" in estimate:  # a token waits for the one before it
        limit = max(times, key=times.__getitem__)
    elif (
        limit in own and 1.05 * times[limit] < (slowest["period_ms"] or 0) <= slowest["transfer_ms"]
    ):
        limit = "link"
    return {
        "latency_ms": latency,
        "throughput": rate,
        "device_ms": times["device"],
        "link_ms": times["link"],
        "server_ms": times["server"],
        "others_ms": times["others"],
        "limited_by": limit,
        "device_bytes": own["device"]["memory_bytes"] if "device" in own else 0,
        "server_bytes": own["server"]["memory_bytes"] if "server" in own else 0,
        "over_memory": [role for role, stage in own.items() if not stage["fits"]],
        "cannot_run": [role for role, stage in own.items() if stage["obstacles"]],
    }
