"""Nothing that a release offered has gone. `record.py` made the folders beside this file."""

import pytest

from tests.surface.record import PARTS, promised
from tests.surface.used import write_files


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("surface")
    write_files(made)
    return made


@pytest.mark.parametrize("part", PARTS)
def test_every_promise_is_kept(part, owner, folder):
    assert promised(part)
    assert sorted(promised(part) - set(PARTS[part](owner, folder))) == []
