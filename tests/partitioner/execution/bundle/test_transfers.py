"""Splits that travel as int8 or float16: chosen, verified, measured and run."""

import io
import json
import zlib
from collections import deque

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import partitioner
from partitioner import Plan, StagecutError
from partitioner.cli.commands import cli
from partitioner.cli.transfer_text import transfer_lines
from partitioner.operations.proposing.budget import Budget
from partitioner.plan.costs import COPY_SECONDS_PER_BYTE
from partitioner.plan.sending import SECONDS_PER_BYTE, SECONDS_PER_TENSOR
from partitioner.plan.summary import summarise_plan
from partitioner.progress import Progress
from partitioner.runtime.engines import engine_class
from partitioner.runtime.generation.generator import Generator
from partitioner.runtime.generation.stage import Stage
from partitioner.runtime.generation.steps import Row, Step, take_joined
from partitioner.runtime.pipeline import Pipeline
from partitioner.runtime.serving.link import Peer
from partitioner.runtime.serving.remote import Remote
from partitioner.runtime.transfer import DEFLATING_SECONDS, received
from tests.decoders import byte_tokenizer, write_decoder
from tests.support.models import noise
from tests.support.onnx_models import onnx_file, runtime_outputs
from tests.support.served import client_of, stage_server

MAPS = """maps (float[N, 3, 32, 32] x) => (float[N, 16, 1, 1] y) {
    a = Conv(x, w)
    [cut] b = Relu(a)
    y = GlobalAveragePool(b)
}"""
ROWS, COLUMNS = np.mgrid[:32, :32]
PIXELS = np.array([[(ROWS * n + COLUMNS * c) % 256 for c in (1, 3, 7)] for n in (2, 5)], "uint8")
X = (PIXELS / 255).astype("float32")


def constant(value):
    return np.array(value, "float32")


def remote_of(manifest, index, server):
    remote = Remote(manifest, index)
    remote.link.connect(Peer(server.url))
    return remote


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    """The file, the model with its samples, the plan, the bundle and its manifest."""
    folder = tmp_path_factory.mktemp("maps")
    source = onnx_file(folder, MAPS, w=noise(16, 3, 3, 3))
    model = partitioner.load(source, inputs={"x": X})
    plan = Plan.from_cuts(model, ["cut"], ["onnxruntime,bandwidth=8", "onnxruntime"])
    plan = plan.with_transfers({1: "int8"})
    bundle = folder / "bundle"
    return source, model, plan, bundle, partitioner.split(model, plan, bundle)


def test_a_remote_stage_gets_the_measured_bytes_and_gives_the_verified_answer(maps):
    source, _, _, bundle, manifest = maps
    (split,), (expected,) = manifest["transfers"], runtime_outputs(source, x=X)
    assert manifest["link_mbps"] == [8]
    assert split["plain_bytes"] == 16 * 30 * 30 * 4
    assert split["compressed_bytes"] < 0.8 * split["coded_bytes"] < 0.21 * split["plain_bytes"]
    here = Pipeline(bundle, engine_class)({"x": X})["y"]
    error = np.linalg.norm(here - expected) / np.linalg.norm(expected)
    assert (
        0 < manifest["verification"]["tensors"][-1]["relative_error"] == pytest.approx(error, 1e-3)
    )
    with stage_server(bundle, 2) as server:
        remote, calls = remote_of(manifest, 1, server), []
        remote.on_call = calls.append
        there = Pipeline(bundle, engine_class, remotes={1: remote})
        np.testing.assert_array_equal(there({"x": X})["y"], here)
        np.testing.assert_allclose(there({"x": X[1:]})["y"], here[1:], 1e-6)
        remote.close()
        cut_short = {"name": "b", "datatype": "UINT8", "shape": [2], "data": [83, 67]}
        with client_of(server.url) as client:
            refused = client.post("/v2/models/stage-2/infer", json={"inputs": [cut_short]})
    assert 0 < calls[0].bytes - len(X) * split["compressed_bytes"] < 800  # headers and the answer
    assert (refused.status_code, "not a packet" in refused.text) == (400, True)


def test_a_trial_and_later_estimates_agree_with_the_split(maps):
    _, model, plan, _, manifest = maps
    crossing = manifest["transfers"][0]["compressed_bytes"]
    error = manifest["verification"]["tensors"][-1]["relative_error"]
    assert Budget(model, 0.1, Progress(), None).measure(plan).error == error
    estimate = summarise_plan(model.graph, plan)
    assert estimate["splits"][0]["bytes"] == estimate["traffic"]["splits"][0]["int8"] == crossing
    assert estimate["traffic"]["compressed_input"] == manifest["compressed_input"]
    # The device takes the picture, and does its half of coding and of deflating.
    split, moved = manifest["transfers"][0], X[0].nbytes + crossing
    coding = SECONDS_PER_TENSOR["int8"] + split["plain_bytes"] * SECONDS_PER_BYTE["int8"]
    coding += split["coded_bytes"] * DEFLATING_SECONDS
    expected = moved * (1e-6 + COPY_SECONDS_PER_BYTE) + coding / 2
    assert estimate["stages"][0]["transfer_ms"] == pytest.approx(expected * 1e3, 1e-4)


def test_the_compressed_input_is_the_pictures_jpeg(maps):
    source, _, plan, _, manifest = maps
    file, rival = io.BytesIO(), manifest["compressed_input"]
    for pixels in PIXELS:
        Image.fromarray(pixels.transpose(1, 2, 0)).save(file, "JPEG", quality=85, optimize=True)
    assert (rival["form"], rival["is_measured"]) == ("JPEG", True)
    assert rival["input_bytes"] == round(file.tell() / 2)
    assert rival["input_ms"] == pytest.approx(rival["input_bytes"] / 1000)  # at 8 Mbit/s
    assert "times as much" in rival["verdict"]
    graph = partitioner.load(source).graph
    assert not summarise_plan(graph, plan)["traffic"]["compressed_input"]["is_measured"]
    assert (
        summarise_plan(graph, Plan.from_cuts(graph, ["cut"]))["traffic"]["compressed_input"] is None
    )


def test_other_arrays_are_compressed_without_loss(tmp_path):
    values = noise(1, 3, 32, 32)
    source = onnx_file(tmp_path, MAPS, w=noise(16, 3, 3, 3))
    size = partitioner.load(source, inputs={"x": values}).graph.samples["compressed"]
    assert size == {"form": "zlib-compressed arrays", "bytes": len(zlib.compress(values))}


@pytest.mark.parametrize("coding", ["float16", "int8"])
def test_tensors_that_a_coding_would_wreck_stay_exact_and_say_why(tmp_path, coding):
    text = """g (float[N, 64] x, int64[N, 64] attention_mask) => (float[N, 64] y) {
        seen = Cast<to = 1>(attention_mask)
        bias = Mul(seen, least)
        hidden = Tanh(x)
        huge = Mul(x, million)
        level = Add(hidden, thousand)
        scaled = Mul(x, thousand)
        index = Round(scaled)
        y = Sum(bias, hidden, huge, level, index)
    }"""
    weights = {"least": constant(-3e38), "million": constant(1e6), "thousand": constant(1e3)}
    # No sample has a masked position, so only the graph can tell the mask.
    samples = {"x": noise(4, 64), "attention_mask": np.zeros((4, 64), "int64")}
    model = partitioner.load(onnx_file(tmp_path, text, **weights), inputs=samples)
    *first, _ = (node.id for node in model.graph.operations)
    plan = Plan.from_cuts(model, [first]).with_transfers({1: coding})
    manifest = partitioner.split(model, plan, tmp_path / "out")
    stage = manifest["stages"][0]
    assert [*stage["halved"], *stage["int8"]] == ["hidden"]
    reasons = {"bias": "a mask", "level": "would change it", "index": "whole numbers"}
    reasons["huge"] = "float16 ends at 65,504" if coding == "float16" else "past 8,192"
    for key, words in reasons.items():
        assert any(f"'{key}' travels exactly" in n and words in n for n in manifest["notes"]), key


def test_a_failure_names_the_split_and_the_remedy(tmp_path):
    text = """g (float[N, 64] x) => (float[N, 64] y) {
        [first] a = Neg(x)
        [second] b = Tanh(a)
        c = Mul(b, thousand)
        y = Sin(c)
    }"""
    model = partitioner.load(onnx_file(tmp_path, text, thousand=constant(1e3)))
    plan = Plan.from_cuts(model, ["first", "second"]).with_transfers({2: "int8"})
    with pytest.raises(
        StagecutError, match=r"Split 2 sends 'b' as int8\. Send that split as float16"
    ):
        partitioner.split(model, plan, tmp_path / "out")


def test_positions_on_the_last_axis_share_no_scale(tmp_path):
    text = "g (float[N, 40, T] x) => (float[N, 40, T] y) { [cut] a = Tanh(x) y = Neg(a) }"
    values = noise(2, 40, 50)
    model = partitioner.load(onnx_file(tmp_path, text), inputs={"x": values})
    partitioner.split(
        model, Plan.from_cuts(model, ["cut"]).with_transfers({1: "int8"}), tmp_path / "b"
    )
    run = Pipeline(tmp_path / "b", engine_class)
    whole = run({"x": values})["y"]
    assert 1e-4 < np.abs(whole + np.tanh(values)).max() < 1 / 250
    np.testing.assert_array_equal(run({"x": values[1:, :, 7:20]})["y"], whole[1:, :, 7:20])


@pytest.mark.parametrize("fused", [True, False])
def test_generation_is_verified_joined_and_the_same_behind_a_server(tmp_path, fused):
    text = "Some words, and then a few more."
    model = partitioner.load(write_decoder(tmp_path / "m", fused, layers=3), inputs=[text])
    plan = Plan.from_cuts(model, ["layers.0.out", "layers.1.out"])
    bundle = tmp_path / "bundle"
    manifest = partitioner.split(model, plan.with_transfers({1: "int8", 2: "float16"}), bundle)
    proof = manifest["verification"]["generation"]
    assert proof["lossy"] == ["int8 transfer after stage 1", "float16 transfer after stage 2"]
    assert 0 < abs(proof["quality"]["perplexity"]["change"]) < 0.02
    assert (proof["joined_steps"] > 0) == fused
    assert manifest["compressed_input"] is None  # three stages are no device and server
    assert "Split 2 as float16, measured for a token" in list(transfer_lines(manifest))[-1]
    per_token = len(text) / len(byte_tokenizer().encode(text).ids)
    assert model.graph.samples["compressed"] == {"form": "UTF-8 text", "bytes": per_token}
    if fused:
        first = Stage.load(bundle, manifest, 0, 16, 2)
        steps = [first(Step([Row(slot, 0, [slot + 5])], most_rows=2)) for slot in (1, 0)]
        alone = [received(step.tensors["layers.0.out"], "float32") for step in steps]
        together = take_joined(deque(steps), manifest["generation"]).tensors["layers.0.out"]
        assert together.dtype == "uint8"
        np.testing.assert_array_equal(received(together, "float32"), np.concatenate(alone[::-1]))

    def tokens(**options):
        with Generator(bundle, streams=1, **options) as generator:
            return generator.generate("once upon", raw=True, max_tokens=20).result()["tokens"]

    with stage_server(bundle, 2) as server:
        remote = remote_of(manifest, 1, server)
        assert tokens(remotes={1: remote}) == tokens()
        remote.close()


@pytest.mark.parametrize(
    ("stored", "coding"),
    [
        ({"half_transfer": True}, "float16"),
        ({"transfer": "int8", "half_transfer": True}, "int8"),
        ({"transfer": "float16", "half_transfer": False}, None),
        ({"transfer": None}, None),
    ],
)
def test_a_stored_plan_names_its_transfer_in_either_way(stored, coding):
    plan = Plan.from_dict([{"nodes": ["a"], **stored}, {"nodes": ["b"]}])
    assert plan.stages[0].transfer == coding
    assert Plan.from_dict(plan.to_dict()) == plan
    assert plan.to_dict()["stages"][0].get("half_transfer", False) == (coding == "float16")


@pytest.mark.parametrize("coding", ["int4", 8, ["int8"], False])
def test_an_unknown_coding_is_refused(coding):
    with pytest.raises(StagecutError, match="Choose float16 or int8"):
        Plan.from_dict([{"nodes": ["a"], "transfer": coding}])


def test_a_searched_plan_is_estimated_with_the_transfer_that_was_given(maps, tmp_path):
    def planned(*words):
        return json.loads(CliRunner().invoke(cli, ["plan", str(maps[0]), "--json", *words]).stdout)

    saved = str(tmp_path / "plan.json")
    search = ["--stages", "2", "--target", "link=4g"]
    coded = planned(*search, "--transfer", "1=int8", "--out", saved)
    assert coded["estimate"] == planned("--plan", saved)["estimate"]
    assert coded["estimate"]["latency_ms"] < planned(*search)["estimate"]["latency_ms"]
    assert not coded["proven_optimal"]


def test_the_command_line_takes_a_transfer_and_shows_its_bytes(maps, tmp_path):
    def run(command, *words):
        out = str(tmp_path / command)
        return CliRunner().invoke(
            cli, [command, str(maps[0]), "--cut", "cut", *words, "--out", out]
        )

    assert "against 14.6 kB at split 1" in run("plan", "--transfer", "1=int8").output
    assert json.loads((tmp_path / "plan").read_text())["stages"][0]["transfer"] == "int8"
    assert "57.6 kB plain, 28.8 kB coded" in run("split", "--transfer", "1=float16").output
    assert "like 1=int8" in run("plan", "--transfer", "int8").output
    assert "Choose one" in run("plan", "--transfer", "1=int8", "--half-transfer", "1").output
