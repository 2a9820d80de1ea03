"""What a split has reused, and what to type next."""

import shlex
from collections.abc import Iterator

import click

from partitioner.execution.bundle.cutting import reuse_message
from partitioner.execution.bundle.manifest import Manifest


def after_split(manifest: Manifest) -> Iterator[str]:
    if "reused" in manifest and (reused := reuse_message(manifest["reused"])):
        yield f"{reused}."
    if "generation" in manifest and "tokenizer" in manifest:
        command = click.get_current_context(silent=True)
        folder = str(command.params["out"]) if command else "DIR"
        folder = f"./{folder}" if folder.startswith("-") else folder
        yield f"To talk to it: stagecut generate {shlex.quote(folder)}"
