"""What crosses the splits, and the compressed input beside it, as text."""

from collections.abc import Iterator

from partitioner.execution.bundle.manifest import Manifest
from partitioner.plan.rival import CompressedInput
from partitioner.plan.summary import Estimate


def transfer_lines(manifest: Manifest) -> Iterator[str]:
    rival = manifest.get("compressed_input")
    unit = rival["unit"] if rival else "token" if "generation" in manifest else "sample"
    compared = {tensor["id"]: tensor for tensor in manifest["verification"]["tensors"]}
    for number, split in enumerate(manifest.get("transfers", ()), 1):
        if not split["coding"]:
            continue
        coded = [compared[t["id"]] for t in split["tensors"] if t["coding"] and t["id"] in compared]
        errors = [tensor["relative_error"] or 0 for tensor in coded]
        yield (
            f"Split {number} as {split['coding']}, measured for a {unit}: "
            f"{_size(split['plain_bytes'])} plain, {_size(split['coded_bytes'])} coded, "
            f"{_size(split['compressed_bytes'])} on the link."
            + (f" It arrives with a relative error of {max(errors):.2g}." if errors else "")
        )
    yield from _rival_lines(rival)


def traffic_lines(estimate: Estimate) -> Iterator[str]:
    return _rival_lines(estimate["traffic"]["compressed_input"] if "traffic" in estimate else None)


def _rival_lines(rival: CompressedInput | None) -> Iterator[str]:
    if rival is None:
        return
    basis = "measured on the samples" if rival["is_measured"] else "an estimate, without samples"
    own, crossing = _size(rival["input_bytes"]), _size(rival["split_bytes"])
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
    return f"{float(f'{milliseconds:.3g}'):,g} ms"


def _size(count: int) -> str:
    for unit, size in (("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{float(f'{count / size:.3g}'):,g} {unit}"
    return f"{count} B"
