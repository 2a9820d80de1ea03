"""A bundle, divided among the machines that run its stages, and what to type on each."""

import ipaddress
import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from typing_extensions import TypedDict

from partitioner.execution.bundle.manifest import MANIFEST_NAME, SAMPLE_NAME, Manifest, machine_of
from partitioner.execution.bundle.standalone import (
    REQUIREMENTS_NAME,
    SCRIPT_NAME,
    SERVER_PACKAGES,
    copied_files,
    packages_of,
)
from partitioner.runtime.serving.settings import LOOPBACK
from partitioner.spec import invalid

_LAST_PORT = 65535
_HOST_NAME = r"\w[\w.-]{0,252}"


class Shipment(TypedDict):
    """One machine's part. The first machine calls the others, which each run their `commands`
    before it does. `stages` count from 1. Each `--serve` takes a terminal of its own."""

    name: str
    machine: str | None
    stages: list[int]
    packages: list[str]
    commands: list[str]


@dataclass(frozen=True)
class Part:
    """`number` counts from 1, and `indices` are its stages'. `machine` is None if unnamed."""

    manifest: Manifest
    number: int
    machine: str | None
    indices: list[int]

    @property
    def name(self) -> str:
        """For a folder, or a zip."""
        words = re.findall(r"[A-Za-z0-9]+", self.machine or "")
        return "-".join(["machine", str(self.number), *words])[:50].rstrip("-")

    def own_files(self, present: Collection[str]) -> list[str]:
        """What it takes from the bundle, whose files are `present`."""
        names = [MANIFEST_NAME]
        for stage in map(self.manifest["stages"].__getitem__, self.indices):
            names += [stage["file"], *stage["companions"]]
        if self.number == 1 and "tokenizer" in self.manifest:
            names.append(self.manifest["tokenizer"]["file"])
        if self.number == 1 and SAMPLE_NAME in present:
            names.append(SAMPLE_NAME)
        return list(dict.fromkeys(names))

    @property
    def packages(self) -> list[str]:
        """The first machine feeds the model, and the others serve."""
        if self.number == 1:
            return packages_of(self.manifest, self.indices, feeds=True)
        return [*packages_of(self.manifest, self.indices, feeds=False), *SERVER_PACKAGES]

    def added_files(self) -> dict[str, bytes]:
        """Today's script and runtime, since an older bundle's cannot serve, and its packages."""
        files = {name: path.read_bytes() for name, path in copied_files().items()}
        return files | {REQUIREMENTS_NAME: "\n".join([*self.packages, ""]).encode()}


def parts_of(manifest: Manifest) -> list[Part]:
    """In the order of their first stages. A stage that names no place is a machine of its own."""
    parts: list[Part] = []
    places: dict[object, Part] = {}
    for index, stage in enumerate(manifest["stages"]):
        machine = machine_of(stage)
        name = machine.machine_name or machine.resource or machine.name or None
        place = (bool(machine.machine_name), bool(machine.resource), name or index)
        part = places.get(place)
        # A description may stand for several machines of a kind, which each hold one share.
        if part and machine.memory_limit and not machine.is_remote:
            held = sum(manifest["stages"][n]["bytes"] for n in (*part.indices, index))
            part = part if held <= machine.memory_limit else None
        if part is None:
            places[place] = part = Part(manifest, len(parts) + 1, name, [])
            parts.append(part)
        part.indices.append(index)
    return parts


def shipments(
    parts: Sequence[Part], present: Collection[str], addresses: Sequence[str], port: int, token: str
) -> list[Shipment]:
    """`addresses` are those of the machines after the first, and may be blank or too few.

    A stage listens on `port` plus its number. `token` is a word for the shell, already quoted.
    """
    first, *others = parts
    if len(addresses) > len(others):
        raise invalid(
            f"`addresses` are for the machines after the first, and there are {len(others)} of "
            f"those, not {len(addresses)}. Leave the others out."
        )
    if port + len(first.manifest["stages"]) > _LAST_PORT:
        raise invalid(f"`port` plus a stage's number must be at most {_LAST_PORT}. Lower it.")
    commands: dict[int, list[str]] = {}
    calling = ["python", SCRIPT_NAME, *_asking(first.manifest, present)]
    for part, given in zip(others, [*addresses, *[""] * len(others)], strict=False):
        address, host = _reached_and_listening(given.strip() or f"MACHINE_{part.number}")
        commands[part.number] = []
        for number in (index + 1 for index in part.indices):
            serving = f"--serve {number} --host {host} --port {port + number} --token {token}"
            commands[part.number].append(f"python {SCRIPT_NAME} {serving}")
            calling += ["--remote", f"{number}=http://{address}:{port + number}"]
    commands[1] = [shlex.join(calling) + (f" --token {token}" if others else "")]
    return [
        {
            "name": part.name,
            "machine": part.machine,
            "stages": [index + 1 for index in part.indices],
            "packages": part.packages,
            "commands": [f"pip install -r {REQUIREMENTS_NAME}", *commands[part.number]],
        }
        for part in parts
    ]


def _asking(manifest: Manifest, present: Collection[str]) -> list[str]:
    if "generation" in manifest and "tokenizer" in manifest:
        return ["--prompt", "Hello"]
    return [SAMPLE_NAME if SAMPLE_NAME in present else "YOUR_INPUTS.npz", "out.npz"]


def _reached_and_listening(given: str) -> tuple[str, str]:
    """A machine's address as a URL spells it, and the host that its servers listen on."""
    try:
        address = ipaddress.ip_address(given.removeprefix("[").removesuffix("]"))
    except ValueError:
        if not re.fullmatch(_HOST_NAME, given, re.ASCII):
            raise invalid(
                f"'{given[:80]}' is not an address. Give just the machine's name or IP address, "
                "such as 192.168.1.20, without http:// or a port."
            ) from None
        return given, LOOPBACK if given.lower() == "localhost" else "0.0.0.0"
    if address.version == 6:
        return f"[{address}]", "::1" if address.is_loopback else "::"
    return str(address), str(address) if address.is_loopback else "0.0.0.0"
