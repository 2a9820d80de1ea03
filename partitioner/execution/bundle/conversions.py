"""Writes one stage's file. This runs in a child process."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypedDict, runtime_checkable

from partitioner.execution.bundle.inference import failing_as
from partitioner.execution.bundle.manifest import sha256_of
from partitioner.execution.bundle.reference import running_unsplit
from partitioner.formats.base import OpenModel
from partitioner.graph.graph import Graph
from partitioner.plan import runtimes
from partitioner.plan.wiring import WiredStage
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds
from partitioner.targets.exported import Batch, CompilerReport, EngineOptions


class Written(TypedDict):
    """As the runtime's writer left it. `files` are digests by name, the stage's own file first."""

    files: dict[str, str]
    engine: str
    options: EngineOptions
    notes: list[str]
    report: CompilerReport | None
    runs_frugally: bool


@runtime_checkable
class _Releasing(Protocol):
    def release(self) -> None:
        """Drop what running the unsplit model has loaded."""


class Calibration:
    """A batch for stages that take samples. One run gives the `tensors` that any of them reads."""

    def __init__(self, feeds: Feeds) -> None:
        self.feeds, self.tensors = feeds, list[str]()
        self._seen = dict(feeds)

    def entering(self, stage: WiredStage, model: OpenModel) -> Batch:
        if unknown := [key for key in dict.fromkeys(self.tensors) if key not in self._seen]:
            with running_unsplit():
                self._seen |= model.evaluate(self.feeds, unknown)
        return [self._seen[key] for key in stage.inputs]


@dataclass(frozen=True)
class Conversion:
    """It has a `calibration` if it `takes_samples`."""

    stage: WiredStage
    stem: Path
    calibration: Calibration | None

    def run(self, progress: Progress, model: OpenModel) -> Written:
        stage, runtime = self.stage, runtimes.get(self.stage.runtime)
        progress.update(0, f"Writing stage {stage.index + 1} for {runtime.label}")
        ranges = self.calibration.entering(stage, model) if self.calibration else []
        # So the unsplit model is never in memory together with a stage.
        if isinstance(model, _Releasing):
            model.release()
        piece, writer = model.cut(stage), runtime.writer(model.graph.format)
        what = f"Stage {stage.index + 1} could not be written for {runtime.label}"
        remedy = "Choose another target for it, or move the split."
        with failing_as("conversion_failed", what, remedy, stage.index, (OSError,)):
            exported = writer.export(piece, self.stem, writer, ranges)
        return {
            "files": {path.name: sha256_of(path) for path in (exported.path, *exported.companions)},
            "engine": exported.engine,
            "options": exported.options,
            "notes": list(exported.notes),
            "report": exported.report,
            "runs_frugally": piece.runs_frugally,
        }


def takes_samples(graph: Graph, stage: WiredStage) -> bool:
    writer = runtimes.get(stage.runtime).writer(graph.format)
    return writer.emulated or writer.calibrates(graph, stage.nodes)
