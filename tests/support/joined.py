"""Machines that are only listed, for planning."""

import pytest

from partitioner.plan import joined

MB = 10**6
_USUAL = {
    "is_online": True,
    "memory_bytes": 8000 * MB,
    "runtimes": ["tf", "onnxruntime", "onnxruntime-int8", "onnxruntime-int4"],
    "bandwidth_mbps": 940.0,
    "latency_ms": 0.2,
}


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Takes each machine's facts by its name, and gives the names."""
    monkeypatch.setenv("STAGECUT_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("STAGECUT_CACHE_DIR", str(tmp_path / "cache"))

    def listing(**machines):
        joined.publish(joined.Joined(name, **_USUAL | own) for name, own in machines.items())
        return list(machines)

    return listing
