"""Machines as the command line lists them."""

from collections.abc import Iterable, Mapping
from typing import Any

from partitioner.runtime.answers import printable
from partitioner.wording import byte_size, plural


def listing(machines: Iterable[Mapping[str, Any]]) -> str:
    text = "\n".join(map(_described, machines))
    return printable(text) or "No machines yet. Add one with `stagecut machines add NAME`."


def _described(machine: Mapping[str, Any]) -> str:
    facts = [machine["state"]]
    if machine["cores"]:
        facts += [plural(machine["cores"], "core"), f"{byte_size(machine['memory_bytes'])} memory"]
    if machine["state"] == "online":
        facts.append(f"{byte_size(machine['free_memory_bytes'])} free")
    if link := machine["link"]:
        facts += [f"{link['bandwidth_mbps']:,.1f} Mbit/s", f"{link['latency_ms']:.2f} ms"]
    notes = (" ".join(machine["runtimes"]), machine["activity"], machine["problem"])
    return "\n  ".join((f"{machine['name']}: {', '.join(facts)}", *filter(None, notes)))
