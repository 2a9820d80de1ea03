"""`stagecut inspect`, `split`, `run` and `bench`."""

from pathlib import Path
from typing import Any

import click

from partitioner.bundle import split as bundles
from partitioner.bundle.runner import save_arrays, written_aside
from partitioner.cli import text
from partitioner.cli.console import reporting
from partitioner.cli.data import pixel_options, with_reading
from partitioner.cli.options import import_option, with_model, with_plan
from partitioner.cli.training import federate_model, train_model
from partitioner.cli.tuning import profile_model, slice_model, write_plan
from partitioner.model import Model
from partitioner.pipeline.benchmark import BASELINES, DEFAULT_SECONDS, benchmark
from partitioner.pipeline.trace import write_trace
from partitioner.plan.plan import Plan
from partitioner.progress import Progress

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="stagecut")
def cli() -> None:
    """Cut a model into stages, verify the cut, and measure the pipeline.

    MODEL is a file, a folder or zoo:NAME.
    """


for _command in (write_plan, profile_model, train_model, federate_model, slice_model):
    cli.add_command(_command)


@cli.command("inspect")
@reporting(text.graph_text)
@with_model
def inspect_model(model: Model, progress: Progress) -> dict[str, Any]:
    """List a model's nodes, shapes, parameters and FLOPs."""
    return model.graph.to_dict()


@cli.command("split")
@reporting(text.manifest_text)
@with_model
@with_plan
@click.option("--inputs", metavar="FILE|FOLDER", help="Samples to verify with: arrays or data.")
@click.option("--calibration", metavar="FILE|NAME", help="A labelled data set for int8 stages.")
@click.option("--out", required=True, type=Path, metavar="DIR", help="The folder to write.")
@pixel_options
@with_reading("inputs", "calibration")
def split_model(model: Model, plan: Plan, **options: Any) -> dict[str, Any]:
    """Write a verified file for each stage."""
    return bundles.split(model, plan, **options)


@cli.command("run")
@reporting(text.outputs_text)
@click.argument("folder", metavar="DIR", type=Path)
@click.option("--inputs", required=True, type=_FILE, help="An .npz of the model's inputs.")
@click.option("--out", required=True, type=_FILE, help="The .npz of outputs to write.")
@import_option
def run_bundle(
    folder: Path, inputs: Path, out: Path, modules: tuple[str, ...], progress: Progress
) -> dict[str, Any]:
    """Run the stages that a split wrote."""
    outputs = bundles.run(folder, inputs, modules=modules, progress=progress)
    with written_aside(out) as aside:
        save_arrays(aside, outputs)
    described = [{"name": n, "shape": a.shape, "dtype": a.dtype.name} for n, a in outputs.items()]
    return {"outputs": described}


@cli.command("bench")
@reporting(text.benchmark_text)
@with_model
@with_plan
@click.option("--batch-size", type=int, help="Samples in each call.  [default: 1]")
@click.option("--seconds", default=DEFAULT_SECONDS, show_default=True, help="Time at full load.")
@click.option("--baselines", type=click.Choice(BASELINES), default="all", show_default=True)
@click.option("--sweep", multiple=True, type=int, metavar="N", help="A further batch size.")
@click.option("--trace", type=_FILE, help="Write the timeline for Perfetto.")
def bench(model: Model, plan: Plan, trace: Path | None, **options: Any) -> dict[str, Any]:
    """Measure the pipeline beside the unsplit model."""
    result = benchmark(model, plan, **options)
    if trace:
        write_trace(result, trace)
    return result
