"""A language model's pipeline beside the unsplit model, as far as they fit in memory."""

from collections import Counter
from dataclasses import replace

from partitioner.errors import StagecutError
from partitioner.execution.benchmark import room
from partitioner.execution.benchmark.contenders import unsplit_contender
from partitioner.execution.benchmark.generation.load import Load
from partitioner.execution.benchmark.generation.measure import measure_streams
from partitioner.execution.benchmark.generation.predicted import predicted_memory
from partitioner.execution.benchmark.heats import in_heats
from partitioner.execution.benchmark.measure import Contender, Measured
from partitioner.execution.headroom import headroom
from partitioner.execution.workload import Workload
from partitioner.graph.graph import Graph
from partitioner.plan.plan import Plan
from partitioner.wording import byte_size, plural


def contest(
    work: Workload, pipeline: Contender, load: Load, seconds: float
) -> tuple[list[Measured], list[room.Skipped]]:
    graph, progress = work.model.graph, work.progress
    with progress.span(0, 0.1):
        unsplit = unsplit_contender(work, _main_target(graph, pipeline.plan))
    baselines, skipped = ([unsplit], []) if isinstance(unsplit, Contender) else ([], [unsplit])
    for baseline in baselines:  # verifying may have found that the model cannot batch, say
        baseline.manifest["generation"] = pipeline.manifest["generation"]
    # Only the pipeline's caches are filled.
    unfilled = replace(load, context=load.prompt_tokens + load.new_tokens)
    sizes = {
        contender.name: [
            *(room.IDLE_BYTES + size for size in _local(graph, contender.plan, own)),
            *room.relay_bytes(contender.plan),
        ]
        for contender, own in zip((pipeline, *baselines), (load, unfilled), strict=False)
    }
    with progress.span(0.1, 1):
        measured, lost = in_heats(
            progress,
            [pipeline],
            baselines,
            sizes,
            lambda heat: measure_streams(progress, heat, load, seconds),
        )
    return measured, [*skipped, *lost]


def _local(graph: Graph, plan: Plan, load: Load) -> list[int]:
    sizes = zip(plan.stages, predicted_memory(graph, plan, load), strict=True)
    return [size for stage, size in sizes if not stage.machine.is_remote]


def require_room(graph: Graph, plan: Plan, load: Load) -> None:
    size, free = sum(_local(graph, plan, load)), headroom().total
    if size > free:
        raise StagecutError(
            "out_of_memory",
            f"With {plural(load.streams, 'stream')} of {load.context:,} tokens, the stages on this "
            f"machine need an estimated {byte_size(size)} of memory, and {byte_size(free)} is "
            "available. Lower `context` or `streams`, or choose targets with smaller weights.",
        )


def _main_target(graph: Graph, plan: Plan) -> str:
    """The one that has most of the weights, so that precision does not pass for a speed-up."""
    held: Counter[str] = Counter()
    for stage in plan.stages:
        weights = {weight for key in stage.nodes for weight in graph.by_id[key].weights}
        held[str(stage.target)] += sum(weight.count for weight in weights)
    return held.most_common(1)[0][0]
