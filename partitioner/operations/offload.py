"""Give an accelerator, or a lower precision, as much of a model as it can take."""

import math
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from partitioner.data.sampling import batch_of
from partitioner.execution.profiling.support import find_unsupported
from partitioner.graph.graph import Graph, Node
from partitioner.graph.naming import plain_op
from partitioner.operations.autosplit import Proposal, ProposedPlan, Proposing
from partitioner.operations.base import BatchSize, Target
from partitioner.plan.crossings import describe_crossings
from partitioner.plan.plan import Plan, per_stage
from partitioner.plan.segments import largest_segments
from partitioner.plan.summary import Obstacle, summarise_plan
from partitioner.spec import ONE_OR_MORE, Flag, JobLimit, Role, option
from partitioner.targets.availability import require_available
from partitioner.wording import plural

# These amplify rounding errors, or need a range that 16 bits do not have.
_SENSITIVE = (
    *("softmax", "logsoftmax", "exp", "exponential", "expm1", "log", "log1p", "logsumexp", "pow"),
    *("power", "sum", "reducesum", "cumsum", "prod", "softplus", "rsqrt", "norm", "var", "std"),
    *("layernormalization", "groupnormalization", "unitnormalization", "normalization"),
)


class Spec(Proposing):
    accelerator: Annotated[
        Target,
        option("Offload to", "Give this target all that it can run."),
        Flag("--offload", "TARGET"),
        Role.TARGET,
        Role.RUNS,
    ] = Field(kw_only=False)
    fallback: Annotated[
        Target | None, option("Leave the rest on"), Flag("--target"), Role.TARGET
    ] = Field(default=None, kw_only=False)
    min_segment: Annotated[
        int, option("Fewest nodes in a segment"), JobLimit(math.inf, least=1)
    ] = 3
    exclude: Annotated[
        Sequence[str], ONE_OR_MORE, option("Nodes or ops to keep off"), Flag(metavar="NODE|OP")
    ] = ()
    batch_size: BatchSize = 1

    def check(self, graph: Graph, plan: Plan) -> None:
        super().check(graph, plan)
        per_stage(graph, self.fallback, 1)
        require_available(per_stage(graph, self.accelerator, 1)[0].target, allow_auto=False)


class OffloadResult(ProposedPlan):
    left_on_fallback: list[Obstacle]


Result = OffloadResult


def run(spec: Spec) -> Proposal[Result]:
    """Segments of at least `min_segment` nodes go to `accelerator`, and the rest to `fallback`.

    `exclude` names nodes or ops to keep off the accelerator. With a 16-bit target, nodes that
    need float32 stay behind too. The estimate is for inference in batches of `batch_size`.
    """
    loaded, progress = spec.open()
    graph, exclude, min_segment = loaded.graph, spec.exclude, spec.min_segment
    graph.require_runnable()
    usage = spec.usage(graph, spec.batch_size)
    fast, slow = per_stage(graph, spec.accelerator, 1)[0], per_stage(graph, spec.fallback, 1)[0]
    target = require_available(fast.target, allow_auto=False)
    ops = {node.op for node in graph.nodes}
    excluded = {graph.node(name).id for name in exclude if name not in ops}
    reasons = find_unsupported(loaded, target.name, batch_of(loaded, 2), progress)
    for reason, nodes in target.obstacles(graph, graph.by_id).items():
        reasons.update(dict.fromkeys(nodes, reason))
    # SMAUG stores 16 bits, but computes in 32.
    rounds_throughout = target.precision.endswith("float16") and not target.emulated
    for node in graph.operations:
        if node.id in excluded or node.op in exclude:
            reasons[node.id] = "it is excluded"
        elif rounds_throughout and _is_sensitive(node):
            reasons.setdefault(node.id, "it needs float32 to stay accurate")
    for group in graph.state_groups:
        if not reasons.keys().isdisjoint(group):
            reasons = dict.fromkeys(group, "it shares a state with a node that stays") | reasons
    segments = largest_segments(graph, reasons, min_segment)
    plan = Plan.from_placed(graph, [(nodes, fast if taken else slow) for nodes, taken in segments])
    kept: dict[str, list[str]] = {}
    for node_id in (node for nodes, taken in segments if not taken for node in nodes):
        reason = reasons.get(node_id, f"its segment would have fewer than {min_segment} nodes")
        kept.setdefault(reason, []).append(node_id)
    moved = [node for nodes, taken in segments if taken for node in nodes]
    share = sum(graph.by_id[node].flops for node in moved) / max(1, graph.flops)
    sentence = (
        f"{len(moved)} of {len(graph.operations)} nodes, with {share:.0%} of the FLOPs, go to "
        f"{target.label} in {plural(sum(taken for _, taken in segments), 'segment')}."
    )
    report: Result = {
        **plan.to_dict(),
        "estimate": summarise_plan(graph, plan, spec.batch_size, usage=usage),
        "crossings": describe_crossings(graph, plan, usage),
        "advice": [sentence],
        "left_on_fallback": [{"reason": reason, "nodes": nodes} for reason, nodes in kept.items()],
    }
    return Proposal(plan, report)


def _is_sensitive(node: Node) -> bool:
    names = (node.op, str(node.attrs.get("activation", "")))
    return any(plain_op(name) in _SENSITIVE for name in names)
