"""A benchmark's result as text for a terminal."""

from collections.abc import Iterator

from partitioner.cli.tables import megabytes, milliseconds, sentences, table
from partitioner.execution.benchmark.driver import Measurements
from partitioner.execution.benchmark.predicted import BenchmarkStage
from partitioner.execution.benchmark.rivals import FASTEST
from partitioner.operations.benchmark import Generated, Result
from partitioner.wording import plural


def benchmark_lines(result: Result) -> Iterator[str]:
    load = result.get("generation")
    yield from _generating(result, load) if load else _calling(result)
    yield from _machines(result["stages"])
    for skipped in result["skipped_baselines"]:
        yield f"Skipped {skipped['label']}. {skipped['reason']}"


def _summary(result: Result, addition: str) -> Iterator[str]:
    """A sentence on each line. The warning ends the summary, and gets a paragraph of its own."""
    warning = result["warning"] or ""
    yield from sentences(result["summary"].removesuffix(warning).rstrip())
    yield f"{addition}\n"
    if warning:
        yield f"{warning}\n"


def _runs(result: Result) -> Iterator[tuple[str, Measurements]]:
    yield f"the pipeline ({result['basis']})", result
    fastest = next(
        (b.get("same_as", FASTEST) for b in result["baselines"] if b["name"] == FASTEST), None
    )
    for baseline in result["baselines"]:
        notes = ["the fastest"] if baseline["name"] == fastest else []
        if "measured_at" in baseline:
            notes.append(f"measured on {baseline['measured_at'][:10]}")
        if "same_as" not in baseline:
            yield baseline["label"] + (f" ({', '.join(notes)})" if notes else ""), baseline


def _steadiness(run: Measurements) -> tuple[str, str]:
    lost = f"{run['interference']['share']:.0%}" if "interference" in run else "-"
    return f"{run['spread']:.0%}", lost


def _place(number: int, stage: BenchmarkStage) -> tuple[object, ...]:
    where = f" on {stage['machine']}" if "machine" in stage else ""
    return number, stage["target"], ",".join(map(str, stage["cores"])) + where


def _machines(stages: list[BenchmarkStage]) -> Iterator[str]:
    rows = []
    for number, stage in enumerate(stages, 1):
        if own := stage.get("ran_on"):
            link = f"{own['bandwidth_mbps']:,.0f} Mbit/s" if own["bandwidth_mbps"] else "unknown"
            has = own["cores"], megabytes(own["memory_bytes"]), link, stage["threads"]
            moved = (f"{stage[key]:,}" for key in ("received_bytes", "sent_bytes"))
            rows.append((number, stage["machine"], *has, *moved))
    if rows:
        header = ("Stage", "Measured on", "Its cores", "Its memory", "Its link", "Threads")
        yield from table((*header, "Bytes in", "Bytes out"), rows)


def _memory(stage: BenchmarkStage) -> list[str]:
    return [megabytes(stage["memory_above_idle_bytes"]), megabytes(stage["predicted_memory_bytes"])]


def _calling(result: Result) -> Iterator[str]:
    batches = f"in batches of {result['batch_size']:,}"
    yield from _summary(result, f"It ran on {result['sample_kind']} samples, {batches}.")
    stages, totals = [], []
    for label, run in _runs(result):
        latency = run["latency_ms"]
        times = milliseconds(latency["p50"], latency["p95"], latency["p99"])
        totals.append((label, f"{run['throughput']:,.1f}", *times, *_steadiness(run)))
    columns = ("What ran", "Samples/s", "Latency ms", "p95", "p99")
    yield from table((*columns, "Spread", "Lost to other work"), totals)
    for number, stage in enumerate(result["stages"], 1):
        times = milliseconds(stage["compute_ms"], stage["transfer_ms"], stage["waiting_ms"])
        peaks = stage["peak_memory_bytes"], stage["predicted_memory"]["process_bytes"]
        stages.append((*_place(number, stage), *times, *map(megabytes, peaks)))
    header = ("Stage", "Target", "Cores", "Compute ms", "Transfer ms", "Waiting ms")
    yield from table((*header, "Peak memory", "Predicted"), stages)
    if sweep := result["sweep"]:
        rows = ((p["name"], p["batch_size"], f"{p['throughput']:,.1f}") for p in sweep)
        yield from table(("What ran", "Batch size", "Samples/s"), rows)


def _generating(result: Result, load: Generated) -> Iterator[str]:
    streams, stages, totals = plural(load["streams"], "stream"), [], []
    yield from _summary(
        result,
        f"It ran {streams} of {load['new_tokens']:,} new tokens, after seeded prompts of "
        f"{load['prompt_tokens']:,}.",
    )
    for number, stage in enumerate(result["stages"], 1):
        times = milliseconds(stage["prompt_ms"], stage["compute_ms"], stage["transfer_ms"])
        use = f"{stage['busy_share']:.0%}", f"{stage['mean_batch']:.1f}"
        stages.append((*_place(number, stage), *times, *use, *_memory(stage)))
    header = ("Stage", "Target", "Cores", "Prompt ms", "Step ms", "Transfer ms", "Busy", "Batch")
    yield from table((*header, "Memory", "Predicted"), stages)
    for label, run in _runs(result):
        for point in run["by_streams"]:
            rates = f"{point['throughput']:,.1f}", f"{point['prompt_tokens_per_second']:,.0f}"
            first, between = point["time_to_first_token_ms"], point["time_between_tokens_ms"]
            times = milliseconds(first["p50"], between["p50"], between["p95"])
            totals.append((label, point["streams"], *rates, *times))
    columns = ("What ran", "Streams", "New tokens/s", "Prompt tokens/s", "First token ms")
    yield from table((*columns, "Between ms", "p95 ms"), totals)
    spread, lost = _steadiness(result)
    yield f"With {streams}, the rounds spread by {spread}. Time lost to other work: {lost}."
    yield (
        f"Memory is the peak above an idle process, with {streams} filled to "
        f"{load['context']:,} tokens."
    )
