"""A language model is verified in conversations, and other state over calls in a row."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import partitioner
from partitioner import Plan, StagecutError
from partitioner.cli.text import show
from partitioner.execution.bundle import writing
from partitioner.execution.bundle.decoding.prose import SAMPLE_TEXT
from partitioner.runtime.engines import engine_class
from partitioner.runtime.generation import caches, stage
from partitioner.runtime.generation.generator import Generator
from partitioner.runtime.pipeline import Pipeline
from tests.decoders import WIDTH, byte_tokenizer, greedy_tokens, unsplit_logits, write_decoder
from tests.streams import FRAMES, STATE, write_filter

CUTS = ["layers.0.out", "layers.1.out"]
INT8, INT4 = "onnxruntime-int8", "onnxruntime-int4"
OUT = "layers.1.out"


@pytest.fixture(scope="module")
def decoders(tmp_path_factory):
    folders = {
        fused: write_decoder(tmp_path_factory.mktemp("decoder"), fused, layers=3, context=160)
        for fused in (True, False)
    }
    return {fused: partitioner.load(folder) for fused, folder in folders.items()}


@pytest.fixture
def in_process(monkeypatch):
    """So that a test can break the runtime."""
    monkeypatch.setattr(writing, "call", lambda progress, _, task: task.run(progress))


@pytest.fixture
def tampering(monkeypatch, in_process):
    """Changes a stage's file once it is written, and before it is verified."""

    def tamper(number, change):
        def write(folder, wiring, original=writing.write_manifest):
            edit(folder / f"stage_{number}.onnx", change)
            original(folder, wiring)

        monkeypatch.setattr(writing, "write_manifest", write)

    return tamper


def split(model, tmp_path, target=None, cuts=CUTS, **options):
    plan = Plan.from_cuts(model, cuts, target)
    return partitioner.split(model, plan, tmp_path / "out", **options)


def failure(model, tmp_path, *args, **options):
    with pytest.raises(StagecutError) as caught:
        split(model, tmp_path, *args, **options)
    assert caught.value.code == "verification_failed"
    assert not (tmp_path / "out").exists()
    return caught.value.detail


def folder_of(model):
    return model.source.path


def edit(path, change):
    model = onnx.load(path)
    change(model.graph)
    onnx.save(model, path)


def odd_decoder(tmp_path, change, fused=False):
    folder = write_decoder(tmp_path / "model", fused, layers=3)
    edit(folder / "model.onnx", change)
    return partitioner.load(folder)


def constant(graph, value, dtype="float32"):
    name = f"added{len(graph.initializer)}"
    graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
    return name


def insert(graph, place, steps):
    for offset, (op, inputs, output, attributes) in enumerate(steps):
        node = helper.make_node(op, inputs, [output], f"{output}.node", **attributes)
        graph.node.insert(place + offset, node)


def after(graph, tensor, *steps):
    """The `steps` go from "was", the tensor as it was computed, to the tensor."""
    place, node = next((n, node) for n, node in enumerate(graph.node) if tensor in node.output)
    node.output[0] = "was"
    insert(graph, place + 1, steps)


def halve_past(graph, past="past_key_values.1.value"):
    place, node = next((n, node) for n, node in enumerate(graph.node) if past in node.input)
    node.input[list(node.input).index(past)] = "faded"
    insert(graph, place, [("Mul", [past, constant(graph, 0.5)], "faded", {})])


def spoil_single_tokens(graph, tensor=OUT, factor=1.01):
    after(
        graph,
        tensor,
        ("Shape", ["was"], "width", {"start": 1, "end": 2}),
        ("Equal", ["width", constant(graph, 1, "int64")], "single", {}),
        ("Where", ["single", constant(graph, factor), constant(graph, 1)], "factor", {}),
        ("Mul", ["was", "factor"], tensor, {}),
    )


def leak(graph):
    after(
        graph,
        OUT,
        ("ReduceMean", ["was", constant(graph, [0], "int64")], "mean", {}),
        ("Sub", ["mean", "was"], "gap", {}),
        ("Mul", ["gap", constant(graph, 0.01)], "leaked", {}),
        ("Add", ["was", "leaked"], OUT, {}),
    )


def change_weight(graph, name, change):
    tensor = next(each for each in graph.initializer if each.name == name)
    values = numpy_helper.to_array(tensor).copy()
    change(values)
    tensor.CopyFrom(numpy_helper.from_array(values, name))


def head_bias(graph):
    return next(node for node in graph.node if node.name == "head.bias").input[1]


def perplexity(logits, tokens):
    chances = np.exp(logits[:-1].astype("float64"))
    chances /= chances.sum(axis=1, keepdims=True)
    return np.exp(-np.log(chances[np.arange(len(chances)), tokens[1:]]).mean())


@pytest.mark.parametrize(("fused", "batching", "joined"), [(True, "right", 2), (False, "left", 0)])
def test_exact_stages_give_the_same_tokens(decoders, tmp_path, fused, batching, joined):
    manifest = split(decoders[fused], tmp_path, context=100, streams=3)
    verification, generation = manifest["verification"], manifest["generation"]
    count = 23 + 2 * joined
    assert verification["generation"] == {
        **{"text": "sample", "later_steps": 12, "batch_size": 3, "joined_steps": joined},
        **{"tokens": count, "same_tokens": count, "near_ties": 0, "lossy": [], "quality": None},
    }
    assert [generation[key] for key in ("batching", "context", "streams")] == [batching, 100, 3]
    assert manifest["notes"] == verification["notes"] == []
    compared = {tensor["id"]: tensor["role"] for tensor in verification["tensors"]}
    assert compared.keys() == {key for each in manifest["stages"] for key in each["outputs"]}
    assert [compared[key] for key in (OUT, "logits", "present.0.key")] == [
        *("boundary", "output", "state")
    ]
    text = show("split", manifest)
    assert f"All {count} greedy tokens are the unsplit model's." in text
    assert "2 caches" in text
    assert "present" not in text
    with np.load(tmp_path / "out/sample_inputs.npz") as sample:
        assert np.isfinite(Pipeline(tmp_path / "out", engine_class)(sample)["logits"]).all()


def test_the_load_must_suit_the_model(decoders, tmp_path):
    with pytest.raises(StagecutError, match="160 tokens at most, not 161"):
        split(decoders[True], tmp_path, context=161)


def test_a_cut_may_follow_the_head(decoders, tmp_path, in_process):
    verification = split(decoders[True], tmp_path, cuts=["head"])["verification"]
    assert verification["generation"]["same_tokens"] == 25


@pytest.mark.parametrize(
    ("fused", "change", "place"),
    [
        (False, halve_past, "in a chunk on top of a cache|at a later step|in a batch"),
        (True, spoil_single_tokens, "at a later step|in a batch|has joined"),
        (True, leak, "in a batch of conversations|has joined"),
        (False, leak, "in a batch of conversations"),
    ],
)
def test_a_fault_that_no_prompt_shows_is_found(decoders, tmp_path, tampering, fused, change, place):
    tampering(2, change)
    detail = failure(decoders[fused], tmp_path)
    assert "from stage 2" in detail
    assert any(words in detail for words in place.split("|"))


@pytest.mark.parametrize("target", [INT8, INT4])
def test_quantised_stages_fail_on_wrong_later_steps(decoders, tmp_path, tampering, target):
    tampering(3, lambda graph: spoil_single_tokens(graph, "logits", factor=0.3))
    assert "over the later steps" in failure(decoders[True], tmp_path, target)


def test_caches_that_change_places_are_found(decoders, tmp_path, in_process, monkeypatch):
    def gather(self, slots):
        return 0 if len(slots) > 1 else self._slots.index(slots[0])

    monkeypatch.setattr(caches.CachesInPlace, "_gather", gather)
    assert "from stage 1" in failure(decoders[True], tmp_path)


def test_another_token_fails_though_the_logits_match(decoders, tmp_path, in_process, monkeypatch):
    monkeypatch.setattr(stage, "choose", lambda logits, *_: int(np.argsort(logits)[-2]))
    assert "leads to another greedy token" in failure(decoders[True], tmp_path)


def test_a_true_tie_is_noted(tmp_path, tampering):
    def tie(graph):
        change_weight(graph, "embed.weight", lambda table: np.copyto(table[71], table[70]))
        change_weight(graph, head_bias(graph), lambda bias: bias[70:72].fill(20))

    model = odd_decoder(tmp_path, tie, fused=True)
    tampering(3, lambda g: change_weight(g, head_bias(g), lambda bias: bias[71:72].fill(20.001)))
    verification = split(model, tmp_path)["verification"]
    proof = verification["generation"]
    assert (proof["same_tokens"], proof["near_ties"]) == (0, 27)
    assert "0 of 27 greedy tokens" in verification["summary"]
    assert "two best tokens lie within the tolerance" in verification["notes"][0]


def ignore_mask(graph):
    after(graph, "mask.real", ("Or", ["was", constant(graph, True, "bool")], "mask.real", {}))


def take_single_tokens(graph):
    after(graph, OUT, ("Reshape", ["was", constant(graph, [0, 1, WIDTH], "int64")], OUT, {}))


def give_last_logits(graph):
    bounds = [constant(graph, [value], "int64") for value in (-1, 2**62, 1)]
    after(graph, "logits", ("Slice", ["was", *bounds], "logits", {}))
    graph.output[0].type.tensor_type.shape.dim[1].Clear()


def share_a_row(graph):
    """A tensor crosses that looks like a hidden state, but is one for the whole batch."""
    after(graph, OUT, ("Add", ["was", "shared"], OUT, {}))
    place = next(n for n, node in enumerate(graph.node) if node.name == "layers.0.out")
    graph.node[place].op_type = "Sum"
    graph.node[place].input.append("shared")
    steps = [("Cast", ["mask.longest"], "count", {"to": 1})]
    steps += [("Mul", ["count", constant(graph, np.zeros((1, 1, WIDTH)))], "shared", {})]
    insert(graph, place, steps)


@pytest.mark.parametrize(
    ("change", "fused", "found", "note"),
    [
        (ignore_mask, False, {"batching": "equal"}, "only those of equal lengths share a step"),
        (leak, False, {"batching": "none"}, "each takes its steps alone"),
        (take_single_tokens, False, {"chunk": 1, "batching": "left"}, "a token at a time"),
        (share_a_row, True, {"joins": None, "batching": "right"}, "only the first stage batches"),
        (give_last_logits, False, {"chunk": 256}, ""),
    ],
)
def test_an_odd_export_generates_as_far_as_it_can(tmp_path, in_process, change, fused, found, note):
    model = odd_decoder(tmp_path, change, fused)
    manifest = split(model, tmp_path, cuts=["layers.0.out"])
    assert {key: manifest["generation"][key] for key in found} == found
    assert [note in each for each in manifest["notes"]] == [True] * bool(note)
    prompts = [[70, 71, 72, 73, 74], [80, 81]]
    with Generator(tmp_path / "out") as generator:
        replies = [generator.generate(prompt, max_tokens=5) for prompt in prompts]
        tokens = [reply.result()["tokens"] for reply in replies]
    usual = write_decoder(tmp_path / "usual", fused, layers=3)
    assert tokens == [greedy_tokens(usual, prompt, 5) for prompt in prompts]


def test_an_export_that_cannot_generate_still_splits(tmp_path):
    manifest = split(odd_decoder(tmp_path, halve_past), tmp_path, streams=2)
    assert "generation" not in manifest
    assert "generation" not in manifest["verification"]
    assert "on generated inputs" in manifest["verification"]["summary"]
    assert "other logits on top of its caches" in manifest["notes"][0]
    assert "does not generate" in manifest["notes"][0]


def test_a_short_context_is_enough(tmp_path, in_process):
    model = partitioner.load(write_decoder(tmp_path / "model", False, layers=3, context=16))
    manifest = split(model, tmp_path, INT8)
    assert manifest["generation"]["batching"] == "left"
    assert manifest["verification"]["generation"]["quality"]["tokens"] == 15


def test_lossy_stages_are_scored_on_the_users_text(decoders, tmp_path):
    text = "Meine geheime Notiz:\n\n  the quick brown fox jumps over the lazy dog, twice.\n" * 2
    (tmp_path / "notes.txt").write_text(text, encoding="utf-8-sig")
    manifest = split(decoders[True], tmp_path, INT4, inputs=tmp_path / "notes.txt")
    proof, tokens = manifest["verification"]["generation"], byte_tokenizer().encode(text).ids
    unsplit = unsplit_logits(folder_of(decoders[True]), tokens)
    staged = Pipeline(tmp_path / "out", engine_class)({"input_ids": np.array([tokens])})["logits"][
        0
    ]
    before, later = perplexity(unsplit, tokens), perplexity(staged, tokens)
    agreement = np.mean(unsplit[:-1].argmax(axis=1) == staged[:-1].argmax(axis=1))
    assert 0.3 < agreement < 1
    assert (proof["text"], proof["lossy"][0]) == ("given", "int4 in stage 1")
    assert proof["quality"] == {
        "tokens": len(tokens) - 1,
        "is_cut": False,
        "agreement": pytest.approx(agreement, abs=0.02),
        "perplexity": {
            "unsplit": pytest.approx(before, rel=1e-5),
            "split": pytest.approx(later, rel=1e-3),
            "change": pytest.approx(later / before - 1, abs=1e-3),
        },
    }
    assert f"of {len(tokens) - 1} tokens of the given text, with int4" in show("split", manifest)
    assert f"Perplexity goes from {before:.2f} to" in show("split", manifest)


def test_a_users_text_leaves_nothing_in_the_bundle(decoders, tmp_path, in_process):
    bundles = []
    for texts in (["A secret of mine.", "And one more."], ["Quite other words " * 5000]):
        manifest = split(decoders[True], tmp_path, INT8, inputs=texts)
        proof, _ = manifest.pop("verification"), manifest.pop("reused")
        with np.load(tmp_path / "out/sample_inputs.npz") as sample:
            bundles.append((manifest, {name: array.tolist() for name, array in sample.items()}))
        assert texts[0][:8] not in json.dumps(proof)
    assert bundles[0] == bundles[1]
    assert proof["generation"]["quality"]["is_cut"]
    assert proof["notes"] == ["The text is cut: only its first 159 tokens are scored."]


def test_a_model_remembers_its_text_and_keeps_its_sizes(decoders, tmp_path):
    model = partitioner.load(decoders[True], inputs=["One line.", "Two."])
    assert model.graph.tensors == decoders[True].graph.tensors
    assert (model.graph.samples["tokens"], model.graph.sample_kind) == (14, "generated")
    assert "on the given text." in split(model, tmp_path)["verification"]["summary"]


@pytest.mark.parametrize(("texts", "words"), [(["a"], "fewer than two"), (["a\ud800b"], "UTF-8")])
def test_unusable_text_is_refused(decoders, texts, words):
    with pytest.raises(StagecutError, match=words):
        partitioner.load(decoders[True], inputs=texts)


def test_float16_transfers_are_scored_on_our_sample(decoders, tmp_path, in_process):
    model = decoders[True]
    plan = Plan.from_cuts(model, CUTS).with_half_transfer([1])
    proof = partitioner.split(model, plan, tmp_path / "out")["verification"]["generation"]
    tokens = byte_tokenizer().encode(SAMPLE_TEXT).ids[:160]
    expected = perplexity(unsplit_logits(folder_of(model), tokens), tokens)
    assert (proof["text"], proof["lossy"]) == ("sample", ["float16 transfer after stage 1"])
    assert proof["quality"]["perplexity"]["unsplit"] == pytest.approx(expected, rel=1e-5)
    assert 0 < abs(proof["quality"]["perplexity"]["change"]) < 1e-3


def test_a_mask_stays_float32_in_a_float16_transfer(decoders, tmp_path, in_process):
    plan = Plan.from_cuts(decoders[False], CUTS).with_half_transfer([1])
    first = partitioner.split(decoders[False], plan, tmp_path / "out")["stages"][0]
    assert "mask.bias" in first["outputs"]
    assert first["halved"] == [CUTS[0]]


def test_a_tensor_that_float16_cannot_hold_is_named(tmp_path, in_process):
    def magnify(graph):
        after(graph, OUT, ("Mul", ["was", constant(graph, 1e6)], OUT, {}))

    model = odd_decoder(tmp_path, magnify)
    plan = Plan.from_cuts(model, [f"{OUT}.node"]).with_half_transfer([1])
    manifest = partitioner.split(model, plan, tmp_path / "out")
    assert any(f"'{OUT}' travels exactly: it reaches" in note for note in manifest["notes"])
    proof = manifest["verification"]["generation"]
    assert (proof["lossy"], proof["quality"]) == ([], None)


def test_text_does_not_calibrate(decoders, tmp_path):
    (tmp_path / "notes.txt").write_text("Some words.")
    with pytest.raises(StagecutError, match="give it as `inputs`"):
        split(decoders[True], tmp_path, INT8, calibration=tmp_path / "notes.txt")


def test_a_model_that_is_quantised_already_still_generates(tmp_path, in_process):
    folder = write_decoder(tmp_path / "model", False, layers=3)
    quantize_dynamic(folder / "model.onnx", folder / "model.onnx", ["MatMul"])
    manifest = split(partitioner.load(folder), tmp_path)
    assert manifest["generation"]["chunk"] == 256
    assert manifest["verification"]["relative_tolerance"] == 1e-4


def test_an_int4_export_is_compared_in_the_batches_that_it_ran_in(tmp_path, in_process):
    folder = write_decoder(tmp_path / "model", layers=3)
    quantiser = MatMulNBitsQuantizer(
        onnx.load(folder / "model.onnx"), block_size=32, accuracy_level=4
    )
    quantiser.process()
    onnx.save(quantiser.model.model, folder / "model.onnx")
    manifest = split(partitioner.load(folder), tmp_path)
    proof = manifest["verification"]["generation"]
    assert (proof["joined_steps"], proof["batch_size"]) == (0, 3)
    assert proof["same_tokens"] == proof["tokens"]
    assert OUT in manifest["generation"]["joins"]
    assert manifest["verification"]["relative_tolerance"] == 1e-4


def test_without_a_tokenizer_there_is_no_perplexity(decoders, tmp_path, in_process):
    (tmp_path / "model.onnx").write_bytes((folder_of(decoders[True]) / "model.onnx").read_bytes())
    # No file says that its context ends at 160.
    manifest = split(partitioner.load(tmp_path / "model.onnx"), tmp_path, INT8)
    proof = manifest["verification"]["generation"]
    assert (proof["text"], proof["quality"]["tokens"]) == ("seeded", 160)
    assert proof["quality"]["perplexity"] is None
    assert "Perplexity" not in show("split", manifest)


def test_arrays_with_caches_are_verified_as_well(decoders, tmp_path, tampering):
    def spoil_five_rows(graph):
        after(
            graph,
            OUT,
            ("Shape", ["was"], "rows", {"end": 1}),
            ("Equal", ["rows", constant(graph, 5, "int64")], "five", {}),
            ("Cast", ["five"], "offset", {"to": 1}),
            ("Add", ["was", "offset"], OUT, {}),
        )

    arrays = {
        port.name: np.ones((5, 2, 4, 16), "float32") for port in decoders[False].graph.inputs[3:]
    }
    arrays |= {"input_ids": np.full((5, 2), 70), "attention_mask": np.ones((5, 6), "int64")}
    arrays["position_ids"] = np.tile([4, 5], (5, 1))
    verification = split(decoders[False], tmp_path / "sound", inputs=arrays)["verification"]
    assert "sample text and the given inputs" in verification["summary"]
    assert verification["generation"]["batch_size"] == 3
    tampering(2, spoil_five_rows)
    assert "from stage 2" in failure(decoders[False], tmp_path, inputs=arrays)


@pytest.mark.parametrize("batch", [1, "batch"])
def test_other_state_is_carried_through_calls_in_a_row(tmp_path, tampering, batch):
    model = partitioner.load(write_filter(tmp_path, batch), state=STATE)
    manifest = split(model, tmp_path / "sound", cuts=["heard"])
    assert manifest["verification"]["calls_in_a_row"] == 6
    assert "6 calls in a row" in manifest["verification"]["summary"]
    with np.load(tmp_path / "sound/out/sample_inputs.npz") as sample:
        assert Pipeline(tmp_path / "sound/out", engine_class)(sample)["y"].shape == (1, 4)

    # Samples without state start from zeros, where a stage that forgets is right.
    tampering(2, lambda graph: halve_past(graph, "memory"))
    detail = failure(model, tmp_path, cuts=["heard"], inputs={"x": FRAMES})
    assert "at a later call, with the state carried" in detail
