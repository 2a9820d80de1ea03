"""Models from the Hub and checkpoints: pinned, converted once, and one entry for each graph."""

from unittest.mock import patch

import pytest

from partitioner.execution import model as reading
from tests.checkpoints import t5
from tests.support.inline import digests, refusal, stored
from tests.support.model_files import with_data_file
from webapp.jobs.models import Job
from webapp.library.models import Model, Upload

pytestmark = pytest.mark.django_db(transaction=True)


def test_a_download_is_cancelled_tried_again_and_pinned(api, mock_hub, tmp_path, monkeypatch):
    folder = with_data_file(tmp_path / "repo/model.onnx").parent
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    commit = mock_hub.add("us/net", folder)
    assert refusal(api.post("models/", hub="net")) == (400, "invalid_parameter")
    first = api.post("models/", hub="https://huggingface.co/us/net").json()
    mock_hub.flowing.clear()
    with patch("webapp.jobs.lifecycle.should_stop", lambda _: stop(mock_hub, first["job"])):
        assert api.work()["state"] == "cancelled"
    assert (Model.objects.count(), stored(), list(tmp_path.glob("data/tmp/*"))) == (0, set(), [])

    mock_hub.flowing.set()
    again = api.post(f"jobs/{first['job']}/rerun/").json()
    assert api.work()["error"] is None
    model = api.get(f"models/{again['model']}/").json()
    assert (model["name"], model["hub"], model["options"]) == ("us/net", f"us/net@{commit}", {})
    assert api.files(model) == digests(files)
    assert f" hf:us/net@{commit}" in api.job_on(model, "jobs/command/")["command"]

    monkeypatch.setenv("STAGECUT_HUB", "0")
    assert api.get("sources/").json()["hub"] is False
    for answer in (api.post("models/", hub="us/net"), api.post(f"jobs/{first['job']}/rerun/")):
        assert refusal(answer) == (400, "hub_disabled")
    api.imported(api.post(f"models/{model['id']}/import/"))
    assert f"From the Hub, as hf:us/net@{commit}" in Model.objects.get().graph.notes


def stop(hub, job):
    """As if the user cancelled once the download has stalled."""
    return hub.stalled.is_set() and Job.objects.filter(pk=job).update(cancel_requested=True)


def test_a_download_counts_against_the_users_limit(api, mock_hub, tmp_path, settings):
    mock_hub.add("us/net", with_data_file(tmp_path / "repo/model.onnx").parent)
    settings.STORAGE_LIMIT_BYTES = 1000
    api.post("models/", hub="us/net")
    assert (api.work()["error"]["code"], stored()) == ("storage_limit", set())


@pytest.mark.slow
def test_a_checkpoint_is_converted_once_into_an_entry_for_each_graph(api, checkpoint):
    sent = [api.upload(f"t5/{path.name}", path.read_bytes()) for path in checkpoint(t5).iterdir()]
    with patch.object(reading, "convert", wraps=reading.convert) as convert:
        encoder = api.imported(api.post("models/", uploads=sent))
        assert api.work()["error"] is None
        decoder, _ = api.get("models/").json()["results"]
        assert api.used() == encoder["size"]
        api.job_on(decoder, kind="partition")
        assert api.work("compute")["result"]["verification"]["passed"]
    assert (convert.call_count, Upload.objects.count()) == (1, 0)
    assert [model["name"] for model in (encoder, decoder)] == ["t5 (encoder)", "t5 (decoder)"]
    inputs = {m.name: {port.name for port in m.graph.inputs} for m in Model.objects.all()}
    assert inputs["t5 (decoder)"] - inputs["t5 (encoder)"] >= {"encoder_hidden_states"}
    files = api.files(encoder)
    assert api.files(decoder) == files
    assert "decoder_model.onnx" in files
    assert not any(path.endswith(".safetensors") for path in files)
    command = api.job_on(decoder, "jobs/command/")["command"]
    assert command.startswith("stagecut profile t5 --signature decoder")
