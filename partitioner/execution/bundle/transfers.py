"""The bytes that cross each split of a bundle, as measured on its saved stages."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import TypedDict

from partitioner.graph.graph import Graph
from partitioner.plan.sending import (
    CODINGS,
    Coding,
    is_worth_deflating,
    keep_shares,
    link_mbps,
    why_exact,
)
from partitioner.plan.wiring import WiredStage
from partitioner.runtime.arrays import Feeds, storable
from partitioner.runtime.feeding import count_rows
from partitioner.runtime.state import tokens_port, without_state
from partitioner.runtime.transfer import USUAL_MBPS, compressed, received

_SLOWEST_MBPS = 0.001


class Bytes(TypedDict):
    """For a sample, or a token of a prompt: as the model makes them, coded, and on the link."""

    plain_bytes: int
    coded_bytes: int
    compressed_bytes: int


class SentTensor(Bytes):
    """`reason` says why it travels exactly, though its split asks for less."""

    id: str
    coding: Coding | None
    reason: str | None


class SplitTransfer(Bytes):
    """Without `link_mbps`, compression is chosen as for Wi-Fi."""

    coding: Coding | None
    link_mbps: float | None
    tensors: list[SentTensor]


class Sizes(NamedTuple):
    """`deflated` is the least that compression leaves, however long it takes."""

    plain: float
    coded: float
    deflated: float


def measure(
    manifest: Mapping[str, Any], index: int, values: Feeds, feeds: Feeds
) -> dict[str, Sizes]:
    """Of what the stage has added to `values`, which began as these `feeds`."""
    stage, sizes = manifest["stages"][index], {}
    read = {key for later in manifest["stages"][index + 1 :] for key in later["inputs"]}
    packed = {*stage["halved"], *stage.get("int8", ()), *stage.get("exact", ())}
    count = max(1, _count(manifest, feeds))
    for key in read.intersection(stage["outputs"]):
        value = values[key]
        plain = storable(received(value, manifest["tensors"][key]["dtype"]))
        coded = np.asarray(value) if key in packed else plain
        least = compressed(coded, _SLOWEST_MBPS) if key in packed else coded
        sizes[key] = Sizes(*(array.nbytes / count for array in (plain, coded, least)))
    return sizes


def _count(manifest: Mapping[str, Any], feeds: Feeds) -> int:
    if "generation" in manifest:
        return feeds[tokens_port(manifest)["id"]].size
    ports = without_state(manifest, "inputs")
    is_batched = any(port.get("batch_axis") is not None for port in ports)
    return count_rows(ports, feeds) if is_batched else 1


def link_speeds(stages: Sequence[WiredStage]) -> list[float | None]:
    return [link_mbps(near.machine, far.machine) for near, far in pairwise(stages)]


def describe_transfers(
    graph: Graph,
    stages: Sequence[WiredStage],
    entries: Sequence[Mapping[str, Any]],
    sizes: Mapping[str, Sizes],
) -> list[SplitTransfer]:
    """A tensor that passes several splits stays as the first has coded it."""
    splits: list[SplitTransfer] = []
    speeds = link_speeds(stages)
    for after, mbps in enumerate(speeds):
        read = {key for later in stages[after + 1 :] for key in later.inputs}
        tensors = [
            _sent(graph, stage, entries[stage.index], key, sizes[key], speeds[stage.index])
            for stage in stages[: after + 1]
            for key in stage.outputs
            if key in read and key in sizes
        ]
        splits.append(
            {
                "coding": stages[after].transfer,
                "link_mbps": mbps,
                "plain_bytes": sum(tensor["plain_bytes"] for tensor in tensors),
                "coded_bytes": sum(tensor["coded_bytes"] for tensor in tensors),
                "compressed_bytes": sum(tensor["compressed_bytes"] for tensor in tensors),
                "tensors": tensors,
            }
        )
    return splits


def _sent(
    graph: Graph,
    stage: WiredStage,
    entry: Mapping[str, Any],
    key: str,
    sizes: Sizes,
    mbps: float | None,
) -> SentTensor:
    gains = is_worth_deflating(sizes.coded, sizes.deflated, mbps or USUAL_MBPS)
    reason = stage.transfer and why_exact(graph, key, stage.transfer)
    return {
        "id": key,
        "coding": stage.codings.get(key),
        "reason": entry.get("exact", {}).get(key, reason),
        "plain_bytes": round(sizes.plain),
        "coded_bytes": round(sizes.coded),
        "compressed_bytes": round(sizes.deflated if gains else sizes.coded),
    }


def remember(graph: Graph, stages: Sequence[WiredStage], sizes: Mapping[str, Sizes]) -> None:
    """For later estimates of this model."""
    shares: dict[Coding, dict[str, tuple[float, float]]] = {coding: {} for coding in CODINGS}
    for stage in stages:
        for key in stage.outputs:
            if stage.transfer and (own := sizes.get(key)) and own.plain:
                shares[stage.transfer][key] = own.coded / own.plain, own.deflated / own.plain
    keep_shares(graph, shares)


def exact_notes(splits: Sequence[SplitTransfer]) -> Iterator[str]:
    """Numbers that are not float32 are worth a note only where nothing else crosses."""
    told: set[str] = set()
    for number, split in enumerate(splits, 1):
        is_coded = any(tensor["coding"] for tensor in split["tensors"])
        stayed = [t for t in split["tensors"] if t["reason"] and t["id"] not in told]
        told.update(tensor["id"] for tensor in stayed)
        for tensor in stayed:
            if not (is_coded and str(tensor["reason"]).startswith(("it is int", "it is bool"))):
                yield f"At split {number}, '{tensor['id']}' travels exactly: {tensor['reason']}."
