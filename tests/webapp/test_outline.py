"""Blocks through the API."""

from itertools import pairwise

from django.core.files.uploadedfile import SimpleUploadedFile

from partitioner.plan.costs import CostModel
from partitioner.plan.decoding.usage import Usage
from partitioner.plan.plan import Plan
from tests.decoders import write_decoder
from tests.support.graphs import graph_of
from webapp.library.models import Model
from webapp.plans.estimates import estimate_cuts


def test_a_plan_cuts_at_the_end_of_a_block_that_the_outline_names(api, tmp_path):
    content = (write_decoder(tmp_path, layers=2) / "model.onnx").read_bytes()
    form = {"file": SimpleUploadedFile("m.onnx", content)}
    pk = api.imported(api.client.post("/api/v1/models/", form))["id"]
    nodes = Model.objects.get(pk=pk).graph.nodes
    outline = api.get(f"models/{pk}/outline/").json()
    (layer,) = (block for block in outline["blocks"] if block["label"] == "layer 0")
    assert outline["dimensions"]["layers.0.out"] == ["batch", "sequence", None]
    assert outline["kinds"].count("attention") == 2

    first = api.post("plans/", model=pk, cuts=[layer["name"]]).json()["stages"][0]["nodes"]
    assert set(first) == {nodes[index].id for index in outline["order"][: layer["end"]]}
    refused = api.post("plans/", model=pk, cuts=["layer.0"])
    assert (refused.status_code, refused.json()["code"]) == (400, "unknown_node")
    assert "Did you mean 'layers.0'" in refused.json()["detail"]


def test_a_request_compares_no_more_cuts_than_it_has_time_for(monkeypatch):
    graph = graph_of({"x": "", **{after: before for before, after in pairwise("xabcdefghi")}})
    asked = CostModel(graph), Plan.whole(graph), 1, Usage.of(graph), 1000
    assert len(estimate_cuts(*asked)["cuts"]) == 8
    monkeypatch.setattr("partitioner.plan.trade._NODES_A_SECOND", 3)
    monkeypatch.setattr("partitioner.plan.trade._FEWEST_CUTS", 1)
    found = estimate_cuts(*asked)
    assert (len(found["cuts"]), found["narrow_count"]) == (3, 8)
