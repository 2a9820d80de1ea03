"""Whether a plan's stages are calibrated, and what their ranges are worth."""

from partitioner.graph.fitting import describe_inputs
from partitioner.graph.graph import Graph
from partitioner.plan import runtimes
from partitioner.plan.plan import Plan
from partitioner.plan.wiring import wire
from partitioner.runtime.arrays import Feeds
from partitioner.runtime.feeding import count_rows
from partitioner.wording import plural

_FEW_SAMPLES = 16


def calibrates(graph: Graph, plan: Plan) -> bool:
    return any(runtimes.get(s.runtime).calibrates(graph, s.nodes) for s in wire(graph, plan))


def calibration_notes(graph: Graph, plan: Plan, feeds: Feeds, is_real: bool) -> list[str]:
    if not calibrates(graph, plan):
        return []
    if not is_real:
        return [
            "The int8 ranges come from generated samples, so the error says nothing about real "
            "data. Give real samples (`inputs`)."
        ]
    if (count := count_rows(describe_inputs(graph), feeds)) < _FEW_SAMPLES:
        return [
            f"The int8 ranges come from only {plural(count, 'sample')}. Values outside them are "
            "clipped, so other inputs may be further off than was measured. About 100 are enough."
        ]
    return []
