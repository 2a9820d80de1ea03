"""Times stages on another runtime, in turns with the same stages in float32."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from partitioner.execution.bundle.manifest import engines_of, write_manifest
from partitioner.execution.bundle.turns import PipelineInTurns
from partitioner.execution.bundle.writing import write_unverified
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import Task
from partitioner.execution.profiling.places import Needs, Place
from partitioner.execution.profiling.timing import Bundle, Round, time_rounds
from partitioner.execution.workload import Workload
from partitioner.plan import runtimes
from partitioner.plan.plan import Plan
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds, as_dtype, save_arrays
from partitioner.runtime.engines import engine_class

_SECONDS = 1.0


class Race:
    """Against the stages of one plan. `calibration` gives int8 stages their ranges."""

    def __init__(self, work: Workload, exact: Plan, calibration: Feeds) -> None:
        self._work, self._exact = work, _without_transfers(exact)
        self._writing = replace(work, feeds=calibration)
        self.disturbance: str | None = None

    @cached_property
    def _written(self) -> Bundle:
        return write_unverified(self._writing, self._exact)

    def speedups(self, rival: Plan, indices: Sequence[int]) -> dict[int, float]:
        """How many times as fast these stages of the rival are, each where it will run."""
        progress = self._work.progress
        with progress.span(0, 0.3):
            exact = self._written
        with progress.span(0.3, 0.8):
            other = write_unverified(self._writing, _without_transfers(rival))
        found = {}
        with progress.span(0.8, 1):
            feeds = self._crossing if any(indices) else self._work.feeds
            for number, index in enumerate(indices):
                label = runtimes.get(str(rival.stages[index].target)).label
                progress.update(number / len(indices), f"Timing stage {index + 1} on {label}")
                before, after = self._seconds(index, [exact, other], feeds)
                found[index] = before / after
        return found

    def _seconds(self, index: int, bundles: Sequence[Bundle], feeds: Feeds) -> list[float]:
        work, stage = self._work, self._exact.stages[index]
        place, runtime = Place.of(stage.machine), runtimes.get(str(stage.target))
        alone: list[Bundle] = [
            (folder, {**wiring, "stages": [wiring["stages"][index]]}) for folder, wiring in bundles
        ]
        own = {key: feeds[key] for key in alone[0][1]["stages"][0]["inputs"]}
        needed = Needs(work, runtime, False).of([work.model.graph.columns.rows(stage.nodes)])
        groups = [alone] if 2 * needed <= place.room(runtime) else [[each] for each in alone]
        # A stage has the cores of a joined machine to itself.
        rounds = [Round(group, own, _SECONDS, is_threaded=bool(place.name)) for group in groups]
        timed, disturbance = time_rounds(work, place, rounds)
        self.disturbance = self.disturbance or disturbance
        return [float(times.sum()) for each in timed for times in each]

    @cached_property
    def _crossing(self) -> Feeds:
        """What each stage takes, for the batch that is timed."""
        (folder, wiring), work = self._written, self._work
        write_manifest(folder, wiring)
        keys = sorted({key for stage in wiring["stages"] for key in stage["inputs"]})
        path = work.new_folder() / "crossing.npz"
        task = Task(_save_crossing, folder, work.feeds, keys, path, work.model.source.modules)
        call(work.progress, "Running the stages", task.using(*engines_of(wiring)))
        with np.load(path) as stored:
            return {
                key: as_dtype(stored[str(number)], wiring["tensors"][key]["dtype"])
                for number, key in enumerate(keys)
            }


def _save_crossing(
    _: Progress, folder: Path, feeds: Feeds, keys: list[str], path: Path, modules: Sequence[str]
) -> None:
    pipeline, seen = PipelineInTurns(folder, partial(engine_class, modules=modules)), dict(feeds)
    for _index, _batch, values in pipeline.stage_by_stage([feeds]):
        seen |= {key: np.array(values[key]) for key in keys if key in values}
    save_arrays(path, {str(number): seen[key] for number, key in enumerate(keys)})


def _without_transfers(plan: Plan) -> Plan:
    return Plan(tuple(stage.sending(None) for stage in plan.stages))
