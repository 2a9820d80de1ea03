"""What was done with `--max-error`, as text."""

from collections.abc import Iterator

from partitioner.execution.bundle.precision import PrecisionChoice


def precision_lines(choice: PrecisionChoice) -> Iterator[str]:
    yield ""
    yield choice["summary"]
    if choice["trials"]:
        for number, stage in enumerate(choice["stages"], 1):
            yield f"Stage {number} is on {stage['target']}. {stage['reason']}"
    for trial in choice["trials"]:
        cuts = f", cut after {', '.join(trial['cuts'])}" if trial["cuts"] else ""
        error = "" if trial["error"] is None else f" The error is {trial['error']:.2g}."
        verb = "Kept" if trial["kept"] else "Tried"
        yield f"{verb} {' + '.join(trial['targets'])}{cuts}.{error} {trial['reason']}"
    yield from choice["notes"]
