"""The results of training as text for a terminal."""

from collections.abc import Iterator, Mapping, Sequence

from partitioner.cli.tables import megabytes, milliseconds, sentences, table
from partitioner.operations import federate, train
from partitioner.training.report import TrainedStage, figure_name, figure_text
from partitioner.wording import plural

_ROUND_COLUMNS = {"examples": "Samples", "bytes_up": "Bytes up", "bytes_down": "Bytes down"}
# They have a column only if it has happened.
_MISHAPS = {"dropped": "Dropped out", "non_finite": "Not finite"}


def _history(
    counter: str, history: Mapping[str, Sequence[float | None]], names: Mapping[str, str]
) -> Iterator[str]:
    columns = [
        ["" if value is None else figure_text(key, value) for value in history[key]]
        for key in names
    ]
    rows = [(number, *row) for number, row in enumerate(zip(*columns, strict=True), 1)]
    return table((counter, *(name[:1].upper() + name[1:] for name in names.values())), rows)


def _recomputation(stage: TrainedStage) -> str:
    if not (price := stage["recomputation"]):
        return ""
    saved = megabytes(price["estimated_saved_bytes"])
    return f"saved about {saved}, cost {price['measured_extra_ms']:.2f} ms a step"


def _stages(stages: Sequence[TrainedStage]) -> Iterator[str]:
    columns: dict[str, list[object]] = {"Stage": [stage["stage"] + 1 for stage in stages]}
    if any(stage["replica"] for stage in stages):
        columns["Replica"] = [stage["replica"] + 1 for stage in stages]
    columns["Target"] = [stage["target"] for stage in stages]
    columns["Busy ms"] = [*milliseconds(*(stage["busy_ms"] for stage in stages))]
    columns["Waiting ms"] = [*milliseconds(*(stage["waiting_ms"] for stage in stages))]
    columns["Peak memory"] = [megabytes(stage["peak_memory_bytes"]) for stage in stages]
    if any(stage["recomputation"] for stage in stages):
        columns["Recomputation"] = [*map(_recomputation, stages)]
    return table(list(columns), zip(*columns.values(), strict=True))


def training_lines(result: train.Result) -> Iterator[str]:
    history = result["history"]
    yield from _history("Epoch", history, {key: figure_name(key) for key in history})
    parts = plural(result["micro_batches"], "micro-batch")
    yield f"A step takes {plural(result['batch_size'], 'sample')}, in {parts}:"
    yield from _stages(result["stages"])
    yield from sentences(result["summary"])
    yield f"It trained on {result['samples_per_second'] or 0:,.1f} samples/s ({result['basis']})."


def federation_lines(result: federate.Result) -> Iterator[str]:
    history, seconds = result["history"], result["round_seconds"]
    labels = _ROUND_COLUMNS | _MISHAPS
    shown = (key for key in history if key not in _MISHAPS or any(history[key]))
    names = {key: labels.get(key, figure_name(key, "test")) for key in shown}
    yield from _history("Round", history, names)
    yield result["summary"]
    yield (
        f"Set-up took {result['setup_seconds']:.1f} s, and a round "
        f"{seconds['mean']:.2f} s ± {seconds['standard_deviation']:.2f} ({result['basis']})."
    )
