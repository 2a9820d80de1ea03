"""Partition a model into a verified bundle, and run one."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from partitioner.bundle import samples
from partitioner.bundle.compare import stage_tolerances
from partitioner.bundle.manifest import (
    BUNDLE_VERSION,
    MANIFEST_NAME,
    SAMPLE_NAME,
    Manifest,
    read_manifest,
    write_manifest,
)
from partitioner.bundle.runner import save_arrays
from partitioner.bundle.samples import Feeds, Samples
from partitioner.bundle.script import SCRIPT_NAME, write_script
from partitioner.bundle.verification import conclude, require_passed
from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph, Port
from partitioner.model import Model, PathLike, load
from partitioner.plan.plan import Plan
from partitioner.plan.wiring import require_supported, wire
from partitioner.processes.children import call
from partitioner.progress import Progress


def split(
    model: Model | PathLike | Any,
    plan: Plan | None,
    out: PathLike,
    *,
    inputs: Samples | None = None,
    progress: Progress | None = None,
) -> Manifest:
    """Write a file for each stage into the folder `out`, and return the manifest.

    The files are verified against the unsplit model, on `inputs` or on generated ones. If they do
    not match, a StagecutError is raised and nothing is written. Without a plan, the model's own
    split markers are followed.
    """
    progress = progress or Progress()
    loaded = load(model, progress=progress)
    graph = loaded.graph
    plan = plan or Plan.from_markers(graph)
    require_supported(graph, wire(graph, plan))
    if inputs is not None:
        feeds = [samples.as_feeds(_ports(graph, graph.inputs), inputs)]
    else:
        # A second call with another batch size tests dynamic shapes and kept state.
        feeds = [samples.generate(graph, size, seed=size) for size in (2, 1)]
    with _written_aside(Path(out)) as folder:
        kind = "generated" if inputs is None else "given"
        return write_bundle(loaded, plan, folder, feeds, kind, progress)


def write_bundle(
    model: Model, plan: Plan, folder: Path, feeds: Sequence[Feeds], kind: str, progress: Progress
) -> Manifest:
    """The bundle is verified on each of `feeds`. With none, it is only written."""
    graph, source = model.graph, model.source
    stages = wire(graph, plan)
    with tempfile.TemporaryDirectory(prefix="stagecut-") as scratch:
        trials = [(trial, Path(scratch) / f"{number}.npz") for number, trial in enumerate(feeds)]
        with progress.span(0, 0.7 if trials else 1):
            arguments = {"source": source, "stages": stages, "folder": folder, "trials": trials}
            exported = call(
                progress, "Cutting", "partitioner.bundle.export:export_stages", arguments
            )
        crossing = dict.fromkeys(key for s in stages for key in (*s.inputs, *s.outputs))
        manifest = {
            "version": BUNDLE_VERSION,
            "model": {"name": graph.name, "format": graph.format},
            "inputs": _ports(graph, graph.inputs),
            "outputs": _ports(graph, graph.outputs),
            "stages": exported["stages"],
            "tensors": {key: graph.tensors[key].to_dict() for key in crossing},
            "notes": exported["notes"],
        }
        write_manifest(folder, manifest)
        if not trials:
            return manifest
        tolerances = stage_tolerances(graph, (stage.target for stage in stages))
        with progress.span(0.7, 1):
            tensors = call(
                progress,
                "Verifying",
                "partitioner.bundle.running:check_bundle",
                {
                    "folder": folder,
                    "trials": trials,
                    "tolerances": tolerances,
                    "modules": source.modules,
                },
            )
    manifest["verification"] = conclude(graph, tensors, tolerances[-1], exported["reference"], kind)
    require_passed(graph, stages, manifest["verification"])
    for note in (*manifest["notes"], *manifest["verification"]["notes"]):
        progress.notice(note)
    write_manifest(folder, manifest)
    write_script(folder, (stage["engine"] for stage in manifest["stages"]))
    # Generated even where the user gave samples: those may be private, and bundles travel.
    if not graph.shapes_needed:
        sample = samples.generate(graph, 1)
        save_arrays(folder / SAMPLE_NAME, {port.name: sample[port.tensor] for port in graph.inputs})
    return manifest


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


def _ports(graph: Graph, ports: Sequence[Port]) -> list[dict[str, Any]]:
    return [{"name": port.name, **graph.tensors[port.tensor].to_dict()} for port in ports]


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
        ".tflite",
        ".onnx",
        ".data",
    )
    return named or stage
