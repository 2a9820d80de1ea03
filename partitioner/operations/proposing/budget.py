"""An allowed error, and the samples on which a plan is held to it."""

import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from partitioner.data import samples
from partitioner.data.calibration import Calibration, is_data_set, read_calibration
from partitioner.data.sampling import texts_among
from partitioner.errors import StagecutError
from partitioner.execution.bundle.precision import output_error
from partitioner.execution.bundle.ranges import calibrates
from partitioner.execution.bundle.writing import write_bundle
from partitioner.execution.model import Model
from partitioner.graph.fitting import describe_inputs
from partitioner.plan import runtimes
from partitioner.plan.plan import Plan
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds
from partitioner.runtime.feeding import count_rows, take_rows
from partitioner.wording import plural

# With fewer, half of them would give ranges too poor to be worth judging.
_FEWEST_TO_DIVIDE = 8
# Failures that another runtime or coding need not have.
PLAN_FAULTS = (
    *("conversion_failed", "verification_failed", "stage_failed", "unsupported_on_target"),
    *("out_of_memory", "process_failed"),
)


@dataclass(frozen=True)
class Outcome:
    """A plan that cannot be written, or fails verification, has a `failure` and no error."""

    error: float | None = None
    failure: StagecutError | None = None
    is_within: bool = False


class Budget:
    """Its trials write and verify a bundle as a split does, so the two find the same error."""

    def __init__(
        self, model: Model, max_error: float, progress: Progress, rows: Calibration | None
    ) -> None:
        self.model, self.max_error, self.rows = model, max_error, rows
        self.progress: Progress = _WithoutNotices(progress)
        self._given = [*([rows.judged] if rows else ()), *_own_feeds(model)]
        self._outcomes: dict[Plan, Outcome] = {}

    @property
    def has_samples(self) -> bool:
        return bool(self._given)

    @property
    def calibration(self) -> Feeds:
        return self.rows.feeds if self.rows else self._batches()[0]

    def _batches(self) -> Sequence[Feeds]:
        graph = self.model.graph
        return self._given or [samples.generate(graph, size, seed=size) for size in (2, 1)]

    def measure(self, plan: Plan) -> Outcome:
        if plan not in self._outcomes:
            self._outcomes[plan] = self._try(plan)
        return self._outcomes[plan]

    def _try(self, plan: Plan) -> Outcome:
        with tempfile.TemporaryDirectory(prefix="stagecut-") as folder:
            try:
                manifest = write_bundle(
                    self.model,
                    plan,
                    Path(folder),
                    self.progress,
                    calibration=self.calibration,
                    verify_on=self._batches(),
                    kind="given" if self._given else "generated",
                )
            except StagecutError as error:
                if error.code not in PLAN_FAULTS:
                    raise
                return Outcome(failure=error)
        found = output_error(manifest["verification"])
        return Outcome(found, is_within=found <= self.max_error)

    def basis(self, plan: Plan) -> str:
        """On what this plan's error is measured."""
        graph, own = self.model.graph, self.model.samples
        if graph.decoder and own and own.passage:
            return "the given text"
        if graph.decoder and not own:
            return "a sample text" if self.model.tokenizer else "generated tokens"
        if not self._given:
            return "generated inputs"
        count = count_rows(describe_inputs(graph), self._given[0])
        if not calibrates(graph, plan):
            return "the samples"
        if self.rows:
            return f"the samples, with {count:,} that did not calibrate"
        return f"the {plural(count, 'sample')} that also calibrated"


def rows_apart(model: Model, progress: Progress) -> Calibration | None:
    """Samples to take int8 ranges from, and others to judge them on, if there are enough."""
    graph, own = model.graph, model.samples
    if not (own and graph.samples) or graph.decoder:
        return None
    ports = describe_inputs(graph)
    count = count_rows(ports, own.feeds)
    is_table = is_data_set(own.origin) and not texts_among(own.origin, model)
    # A split divides labelled data of any size, so that its accuracy is on other rows.
    if is_table and count >= (2 if graph.samples["labelled"] else _FEWEST_TO_DIVIDE):
        return read_calibration(own.origin, graph, _WithoutNotices(progress))
    if count < _FEWEST_TO_DIVIDE or graph.fixed_batch:
        return None
    first, second = (take_rows(ports, own.feeds, range(start, count, 2)) for start in (0, 1))
    return Calibration(first, second, None)


def is_lossy(plan: Plan) -> bool:
    precisions = (runtimes.get(str(stage.target)).precision for stage in plan.stages)
    return any(each != "float32" for each in precisions) or any(s.transfer for s in plan.stages)


def _own_feeds(model: Model) -> list[Feeds]:
    return [model.samples.feeds] if model.samples else []


class _WithoutNotices(Progress):
    """A trial's notes are about stages that may not be kept."""

    def __init__(self, outer: Progress) -> None:
        super().__init__()
        self._outer = outer

    def emit(self, kind: str, data: dict[str, Any]) -> None:
        if kind == "progress":
            self._outer.update(data["progress"], data["message"])

    def check(self) -> None:
        self._outer.check()

    def exclusive_cores(self) -> AbstractContextManager[object]:
        return self._outer.exclusive_cores()
