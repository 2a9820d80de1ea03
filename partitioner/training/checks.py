"""What is refused, chosen or pointed out before a training run starts."""

import math
from collections.abc import Sequence

from partitioner.errors import StagecutError
from partitioner.execution.schedule import dry_run
from partitioner.graph.graph import Graph
from partitioner.plan import runtimes
from partitioner.plan.plan import Plan
from partitioner.plan.summary import summarise_plan
from partitioner.plan.wiring import wire
from partitioner.spec import invalid
from partitioner.targets.availability import require_machines, require_supported
from partitioner.training.fit import Fit
from partitioner.training.head import check_base
from partitioner.training.job import TrainingJob
from partitioner.wording import name_some

MOST_PROCESSES = 32
_LOOP_WRAPPERS = ("Bidirectional", "TimeDistributed")
_FEWEST_SAMPLES_FOR_STATISTICS = 8
_MOST_MICRO_BATCHES = 64


def check_training(graph: Graph, plan: Plan, fit: Fit) -> None:
    if not graph.traits.trains:
        raise StagecutError(
            "unsupported_on_target",
            f"{graph.traits.label} models are frozen for inference and cannot be "
            "trained. Give the Keras model that this one was exported from.",
        )
    stages = wire(graph, plan)
    require_supported(graph, stages)
    for stage in stages:
        if not runtimes.get(stage.runtime).trains:
            able = [runtime.name for runtime in runtimes.RUNTIMES.values() if runtime.trains]
            raise StagecutError(
                "unsupported_on_target",
                f"Stage {stage.index + 1} is on {runtimes.get(stage.runtime).label}, which cannot "
                f"train. Choose {name_some(able, 10)}.",
                {"stage": stage.index},
            )
    require_machines(stages, training=True)
    if stateful := [node.id for node in graph.nodes if node.attrs.get("stateful")]:
        raise StagecutError(
            "unsupported_on_target",
            f"{name_some(stateful)} keeps a state for each row of a batch, which micro-batches "
            "would mix up. Train the model with stateful=False.",
        )
    if len(stages) * fit.replicas > MOST_PROCESSES:
        raise invalid(f"Stages times `replicas` may be {MOST_PROCESSES} at most. Use fewer.")
    if fit.new_head:
        check_base(graph, fit.new_head)
    else:
        fit.objectives(graph)
    fit.recomputing(len(stages))
    frozen_nodes(graph, fit.freeze)


def check_schedule(job: TrainingJob) -> None:
    """Find a deadlock before any process waits in it."""
    forward = [(link.source or 0, link.sink or 0) for link in job.forward_links]
    backward = [(link.source or 0, link.sink or 0) for link in job.backward_links]
    # A short last batch has fewer micro-batches.
    short = len(job.binding.training) % job.fit.batch_size // job.fit.replicas
    for samples in (job.micro_batches, short, short + 1):
        dry_run(job.schedule(min(job.micro_batches, samples)), forward, backward, job.capacity)


def frozen_nodes(graph: Graph, names: Sequence[str]) -> list[str]:
    found = []
    for name in names:
        inside = [node.id for node in graph.nodes if node.id.startswith(f"{name}/")]
        found += inside or [graph.node(name).id]
    return found


def stages_that_must_recompute(graph: Graph, plan: Plan) -> frozenset[int]:
    """XLA cannot hand a loop's activations from one compiled pass to another."""
    loops = {n.id for n in graph.nodes if "return_sequences" in n.attrs or n.op in _LOOP_WRAPPERS}
    return frozenset(
        stage.index
        for stage in wire(graph, plan)
        if runtimes.get(stage.runtime).compiles and loops.intersection(stage.nodes)
    )


def choose_micro_batches(graph: Graph, plan: Plan, fit: Fit) -> int:
    if fit.micro_batches:
        return min(fit.micro_batches, math.ceil(fit.batch_size / fit.replicas))
    return best_micro_batches(graph, plan, max(1, fit.batch_size // fit.replicas))


def possible_counts(fit: Fit) -> list[int]:
    """The numbers of micro-batches that may be chosen for a run."""
    return _divisors(max(1, fit.batch_size // fit.replicas))


def _divisors(samples: int) -> list[int]:
    return [count for count in range(1, _MOST_MICRO_BATCHES + 1) if samples % count == 0]


def best_micro_batches(graph: Graph, plan: Plan, samples: int) -> int:
    """More micro-batches shrink the bubble, and each one costs a fixed overhead."""
    normalises = any(node.op == "BatchNormalization" for node in graph.nodes)
    most = max(1, samples // _FEWEST_SAMPLES_FOR_STATISTICS) if normalises else samples
    counts = [count for count in _divisors(samples) if count <= most]
    rates = {n: summarise_plan(graph, plan, samples, True, n)["throughput"] for n in counts}
    return max(counts, key=lambda n: rates[n] or 0)  # without estimates, the first
