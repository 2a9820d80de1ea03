"""`stagecut plan`, `profile` and `slice`."""

import contextlib
import json
from pathlib import Path
from typing import Any

import click

from partitioner.analysis.slicing import WAYS, slice_layer
from partitioner.cli import text
from partitioner.cli.console import reporting
from partitioner.cli.options import choose_plan, plan_options, with_model
from partitioner.errors import StagecutError
from partitioner.model import Model
from partitioner.plan.summary import summarise_plan
from partitioner.progress import Progress
from partitioner.tuning.autosplit import auto_split
from partitioner.tuning.offload import offload
from partitioner.tuning.profile import profile

_purpose = click.option(
    "--for", "purpose", type=click.Choice(["inference", "training"]), default="inference"
)
_batch_size = click.option(
    "--batch-size", type=click.IntRange(1), help="[default: 1; 32 in training]"
)


def _nodes_of(cut: str) -> list[str]:
    with contextlib.suppress(ValueError):
        if isinstance(nodes := json.loads(cut), list) and nodes:
            return [str(node) for node in nodes]
    return [cut]


@click.command("plan")
@reporting(text.plan_text)
@with_model
@plan_options
@_purpose
@_batch_size
@click.option("--objective", type=click.Choice(["throughput", "latency"]), default="throughput")
@click.option("--keep-tied", is_flag=True, help="Keep nodes that share weights together.")
@click.option(
    "--pin",
    multiple=True,
    metavar="NODE",
    callback=lambda _, __, cuts: [_nodes_of(cut) for cut in cuts],
    help="A cut that --stages must keep: a node, or a JSON list of nodes.",
)
@click.option("--seconds", default=10.0, show_default=True, help="The search's time budget.")
@click.option("--profile", is_flag=True, help="Measure the targets first.")
@click.option("--measure", is_flag=True, help="Run the few best plans, and keep the winner.")
@click.option("--offload", "accelerator", metavar="TARGET", help="Give it all that it can run.")
@click.option("--min-segment", default=3, show_default=True, help="Fewest nodes worth offloading.")
@click.option("--exclude", multiple=True, metavar="NODE|OP", help="Keep this off the accelerator.")
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path))
def write_plan(model: Model, progress: Progress, out: Path, **options: Any) -> dict[str, Any]:
    """Write a plan file. With --stages or --offload, Stagecut chooses the cuts."""
    training = options["purpose"] == "training"
    batch_size = options["batch_size"] or (32 if training else 1)
    ways = [
        key
        for key in ("plan_file", "cuts", "stages", "accelerator")
        if options[key] not in (None, ())
    ]
    if len(ways) > 1:
        raise StagecutError(
            "invalid_plan", "Give only one of --plan, --cut, --stages and --offload."
        )
    if ways == ["accelerator"]:
        fallback = next(iter(options["targets"]), None)
        limits = {key: options[key] for key in ("min_segment", "exclude")}
        proposal = offload(model, options["accelerator"], fallback, progress=progress, **limits)
        # The estimate below follows --for, --batch-size and --half-transfer.
        plan, report = proposal.plan, dict(proposal.report)
        del report["estimate"]
    elif ways == ["stages"]:
        keys = (
            "stages",
            "targets",
            "objective",
            "keep_tied",
            "pin",
            "seconds",
            "profile",
            "measure",
        )
        search = {key: options[key] for key in keys}
        proposal = auto_split(
            model, training=training, batch_size=batch_size, progress=progress, **search
        )
        plan, report = proposal.plan, proposal.report
    else:
        plan, report = choose_plan(model, dict(options), progress), {}
    plan = plan.with_half_transfer(options["half_transfer"])
    plan.save(out)
    estimate = summarise_plan(model.graph, plan, batch_size, training)
    return {"estimate": estimate, **report, **plan.to_dict()}


@click.command("profile")
@reporting(text.profile_text)
@with_model
@click.option(
    "--target", "names", multiple=True, default=["auto"], help="[default: all exact ones]"
)
@_purpose
@_batch_size
@click.option("--refresh", is_flag=True, help="Measure again, even if a profile is cached.")
def profile_model(
    model: Model, names: tuple[str, ...], purpose: str, batch_size: int | None, **options: Any
) -> dict[str, Any]:
    """Measure each node's time on a target. Later estimates use it."""
    training = purpose == "training"
    return profile(
        model, names, batch_size=batch_size or (32 if training else 1), training=training, **options
    )


@click.command("slice")
@reporting(text.slicing_text)
@with_model
@click.option("--node", required=True, help="A dense layer or matrix product.")
@click.option("--parts", default=2, show_default=True)
@click.option("--by", type=click.Choice(WAYS), default="columns", show_default=True)
@click.option("--out", required=True, type=Path, help="The .keras file to write.")
def slice_model(model: Model, **options: Any) -> dict[str, Any]:
    """Slice a layer that is too big for any target into parts that can go to different stages."""
    return slice_layer(model, **options)
