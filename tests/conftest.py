import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import functools
import gc
import subprocess
import sys

import pytest

import partitioner
from tests.checkpoints import checkpoint, converted, here, mock_hub  # noqa: F401  (fixtures)
from tests.support.production import make_site
from tests.support.site import give_up

pytest.register_assert_rewrite("tests.support.models")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "lab" in item.fixturenames:
            item.add_marker("joined")


def pytest_collection_finish():
    """Each full collection would otherwise walk all of the imported frameworks."""
    gc.freeze()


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
def talker(tmp_path_factory):
    """The folders of a tiny language model and of its bundle."""
    from tests.support.talking import split_decoder

    return split_decoder(tmp_path_factory.mktemp("talker"), context=8192)


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """A real server and worker, shared by all tests. Each test makes its own objects."""
    with make_site(tmp_path_factory.mktemp("site")) as running:
        yield running


@pytest.fixture(scope="session")
def lab():
    """A site with the machines 'big' and 'small', for slow tests. Each leaves them online."""
    from tests.support.machines import Lab

    with Lab() as running:
        yield running


@pytest.fixture(scope="session")
def owner(site):
    return site.client("admin")


@pytest.fixture(scope="session")
def stranger(site):
    return site.client("stranger")


@pytest.fixture
def cancelling():
    """Cancels a client's unfinished jobs at the end, so that a failure blocks no later test."""
    clients = []
    yield clients.append
    for client in clients:
        for state in ("queued", "running"):
            for job in client.get("jobs/", params={"state": state}).json()["results"]:
                client.post(f"jobs/{job['id']}/cancel/")


@pytest.fixture
def small_disk(tmp_path):
    """A folder whose subfolder `data` is a disk of 64 MB."""
    (tmp_path / "data").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=64m", "none", tmp_path / "data"]
    if subprocess.run(mount).returncode:
        give_up("Mounting a small disk takes root.")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path / "data"], check=True)
