"""Downloads of a model and of a plan, and bringing them back."""

import io
import json
import zipfile

import pytest
from asgiref.sync import async_to_sync

from partitioner import Plan
from tests.support.inline import Api, refusal
from tests.support.model_files import with_data_file
from tests.support.onnx_models import onnx_file
from tests.support.text import text_model
from webapp import storage
from webapp.library import downloads
from webapp.library.models import Model, Part

pytestmark = pytest.mark.django_db(transaction=True)


@async_to_sync
async def chunks_of(answer):
    assert answer.status_code == 200, answer.json()
    return [chunk async for chunk in answer.streaming_content]


def members(answer):
    with zipfile.ZipFile(io.BytesIO(b"".join(chunks_of(answer)))) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def stored_model(api, name, files, **fields):
    """As an import leaves it."""
    model = Model.objects.create(owner=api.user, name=name, state="ready", **fields)
    for path, file in files.items():
        digest = storage.store_path(file)
        Part.objects.create(model=model, path=path, size=file.stat().st_size, sha256=digest)
    return f"models/{model.pk}/download/"


def test_a_model_of_several_files_and_its_plan_can_be_imported_again(api, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "_CHUNK_BYTES", 1000)
    folder = with_data_file(tmp_path / "given/net.onnx").parent
    files = {f"onnx/{file.name}": file.read_bytes() for file in folder.iterdir()}
    model = api.imported(api.send(files))
    Model.objects.update(name="us/net-1.5")
    route = f"models/{model['id']}/download/"
    assert api.get(route)["Content-Disposition"] == 'attachment; filename="us-net-1-5.zip"'
    assert members(api.get(route)) == {f"us-net-1-5/{path}": data for path, data in files.items()}
    chunks = chunks_of(api.get(route))
    assert max(map(len, chunks)) < 1500 < len(files["onnx/net.onnx.data"])

    plan = api.post("plans/", model=model["id"], cuts=["hidden"], name="../a b").json()
    answer = api.get(f"plans/{plan['id']}/download/")
    assert answer["Content-Disposition"] == 'attachment; filename="a-b.json"'
    (tmp_path / "plan.json").write_bytes(answer.content)
    assert Plan.load(tmp_path / "plan.json").to_dict()["stages"] == plan["stages"]
    again = api.imported(api.send({"net.zip": b"".join(chunks)}))
    copy = api.post("plans/", model=again["id"], stages=json.loads(answer.content))
    assert copy.json()["stages"] == plan["stages"]

    for stages, said in [(None, "not a plan"), ([{"nodes": ["p", "q"]}], "for another model")]:
        assert said in api.post("plans/", model=again["id"], stages=stages).json()["detail"]


@pytest.mark.parametrize(
    ("name", "disposition"),
    [
        ("Net.ONNX", 'filename="net.onnx"'),
        ('-rf "a"\r\n../$(b).exe', 'filename="rf-a-b-exe.onnx"'),
        ("..", 'filename="model.onnx"'),
        ("猫", "filename*=utf-8''%E7%8C%AB.onnx"),
    ],
)
def test_a_lone_file_comes_as_it_is_under_a_safe_name(api, tmp_path, name, disposition):
    file = onnx_file(tmp_path)
    answer = api.get(stored_model(api, name, {"upload.bin": file}))
    assert answer["Content-Disposition"] == f"attachment; {disposition}"
    assert b"".join(chunks_of(answer)) == file.read_bytes()


def test_weights_and_a_tokenizer_that_were_given_later_come_along(api, tmp_path):
    (architecture := tmp_path / "a").write_text('{"class_name": "Sequential"}')
    (weights := tmp_path / "w").write_bytes(b"\x89HDF\r\n\x1a\nweights")
    stored = {"file": storage.store_path(architecture), "weights": storage.store_path(weights)}
    found = members(api.get(stored_model(api, "m", {}, **stored)))
    assert b"--weights" in found.pop("m/ABOUT-THE-WEIGHTS.txt")
    assert found == {
        "m/model.json": architecture.read_bytes(),
        "m/weights.h5": weights.read_bytes(),
    }
    files = {file.name: file for file in text_model(tmp_path / "text").iterdir()}
    given = {"tokenizer": stored["file"], "options": {"tokenizer": "mine.json"}}
    found = members(api.get(stored_model(api, "t", files, **given)))
    assert (len(found), found["t/tokenizer.json"]) == (3, architecture.read_bytes())


def test_only_the_owner_and_readers_download(api, django_user_model, tmp_path):
    other = Api(type(api.client)(), django_user_model.objects.create(username="v"))
    route = stored_model(api, "net", {"net.onnx": onnx_file(tmp_path)})
    model = Model.objects.get()
    plan = model.plans.create(owner=api.user, name="p", document={"version": 1, "stages": []})
    routes = (route, f"plans/{plan.pk}/download/")
    assert [other.get(each).status_code for each in routes] == [404, 404]
    model.readers.add(other.user)
    assert [other.get(each).status_code for each in routes] == [200, 200]
    other.client.logout()
    assert [other.get(each).status_code for each in routes] == [401, 401]


def test_a_download_that_cannot_be_had_says_why(api, tmp_path):
    route = stored_model(api, "net", {"net.onnx": onnx_file(tmp_path)})
    storage.path_of(Part.objects.get().sha256).unlink()
    assert refusal(api.get(route)) == (404, "file_gone")
    Model.objects.update(state="importing")
    assert refusal(api.get(route)) == (409, "model_not_ready")
    Model.objects.update(state="ready", server_path="/models/net")
    assert refusal(api.get(route)) == (403, "server_file")
