"""Gets stages' files and the unsplit model's tensors. Only what the cache lacks is made."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, cast

from partitioner.errors import StagecutError
from partitioner.execution.bundle.coding import add_codings
from partitioner.execution.bundle.conversions import Calibration, Conversion, Written, takes_samples
from partitioner.execution.bundle.decoding.script import Recording
from partitioner.execution.bundle.errands import Errand, room_for_children, run_errands
from partitioner.execution.bundle.manifest import Reused, StageEntry
from partitioner.execution.bundle.recalling import Recall, glimpse
from partitioner.execution.bundle.reference import Reference
from partitioner.execution.bundle.trials import Trial
from partitioner.execution.model import Model
from partitioner.execution.reuse import digests, store
from partitioner.execution.reuse.shelf import Shelf
from partitioner.execution.reuse.upkeep import CALIBRATED, STAGE
from partitioner.files import link_or_copy
from partitioner.graph.graph import Graph
from partitioner.graph.traits import TRACEABLE
from partitioner.plan import runtimes
from partitioner.plan.machine import THIS_MACHINE, MachineDict
from partitioner.plan.wiring import WiredStage
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds
from partitioner.targets.exported import Exported

# In its own format, a larger model is cut about as fast as its stages would be copied.
_MOST_COPIED_BYTES = 512 * 1024**2

# The folder for each stage.
Places = Mapping[WiredStage, Path]


class Cut(TypedDict):
    """Each stage's entry and notes. `reference` is what the trials ran, and `frugal` names the
    files that may be verified with that option."""

    entries: list[StageEntry]
    notes: list[list[str]]
    reference: str
    frugal: list[str]
    recording: Recording | None
    reused: Reused


def cut_stages(
    model: Model,
    places: Places,
    trials: Sequence[Trial],
    calibration: Feeds,
    progress: Progress,
) -> Cut:
    """Stages that are only to be tried, and for each trial what the unsplit model gives.

    The files may be links into the cache, and must not be changed.
    """
    return cut_with(model, places, Reference(trials), calibration, progress, may_link=True)


def cut_with(
    model: Model,
    places: Places,
    reference: Reference,
    calibration: Feeds,
    progress: Progress,
    may_link: bool,
) -> Cut:
    with _cutter(model, calibration, progress, may_link) as cutter:
        recall = Recall(model.graph, reference, cutter.shelf, cutter.scratch, progress)
        cutter.errands += recall.errands
        order = cutter.order(places, is_tried=bool(reference.trials or reference.script))
        if message := reuse_message(reused := order.reused(recall.is_reused)):
            progress.update(0, message)
        cutter.run()
        trials, script = [*reference.trials], reference.script
        if script and (recording := recall.recorded["recording"]) and recording["generation"]:
            trials.insert(0, script.plain_trial(recording))
        return Cut(**_gathered(model.graph, order, trials), **recall.recorded, reused=reused)


def cut_each(
    model: Model, plans: Sequence[Places], calibration: Feeds, progress: Progress
) -> list[list[StageEntry] | StagecutError]:
    """As `cut_stages` without trials, side by side. A plan that fails stops no other."""
    with _cutter(model, calibration, progress, may_link=True) as cutter:
        orders = [cutter.order(places, is_tried=False, may_fail=True) for places in plans]
        if not cutter.errands:
            progress.update(0, "Reusing stages that were converted before")
        cutter.run()
        return [order.failure() or _gathered(model.graph, order, [])["entries"] for order in orders]


def reuse_message(reused: Reused) -> str | None:
    numbers = ", ".join(str(index + 1) for index in reused["stages"])
    parts = [f"stages {numbers}" if "," in numbers else f"stage {numbers}"] if numbers else []
    parts += ["the unsplit model's results"] if reused["reference"] else []
    return f"From the cache: {' and '.join(parts)}" if parts else None


@dataclass
class _File:
    """One stage's file, on its way to `stem`. `copies` wait for the same conversion."""

    stage: WiredStage
    stem: Path
    written: Written | None = None
    failure: StagecutError | None = None
    is_reused: bool = False
    copies: list["_File"] = field(default_factory=list)


@dataclass
class _Order:
    """One plan's files, and a batch of the tensors that its codings must suit."""

    files: list[_File]
    glimpsed: Trial
    errors: list[StagecutError] = field(default_factory=list)

    def failure(self) -> StagecutError | None:
        return next(filter(None, (*self.errors, *(file.failure for file in self.files))), None)

    def reused(self, has_reference: bool) -> Reused:
        # A stage that draws random numbers has a twin, which comes after all the stages.
        first = {file.stage.index: file.is_reused for file in reversed(self.files)}
        return {"stages": sorted(filter(first.__getitem__, first)), "reference": has_reference}


@contextmanager
def _cutter(
    model: Model, calibration: Feeds, progress: Progress, may_link: bool
) -> Iterator["_Cutter"]:
    with (
        Shelf(model.source, progress) as shelf,
        tempfile.TemporaryDirectory(prefix="stagecut-") as scratch,
    ):
        yield _Cutter(model, Calibration(calibration), progress, may_link, shelf, Path(scratch))


@dataclass
class _Cutter:
    model: Model
    calibration: Calibration
    progress: Progress
    may_link: bool
    shelf: Shelf
    scratch: Path
    errands: list[Errand] = field(default_factory=list)
    converting: dict[tuple[str, str], _File] = field(default_factory=dict)

    def order(self, places: Places, is_tried: bool, may_fail: bool = False) -> _Order:
        graph = self.model.graph
        ranged = {key for stage in places if takes_samples(graph, stage) for key in stage.inputs}
        # Without trials, the one batch shows which tensors bear their coding.
        coded = (key for stage in places for key in stage.codings if key in ranged or not is_tried)
        path = Path(tempfile.mkdtemp(dir=self.scratch)) / "coded.npz"
        order = _Order([], Trial(self.calibration.feeds, path, tuple(dict.fromkeys(coded))))
        for errand in glimpse(order.glimpsed, self.shelf, self.progress):
            self.errands.append(errand._replace(fail=order.errors.append if may_fail else None))
        for stage, folder in places.items():
            order.files.append(file := _File(stage, folder / f"stage_{stage.index + 1}"))
            self._fetch(file, may_fail)
        return order

    def run(self) -> None:
        graph = self.model.graph
        stages = (file.stage for file in self.converting.values())
        is_slow = TRACEABLE in graph.traits.pieces or any(_converts(graph, s) for s in stages)
        if self.errands:
            children = room_for_children(graph) if is_slow else 1
            run_errands(self.model, self.errands, children, self.progress)

    def _fetch(self, file: _File, may_fail: bool) -> None:
        graph, stage = self.model.graph, file.stage
        calibration = self.calibration if takes_samples(graph, stage) else None
        samples = calibration and calibration.feeds
        writer = runtimes.get(stage.runtime).writer(graph.format)
        kind = STAGE if samples is None else CALIBRATED
        wiring = stage.nodes, stage.inputs, stage.outputs
        key = digests.of_value((writer.name, writer.precision, wiring, samples))
        is_kept = _is_worth_keeping(graph, stage)
        # Files that name one another suit only the name that they were written under.
        if is_kept and any(self._take(file, kind, each) for each in (key, (key, file.stem.name))):
            return
        if first := self.converting.get((key, file.stem.name)):
            first.copies.append(file)
            return
        self.converting[key, file.stem.name] = file
        self.calibration.tensors += stage.inputs if calibration else ()

        def finish(written: Written, imported: list[str]) -> None:
            paths = {name: file.stem.with_name(name) for name in written["files"]}
            for each in (file, *file.copies):
                each.written = written
            for copy in file.copies:
                for name, path in paths.items():
                    link_or_copy(path, copy.stem.with_name(name))
            if is_kept:
                own = key if len(paths) == 1 else (key, file.stem.name)
                facts = {"stem": file.stem.name, "written": written}
                self.shelf.keep(kind, own, facts, paths, imported, self.may_link, written["files"])

        fail = partial(_fail, file) if may_fail else None
        self.errands.append(Errand(Conversion(stage, file.stem, calibration), finish, fail))

    def _take(self, file: _File, kind: str, key: object) -> bool:
        if not (entry := self.shelf.find(kind, key)):
            return False
        places = {
            name: file.stem.with_name(name.replace(entry.facts["stem"], file.stem.name, 1))
            for name in entry.files
        }
        if entry.take(places, self.may_link, self.progress):
            renamed = {places[name].name: digest for name, digest in entry.files.items()}
            file.written = cast(Written, {**entry.facts["written"], "files": renamed})
            file.is_reused = True
        return file.is_reused


def _fail(file: _File, error: StagecutError) -> None:
    label = runtimes.get(file.stage.runtime).label
    for each in (file, *file.copies):
        own = runtimes.get(each.stage.runtime).label
        detail = error.detail.replace(f"for {label}:", f"for {own}:", 1)
        each.failure = StagecutError(error.code, detail, error.data)


def _converts(graph: Graph, stage: WiredStage) -> bool:
    return runtimes.get(stage.runtime).writer(graph.format).name != graph.traits.default_target


def _is_worth_keeping(graph: Graph, stage: WiredStage) -> bool:
    size = runtimes.get(stage.runtime).weight_bytes(graph, map(graph.node, stage.nodes))
    is_small = sum(node.weight_bytes for node in graph.nodes) <= _MOST_COPIED_BYTES
    return (is_small or _converts(graph, stage)) and store.may_hold(size)


class _Gathered(TypedDict):
    entries: list[StageEntry]
    notes: list[list[str]]
    frugal: list[str]


def _gathered(graph: Graph, order: _Order, trials: Sequence[Trial]) -> _Gathered:
    def samples(key: str) -> Iterator[Any]:
        filled = (t for t in (order.glimpsed, *trials) if key in t.tensors and t.path.exists())
        return (trial.expected(key) for trial in filled)

    gathered = _Gathered(entries=[], notes=[], frugal=[])
    for file in order.files:
        stage, written, runtime = file.stage, file.written, runtimes.get(file.stage.runtime)
        assert written is not None
        path, *companions = map(file.stem.with_name, written["files"])
        options, notes = dict(written["options"]), tuple(written["notes"])
        exported = Exported(
            path, written["engine"], options, notes, tuple(companions), written["report"]
        )
        if runtime.writer(graph.format) is not runtime:
            exported = runtime.export(exported, runtime)
        gathered["notes"].append([f"Stage {stage.index + 1}: {note}" for note in exported.notes])
        gathered["entries"].append(entry := _describe(stage, exported, written["files"]))
        add_codings(entry, graph, stage, samples)
        is_as_written = exported.engine == written["engine"] and runtime.precision == "float32"
        if written["runs_frugally"] and is_as_written:
            gathered["frugal"].append(path.name)
    return gathered


def _describe(stage: WiredStage, exported: Exported, sha256: Mapping[str, str]) -> StageEntry:
    machine = cast(MachineDict, asdict(stage.machine))
    return {
        "target": stage.runtime,
        "file": exported.path.name,
        "bytes": sum(path.stat().st_size for path in (exported.path, *exported.companions)),
        "sha256": sha256[exported.path.name],
        "companions": {path.name: sha256[path.name] for path in exported.companions},
        "report": exported.report,
        "engine": exported.engine,
        "options": exported.options,
        "inputs": list(stage.inputs),
        "outputs": list(stage.outputs),
        "halved": [],
        "custom": None if stage.machine == THIS_MACHINE else machine,
        "nodes": list(stage.nodes),
    }
