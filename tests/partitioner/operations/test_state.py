"""Pairing an output with an input, and running bundles that have state."""

import json

import numpy as np
import onnxruntime
import pytest

import partitioner
from partitioner import StagecutError
from tests.decoders import byte_tokenizer, unsplit_logits, write_decoder
from tests.streams import FRAMES, STATE, fed_back_by_hand, write_filter
from tests.support.commands import invoke, run_script
from tests.support.onnx_models import onnx_file, runtime_outputs


def split(model, cuts, folder):
    partitioner.split(model, partitioner.Plan.from_cuts(model, cuts), folder / "bundle")
    return folder / "bundle"


@pytest.fixture(scope="module", params=[1, "N"])
def stream(request, tmp_path_factory):
    """The model's file and its bundle, with a fixed and with an open batch."""
    folder = tmp_path_factory.mktemp("stream")
    path = write_filter(folder, request.param)
    return path, split(
        partitioner.load(path, state=STATE, inputs=FRAMES), ["heard", "cell"], folder
    )


def test_rows_are_frames_of_one_stream(stream, tmp_path):
    (path, bundle), table = stream, tmp_path / "frames.csv"
    expected = fed_back_by_hand(path)
    np.savez(tmp_path / "in.npz", x=FRAMES[:, None])
    np.savetxt(table, FRAMES, delimiter=",")
    for given in (FRAMES, table):
        outputs = partitioner.run(bundle, given)
        assert list(outputs) == ["y"]
        np.testing.assert_allclose(outputs["y"], expected, atol=1e-6)

    done = run_script(bundle, tmp_path / "in.npz", tmp_path / "out.npz")
    assert "starts at zero, and is carried through the 6 frames" in done.stderr
    assert "frame 1:" not in done.stdout  # a sigmoid does not make arrays a matter of classes
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"], expected, atol=1e-6)

    result = partitioner.predict(bundle, {"x": FRAMES}, unsplit=path)
    assert result["unsplit"]["relative_error"] < 1e-6
    assert (result["samples"][-1], len(result["stages"])) == ("frame 6", 3)


def test_state_that_the_caller_feeds_comes_back(stream):
    (path, bundle), feeds = stream, {"x": FRAMES[:1], "memory": FRAMES[1:2]}
    outputs = partitioner.run(bundle, feeds)
    assert list(outputs) == ["y", "kept"]
    expected = onnxruntime.InferenceSession(path).run(None, feeds)
    np.testing.assert_allclose(list(outputs.values()), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("given", "message"),
    [(FRAMES[:0], "one or more"), (FRAMES[:, :3], "takes the shape"), ({"memory": FRAMES}, "'x'")],
)
def test_frames_that_do_not_fit_are_refused(stream, given, message):
    with pytest.raises(StagecutError, match=message):
        partitioner.run(stream[1], given)


def test_a_pair_is_only_suggested_and_outlasts_new_samples(tmp_path):
    path, table = write_filter(tmp_path, "N"), tmp_path / "frames.csv"
    plain = partitioner.load(path)
    assert plain.graph.state == ()
    np.savetxt(table, FRAMES, delimiter=",")
    sampled = partitioner.load(partitioner.load(plain, state={"kept": "memory"}), inputs=table)
    assert [(state.input, state.output) for state in sampled.graph.state] == [("memory", "kept")]
    np.testing.assert_array_equal(sampled.samples.feeds["memory"], np.zeros((6, 4)))
    whole = partitioner.load(sampled, inputs={"x": FRAMES, "memory": FRAMES})
    assert whole.graph.state == sampled.graph.state
    assert partitioner.load(whole, state={}).graph.state == ()


def test_a_plan_file_that_parts_the_state_is_mended_with_a_notice(tmp_path):
    path, file = write_filter(tmp_path), tmp_path / "plan.json"
    stages = [["heard", "recalled"], ["sum", "cell", "mixed", "out", "fade"]]
    file.write_text(json.dumps([{"nodes": nodes} for nodes in stages]))
    for way in (("--plan", file), ("--cut", "recalled")):
        done = invoke("plan", path, "--state", "memory=kept", *way, "--out", tmp_path / "p.json")
        assert "Moved to another stage" in done.stderr
        assert partitioner.Plan.load(tmp_path / "p.json").stages[1].nodes == ("mixed", "out")
    assert "write INPUT=OUTPUT" in invoke("inspect", path, "--state", "memory").stderr


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["keras", "tflite"])
def test_other_formats_take_state_too(tmp_path, suffix):
    import keras
    import tensorflow as tf

    x, h = keras.Input((1, 4), batch_size=1, name="x"), keras.Input((3,), batch_size=1, name="h")
    heard = keras.layers.Dense(4, name="heard")(x)
    y, kept = keras.layers.GRU(3, return_state=True, unroll=True, name="cell")(
        heard, initial_state=h
    )
    original, path = keras.Model([x, h], [keras.layers.Dense(2)(y), kept]), tmp_path / f"m.{suffix}"
    if suffix == "keras":
        original.save(path)
    else:
        path.write_bytes(tf.lite.TFLiteConverter.from_keras_model(original).convert())
    graph = partitioner.load(path).graph
    fed, given = (
        next(port.name for port in side if graph.tensors[port.tensor].example == (1, 3))
        for side in (graph.inputs, graph.outputs)
    )
    model = partitioner.load(path, state={fed: given})
    bundle = split(model, [model.graph.operations[0].id], tmp_path)
    memory, expected = np.zeros((1, 3), "float32"), []
    for frame in FRAMES:
        answer, memory = original([frame[None, None], np.asarray(memory)])
        expected.append(answer[0])
    (answers,) = partitioner.run(bundle, FRAMES[:, None]).values()
    np.testing.assert_allclose(answers, expected, atol=1e-5)


@pytest.mark.parametrize("fused", [True, False])
def test_a_decoder_gives_logits_from_empty_caches(tmp_path, fused):
    folder = write_decoder(tmp_path / "model", fused, layers=2, context=64)
    bundle, texts = split(partitioner.load(folder), ["layers.0.out"], tmp_path), ["Grüße", "hi"]
    tokens = [byte_tokenizer().encode(text).ids for text in texts]
    (logits,) = partitioner.run(bundle, texts).values()
    for row, ids in zip(logits, tokens, strict=True):
        np.testing.assert_allclose(row[: len(ids)], unsplit_logits(folder, ids), atol=1e-4)
    out = tmp_path / "out.npz"
    result = partitioner.predict(bundle, {"input_ids": [tokens[0]]}, unsplit=folder, out=out)
    assert result["unsplit"]["relative_error"] < 1e-5
    np.testing.assert_allclose(np.load(out)["logits"], logits[:1], atol=1e-4)
    with pytest.raises(StagecutError, match=r"from 1 to 64 tokens, not 65\. Give fewer"):
        partitioner.run(bundle, ["a" * 65])

    padded = {"input_ids": [[0, *tokens[1]]], "attention_mask": [[0, 1, 1]]}
    if fused:
        with pytest.raises(StagecutError, match="Pad on the right"):
            partitioner.run(bundle, padded)
        padded = {key: np.roll(value, -1) for key, value in padded.items()}
    found = partitioner.run(bundle, padded)["logits"][np.array(padded["attention_mask"], bool)]
    np.testing.assert_allclose(found, logits[1, :2], atol=1e-4)


def test_inspect_shows_a_decoder_without_its_caches(tmp_path):
    text = invoke("inspect", write_decoder(tmp_path, layers=2)).stdout
    assert "past_key_values" not in text
    assert "float32\n4 caches stay in their stages, at 512 bytes" in text
    assert "a context of 1,024 tokens and a chat template" in text


_STATE_FIRST = """
tagger (float[N, 3] memory, float[N, 4] x) => (float[N, 3] kept, float[N, 4] y) {
    [heard] heard = MatMul(x, w)
    [out] y = Softmax(heard)
    [fade] kept = Neg(memory)
}"""


def test_classes_and_columns_pass_over_state_that_comes_first(tmp_path):
    path, table, classes = onnx_file(tmp_path, _STATE_FIRST), tmp_path / "rows.csv", list("pqrs")
    model = partitioner.load(path, state=STATE, classes=classes, columns=list("abcd"))
    _, scores = runtime_outputs(path, memory=FRAMES[:, :3], x=FRAMES)
    labels = [classes[best] for best in scores.argmax(axis=1)]
    rows = [[*row[::-1], label] for row, label in zip(FRAMES, labels, strict=True)]
    np.savetxt(table, rows, "%s", ",", header="d,c,b,a,label", comments="")
    plan = partitioner.Plan.from_cuts(model, ["heard"])
    manifest = partitioner.split(model, plan, tmp_path / "bundle", inputs=table)
    assert manifest["verification"]["accuracy"]["split"] == 1
    predictions = partitioner.predict(tmp_path / "bundle", table)["predictions"]
    assert [best[0]["label"] for best in predictions] == labels


def test_a_stream_of_pictures_asks_for_pillow(tmp_path):
    text = """
    video (float[1, 3, 8, 8] x, float[1, 3, 8, 8] memory)
        => (float[1, 3, 8, 8] y, float[1, 3, 8, 8] kept) {
        [sum] kept = Add(x, memory)
        [out] y = Relu(x)
    }"""
    bundle = split(partitioner.load(onnx_file(tmp_path, text), state=STATE), ["sum"], tmp_path)
    assert "pillow" in (bundle / "requirements.txt").read_text().split()
