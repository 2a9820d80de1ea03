"""A partition's download for each machine."""

import io
import zipfile

import numpy as np
import pytest

from partitioner.progress import Progress
from tests.support.models import assert_close, noise
from tests.support.onnx_models import onnx_file, runtime_outputs
from tests.support.shipped import port_before, run_as_shown
from webapp.jobs.repacking import Repacked, open_stored
from worker import zips

WIDE = """
g (float[N, 600] x) => (float[N, 600] y) {
    a = MatMul(x, first)
    y = MatMul(a, second)
}"""


@pytest.mark.parametrize("zip64_from", [2**31, 2**20])
def test_a_repacked_zip_is_the_one_that_python_writes(zip64_from, tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", zip64_from)
    (folder := tmp_path / "bundle").mkdir()
    random = np.random.default_rng(0)
    files = {n: random.bytes(size) for n, size in (("a", 3 * 2**20 + 1), ("b", 2**20), ("é", 0))}
    for name, content in files.items():
        (folder / name).write_bytes(content)
    stored = open_stored([part.path for part in zips.zip_in_parts(folder, Progress())])
    packed = Repacked(stored, ["a", "é"], {"new/c": b"added"})
    with zipfile.ZipFile(wanted := io.BytesIO(), "w") as archive:
        for name, content in (("a", files["a"]), ("é", b""), ("new/c", b"added")):
            entry = zipfile.ZipInfo(name, stored.getinfo("a").date_time)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content)
    assert b"".join(packed) == wanted.getvalue()
    assert packed.size == len(wanted.getvalue())
    assert max(map(len, packed)) == 2**20


def test_the_downloads_run_as_two_programs(site, owner, stranger, tmp_path):
    path = onnx_file(tmp_path, WIDE, first=noise(600, 600), second=noise(600, 600, seed=1))
    model = owner.create("models/", files={"file": (path.name, path.read_bytes())})
    owner.finished(model["job"])
    job = owner.finished(owner.start("partition", model["id"], cuts=["a"]))
    route, stored = f"jobs/{job['id']}/downloads/", set(site.data.glob("files/*/*"))
    network = {"address": "127.0.0.1", "port": port_before(2)}
    machines = owner.get(route, params=network).json()["machines"]
    folders = [tmp_path / machine["name"] for machine in machines]
    for number, (machine, folder) in enumerate(zip(machines, folders, strict=True), 1):
        content = owner.get(site.url + machine["url"]).content
        assert len(content) == machine["size"]
        zipfile.ZipFile(io.BytesIO(content)).extractall(folder)
        assert {file.name[:7] for file in folder.glob("stage_*")} == {f"stage_{number}"}
        assert (folder / "sample_inputs.npz").exists() == (number == 1)
        assert stranger.get(site.url + machine["url"]).status_code == 404
    assert set(site.data.glob("files/*/*")) <= stored
    run_as_shown(
        folders, [machine["commands"] for machine in machines], STAGECUT_SERVE_TOKEN="a'b$c"
    )
    (sample,) = np.load(folders[0] / "sample_inputs.npz").values()
    assert_close(dict(np.load(folders[0] / "out.npz")), runtime_outputs(path, x=sample))

    assert owner.get(f"{route}3/").status_code == 404
    assert owner.get(f"jobs/{model['job']}/downloads/").json()["code"] == "wrong_state"
    for wrong in ({"address": "a b"}, {"port": "x"}, {"port": 0}):
        assert owner.get(route, params=wrong).status_code == 400
