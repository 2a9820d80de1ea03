"""`python -m tests.surface.record` keeps this version's public surface, for later ones to match."""

import os
import tempfile
from importlib.metadata import version
from pathlib import Path

from tests.support.site import Site
from tests.surface import declared, language, used

# Each is called with a client of a running site, and a folder from `used.write_files`.
PARTS = {
    "commands": lambda client, folder: declared.commands(),
    "signatures": lambda client, folder: declared.python(),
    "routes": lambda client, folder: declared.routes(
        client.get(client.base_url.join("/api/schema/?format=json")).json()
    ),
    "http": used.over_http,
    "shell": lambda client, folder: used.in_a_shell(folder),
    "python": lambda client, folder: used.in_python(folder),
    "language": language.everywhere,
}


def promised(part):
    """By all releases. Each one's folder holds only what it added."""
    kept = Path(__file__).parent.glob(f"*/{part}.txt")
    return {line for path in kept for line in path.read_text().splitlines()}


def record(kept):
    kept.mkdir()
    with tempfile.TemporaryDirectory() as scratch, Site(Path(scratch)) as site:
        os.environ["STAGECUT_CACHE_DIR"] = f"{scratch}/cache"
        used.write_files(site.folder)
        client = site.client("admin")
        for name, describe in PARTS.items():
            lines = sorted(set(describe(client, site.folder)) - promised(name))
            (kept / f"{name}.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    record(Path(__file__).with_name(version("stagecut")))
