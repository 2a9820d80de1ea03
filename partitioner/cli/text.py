"""Results as text for a terminal."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from partitioner.graph.examples import show_shape
from partitioner.wording import plural


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    cells = [list(map(str, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in cells
    )


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


def graph_text(graph: dict[str, Any]) -> str:
    rows = [
        (
            node["id"],
            node["op"],
            " ".join(show_shape(t["shape"]) for t in node["outputs"] if t["kind"] == "value"),
            f"{node['params']:,}",
            f"{node['flops']:,}",
            _field_text(node["receptive_field"]),
        )
        for node in graph["nodes"]
    ]
    lines = [
        table(("Node", "Op", "Output", "Parameters", "FLOPs", "Receptive field"), rows),
        "",
        f"{graph['name']}: {len(rows)} nodes, {graph['params']:,} parameters, "
        f"{graph['flops']:,} FLOPs a sample (estimated)",
    ]
    for side in ("inputs", "outputs"):
        ports = (f"{p['name']} {show_shape(p['shape'])} {p['dtype']}" for p in graph[side])
        lines.append(f"{side.capitalize()}: {', '.join(ports)}")
    lines += [f"Repair: {repair}" for repair in graph["repairs"]]
    lines += [f"Note: {note}" for note in graph["notes"]]
    lines += [f"Needed: --input-shape {name}=..." for name in graph["shapes_needed"]]
    lines += [f"Cannot run: {blocker['detail']}" for blocker in graph["blockers"]]
    return "\n".join(lines)


def _field_text(field: dict[str, Any] | None) -> str:
    if field is None:
        return ""
    size, stride, padding = (
        "x".join("?" if value is None else str(value) for value in field[key])
        for key in ("size", "stride", "padding")
    )
    return f"{size}, stride {stride}, padding {padding} {field['conflict'] or ''}"


def plan_text(report: dict[str, Any]) -> str:
    estimate = report["estimate"]
    rows = [
        (
            number,
            stage.get("custom", {}).get("name", stage["target"]),
            len(stage["nodes"]),
            stage["nodes"][-1],
            f"{cost['time_ms'] or 0:.3g}",
            megabytes(cost["memory_bytes"]),
        )
        for number, (stage, cost) in enumerate(
            zip(report["stages"], estimate["stages"], strict=True), 1
        )
    ]
    lines = [table(("Stage", "Target", "Nodes", "Last node", "Time ms", "Memory"), rows), ""]
    if estimate["throughput"]:
        lines.append(
            f"{estimate['throughput']:,.1f} samples/s, {estimate['latency_ms']:.3g} ms "
            f"({estimate['basis']})."
        )
    if "proven_optimal" in report:
        lines.append(
            ("Proven" if report["proven_optimal"] else "Not proven")
            + " optimal under the cost model."
        )
    curve = [f"{p['stages']}: {p['throughput'] or 0:,.0f}" for p in report.get("curve", ())]
    lines += [f"Samples/s by stage count: {', '.join(curve)}"] if curve else []
    lines += [
        f"{trial['basis'].capitalize()}, cut after {trial['cuts']}: "
        f"{trial['throughput']:,.1f} samples/s" + " (kept)" * trial["kept"]
        for trial in report.get("measured", ())
    ]
    lines += [
        f"Left behind, as {g['reason']}: {', '.join(g['nodes'])}"
        for g in report.get("left_on_fallback", ())
    ]
    return "\n".join([*lines, *report.get("advice", ())])


def profile_text(result: dict[str, Any]) -> str:
    able = [target for target in result["targets"] if not target["failure"]]
    columns = [
        (f"{t['target']} {key[:-3]} ms", t[key])
        for t in able
        for key in ("forward_ms", "backward_ms")
        if t[key]
    ]
    rows = [
        (node, *(f"{times[n]:.4f}" for _, times in columns))
        for n, node in enumerate(result["nodes"])
    ]
    totals = (
        f"{t['target']}: {t['failure'] or format(t['total_ms'], '.3g') + ' ms'}"
        for t in result["targets"]
    )
    return "\n".join(
        (
            table(("Node", *(name for name, _ in columns)), rows),
            "",
            result["basis"].capitalize(),
            *totals,
        )
    )


def manifest_text(manifest: dict[str, Any]) -> str:
    rows = [
        (s["file"], s["target"], len(s["nodes"]), megabytes(s["bytes"]), ", ".join(s["outputs"]))
        for s in manifest["stages"]
    ]
    check = manifest["verification"]
    return (
        f"{table(('File', 'Target', 'Nodes', 'Size', 'Gives'), rows)}\n\n"
        f"{check['summary']}{_accuracy_text(check['accuracy'])}"
    ) + "".join(_report_text(n, s["report"]) for n, s in enumerate(manifest["stages"], 1))


def _report_text(number: int, report: dict[str, Any] | None) -> str:
    if report is None:
        return ""
    left = ", ".join(operator["op"] for operator in report["cpu_operators"]) or "nothing"
    return (
        f"\nStage {number} on {report['hardware']}: {report['time_ms']:.3g} ms "
        f"({report['basis']}), "
        f"{report['sram_bytes']:,} bytes of SRAM and {report['flash_bytes']:,} of flash. "
        f"On the CPU: {left}."
    )


def _accuracy_text(accuracy: dict[str, Any] | None) -> str:
    if accuracy is None:
        return ""
    text = (
        f" The top answer agrees on {accuracy['agreement']:.1%} of {accuracy['samples']} samples."
    )
    if accuracy["unsplit"] is None:
        return text
    return f"{text} Accuracy goes from {accuracy['unsplit']:.1%} to {accuracy['split']:.1%}."


def outputs_text(result: dict[str, Any]) -> str:
    rows = [(o["name"], show_shape(o["shape"]), o["dtype"]) for o in result["outputs"]]
    return table(("Output", "Shape", "Type"), rows)


def benchmark_text(result: dict[str, Any]) -> str:
    stages = [
        (
            number,
            stage["target"],
            ",".join(map(str, stage["cores"])),
            *(f"{stage[key]:.2f}" for key in ("compute_ms", "transfer_ms", "waiting_ms")),
            megabytes(stage["peak_memory_bytes"]),
        )
        for number, stage in enumerate(result["stages"], 1)
    ]
    totals = [
        (
            run.get("label", f"the pipeline ({result['basis']})"),
            f"{run['throughput']:,.1f}",
            *(f"{run['latency_ms'][key]:.2f}" for key in ("p50", "p95", "p99")),
        )
        for run in (result, *result["baselines"])
    ]
    stage_header = ("Stage", "Target", "Cores", "Compute ms", "Transfer ms", "Waiting ms", "Peak")
    return "\n\n".join(
        (
            result["summary"],
            *(
                f"Batches of {p['batch_size']}, {p['name']}: {p['throughput']:,.1f} samples/s"
                for p in result["sweep"]
            ),
            table(stage_header, stages),
            table(("Measured", "Samples/s", "p50 ms", "p95 ms", "p99 ms"), totals),
        )
    )


def training_text(result: dict[str, Any]) -> str:
    history = result["history"]
    epochs = [
        (number, *(f"{value:.4g}" for value in row))
        for number, row in enumerate(zip(*history.values(), strict=True), 1)
    ]
    stages = [
        (
            stage["stage"] + 1,
            stage["replica"] + 1,
            stage["target"],
            *(f"{stage[key]:.2f}" for key in ("busy_ms", "waiting_ms")),
            megabytes(stage["peak_memory_bytes"]),
            f"saved about {megabytes(price['estimated_saved_bytes'])}, "
            f"cost {price['measured_extra_ms']:.2f} ms a step"
            if (price := stage["recomputation"])
            else "",
        )
        for stage in result["stages"]
    ]
    header = ("Stage", "Replica", "Target", "Busy ms", "Waiting ms", "Peak", "Recomputation")
    rate = f"{result['samples_per_second'] or 0:,.1f} samples/s ({result['basis']})"
    pace = f"{rate} in {plural(result['micro_batches'], 'micro-batch')}. {result['summary']}"
    return "\n\n".join((table(("Epoch", *history), epochs), table(header, stages), pace))


def federation_text(result: dict[str, Any]) -> str:
    history, seconds = result["history"], result["round_seconds"]
    rounds = [
        (number, *("" if value is None else f"{value:.4g}" for value in row))
        for number, row in enumerate(zip(*history.values(), strict=True), 1)
    ]
    pace = (
        f"Set-up took {result['setup_seconds']:.1f} s, and a round {seconds['mean']:.2f} s "
        f"± {seconds['standard_deviation']:.2f} ({result['basis']})."
    )
    return f"{table(('Round', *history), rounds)}\n\n{result['summary']} {pace}"


def slicing_text(result: dict[str, Any]) -> str:
    return (
        f"'{result['node']}' is now {', '.join(result['parts'])}. The outputs match the original's "
        f"within {result['verification']['relative_error']:.1e} of their scale."
    )


def of_command(name: str) -> Callable[[Any], str]:
    """A command without a text of its own shows its JSON."""
    texts: dict[str, Callable[[Any], str]] = {
        "inspect": graph_text,
        "plan": plan_text,
        "profile": profile_text,
        "split": manifest_text,
        "bench": benchmark_text,
        "train": training_text,
        "federate": federation_text,
        "slice": slicing_text,
    }
    return texts.get(name, lambda result: json.dumps(result, indent=2))
