import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import functools
import sys

import pytest

import partitioner
from tests.support.production import make_site

pytest.register_assert_rewrite("tests.support.models")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """A test's weights are the same on each run, whatever ran before it."""
    for name in ("keras", "tf_keras"):
        if name in sys.modules:
            sys.modules[name].utils.set_random_seed(0)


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
