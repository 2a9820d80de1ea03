import resource

import pytest

from partitioner.execution import headroom as module
from partitioner.execution.headroom import headroom

VERSION_2 = {
    "jobs/memory.max": "9000",
    "jobs/memory.current": "7000",
    "jobs/memory.stat": "anon 5000\nactive_file 300\ninactive_file 200\n",
    "jobs/mine/memory.max": "max",
    "jobs/mine/memory.current": "10",
}
# As a container sees it: its own group is the root, whatever the path says.
VERSION_1 = {
    "memory/memory.limit_in_bytes": "9000",
    "memory/memory.usage_in_bytes": "7000",
    "memory/memory.stat": "inactive_file 1\ntotal_active_file 300\ntotal_inactive_file 200\n",
}


@pytest.mark.parametrize(
    ("membership", "files"),
    [("0::/jobs/mine\n", VERSION_2), ("5:cpu:/\n4:memory:/docker/1f\n0::/\n", VERSION_1)],
)
def test_the_tightest_control_group_counts_and_its_cache_gives_way(
    tmp_path, monkeypatch, membership, files
):
    for name, text in {"cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(module, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(module, "_GROUPS", tmp_path)
    assert headroom().total == 2500


@pytest.mark.parametrize("kind", [resource.RLIMIT_DATA, resource.RLIMIT_AS])
def test_a_limit_on_processes_holds_for_each(kind):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (2**42, before[1]))
    try:
        assert headroom().each == 2**42
    finally:
        resource.setrlimit(kind, before)
