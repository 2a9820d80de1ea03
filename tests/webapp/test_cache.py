"""The cache holds users' weights, so it follows their rows."""

import json

import keras
import pytest
from click.testing import CliRunner
from django.core.files.uploadedfile import SimpleUploadedFile

from tests.support.inline import Api, refusal
from tests.support.onnx_models import CHAIN, onnx_model
from webapp.accounts.removal import delete_user
from webapp.cli import cli
from webapp.library.models import Dataset

FILES = {"model.onnx": onnx_model(CHAIN).SerializeToString()}


def reused(api, model):
    api.job_on(model, kind="partition")
    return api.work("compute")["result"]["reused"]["stages"]


@pytest.mark.django_db(transaction=True)
def test_entries_are_an_accounts_own_and_go_with_its_rows(
    api, tmp_path, monkeypatch, django_user_model
):
    def kept(*flags):
        use = json.loads(CliRunner().invoke(cli, ["cache", "--json", *flags]).stdout)
        return {kind["kind"]: kind["entries"] for kind in use["kinds"] if kind["entries"]}

    monkeypatch.setenv("STAGECUT_CACHE_DIR", str(tmp_path / "cache"))
    other = Api(type(api.client)(), django_user_model.objects.create(username="other"))
    first, twin, theirs = (each.imported(each.send(FILES)) for each in (api, api, other))
    assert [reused(api, first), reused(api, twin), reused(other, theirs)] == [[], [0], []]
    api.delete(f"models/{first['id']}/")
    assert kept()["stage"] == 2
    api.delete(f"models/{twin['id']}/")
    assert kept() == {"stage": 1, "reference": 2, "graph": 1}
    Dataset.objects.create(owner=other.user, name="samples", size=0).delete()
    assert kept() == {"stage": 1, "graph": 1}
    delete_user(other.user)
    assert not list((tmp_path / "cache").rglob("entry.json"))

    api.imported(api.send(FILES))
    assert (
        refusal(api.get("cache/")) == refusal(api.delete("cache/")) == (403, "administrators_only")
    )
    api.user.is_superuser = True
    api.user.save()
    held = api.get("cache/").json()["bytes"]
    assert held > 0
    assert (api.delete("cache/").json()["freed_bytes"], kept()) == (held, {})
    api.imported(api.send(FILES))
    assert (kept(), kept("--clear")) == ({"graph": 1}, {})


@pytest.mark.django_db(transaction=True)
def test_replaced_weights_leave_the_cache(api, tmp_path, monkeypatch):
    def weights(bias):
        net.layers[0].bias.assign([bias])
        net.save_weights(tmp_path / "m.weights.h5")
        return SimpleUploadedFile("w", (tmp_path / "m.weights.h5").read_bytes())

    monkeypatch.setenv("STAGECUT_CACHE_DIR", str(tmp_path / "cache"))
    net = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    files = {"file": SimpleUploadedFile("m.json", net.to_json().encode()), "weights": weights(1)}
    model = api.imported(api.client.post("/api/v1/models/", files))
    (earlier,) = (tmp_path / "cache").rglob("entry.json")
    api.imported(api.client.post(f"/api/v1/models/{model['id']}/import/", {"weights": weights(2)}))
    assert not earlier.exists()
