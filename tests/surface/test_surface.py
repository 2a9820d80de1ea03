"""Nothing that a release offered has gone. `record.py` made the folders beside this file."""

from pathlib import Path

import pytest

from tests.surface.record import PARTS
from tests.surface.used import write_files

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("surface")
    write_files(made)
    return made


@pytest.mark.parametrize("part", PARTS)
def test_every_promise_is_kept(part, owner, folder):
    assert (HERE / "0.1.0" / f"{part}.txt").exists()
    kept = HERE.glob(f"*/{part}.txt")
    promised = {line for path in kept for line in path.read_text().splitlines()}
    assert sorted(promised - set(PARTS[part](owner, folder))) == []
