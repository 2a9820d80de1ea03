import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import functools

import pytest

import partitioner
from tests.support.production import make_site

pytest.register_assert_rewrite("tests.support.models")


@pytest.fixture(scope="session")
def zoo():
    """Loads each zoo model once."""
    return functools.cache(lambda name: partitioner.load(f"zoo:{name}"))


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """A real server and worker, shared by all tests. Each test makes its own objects."""
    with make_site(tmp_path_factory.mktemp("site")) as running:
        yield running


@pytest.fixture(scope="session")
def owner(site):
    return site.client("admin")


@pytest.fixture(scope="session")
def stranger(site):
    return site.client("stranger")
