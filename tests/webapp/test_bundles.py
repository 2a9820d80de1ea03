"""Bundles whose large files are stored once, and zipped only as they are sent."""

import hashlib
import io
import shutil
import zipfile

import numpy as np
import pytest

import partitioner
from partitioner.progress import Progress
from tests.support.models import assert_close, noise
from tests.support.onnx_models import onnx_file, runtime_outputs
from tests.support.site import wait_for
from worker import zips

WIDE = """
g (float[N, 3000] x) => (float[N, 3000] y) {
    a = MatMul(x, first)
    y = MatMul(a, second)
}"""


@pytest.mark.parametrize("zip64_from", [2**31, 2**20])
def test_the_parts_join_to_the_zip_that_python_writes(zip64_from, tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", zip64_from)
    random, folder = np.random.default_rng(0), tmp_path / "bundle"
    sizes = {"a": 2**20, "b": 3 * 2**20 + 1, "empty": 0, "runtime/small": 9, "runtime/z": 2**21}
    (folder / "runtime").mkdir(parents=True)
    with zipfile.ZipFile(whole := io.BytesIO(), "w") as archive:
        for name, size in sizes.items():
            (folder / name).write_bytes(random.bytes(size))
            archive.write(folder / name, name)
    parts = list(zips.zip_in_parts(folder, Progress()))
    assert b"".join(part.path.read_bytes() for part in parts) == whole.getvalue()
    assert sum(part.path.stat().st_size for part in parts if not part.member) < 1000
    zips.unpack(parts, tmp_path / "again")
    for name in sizes:
        assert (tmp_path / "again" / name).read_bytes() == (folder / name).read_bytes()


def test_equal_stages_are_stored_once_and_go_with_their_last_job(site, owner, tmp_path):
    weights = {"first": noise(3000, 3000), "second": noise(3000, 3000, seed=1)}
    path, sample = onnx_file(tmp_path, WIDE, **weights), noise(2, 3000)
    model = owner.imported(path)
    jobs = [owner.finished(owner.start("partition", model, cuts=["a"])) for _ in range(2)]
    stored = [
        site.data / "files" / digest[:2] / digest
        for stage in jobs[0]["result"]["stages"]
        for digest in stage["companions"].values()
    ]
    assert [path.stat().st_size for path in stored] == [36_000_000] * 2
    assert jobs[0]["result"]["stages"] == jobs[1]["result"]["stages"]

    owner.delete(f"jobs/{jobs[0]['id']}/").raise_for_status()
    artifact = jobs[1]["artifacts"][0]
    assert not list(site.data.glob(f"files/*/{artifact['sha256']}"))
    content = owner.get(artifact["url"]).content
    assert (hashlib.sha256(content).hexdigest(), len(content)) == (
        artifact["sha256"],
        artifact["size"],
    )
    (tmp_path / "bundle.zip").write_bytes(content)
    shutil.unpack_archive(tmp_path / "bundle.zip", tmp_path / "bundle")
    assert_close(partitioner.run(tmp_path / "bundle", sample), runtime_outputs(path, x=sample))

    np.savez(arrays := io.BytesIO(), x=sample)
    files = {"file": ("x.npz", arrays.getvalue())}
    tried = owner.finished(owner.create(f"jobs/{jobs[1]['id']}/try/", files=files)["id"])
    assert len(tried["result"]["stages"]) == 2

    site.run("prune")
    assert all(path.exists() for path in stored)
    owner.delete(f"jobs/{jobs[1]['id']}/").raise_for_status()
    wait_for(lambda: not any(path.exists() for path in stored), 10)
