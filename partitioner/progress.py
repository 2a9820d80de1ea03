"""How long work reports what it is doing, and learns that it should stop."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict


class Notice(TypedDict):
    message: str


class ProgressUpdate(Notice):
    progress: float


class NewText(TypedDict):
    """The next piece of a reply."""

    text: str


class ThroughputMetric(TypedDict):
    """One round of a benchmark. `series` names the contender."""

    series: str
    round: int
    throughput: float
    streams: NotRequired[int]  # of a model that generates


class FirstFigure(Notice):
    """A benchmark's pipeline alone, for one round, before any baseline is prepared."""

    basis: Literal["measured", "emulated"]
    throughput: float
    latency_ms: float
    warning: str | None
    streams: NotRequired[int]  # of a model that generates


class TrainingMetric(TypedDict):
    """A figure that is not finite is stored as null. Only steps have `samples_per_second`."""

    series: Literal["step", "epoch"]
    epoch: float
    values: dict[str, float | None]
    samples_per_second: NotRequired[float]


class RoundMetric(TypedDict):
    series: Literal["round"]
    round: int
    values: dict[str, float | None]


class DivisionMetric(TypedDict):
    """How many samples each federated client holds, in all and of each class."""

    series: Literal["division"]
    sizes: list[int]
    by_class: list[list[int]] | None


Metric = ThroughputMetric | TrainingMetric | RoundMetric | DivisionMetric


class Progress:
    """Ignores everything. Subclasses override `emit`, `check` and `exclusive_cores`."""

    def __init__(self) -> None:
        self._start, self._width = 0.0, 1.0

    def emit(self, kind: str, data: dict[str, Any]) -> None:
        """Receive one event: `progress`, `notice`, `figure`, `metric` or `text`. Ignore others."""

    def check(self) -> None:
        """Called several times a second while children work. Raise to stop them."""

    def exclusive_cores(self) -> AbstractContextManager[object]:
        """Held while something is timed, so that a host can keep other work away."""
        return nullcontext()

    def update(self, fraction: float, message: str) -> None:
        overall = self._start + self._width * min(max(fraction, 0.0), 1.0)
        self.emit("progress", {"progress": round(overall, 4), "message": message})

    def notice(self, message: str) -> None:
        self.emit("notice", {"message": message})

    def figure(self, first: FirstFigure) -> None:
        self.emit("figure", dict(first))

    def metric(self, **values: Any) -> None:
        """`values` are the keys of one `Metric`."""
        self.emit("metric", values)

    def part(self, number: int, count: int) -> AbstractContextManager[None]:
        """The span of one of `count` equal parts."""
        return self.span(number / count, (number + 1) / count)

    @contextmanager
    def span(self, start: float, end: float) -> Iterator[None]:
        """Map the fractions reported inside the block onto `start` to `end`."""
        outer = self._start, self._width
        self._start, self._width = outer[0] + outer[1] * start, outer[1] * (end - start)
        try:
            yield
        finally:
            self._start, self._width = outer
