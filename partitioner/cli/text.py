"""Results as text for a terminal."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from partitioner.cli.bench_text import benchmark_lines
from partitioner.cli.cuts_text import comparison_lines
from partitioner.cli.hints import after_split
from partitioner.cli.inspecting import inspection_lines
from partitioner.cli.plan_text import plan_lines
from partitioner.cli.precision_text import precision_lines
from partitioner.cli.proof_text import kept_by, kept_header, quality_lines
from partitioner.cli.ship_text import shipping_lines
from partitioner.cli.tables import table
from partitioner.cli.train_text import federation_lines, training_lines
from partitioner.cli.transfer_text import crossing_lines, transfer_lines
from partitioner.execution.bundle.accuracy import Accuracy
from partitioner.execution.bundle.manifest import Manifest
from partitioner.graph.examples import show_shape
from partitioner.operations import predict, profile, slice
from partitioner.runtime.answers import ranking_lines
from partitioner.wording import decimal_size, plural


def _profile(result: profile.Result) -> Iterator[str]:
    columns = {
        f"{_profiled(target)} {name} ms": [f"{time:.4f}" for time in times]
        for target in result["targets"]
        for name, times in (("forward", target["forward_ms"]), ("backward", target["backward_ms"]))
        if times
    }
    yield from table(("Node", *columns), zip(result["nodes"], *columns.values(), strict=True))
    yield f"On {result['sample_kind']} samples, {result['basis']}"
    for target in result["targets"]:
        total = target["failure"] or f"{target['total_ms']:.3g} ms"
        if timed := target["timed_segments"]:
            total += f", from {timed} of its {target['segments']} segments"
        if target.get("method") == "whole":
            total += ", far behind the fastest, so timed only whole"
        yield f"{_profiled(target)}: {total}"
    for machine, processor in {t["machine"]: t["processor"] for t in result["targets"]}.items():
        yield f"Measured on {machine or 'this machine'}: {processor}"


def _profiled(target: profile.RuntimeProfile) -> str:
    return target["target"] + (f" on {target['machine']}" if target["machine"] else "")


def _manifest(manifest: Manifest) -> Iterator[str]:
    rows = [
        (s["file"], s["target"], len(s["nodes"]), decimal_size(s["bytes"]), *kept_by(manifest, s))
        for s in manifest["stages"]
    ]
    yield from table(("File", "Target", "Nodes", "Size", *kept_header(manifest)), rows)
    yield from crossing_lines(manifest.get("crossings", ()))
    yield manifest["verification"]["summary"]
    yield from quality_lines(manifest["verification"])
    if accuracy := manifest["verification"]["accuracy"]:
        yield from _accuracy(accuracy)
    yield from transfer_lines(manifest)
    for number, stage in enumerate(manifest["stages"], 1):
        if report := stage["report"]:
            left = ", ".join(operator["op"] for operator in report["cpu_operators"]) or "nothing"
            yield (
                f"Stage {number} on {report['hardware']}: {report['time_ms']:.3g} ms "
                f"({report['basis']}), {report['sram_bytes']:,} bytes of SRAM and "
                f"{report['flash_bytes']:,} of flash. On the CPU: {left}."
            )
    yield from after_split(manifest)


def _accuracy(accuracy: Accuracy) -> Iterator[str]:
    lossy = f", with {', '.join(accuracy['lossy'])}" if accuracy["lossy"] else ""
    count = plural(accuracy["samples"], "sample")
    yield f"The top answer agrees on {accuracy['agreement']:.1%} of {count}{lossy}."
    if accuracy["unsplit"] is not None:
        yield (
            f"Accuracy goes from {accuracy['unsplit']:.1%} to {accuracy['split']:.1%}, on "
            f"{accuracy['basis']}."
        )


def _predictions(result: predict.Result) -> Iterator[str]:
    yield from _answers(result["samples"], result)
    if unsplit := result.get("unsplit"):
        yield f"\nFrom {unsplit['reference']}:"
        yield from _answers(result["samples"], unsplit)
        if (error := unsplit["relative_error"]) is not None:
            yield f"The outputs differ by up to {error:.2g} of their largest value."
    for number, stage in enumerate(result.get("stages", ()), 1):
        yield (
            f"Stage {number} on {stage['target']}: {stage['time_ms']:.3g} ms for "
            f"{plural(stage['batch_size'], 'sample')} (measured, median of {stage['calls']} calls)"
        )


def _answers(names: Sequence[str], answers: predict.Answered) -> Iterator[str]:
    if predictions := answers.get("predictions"):
        ranking = [[(each["label"], each["score"]) for each in best] for best in predictions]
        return ranking_lines(names, ranking, answers.get("accuracy"))
    rows = []
    for output in answers["outputs"]:
        values = (v if isinstance(v, str) else f"{v:.4g}" for v in output["first_values"])
        rows.append(
            (output["name"], show_shape(output["shape"]), output["dtype"], " ".join(values))
        )
    return table(("Output", "Shape", "Type", "First values"), rows)


def _slicing(result: slice.Result) -> Iterator[str]:
    yield (
        f"'{result['node']}' is now {', '.join(result['parts'])}. The outputs match the original's "
        f"within {result['verification']['relative_error']:.2g} of their scale, on "
        f"{result['sample_kind']} samples."
    )


_LINES: dict[str, Callable[[Any], Iterator[str]]] = {
    "inspect": inspection_lines,
    "plan": plan_lines,
    "cuts": comparison_lines,
    "profile": _profile,
    "split": _manifest,
    "run": _predictions,
    "bench": benchmark_lines,
    "train": training_lines,
    "federate": federation_lines,
    "slice": _slicing,
    "ship": shipping_lines,
}


def show(command: str, result: Any) -> str:
    """A command without a text of its own shows its JSON."""
    if command not in _LINES:
        return json.dumps(result, indent=2)
    lines = [*_LINES[command](result)]
    if command in ("plan", "split", "bench") and "precision" in result:
        lines += precision_lines(result["precision"])
    return "\n".join(lines).rstrip("\n")
