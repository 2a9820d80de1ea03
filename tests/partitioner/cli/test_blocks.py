"""Blocks on the command line and from Python."""

import json

import pytest

import partitioner
from tests.decoders import WIDTH, write_decoder
from tests.support.commands import invoke
from tests.support.onnx_models import onnx_file


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    return write_decoder(tmp_path_factory.mktemp("decoder"), layers=3)


def test_inspect_lists_blocks_and_counts_the_caches_apart(decoder):
    listed, summary = invoke("inspect", decoder, "--blocks").stdout.split("\n\n")
    rows = {name: rest for name, *rest in map(str.split, listed.splitlines()[1:])}
    assert [*rows][:5] == ["embed", "mask", "layers.0", "layers.1", "layers.2"]
    assert " ".join(rows["layers.1"][3:]) == "264 B: batch x sequence x 64, and 2 more"
    count = sum(int(row[0]) for row in rows.values())
    assert f": {count} nodes and 6 cache inputs, " in summary
    assert len(invoke("inspect", decoder).stdout.split("\n\n")[0].splitlines()) == 1 + count


def test_json_and_python_give_the_same_figures(decoder):
    model = partitioner.load(decoder)
    blocks = json.loads(invoke("inspect", decoder, "--blocks", "--json").stdout)["blocks"]
    assert blocks == model.blocks()
    assert sum(block["flops"] for block in blocks if not block["parent"]) == model.graph.flops
    assert (blocks[3]["label"], blocks[3]["series"]) == ("layer 1", "layer")
    assert blocks[3]["crossing"][0] == {
        "id": "layers.1.out",
        "shape": ["batch", "sequence", WIDTH],
        "dtype": "float32",
        "bytes": 4 * WIDTH,
    }
    assert "blocks" not in json.loads(invoke("inspect", decoder, "--json").stdout)


def test_a_split_at_a_blocks_end_sends_what_inspect_says(decoder, tmp_path):
    manifest = json.loads(
        invoke("split", decoder, "--cut", "layers.1", "--out", tmp_path, "--json").stdout
    )
    assert manifest["verification"]["passed"]
    first, second = manifest["stages"]
    crossing = partitioner.load(decoder).blocks()[3]["crossing"]
    assert set(first["outputs"]) & set(second["inputs"]) == {tensor["id"] for tensor in crossing}


def test_a_model_without_blocks_lists_its_nodes(tmp_path):
    text = invoke("inspect", onnx_file(tmp_path), "--blocks").stdout
    assert text.startswith("Node ")
    assert "The model has no blocks, so these are its nodes." in text
