"""A language model's pipeline beside the unsplit model, as far as they fit in memory."""

from collections import Counter
from dataclasses import replace

from partitioner.errors import StagecutError
from partitioner.execution.benchmark import report, room
from partitioner.execution.benchmark.baseline import baseline_of
from partitioner.execution.benchmark.contenders import unsplit_contender
from partitioner.execution.benchmark.contest import Outcome
from partitioner.execution.benchmark.generation.driver import Client
from partitioner.execution.benchmark.generation.load import Load
from partitioner.execution.benchmark.generation.measure import measure_streams, runner_of
from partitioner.execution.benchmark.generation.predicted import predicted_memory
from partitioner.execution.benchmark.generation.ring import UNTIMED
from partitioner.execution.benchmark.heats import in_heats
from partitioner.execution.benchmark.measure import Contender
from partitioner.execution.benchmark.rivals import UNSPLIT
from partitioner.execution.benchmark.runner import Track
from partitioner.execution.headroom import headroom
from partitioner.execution.workload import Workload
from partitioner.graph.graph import Graph
from partitioner.plan.plan import Plan
from partitioner.wording import byte_size, plural


def contest(work: Workload, pipeline: Contender, load: Load, seconds: float) -> Outcome:
    graph, progress = work.model.graph, work.progress
    target = _main_target(graph, pipeline.plan)
    whole = Plan.whole(work.model, target)
    # Only the pipeline's caches are filled.
    unfilled = replace(load, context=load.prompt_tokens + load.new_tokens)
    sizes = {
        pipeline.name: _sizes(graph, pipeline.plan, load),
        UNSPLIT: _sizes(graph, whole, unfilled),
    }
    with Track(progress) as track:
        with progress.span(0, 0.15):
            _first_figure(track, pipeline, load)
        needed = max(room.unsplit_bytes(work, whole), sum(sizes[UNSPLIT]))
        if track.free.total - sum(sizes[pipeline.name]) < needed <= track.free.total:
            track.clear()
        with progress.span(0.15, 0.25):
            unsplit = unsplit_contender(work, target, track.free)
        baselines, skipped = ([unsplit], []) if isinstance(unsplit, Contender) else ([], [unsplit])
        for baseline in baselines:  # verifying may have found that the model cannot batch, say
            baseline.manifest["generation"] = pipeline.manifest["generation"]
        with progress.span(0.25, 1):
            (measured, *others), lost = in_heats(
                track,
                [pipeline],
                baselines,
                sizes,
                lambda heat: measure_streams(progress, heat, load, seconds, track=track),
            )
    return Outcome(measured, {m.contender.name: baseline_of(m) for m in others}, [*skipped, *lost])


def _first_figure(track: Track, pipeline: Contender, load: Load) -> None:
    track.progress.update(0, "Loading and warming up the stages")
    runner = runner_of(track, pipeline, load, load.streams)
    runner.ask(Client.warm_up, load.streams)
    track.progress.update(0.6, "Measuring the pipeline alone")
    runner.ask(Client.talk, load.streams, 0, UNTIMED)
    figures = runner.ask(Client.timed, load.streams)
    track.progress.figure(report.first_figure(figures, pipeline.plan, load.streams))


def _sizes(graph: Graph, plan: Plan, load: Load) -> list[int]:
    return [
        *(room.IDLE_BYTES + size for size in _local(graph, plan, load)),
        *room.relay_bytes(plan),
    ]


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
