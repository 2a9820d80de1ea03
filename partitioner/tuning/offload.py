"""Give an accelerator, or a lower precision, as much of a model as it can take."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from partitioner import targets
from partitioner.bundle import samples
from partitioner.graph.graph import Node
from partitioner.model import Model, PathLike, load
from partitioner.plan.plan import Plan, per_stage
from partitioner.plan.segments import largest_segments
from partitioner.plan.summary import summarise_plan
from partitioner.plan.wiring import require_available
from partitioner.processes.children import call
from partitioner.progress import Progress
from partitioner.targets.custom import CustomTarget
from partitioner.tuning.autosplit import Proposal
from partitioner.wording import plural

# These amplify rounding errors, or need a range that 16 bits do not have.
_SENSITIVE = (
    *("softmax", "logsoftmax", "exp", "exponential", "expm1", "log", "log1p", "logsumexp", "pow"),
    *("power", "sum", "reducesum", "cumsum", "prod", "softplus", "rsqrt", "norm", "var", "std"),
    *("layernormalization", "groupnormalization", "unitnormalization", "normalization"),
)


def offload(
    model: Model | PathLike | Any,
    accelerator: str | CustomTarget,
    fallback: str | CustomTarget | None = None,
    *,
    min_segment: int = 3,
    exclude: Sequence[str] = (),
    batch_size: int = 1,
    progress: Progress | None = None,
) -> Proposal:
    """Segments of at least `min_segment` nodes go to `accelerator`, and the rest to `fallback`.

    `exclude` names nodes or ops to keep off the accelerator. With a 16-bit target, nodes that
    need float32 stay behind too. The estimate is for inference in batches of `batch_size`.
    """
    progress = progress or Progress()
    loaded = load(model, progress=progress)
    graph = loaded.graph
    graph.require_runnable()
    fast, slow = per_stage(graph, accelerator, 1)[0], per_stage(graph, fallback, 1)[0]
    target = require_available(fast.target, allow_auto=False)
    excluded = {graph.node(n).id for n in exclude if all(node.op != n for node in graph.nodes)}
    reasons = _find_unsupported(loaded, target.name, progress)
    for reason, nodes in target.obstacles(graph, graph.by_id).items():
        reasons.update(dict.fromkeys(nodes, reason))
    # SMAUG stores 16 bits, but computes in 32.
    rounds_throughout = target.precision.endswith("float16") and not target.emulated
    for node in graph.operations:
        if node.id in excluded or node.op in exclude:
            reasons[node.id] = "it is excluded"
        elif rounds_throughout and _is_sensitive(node):
            reasons.setdefault(node.id, "it needs float32 to stay accurate")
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
        f"{targets.get(fast.target).label} in {plural(sum(own for _, own in segments), 'segment')}."
    )
    report = {
        **plan.to_dict(),
        "estimate": summarise_plan(graph, plan, batch_size),
        "advice": [sentence],
        "left_on_fallback": [{"reason": reason, "nodes": nodes} for reason, nodes in kept.items()],
    }
    return Proposal(plan, report)


def _find_unsupported(model: Model, name: str, progress: Progress) -> dict[str, str]:
    """The reason for each node that the target turns out not to take."""
    label, tasks = "Trying the target", "partitioner.tuning.support"
    arguments = {"source": model.source, "name": name, "feeds": samples.generate(model.graph, 2)}
    with tempfile.TemporaryDirectory(prefix="stagecut-") as scratch:
        with progress.span(0, 0.8):
            arguments["folder"] = Path(scratch)
            exported = call(progress, label, f"{tasks}:export_trials", arguments)
        with progress.span(0.8, 1):
            arguments = {"trials": exported["trials"], "modules": model.source.modules}
            failed = call(progress, label, f"{tasks}:run_trials", arguments)
    return {**failed, **exported["reasons"]}


def _is_sensitive(node: Node) -> bool:
    names = (node.op.rsplit(".", 1)[-1], str(node.attrs.get("activation", "")))
    return any(name.lower().replace("_", "") in _SENSITIVE for name in names)
