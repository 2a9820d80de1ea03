"""Recognising caches under the names of real exporters, and keeping them whole."""

import random
from dataclasses import replace

import numpy as np
import onnx
import pytest

import partitioner
from partitioner import Plan, StagecutError
from partitioner.formats.base import Source
from partitioner.formats.opening import open_model
from partitioner.graph.graph import Port
from partitioner.graph.state import recognise_caches, with_state
from partitioner.graph.state_notes import state_notes
from partitioner.plan.plan import Stage
from partitioner.plan.transfer import around_state
from partitioner.plan.wiring import links, wire
from partitioner.runtime.generation.generator import Generator
from tests.decoders import HEAD_SIZE, KEY_HEADS, greedy_tokens, write_decoder
from tests.streams import STATE, write_filter
from tests.support.models import noise
from tests.support.onnx_models import onnx_file

HALVES = ("key", "value")


def read(path, **choices):
    return open_model(Source(path, "model", **choices)).graph


def ports(names):
    return [Port(name, name) for name in names]


@pytest.mark.parametrize(
    ("fed", "given"),
    [
        ("past_key_values.{0}.{1}", "present.{0}.{1}"),
        ("past_key_values.{0}.{1}", "present_key_values.{0}.{1}"),
        ("past_key_values.{0}.decoder.{1}", "present.{0}.decoder.{1}"),
        ("past_key_values.{0}.key_value", "present.{0}.key_value"),
        ("past_key_values.{0}.{2}", "present.{0}.{2}"),
        ("past_{0}", "present_{0}"),
        ("past_{1}_{0}", "present_{1}_{0}"),
        ("past_{1}_self_{0}", "present_{1}_self_{0}"),
        ("{1}_cache_in_{0}", "{1}_cache_out_{0}"),
    ],
)
def test_each_cache_finds_its_own_output(fed, given):
    places = [(layer, half, n) for layer in range(12) for n, half in enumerate(HALVES)]
    pairs = {fed.format(*place): given.format(*place) for place in places}
    encoder = {
        "past_key_values.0.encoder.key": "present.0.encoder.key",
        "past_key_cross_0": "present_key_cross_0",
    }
    inputs = ["input_ids", "use_cache_branch", "cache_position", *pairs, *encoder]
    outputs = [*encoder.values(), *reversed(pairs.values()), "logits"]
    assert recognise_caches(ports(inputs), ports(outputs)) == pairs


def changed(folder, change, fused=False):
    """The tiny decoder, exported another way. Its oracle stays in `folder / "own"`."""
    write_decoder(folder / "own", fused, layers=2)
    path = write_decoder(folder / "other", fused, layers=2) / "model.onnx"
    model = onnx.load(path)
    change(model.graph)
    onnx.save(model, path)
    return path


def caches(side):
    return [value for value in side if value.name.startswith(("past", "present"))]


def as_genai(graph):
    for value in caches([*graph.input, *graph.output]):
        value.type.tensor_type.shape.dim[3].dim_param = "kv_cache_dim"


def as_gpt2(graph):
    """A layer's keys and values are one tensor, which has its batch second."""
    make, nodes = onnx.helper.make_node, list(graph.node)
    for side in (graph.input, graph.output):
        for value in caches(side):
            side.remove(value)
    for n, name in enumerate(HALVES):
        graph.initializer.append(onnx.numpy_helper.from_array(np.array(n), name))
    graph.initializer.append(onnx.numpy_helper.from_array(np.array([0]), "front"))
    for layer in range(2):
        for side, stem, size in ((graph.input, "past", "past"), (graph.output, "present", "total")):
            shape = [2, "batch", KEY_HEADS, f"{size}_seq_len", HEAD_SIZE]
            side.append(onnx.helper.make_tensor_value_info(f"{stem}_{layer}", 1, shape))
        for half in HALVES:
            past, now = f"past_key_values.{layer}.{half}", f"present.{layer}.{half}"
            nodes.insert(0, make("Gather", [f"past_{layer}", half], [past]))
            nodes.append(make("Unsqueeze", [now, "front"], [f"{half}{layer}"]))
        nodes.append(make("Concat", [f"key{layer}", f"value{layer}"], [f"present_{layer}"], axis=0))
    # There, the past's length comes from the first layer.
    next(node for node in nodes if node.op_type == "Shape").input[0] = "past_key_values.0.key"
    del graph.node[:]
    graph.node.extend(nodes)


def as_merged(graph):
    """Both branches are the same here."""
    branches = {}
    for name in ("then_branch", "else_branch"):
        branch = onnx.helper.make_graph(graph.node, name, [], graph.output)
        branches[name] = onnx.compose.add_prefix_graph(branch, name, rename_inputs=False)
        outer = {value.name for value in (*graph.input, *graph.initializer)}
        for node in branches[name].node:
            plain = [key.removeprefix(name) for key in node.input]
            node.input[:] = [
                p if p in outer else key for p, key in zip(plain, node.input, strict=True)
            ]
    outputs = [value.name for value in graph.output]
    del graph.node[:]
    graph.node.append(onnx.helper.make_node("If", ["use_cache_branch"], outputs, **branches))
    graph.input.append(onnx.helper.make_tensor_value_info("use_cache_branch", 9, [1]))


@pytest.mark.parametrize(
    ("change", "fused", "axis", "cuts"),
    [
        (as_genai, True, 2, ["layers.0.out"]),
        (as_gpt2, False, 3, ["layers.0.out"]),
        (as_merged, False, 2, []),
    ],
)
def test_other_exports_generate_the_same_tokens(tmp_path, change, fused, axis, cuts):
    model = partitioner.load(changed(tmp_path, change, fused).parent)
    assert {state.axis for state in model.graph.state} == {axis}
    assert len(model.graph.state_groups) == len(cuts) + 1
    partitioner.split(model, Plan.from_cuts(model, cuts), tmp_path / "bundle")
    with Generator(tmp_path / "bundle") as generator:
        reply = generator.generate([5, 6, 7], max_tokens=8).result()
    assert reply["tokens"] == greedy_tokens(tmp_path / "own", [5, 6, 7], 8)


def small(folder, body, inputs="", past="N, P, 4", present="N, T, 4", tokens="N, S"):
    text = f"""
    small (int64[{tokens}] input_ids, float[{past}] past_0 {inputs})
        => (float[{tokens}, 4] logits, float[{present}] present_0) {{
        new = Gather(w, input_ids)
        {body}
        turned = Transpose<perm = [0, 2, 1]>(all)
        scores = MatMul(new, turned)
        logits = MatMul(scores, all)
    }}"""
    return read(onnx_file(folder, text, w=noise(4, 4)))


GROWS = "all = Concat<axis = 1>(past_0, new) present_0 = Identity(all)"


def test_a_model_that_cannot_generate_says_why(tmp_path):
    assert small(tmp_path, GROWS).decoder is not None

    crossed = small(tmp_path, GROWS, ", float[N, 9, 4] past_key_cross_0")
    assert (len(crossed.state), crossed.decoder) == (1, None)
    assert "only its caller can fill 'past_key_cross_0'" in state_notes(crossed)[0]

    body = "all = Add(past_0, new) present_0 = Identity(all)"
    fixed = small(tmp_path, body, ", int64[1, 8] attention_mask", "1, 8, 4", "1, 8, 4", "1, 1")
    assert ([state.axis for state in fixed.state], fixed.decoder) == ([None], None)
    assert "they do not grow" in state_notes(fixed)[0]

    only_new = small(tmp_path, "all = Concat<axis = 1>(past_0, new) present_0 = Identity(new)")
    assert only_new.state == ()
    assert "cannot generate text. 'present_0' comes out as (1, 1, 4)" in only_new.notes[-1]


def test_a_cache_of_all_layers_leaves_the_model_free_to_cut(tmp_path):
    text = """
    net (float[1, 4] x, float[1, 4] cache) => (float[1, 4] y, float[1, 4] cache_next) {
        heard = Add(x, cache)
        cache_next = MatMul(heard, w)
        y = Relu(cache_next)
    }"""
    graph = read(onnx_file(tmp_path, text))
    assert graph.state == ()
    assert "span most of its layers" in graph.notes[-1]
    paired = read(tmp_path / "model.onnx", state={"cache": "cache_next"})
    assert (len(paired.state), paired.notes) == (1, ())


@pytest.mark.parametrize("dims", [{"past_sequence": 99}, {"total_sequence": 100}])
def test_a_step_follows_the_dimension_that_is_given(tmp_path, dims):
    graph = read(write_decoder(tmp_path, layers=1) / "model.onnx", dims=dims)
    assert graph.dims == {"sequence": 1, "past_sequence": 99, "total_sequence": 100}


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(("mask", "past"), [({}, 32), ({"attention_mask": (2, 8)}, 0)])
def test_a_step_follows_the_prompts_shape(tmp_path, fused, mask, past):
    path = write_decoder(tmp_path, fused, layers=2) / "model.onnx"
    graph = read(path, input_shapes={"input_ids": (2, 8), **mask})
    assert graph.dims == {"sequence": 8, "past_sequence": past, "total_sequence": past + 8}
    assert graph.decoder


def test_a_likely_pair_is_named_and_not_made(tmp_path):
    text = """
    net (float[1, 2] x, float[1, 4] h) => (float[1, 2] y, float[1, 4] next) {
        y = Relu(x)
        next = MatMul(h, w)
    }"""
    graph = read(onnx_file(tmp_path, text))
    assert graph.state == ()
    assert "fed back: 'next' into 'h'." in state_notes(graph)[0]
    assert state_notes(with_state(graph, {"h": "next"})) == []
    for pairs, message in [
        ({"h": "nxt"}, "no output 'nxt'. Did you mean 'next'"),
        ({"next": "g"}, "no input 'g'"),
        ({"h": "y"}, "cannot be fed back"),
        ({"h": "next", "next": "h"}, "two outputs"),
        ({"h": "next", "x": "y"}, "cannot be all"),
    ]:
        with pytest.raises(StagecutError, match=message):
            with_state(graph, pairs)


@pytest.fixture(scope="module", params=["fused", "plain", "stream"])
def graph(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "stream":
        return read(write_filter(folder), state=STATE)
    return read(write_decoder(folder, request.param == "fused") / "model.onnx")


def test_a_cache_is_held_with_its_attention(graph):
    if not graph.decoder:
        assert graph.state_groups == [["recalled", "sum", "cell", "fade"]]
        return
    assert len(graph.state_groups) == 4
    for layer, group in enumerate(graph.state_groups):
        assert group[-1] == f"layers.{layer}.attention"
        assert all(key.startswith(f"layers.{layer}.") for key in group)


def random_plan(graph, draw):
    """Any assignment in which data flows forward."""
    stage_of, chance = {}, draw.uniform(1, 6) / len(graph.operations)
    for node in graph.operations:
        earliest = max((stage_of.get(key, 0) for key in graph.parents(node)), default=0)
        stage_of[node.id] = earliest + (draw.random() < chance)
    used = sorted(set(stage_of.values()))
    return Plan(tuple(Stage(tuple(k for k in stage_of if stage_of[k] == n)) for n in used))


def test_no_checked_plan_parts_a_group_or_sends_state(graph):
    draw, moved = random.Random(0), 0
    for _ in range(150):
        given = random_plan(graph, draw)
        plan = around_state(given, graph)
        if len(plan.stages) < len(given.stages):
            refusal = None
            try:
                plan = given.checked(graph)
            except StagecutError as error:
                refusal = error.detail
            assert (
                "would be left empty" in refusal
                if refusal
                else len(plan.stages) == len(given.stages)
            )
        else:
            assert given.checked(graph) == plan
            moved += plan.moved_note(graph, given) is not None
        assert plan.checked(replace(graph, state=())) == plan
        stage_of = {key: n for n, stage in enumerate(plan.stages) for key in stage.nodes}
        assert all(len({stage_of[key] for key in group}) == 1 for group in graph.state_groups)
        for link in links(wire(graph, plan), ()):
            assert link.source is None or graph.state_tensors.isdisjoint(link.tensors)
        for state in graph.state:
            readers = {stage_of[n.id] for n in graph.consumers[state.input] if n.op != "Shape"}
            assert readers == {stage_of[graph.producers[state.output].id]}
    assert moved or all(len(group) == 1 for group in graph.state_groups)
