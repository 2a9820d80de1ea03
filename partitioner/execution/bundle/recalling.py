"""Takes what the unsplit model gives from the cache, or has it recorded and keeps it."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from partitioner.execution.bundle.errands import Errand
from partitioner.execution.bundle.reference import Glimpse, Recorded, Reference, exam_digest
from partitioner.execution.bundle.trials import Trial
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import Task
from partitioner.execution.reuse.shelf import Shelf
from partitioner.execution.reuse.upkeep import REFERENCE
from partitioner.graph.graph import Graph
from partitioner.plan.profiles import own_processor
from partitioner.progress import Progress

_ANSWERS, _OF_SCRIPT = "answers.npy", "script_"


class Recall:
    """`recorded` is there at once if `is_reused`, and else when the `errands` are done."""

    def __init__(
        self, graph: Graph, wanted: Reference, shelf: Shelf, scratch: Path, progress: Progress
    ) -> None:
        self._wanted, self._shelf, self._progress = wanted, shelf, progress
        self.recorded = Recorded(reference="", recording=None)
        self.errands: list[Errand] = []
        self.is_reused = False
        trials, script = wanted.trials, wanted.script
        if not (trials or script):
            return
        exam = wanted.exam and call(progress, "Reading samples", Task(exam_digest, wanted.exam[0]))
        # All the trials together, as a model with state gives each what the earlier ones left.
        series = [(trial.feeds, trial.optional, trial.carries) for trial in trials]
        self._untouched_key = _arithmetic(), series, exam, wanted.exam and wanted.exam[1]
        # Asking for a tensor may undo a fusion, so each is kept with those that were asked for.
        asked = [trial.tensors for trial in trials], script and replace(script, folder=Path())
        self._key = self._untouched_key, asked, script and wanted.are_stand_ins
        if (entry := shelf.find(REFERENCE, self._key)) and entry.take(
            {name: self._place(name) for name in entry.files}, True, progress
        ):
            self.recorded, self.is_reused = entry.facts, True
            return
        if not (script or any(node.attrs.get("stateful") for node in graph.nodes)):
            self._wanted = self._with_untouched(scratch / "untouched")
        self.errands.append(Errand(self._wanted, self._finish))

    def _with_untouched(self, folder: Path) -> Reference:
        folder.mkdir()
        wanted = replace(self._wanted, untouched=folder)
        if entry := self._shelf.find(REFERENCE, self._untouched_key):
            places = {n: self._place(n) if n == _ANSWERS else folder / n for n in entry.files}
            if entry.take(places, True, self._progress):
                return replace(wanted, known=entry.facts)
        return wanted

    def _finish(self, recorded: Recorded, imported: list[str]) -> None:
        self.recorded, wanted = recorded, self._wanted
        answers = {_ANSWERS: wanted.exam[2]} if wanted.exam else {}
        files = {str(n): t.path for n, t in enumerate(wanted.trials) if t.path.exists()} | answers
        if wanted.script:
            files |= {_OF_SCRIPT + path.name: path for path in wanted.script.folder.iterdir()}
        self._shelf.keep(REFERENCE, self._key, recorded, files, imported, may_link=True)
        if wanted.untouched and not wanted.known:
            files = {path.name: path for path in wanted.untouched.iterdir()} | answers
            key, words = self._untouched_key, recorded["reference"]
            self._shelf.keep(REFERENCE, key, words, files, imported, may_link=True)

    def _place(self, name: str) -> Path:
        wanted = self._wanted
        if wanted.exam and name == _ANSWERS:
            return wanted.exam[2]
        if wanted.script and name.startswith(_OF_SCRIPT):
            return wanted.script.folder / name.removeprefix(_OF_SCRIPT)
        return wanted.trials[int(name)].path


def glimpse(trial: Trial, shelf: Shelf, progress: Progress) -> list[Errand]:
    """What is left to do to fill the file of a trial that nothing is compared with."""
    key, files = ("glimpse", trial.feeds, trial.tensors), {"tensors": trial.path}
    if not trial.tensors or ((e := shelf.find(REFERENCE, key)) and e.take(files, True, progress)):
        return []

    def finish(_: None, imported: list[str]) -> None:
        shelf.keep(REFERENCE, key, None, files, imported, may_link=True)

    return [Errand(Glimpse(trial), finish)]


def _arithmetic() -> tuple[str, Mapping[str, str]]:
    """Kernels round otherwise on another processor, and quantised models make steps of that."""
    names = sorted(name for name in os.environ if name.startswith(("TF_", "ONEDNN_", "XLA_")))
    return own_processor(), {name: os.environ[name] for name in names if "LOG" not in name}
