"""The web server measures nothing itself, so its estimates rest on its workers' profiles."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NotRequired, cast

from partitioner.graph.graph import Graph
from partitioner.plan import profiles
from partitioner.plan.costs import CostModel
from partitioner.plan.decoding.usage import Usage
from partitioner.plan.plan import Plan, PlanDict
from partitioner.plan.runtimes import AUTO, exact
from partitioner.plan.summary import PROFILED, Estimate, node_times, summarise_stages
from partitioner.plan.trade import CutComparison, compare_cuts, cuts_within
from partitioner.plan.wiring import wire_checked
from partitioner.training.checks import best_micro_batches
from partitioner.training.federated.costs import ClientCosts, client_costs

_SECONDS_FOR_CUTS = 10


class PlanEstimate(Estimate):
    """`client` is given for training, `node_ms` on request, and `plan` unless it is declined."""

    plan: NotRequired[PlanDict]
    profiled_on: str | None
    node_ms: NotRequired[dict[str, float]]
    client: NotRequired[ClientCosts]


@contextmanager
def workers_profiles(
    graph: Graph, runtimes: Iterable[str], batch_size: int = 1, training: bool = False
) -> Iterator[str]:
    """Use the profiles of the processor that is yielded. A job runs on one, so none are mixed."""
    names = set(runtimes)
    if AUTO in names:
        names |= {runtime.name for runtime in exact(graph.format, training)}
    processor = profiles.best_measured(graph, names, graph.fixed_batch or batch_size, training)
    with profiles.measured_on(processor):
        yield processor


def _workers_runtimes(plan: Plan) -> list[str]:
    return [str(stage.target) for stage in plan.stages if not stage.machine.machine_name]


def estimate_cuts(
    costs: CostModel, plan: Plan, split: int, usage: Usage, most: int | None
) -> CutComparison:
    graph, batch_size, training = costs.graph, costs.batch_size, costs.training
    most = most and min(most, cuts_within(graph, _SECONDS_FOR_CUTS))

    def micro_batches(tried: Plan) -> int:
        return best_micro_batches(graph, tried, batch_size) if training else 1

    with workers_profiles(graph, _workers_runtimes(plan), batch_size, training):
        return compare_cuts(costs, plan, split, usage, most, micro_batches)


def estimate_plan(
    graph: Graph, plan: Plan, batch_size: int, training: bool, with_node_times: bool, usage: Usage
) -> PlanEstimate:
    """Of a plan that has been checked."""
    costs = CostModel(graph, batch_size, training)
    with workers_profiles(graph, _workers_runtimes(plan), batch_size, training) as processor:
        micro_batches = best_micro_batches(graph, plan, costs.batch_size) if training else 1
        summary = summarise_stages(costs, wire_checked(graph, plan), micro_batches, usage=usage)
        estimate = cast(PlanEstimate, {**summary, "profiled_on": None})
        if with_node_times:
            estimate["node_ms"] = node_times(graph, plan, batch_size, training, usage)
    if training:
        estimate["client"] = client_costs(graph, plan, batch_size, estimate)
    label = profiles.processor_label(processor)
    # A joined machine takes its own profiles.
    pairs = zip(plan.stages, estimate["stages"], strict=True)
    places = [stage.machine.machine_name or label for stage, own in pairs if own["profiled"]]
    estimate["profiled_on"] = where = ", ".join(dict.fromkeys(places)) or None
    if len(profiles.known_processors()) > 1 or where != label:
        estimate["basis"] = estimate["basis"].replace(PROFILED, f"{PROFILED} measured on {where}")
    return estimate
