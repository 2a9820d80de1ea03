"""Partition a model into a verified bundle, and run one."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from partitioner import targets
from partitioner.bundle import samples
from partitioner.bundle.calibration import read_calibration
from partitioner.bundle.manifest import MANIFEST_NAME, SAMPLE_NAME, Manifest, read_manifest
from partitioner.bundle.runner import save_arrays
from partitioner.bundle.samples import Samples
from partitioner.bundle.script import SCRIPT_NAME, write_script
from partitioner.bundle.writing import write_bundle
from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph
from partitioner.model import Model, PathLike, load
from partitioner.plan.plan import Plan
from partitioner.plan.wiring import require_supported, wire
from partitioner.processes.children import call
from partitioner.progress import Progress
from partitioner.training.data.reading import Data
from partitioner.tuning.profile import settle_auto


def split(
    model: Model | PathLike | Any,
    plan: Plan | None,
    out: PathLike,
    *,
    inputs: Samples | None = None,
    calibration: Data | None = None,
    progress: Progress | None = None,
) -> Manifest:
    """Write a file for each stage into the folder `out`, and return the manifest.

    The files are verified against the unsplit model, on `inputs` or on generated ones. If they do
    not match, a StagecutError is raised and nothing is written. Without a plan, the model's own
    split markers are followed. int8 stages are calibrated on the labelled data set `calibration`,
    which also shows the accuracy lost, or else on `inputs`.
    """
    progress = progress or Progress()
    loaded = load(model, progress=progress)
    graph = loaded.graph
    plan = (plan or Plan.from_markers(graph)).checked(graph)
    check_split(graph, plan, inputs is not None or calibration is not None)
    given = (
        []
        if inputs is None
        else [samples.as_feeds(samples.describe_ports(graph, graph.inputs), inputs)]
    )
    rows = None if calibration is None else read_calibration(calibration, graph, progress)
    given = [rows.judged, *given] if rows else given
    # A second call with another batch size tests dynamic shapes and kept state.
    feeds = given or [samples.generate(graph, size, seed=size) for size in (2, 1)]
    with _written_aside(Path(out)) as folder:
        with progress.span(0, 0.05):
            plan = settle_auto(loaded, plan, graph.fixed_batch or 1, False, progress)
        with progress.span(0.05, 1):
            manifest = write_bundle(
                loaded,
                plan,
                folder,
                progress,
                calibration=rows.feeds if rows else feeds[0],
                verify_on=feeds,
                labels=rows and rows.labels,
                kind="given" if given else "generated",
            )
        write_script(folder, (stage["engine"] for stage in manifest["stages"]))
        # Generated even where the user gave samples: those may be private, and bundles travel.
        if not graph.shapes_needed:
            sample = samples.generate(graph, 1)
            save_arrays(
                folder / SAMPLE_NAME, {port.name: sample[port.tensor] for port in graph.inputs}
            )
    return manifest


def check_split(graph: Graph, plan: Plan, has_data: bool) -> None:
    stages = wire(graph, plan)
    require_supported(graph, stages)
    if has_data:
        return
    samples.require_shapes(graph)
    converted = graph.format != "tflite"
    if converted and any(targets.get(stage.target).precision == "int8" for stage in stages):
        raise StagecutError(
            "calibration_needed",
            "An int8 stage takes its ranges from real data. Give a labelled data set "
            "(--calibration) or sample inputs (--inputs).",
        )


def run(
    bundle: PathLike,
    inputs: Samples,
    *,
    modules: Sequence[str] = (),
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Run a bundle's stages in order. The outputs come by name, in the model's order."""
    folder = Path(bundle).absolute()
    feeds = samples.as_feeds(read_manifest(folder)["inputs"], inputs)
    with tempfile.TemporaryDirectory(prefix="stagecut-") as scratch:
        out = Path(scratch) / "outputs.npz"
        arguments = {"folder": folder, "feeds": feeds, "out": out, "modules": tuple(modules)}
        call(progress or Progress(), "Running", "partitioner.bundle.running:run_bundle", arguments)
        return samples.read_arrays(out)


@contextmanager
def _written_aside(out: Path) -> Iterator[Path]:
    """A folder that becomes `out` if all goes well. Only an earlier bundle is ever replaced."""
    out = out.resolve()
    try:
        present = list(out.iterdir()) if out.exists() else []
        earlier = [path for path in present if _is_bundle_file(path)]
        if earlier and not (out / MANIFEST_NAME).exists():
            raise FileExistsError(0, f"it holds '{earlier[0].name}', which would be overwritten")
        if (out / MANIFEST_NAME).exists() and b'"stages"' not in (out / MANIFEST_NAME).read_bytes():
            raise FileExistsError(0, f"its {MANIFEST_NAME} is not a bundle's")
        parent = next(folder for folder in (out, *out.parents) if folder.exists())
        aside = Path(tempfile.mkdtemp(prefix=".stagecut-", dir=parent))
    except OSError as error:
        raise StagecutError(
            "unwritable", f"Cannot write to '{out}': {error.strerror}. Choose another folder."
        ) from None
    try:
        yield aside
        out.mkdir(parents=True, exist_ok=True)
        for path in earlier:
            path.unlink()
        # The manifest comes last, so a folder that has one is whole.
        for path in sorted(aside.iterdir(), key=lambda file: file.name == MANIFEST_NAME):
            path.replace(out / path.name)
    finally:
        shutil.rmtree(aside, ignore_errors=True)


def _is_bundle_file(path: Path) -> bool:
    named = path.name in (MANIFEST_NAME, SAMPLE_NAME, SCRIPT_NAME)
    stage = path.match("stage_[0-9]*.*") and path.suffix in (
        ".keras",
        ".pb",
        ".pbtxt",
        ".tflite",
        ".onnx",
        ".data",
    )
    return named or stage
