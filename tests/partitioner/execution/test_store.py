"""A machine's cache of files, and the limit on its processes."""

import errno
import hashlib
import os

import pytest

from partitioner.execution.machines import store as stores
from partitioner.execution.machines.node import Node
from partitioner.execution.machines.store import Store
from tests.support.site import wait_for


def digest(data):
    return hashlib.sha256(data).hexdigest()


def put(store, data):
    """Whether it had to be sent."""
    if missing := store.hold({digest(data): len(data)}):
        store.append(digest(data), data[:1], False)
        store.append(digest(data), data[1:], True)
    return bool(missing)


def used_once(root, data, most=30):
    store = Store(root, most)
    was_sent = put(store, data)
    os.close(store._claim)  # as when its process is killed
    return was_sent


def kept(root):
    return sorted(path.read_bytes()[:1] for path in (root / "files").iterdir())


def test_the_least_recently_used_files_go_unless_they_are_held(tmp_path):
    held, old, used, new = (letter * 10 for letter in (b"h", b"o", b"u", b"n"))
    running = Store(tmp_path, 30)
    put(running, held)
    folder = running.lay_out({"inner/stage": digest(held)})
    assert [used_once(tmp_path, data) for data in (used, old)] == [True, True]
    for age, data in enumerate((held, used, old)):
        os.utime(tmp_path / "files" / digest(data), (age, age))
    assert [used_once(tmp_path, data) for data in (used, new)] == [False, True]
    assert kept(tmp_path) == [b"h", b"n", b"u"]
    assert used_once(tmp_path, b"x" * 100)
    assert kept(tmp_path) == [b"h", b"x"]
    assert (folder / "inner/stage").read_bytes() == held


def test_a_file_that_is_not_whole_or_not_the_right_one_is_never_kept(tmp_path):
    store = Store(tmp_path, 30)
    store.append(digest(b"whole"), b"who", False)
    with pytest.raises(ValueError, match="SHA-256"):
        store.append(digest(b"right"), b"wrong", True)
    assert kept(tmp_path) == []
    store.append(digest(b"whole"), b"le", True)
    put(store, b"sound")
    (path := tmp_path / "files" / digest(b"whole")).chmod(0o600)
    path.write_bytes(b"rotten")
    store.drop_damaged()
    assert kept(tmp_path) == [b"s"]


@pytest.mark.slow
def test_a_small_disk_is_cleared_if_that_helps_and_else_is_full(small_disk, monkeypatch):
    monkeypatch.setattr(stores, "SPARE_BYTES", 10**6)
    root, size = small_disk / "data", 40 * 10**6
    assert used_once(root, b"a" * size, 1e9)
    with pytest.raises(OSError, match=r"take 80\.0 MB, and 66\.1 MB") as raised:
        Store(root, 1e9).hold({digest(b""): 2 * size})
    assert (raised.value.errno, kept(root)) == (errno.ENOSPC, [b"a"])
    assert used_once(root, b"b" * size, 1e9)
    assert kept(root) == [b"b"]


def test_a_process_that_outgrows_what_the_machine_lends_is_ended(tmp_path, monkeypatch):
    monkeypatch.setenv("STAGECUT_MACHINE_FOLDER", str(tmp_path))
    monkeypatch.setenv("STAGECUT_MACHINE_MEMORY", str(lent := 50 * 10**6))
    (node := Node()).open((), {})
    node.start(
        str(tmp_path), ["-c", "import time; a = b'a' * 10**8; time.sleep(40)"], "", {}, 10**9, ""
    )
    wait_for(lambda: node.poll()["code"])
    assert (node.poll()["code"], node.poll()["outgrown"]) == (-9, lent)
    node.close()
    assert list((tmp_path / "cache/users").iterdir()) == []
