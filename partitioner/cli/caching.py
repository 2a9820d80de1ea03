"""The command that shows and clears the cache."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

import click

from partitioner.cli.console import fail
from partitioner.cli.tables import megabytes, table
from partitioner.errors import StagecutError
from partitioner.execution import caches
from partitioner.execution.reuse import upkeep
from partitioner.files import CACHE_SETTING
from partitioner.wording import byte_size


@click.command("cache")
@click.option("--clear", is_flag=True, help="Empty it. Profiles and downloads from the Hub stay.")
@click.option(
    "--data-dir",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="The cache of the dashboard whose files live there.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(clear: bool, data_dir: Path | None, as_json: bool) -> None:
    """Show or clear the converted stages and references that are kept."""
    if data_dir:
        os.environ.setdefault(CACHE_SETTING, str(data_dir / "cache"))
    try:
        use = upkeep.clear() if clear else upkeep.describe()
    except StagecutError as error:
        fail(error, as_json)
    click.echo(json.dumps(use) if as_json else "\n".join(_lines(use, clear)))


def _lines(use: upkeep.CacheUse, is_cleared: bool) -> Iterator[str]:
    if is_cleared:
        yield f"Freed {megabytes(use['freed_bytes'])}."
        if use["bytes"]:
            yield "The rest is in use by another process, or cannot be deleted."
    if rows := [
        (k["label"], k["entries"], megabytes(k["bytes"])) for k in use["kinds"] if k["entries"]
    ]:
        yield from table(("Kind", "Entries", "Size"), rows)
    limit = f"Its limit is {byte_size(use['limit_bytes'])}" if use["limit_bytes"] else "It is off"
    held = megabytes(use["bytes"])
    yield f"The cache in {use['folder']} holds {held}. {limit} ({caches.SIZE_SETTING})."
