"""Runs saved bundles. This runs in child processes that have never seen the unsplit model."""

import pkgutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from partitioner import targets
from partitioner.bundle.compare import FLOAT32_TOLERANCE, compare, worst
from partitioner.bundle.runner import Pipeline, save_arrays, storable
from partitioner.bundle.samples import Feeds
from partitioner.errors import StagecutError, is_disk_full, summarise
from partitioner.processes.child import PeerGoneError, is_out_of_memory
from partitioner.progress import Progress
from partitioner.targets.engines import engine_class


def import_modules(modules: Sequence[str]) -> None:
    for module in modules:
        pkgutil.resolve_name("partitioner.targets.engines.tensorflow:import_custom_objects")(module)


def check_bundle(
    progress: Progress,
    folder: Path,
    trials: Sequence[tuple[Feeds, Path]],
    tolerances: Sequence[float],
    labels: Any,
    modules: Sequence[str],
) -> dict[str, Any]:
    """Chain the saved stages, and compare every tensor that leaves one."""
    progress.update(0, "Loading the saved stages in a fresh process")
    import_modules(modules)
    pipeline = Pipeline(folder, engine_class)
    leaving = [(i, key) for i, s in enumerate(pipeline.manifest["stages"]) for key in s["outputs"]]
    results: list[list[dict[str, Any]]] = [[] for _ in leaving]
    varies, accuracy = [False] * len(leaving), None
    for number, (feeds, path) in enumerate(trials):
        progress.update(0.4 + 0.6 * number / len(trials), "Comparing with the unsplit model")
        values = _run(pipeline, feeds)
        with np.load(path) as stored:
            for position, (stage, key) in enumerate(leaving):
                expected, tolerance = stored[str(position)], tolerances[stage]
                results[position].append(compare(expected, storable(values[key]), tolerance))
                varies[position] |= _varies(expected, FLOAT32_TOLERANCE)
                is_lossy = (
                    tolerance > FLOAT32_TOLERANCE and expected.ndim > 1 and expected.shape[-1] > 1
                )
                if number == 0 and is_lossy and key == pipeline.manifest["outputs"][0]["id"]:
                    accuracy = _accuracy(expected, storable(values[key]), labels)
    tensors = [
        {
            "id": key,
            "stage": stage,
            "tolerance": tolerances[stage],
            "varies": varied,
            **worst(found),
        }
        for (stage, key), found, varied in zip(leaving, results, varies, strict=True)
    ]
    return {"tensors": tensors, "accuracy": accuracy}


def _accuracy(expected: Any, actual: Any, labels: Any) -> dict[str, Any]:
    """What a lower precision costs in top-1 answers."""
    before, after = expected.argmax(axis=-1), actual.argmax(axis=-1)
    return {
        "samples": len(before),
        "agreement": float(np.mean(before == after)),
        "unsplit": None if labels is None else float(np.mean(before == labels)),
        "split": None if labels is None else float(np.mean(after == labels)),
    }


def _varies(expected: Any, tolerance: float) -> bool:
    """Whether the samples of a batch differ by more than the comparison would forgive."""
    if expected.dtype.kind != "f" or expected.ndim < 2 or len(expected) < 2:
        return True
    return bool(
        np.ptp(expected, axis=0).max(initial=0) > tolerance * np.abs(expected).max(initial=0)
    )


def run_bundle(
    progress: Progress, folder: Path, feeds: Feeds, out: Path, modules: Sequence[str]
) -> None:
    progress.update(0, "Loading the stages")
    import_modules(modules)
    pipeline = Pipeline(folder, engine_class)
    values = _run(pipeline, feeds)
    save_arrays(out, {port["name"]: values[port["id"]] for port in pipeline.manifest["outputs"]})


def _run(pipeline: Pipeline, feeds: Feeds) -> Feeds:
    values = dict(feeds)
    for index, stage in enumerate(pipeline.manifest["stages"]):
        with blaming(index, stage["target"]):
            pipeline.run_stage(index, values)
    return values


@contextmanager
def blaming(index: int, target: str) -> Iterator[None]:
    """Turn a runtime's exception into a failure of this stage."""
    try:
        yield
    except (StagecutError, PeerGoneError, OSError):
        raise
    except Exception as error:
        if is_out_of_memory(error) or is_disk_full(error):
            raise
        raise StagecutError(
            "stage_failed",
            f"Stage {index + 1} failed on {targets.get(target).label}: {summarise(error)} "
            "Check the inputs, or choose another target for it.",
            {"stage": index},
        ) from None
