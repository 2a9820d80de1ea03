"""What crosses the splits, and the compressed input beside it, as text."""

from collections.abc import Iterator, Sequence

from partitioner.execution.bundle.manifest import Manifest
from partitioner.plan.crossings import Crossing
from partitioner.plan.rival import CompressedInput
from partitioner.plan.summary import Estimate
from partitioner.wording import decimal_size, figure


def crossing_lines(crossings: Sequence[Crossing]) -> Iterator[str]:
    for number, own in enumerate(crossings, 1):
        place = f"after {own['after']}" if own["is_block_end"] else f"after node {own['after']}"
        amount = (
            f", sends {decimal_size(own['bytes'])} a {own['unit']}" if own["bytes"] else ", sends"
        )
        link = ""
        if (mbps := own["link_mbps"]) and own["bytes"]:
            link = f" in {_time(own['bytes'] * 8e-3 / mbps)} at {round(mbps, 3):,g} Mbit/s"
        if own["link_latency_ms"]:
            link += f", with {_time(own['link_latency_ms'])} of latency"
        yield f"Split {number}, {place}{amount}{link}:"
        yield f"  {own['contents']}"
    if crossings:
        yield ""


def transfer_lines(manifest: Manifest) -> Iterator[str]:
    rival = manifest.get("compressed_input")
    unit = rival["unit"] if rival else "token" if "generation" in manifest else "sample"
    compared = {tensor["id"]: tensor for tensor in manifest["verification"]["tensors"]}
    for number, split in enumerate(manifest.get("transfers", ()), 1):
        if not split["coding"]:
            continue
        coded = [compared[t["id"]] for t in split["tensors"] if t["coding"] and t["id"] in compared]
        errors = [tensor["relative_error"] or 0 for tensor in coded]
        plain, sent = decimal_size(split["plain_bytes"]), decimal_size(split["compressed_bytes"])
        yield (
            f"Split {number} as {split['coding']}, measured for a {unit}: "
            f"{plain} plain, {decimal_size(split['coded_bytes'])} coded, {sent} on the link."
            + (f" It arrives with a relative error of {max(errors):.2g}." if errors else "")
        )
    yield from _rival_lines(rival)


def traffic_lines(estimate: Estimate) -> Iterator[str]:
    return _rival_lines(estimate["traffic"]["compressed_input"] if "traffic" in estimate else None)


def _rival_lines(rival: CompressedInput | None) -> Iterator[str]:
    if rival is None:
        return
    basis = "measured on the samples" if rival["is_measured"] else "an estimate, without samples"
    own, crossing = decimal_size(rival["input_bytes"]), decimal_size(rival["split_bytes"])
    times = ""
    if mbps := rival["link_mbps"]:
        times = f" At {round(mbps, 3):,g} Mbit/s that is {_time(rival['input_ms'])} against"
        times += f" {_time(rival['split_ms'])}."
    yield (
        f"Sending the compressed input takes {own} a {rival['unit']} ({rival['form']}, {basis}), "
        f"against {crossing} at split {rival['split']}.{times}"
    )
    yield rival["verdict"]


def _time(milliseconds: float | None) -> str:
    return f"{figure(milliseconds or 0)} ms"
