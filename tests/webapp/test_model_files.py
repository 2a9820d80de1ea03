"""Models of several files: uploaded at once, in pieces, or lying in the server's folders."""

import errno
import fcntl
import io
import os
import shutil
import zipfile
from datetime import timedelta
from unittest.mock import patch

import psutil
import pytest
from django.test import override_settings
from django.utils import timezone

from tests.support.inline import Api, digests, refusal, stored
from tests.support.model_files import with_data_file
from webapp import storage
from webapp.library import pruning, uploads
from webapp.library.models import Model, Upload
from webapp.spool import Spool
from worker.kinds import operation

# Files are removed when a transaction commits.
pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def other(api, django_user_model):
    return Api(type(api.client)(), django_user_model.objects.create(username="v"))


@pytest.fixture
def files(tmp_path):
    folder = with_data_file(tmp_path / "given/net.onnx").parent
    return {name: (folder / name).read_bytes() for name in ("net.onnx", "net.onnx.data")}


def test_files_and_a_zip_of_them_are_stored_once_and_go_with_their_last_model(api, other, files):
    in_folder = {f"net/{path}": content for path, content in files.items()}
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for path, content in in_folder.items():
            archive.writestr(path, content)
    loose = api.imported(api.send(files))
    zipped = api.imported(api.send({"net.zip": packed.getvalue()}))
    size = sum(map(len, files.values()))
    assert [(m["name"], m["size"]) for m in (loose, zipped)] == [
        ("net.onnx", size),
        ("net.zip", size),
    ]
    assert (api.files(loose), api.files(zipped)) == (digests(files), digests(in_folder))
    graphs = set(Model.objects.values_list("graph_file", flat=True))
    assert (stored() - graphs, api.used()) == (set(digests(files).values()), size)
    assert api.job_on(loose, "jobs/command/")["command"].startswith("stagecut profile net.onnx")

    assert other.get(f"models/{loose['id']}/files/").status_code == 404
    api.post(f"models/{loose['id']}/readers/", add=["v"])
    assert (other.files(loose), other.used()) == (digests(files), 0)
    with patch.object(pruning, "_GRACE_SECONDS", -1), patch.object(pruning, "broker"):
        pruning.prune(0, dry_run=False)
    api.delete(f"models/{loose['id']}/")
    assert stored() > set(digests(files).values())
    api.delete(f"models/{zipped['id']}/")
    assert (stored(), api.used()) == (set(), 0)


def test_a_missing_data_file_is_asked_for_and_put_beside_its_model(api, files, tmp_path):
    made = api.send({"net/net.onnx": files["net.onnx"], "net/labels.txt": b"a\nb\nc\nd"}).json()
    assert api.work()["error"]["code"] == "weights_needed"
    waiting, route = api.get(f"models/{made['id']}/").json(), f"models/{made['id']}/import/"
    assert (waiting["name"], waiting["state"]) == ("net", "needs_input")
    assert "net.onnx.data" in waiting["facts"]["files_needed"]
    api.send({"net.onnx.data": b"too short"}, route)
    assert api.work()["error"]["code"] == "corrupt_file"
    data = api.upload("net.onnx.data", files["net.onnx.data"])
    model = api.imported(api.post(route, uploads=[data]))
    assert api.files(model)["net/net.onnx.data"] == digests(files)["net.onnx.data"]
    assert digests({"": b"too short"})[""] not in stored()
    assert refusal(api.send({"net.onnx.data": b"x"}, route)) == (409, "wrong_state")


def test_the_folder_of_a_waiting_model_mends_it_and_is_taken_once(api, files):
    made = api.send({"net.onnx": files["net.onnx"]}).json()
    route = f"models/{made['id']}/import/"
    api.work()
    first = api.send({f"net/{path}": content for path, content in files.items()}, route)
    assert refusal(api.send({"net.onnx.data": b"a second drop"}, route)) == (409, "wrong_state")
    assert api.files(api.imported(first)) == digests(files)


def test_a_zip_that_lacks_a_shard_does_not_wait_for_it(api):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("config.json", '{"model_type": "bert"}')
        archive.writestr("a.safetensors", "")
        archive.writestr("model.safetensors.index.json", '{"weight_map": {"w": "b.safetensors"}}')
    api.send({"net.zip": packed.getvalue()})
    job = api.work()
    assert (job["error"]["code"], job["model"]) == ("weights_needed", None)


@pytest.mark.parametrize(
    ("weights", "config", "name"),
    [
        ("model.safetensors", b'{"architectures": ["GPT2Model"], "model_type": "a"}', "GPT2Model"),
        ("model-1-of-2.safetensors", b'{"architectures": null, "model_type": "phi"}', "phi"),
        ("mine.safetensors", b'{"model_type": "phi"}', "mine.safetensors"),
        ("model.safetensors", b'{"model_type": "\\u0000"}', "model.safetensors"),
        ("model.safetensors", b"{", "model.safetensors"),
    ],
)
def test_a_checkpoint_in_loose_files_is_named_by_its_settings(api, weights, config, name):
    files = {"config.json": config, weights: b"weights"}
    assert api.send(files).json()["name"] == name
    uploads = [api.upload(*file) for file in files.items()]
    assert api.post("models/", uploads=uploads).json()["name"] == name


def test_an_import_that_fails_loses_no_upload(api, files):
    both = [api.upload(*file) for file in files.items()]
    api.post("models/", uploads=both, input_shapes={"typo": [1, 32]})
    assert api.work()["error"]["code"] == "unknown_input"
    link_in, full = storage.link_in, OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fail_on_the_second(path, digest):
        if stored():
            raise full
        link_in(path, digest)

    api.post("models/", uploads=both)
    with patch.object(storage, "link_in", fail_on_the_second):
        assert api.work()["error"]["code"] == "disk_full"
    with patch("pathlib.Path.hardlink_to", side_effect=OSError(errno.EXDEV, "Another mount")):
        assert api.files(api.imported(api.post("models/", uploads=both))) == digests(files)
    assert stored() > set(digests(files).values())


def test_a_refused_request_and_a_killed_worker_leave_no_files(api, files):
    made = api.send({"net.onnx": files["net.onnx"]}).json()
    api.work()
    before, route = stored(), f"models/{made['id']}/import/"
    with override_settings(QUEUE_LIMIT=0):
        assert api.send({"net.onnx.data": b"refused"}, route).json()["code"] == "queue_limit"
    assert stored() == before
    job = api.send({"net.onnx.data": files["net.onnx.data"]}, route).json()["job"]
    (storage.scratch_folder(job) / "1").mkdir(parents=True)
    api.post(f"jobs/{job}/cancel/")
    assert not storage.scratch_folder(job).exists()


@pytest.mark.parametrize(
    "paths", [("../a", "b"), ("/a", "b"), ("a", "./a"), ("a/b", "a"), (".", "b"), ("a" * 256, "b")]
)
def test_paths_that_make_no_folder_are_refused(api, paths):
    assert api.send(dict.fromkeys(paths, b"x")).status_code == 400
    assert not stored()


def test_an_upload_goes_on_where_it_was_and_is_moved_into_the_store(api, other, files):
    content = files["net.onnx.data"]
    begun = api.begin("net.onnx.data", len(content))
    pk = begun.json()["id"]
    assert begun.headers["Location"].endswith(f"/api/v1/uploads/{pk}/")
    assert api.append(pk, 0, content[:100]).headers["Upload-Offset"] == "100"
    assert refusal(api.append(pk, 0, content[:100])) == (409, "wrong_offset")
    assert refusal(api.append(pk, 100, content)) == (400, "invalid_parameter")
    file = Upload.objects.get().file
    with file.open() as in_another_request:
        fcntl.flock(in_another_request, fcntl.LOCK_EX)
        assert refusal(api.append(pk, 100, content[100:])) == (423, "upload_busy")
    both = [api.upload("net.onnx", files["net.onnx"]), pk]
    assert refusal(api.post("models/", uploads=both)) == (409, "wrong_state")
    assert api.client.head(f"/api/v1/uploads/{pk}/").headers["Upload-Offset"] == "100"
    assert api.append(pk, 100, content[100:]).status_code == 204
    for answer in (
        other.append(pk, 0, b""),
        other.delete(f"uploads/{pk}/"),
        other.post("models/", uploads=both),
    ):
        assert answer.status_code == 404

    cancelled = api.post("models/", uploads=both).json()
    for answer in (api.post("models/", uploads=both), api.delete(f"uploads/{pk}/")):
        assert refusal(answer) == (409, "wrong_state")
    api.post(f"jobs/{cancelled['job']}/cancel/")
    inode, used = file.stat().st_ino, api.used()
    assert api.files(api.imported(api.post("models/", uploads=both))) == digests(files)
    assert storage.path_of(digests(files)["net.onnx.data"]).stat().st_ino == inode
    assert (list(file.parent.iterdir()), Upload.objects.count(), api.used()) == ([], 0, used)


def test_limits_hold_before_the_first_byte_until_an_upload_expires(api, settings, monkeypatch):
    settings.STORAGE_LIMIT_BYTES = 10**9
    assert refusal(api.begin("a", 65 * 1024**3)) == (400, "limit_exceeded")
    with patch("shutil.disk_usage") as disk:
        disk.return_value.free = 7 * 10**8
        assert api.begin("a", 6 * 10**8).status_code == 201
        assert refusal(api.begin("b", 2 * 10**8)) == (507, "disk_full")
    assert refusal(api.begin("b", 6 * 10**8)) == (413, "storage_limit")
    file = Upload.objects.get().file
    for hours, is_kept in ((23, True), (25, False)):
        Upload.objects.update(touched_at=timezone.now() - timedelta(hours=hours))
        uploads.expire()
        assert (file.exists(), api.used()) == (is_kept, is_kept * 6 * 10**8)
    halves = [api.upload(name, bytes(600)) for name in "ab"]
    monkeypatch.setenv("STAGECUT_MAX_MODEL_GIB", str(1000 / 1024**3))
    assert refusal(api.post("models/", uploads=halves)) == (400, "limit_exceeded")


def test_the_files_of_a_model_last_while_one_of_them_is_arriving(api):
    slow, waiting, _ = (api.begin("a", 9, model).json()["id"] for model in ("net", "net", "left"))
    Upload.objects.update(touched_at=timezone.now() - timedelta(hours=25))
    api.append(slow, 0, b"x")
    uploads.expire()
    assert {upload["id"] for upload in api.get("uploads/").json()["results"]} == {slow, waiting}


def test_a_user_is_deleted_with_an_upload_that_waits_for_its_import(api, files):
    api.post("models/", uploads=[api.upload("net.onnx", files["net.onnx"])])
    api.user.delete()
    assert not list(storage.upload_folder().iterdir())


def test_a_body_gives_its_room_back_as_it_is_read():
    content, open_files = os.urandom(1024**2), psutil.Process().num_fds()
    with Spool() as spool:
        for _ in range(24):
            spool.add(content)
        spool.rewind()
        assert psutil.Process().num_fds() == open_files + 3
        reader = io.BufferedReader(spool)
        assert reader.read(17 * len(content)) == 17 * content
        assert psutil.Process().num_fds() == open_files + 1
        assert reader.read() == 7 * content


@pytest.fixture
def snapshot(api, settings, tmp_path, files):
    """As the Hub's cache lays a model out."""
    settings.IMPORT_FOLDERS = [str(tmp_path / "cache")]
    folder = tmp_path / "cache/models--us--net/snapshots/abc"
    folder.mkdir(parents=True)
    shutil.move(tmp_path / "given", folder.parents[1] / "blobs")
    for name in files:
        (folder / name).symlink_to(f"../../blobs/{name}")
    return folder


def test_nothing_outside_the_servers_folders_is_reached(api, snapshot, settings, tmp_path):
    secret = with_data_file(tmp_path / "cache-private/net.onnx")
    (snapshot / "file").symlink_to(secret)
    (snapshot / "folder").symlink_to(secret.parent)
    listed = api.get("sources/server/", path=snapshot).json()["results"]
    assert [entry["name"] for entry in listed] == ["net.onnx", "net.onnx.data"]
    outside = (secret, tmp_path / "cache/../cache-private", snapshot / "file", "net.onnx")
    for path in (*outside, snapshot / "folder/net.onnx", snapshot / ("a" * 300)):
        assert refusal(api.get("sources/server/", path=path)) == (400, "file_not_found")
        assert refusal(api.post("models/", server_path=str(path))) == (400, "file_not_found")
    api.post("models/", server_path=str(snapshot))
    assert api.work()["error"]["code"] == "unsafe_file"
    (snapshot / "net.onnx.data").unlink()
    (snapshot / "net.onnx.data").symlink_to(f"{secret}.data")
    api.post("models/", server_path=str(snapshot / "net.onnx"))
    assert api.work()["error"]["code"] == "unsafe_file"
    settings.IMPORT_FOLDERS = [str(tmp_path)]
    assert refusal(api.get("sources/server/", path=settings.DATA_DIR)) == (400, "file_not_found")
    settings.IMPORT_FOLDERS = []
    assert refusal(api.post("models/", server_path=str(snapshot))) == (400, "no_server_folders")


def test_a_file_on_the_server_brings_its_data_and_its_checkpoints_settings(api, snapshot, files):
    config = b'{"model_type": "net", "id2label": {"0": "a", "1": "b", "2": "c", "3": "d"}}'
    (snapshot / "config.json").write_bytes(config)
    with_data_file(snapshot / "variant.onnx")
    model = api.imported(api.post("models/", server_path=str(snapshot / "net.onnx")))
    assert api.files(model) == digests({**files, "config.json": config})
    assert Model.objects.get().graph.processing["classes"] == list("abcd")


def test_a_model_on_the_server_is_not_copied_and_must_stay_the_same(api, snapshot, files):
    (snapshot / "README.md").write_text("It is no part of the model.")
    model = api.imported(api.post("models/", server_path=str(snapshot)))
    assert (model["name"], api.files(model), api.used()) == ("us/net", digests(files), 0)
    assert stored() == {Model.objects.get().graph_file}
    assert f" {snapshot}" in api.job_on(model, "jobs/command/")["command"]
    data = (snapshot / "net.onnx.data").resolve()
    times = data.stat()

    def write(content):
        """As `cp -p` does."""
        data.write_bytes(content)
        os.utime(data, ns=(times.st_atime_ns, times.st_mtime_ns))

    def failure():
        api.job_on(model)
        error = api.work("compute")["error"]
        assert error is None or error["code"] == "file_changed"
        return error and error["detail"]

    write(files["net.onnx.data"][::-1])
    assert "'net.onnx.data' has changed" in failure()
    data.unlink()
    assert "'net.onnx.data' is gone" in failure()
    write(files["net.onnx.data"])
    assert failure() is None
    run = operation.run
    with patch.object(operation, "run", lambda job: (run(job), write(files["net.onnx.data"]))[0]):
        assert "changed while this job ran" in failure()
    api.delete(f"models/{model['id']}/")
    assert {name: (snapshot / name).read_bytes() for name in files} == files
