"""A benchmark's result as text for a terminal."""

from collections.abc import Iterator

from partitioner.cli.tables import megabytes, milliseconds, table
from partitioner.execution.benchmark.driver import Measurements
from partitioner.execution.benchmark.predicted import BenchmarkStage
from partitioner.operations.benchmark import Generated, Result
from partitioner.wording import plural


def benchmark_lines(result: Result) -> Iterator[str]:
    load = result.get("generation")
    yield from _generating(result, load) if load else _calling(result)
    yield from _machines(result["stages"])
    for skipped in result["skipped_baselines"]:
        yield f"Skipped {skipped['label']}. {skipped['reason']}"


def _runs(result: Result) -> list[tuple[str, Measurements]]:
    baselines = ((baseline["label"], baseline) for baseline in result["baselines"])
    return [(f"the pipeline ({result['basis']})", result), *baselines]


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
    yield f"{result['summary']} It ran on {result['sample_kind']} samples.\n"
    for p in result["sweep"]:
        yield f"Batches of {p['batch_size']}, {p['name']}: {p['throughput']:,.1f} samples/s\n"
    stages, totals = [], []
    for number, stage in enumerate(result["stages"], 1):
        times = milliseconds(stage["compute_ms"], stage["transfer_ms"], stage["waiting_ms"])
        peak = megabytes(stage["peak_memory_bytes"])
        stages.append((*_place(number, stage), *times, peak, *_memory(stage)))
    header = ("Stage", "Target", "Cores", "Compute ms", "Transfer ms", "Waiting ms", "Peak")
    yield from table((*header, "Above idle", "Predicted without runtime"), stages)
    for label, run in _runs(result):
        latency = run["latency_ms"]
        times = milliseconds(latency["p50"], latency["p95"], latency["p99"])
        totals.append((label, f"{run['throughput']:,.1f}", *times))
    yield from table(("Measured", "Samples/s", "p50 ms", "p95 ms", "p99 ms"), totals)


def _generating(result: Result, load: Generated) -> Iterator[str]:
    streams, stages, totals = plural(load["streams"], "stream"), [], []
    yield result["summary"]
    yield (
        f"It ran {streams} of {load['new_tokens']:,} new tokens, after seeded prompts of "
        f"{load['prompt_tokens']:,}.\n"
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
    columns = ("Measured", "Streams", "New tokens/s", "Prompt tokens/s", "First token ms")
    yield from table((*columns, "Between ms", "p95 ms"), totals)
    yield (
        f"Memory is the peak above an idle process, with {streams} filled to "
        f"{load['context']:,} tokens."
    )
