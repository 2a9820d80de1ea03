"""Blocks: where they come from, and cuts at their ends."""

import random
from dataclasses import replace

import pytest

from partitioner import Plan, StagecutError
from partitioner.graph.block_figures import block_figures
from tests.decoders import write_decoder
from tests.support.graphs import named_graph, without_names
from tests.support.models import open_here
from tests.support.outlines import check_outline, children, labels, members

LAYER = """
{0}/attention/query/MatMul MatMul {1}
{0}/attention/key/MatMul MatMul {1}
{0}/attention/value/MatMul MatMul {1}
{0}/attention/MatMul MatMul {0}/attention/query/MatMul {0}/attention/key/MatMul
{0}/attention/Add Add {0}/attention/MatMul {2}
{0}/attention/Softmax Softmax
{0}/attention/MatMul_1 MatMul {0}/attention/Softmax {0}/attention/value/MatMul
{0}/Add Add {0}/attention/MatMul_1 {1}
{0}/mlp/up/MatMul MatMul
{0}/mlp/Relu Relu
{0}/mlp/down/MatMul MatMul
{0}/Add_1 Add {0}/mlp/down/MatMul {0}/Add
"""


def encoder(mask="/Mul", layers=4):
    text = f"""
    attention_mask Input
    {mask}_1 Sub
    {mask} Mul
    tokens Input
    /embeddings/Gather Embedding
    /embeddings/LayerNormalization LayerNormalization
    """
    last = "/embeddings/LayerNormalization"
    for number in range(layers):
        text += LAYER.format(f"/encoder/layer.{number}", last, mask)
        last = f"/encoder/layer.{number}/Add_1"
    return named_graph(f"{text}\n/classifier/MatMul MatMul")


def crossing(graph, name):
    (block,) = (block for block in block_figures(graph) if block["name"] == name)
    return {tensor["id"] for tensor in block["crossing"]}


LAYERS = [f"layer {number}" for number in range(4)]


@pytest.mark.parametrize("mask", ["/Mul", "/encoder/layer.0/attention/Mul"])
def test_a_wrapper_dissolves_and_a_shared_mask_is_no_part_of_the_first_layer(mask):
    graph = encoder(mask)
    check_outline(graph)
    assert labels(graph) == ["embeddings", "mask", *LAYERS, "classifier"]
    layers = children(graph)[2:-1]
    assert [len(members(graph, layer)) for layer in layers] == [12] * 4
    assert [block.series for block in children(graph)] == [None, None, *["layer"] * 4, None]
    assert labels(graph, "/encoder/layer.2") == ["attention", "mlp"]
    assert crossing(graph, "/encoder/layer.2") == {"/encoder/layer.2/Add_1", mask}


def test_without_names_the_same_layers_are_found_by_their_structure():
    named = encoder()
    graph = without_names(named)
    check_outline(graph)
    assert labels(graph)[:6] == ["mask", "embeddings", *LAYERS]
    assert labels(graph, "layer.1") == ["attention", "feed-forward"]
    for number in range(4):
        assert crossing(graph, f"layer.{number}") == crossing(named, f"/encoder/layer.{number}")


@pytest.mark.parametrize("fused", [True, False])
def test_a_language_model_has_a_block_for_each_pair_of_caches(fused, tmp_path):
    named = open_here(write_decoder(tmp_path, fused) / "model.onnx").graph
    for graph in (named, without_names(named)):
        check_outline(graph)
        layers = [block for block in children(graph) if block.series]
        assert [layer.label for layer in layers] == LAYERS
        for layer, group in zip(layers, graph.state_groups, strict=True):
            assert set(group) <= set(members(graph, layer))
        for number, layer in enumerate(layers[:-1]):
            values = crossing(graph, layer.name) - crossing(graph, "mask")
            assert values == {f"layers.{number}.out"}


def test_unnamed_nodes_join_the_block_that_they_finish_or_prepare():
    text, last = "x Input\nstem_conv Conv2D\nstem_relu ReLU\n", "stem_relu"
    for n in range(3):
        text += f"""
        zero_padding2d_{n} ZeroPadding2D
        block{n}a_wide Conv2D
        multiply_{n} Multiply
        block{n}a_narrow Conv2D
        add_{n} Add block{n}a_narrow {last}
        re_lu_{n} ReLU
        """
        last = f"re_lu_{n}"
    graph = named_graph(f"{text}\npool GlobalAveragePooling2D\nclasses Dense", "keras")
    check_outline(graph)
    assert labels(graph) == ["stem", "block0a", "block1a", "block2a", "head"]
    assert members(graph, children(graph)[2]) == [
        *("zero_padding2d_1", "block1a_wide", "multiply_1", "block1a_narrow", "add_1", "re_lu_1")
    ]


def test_a_quantisers_node_goes_with_the_layer_that_it_feeds():
    text = "x Input\n"
    for n in range(3):
        before = f"/layer.{n - 1}/Add" if n else "x"
        text += f"""
        {before}_QuantizeLinear DynamicQuantizeLinear
        /layer.{n}/MatMul_quant MatMul
        /layer.{n}/Add Add /layer.{n}/MatMul_quant {before}
        """
    assert crossing(named_graph(text), "/layer.1") == {"/layer.1/Add"}


def test_a_module_that_is_called_twice_gives_two_blocks():
    calls = ("shared.a", "shared.b", "other.a", "other.b", "shared.a#2", "shared.b#2")
    graph = named_graph("x Input\n" + "".join(f"{name} MatMul\n" for name in calls))
    check_outline(graph)
    assert [block.name for block in children(graph)] == ["shared", "other", "shared#2"]


def test_branches_that_the_graph_interleaves_are_gathered():
    graph = named_graph("""
    x Input
    decoder/own MatMul x
    encoder/first MatMul x
    encoder/second MatMul
    decoder/cross Add decoder/own encoder/second
    """)
    check_outline(graph)
    assert labels(graph) == ["encoder", "decoder"]


def test_a_long_chain_without_names_or_repeats_comes_in_parts():
    graph = named_graph("x Input\n" + "".join(f"n{n} Relu\n" for n in range(100)))
    check_outline(graph)
    assert labels(graph) == [f"part {number}" for number in range(6)]


def test_a_small_model_without_scopes_has_no_blocks():
    assert named_graph("x Input\na MatMul\nb Relu\nc MatMul").outline.blocks == ()


@pytest.mark.parametrize("name", ["/encoder/layer.1", "encoder/layer.1", "layer.1", "layer 1"])
def test_a_cut_names_a_block_in_full_by_its_end_or_by_its_label(name):
    assert Plan.from_cuts(encoder(), [name]).stages[0].nodes[-1] == "/encoder/layer.1/Add_1"


def test_cuts_mix_blocks_nodes_and_wrappers():
    cuts = ["/encoder/layer.0/mlp/Relu", "/encoder/layer.2", "/encoder"]
    ends = [stage.nodes[-1] for stage in Plan.from_cuts(encoder(), cuts).stages]
    assert ends == [cuts[0], f"{cuts[1]}/Add_1", "/encoder/layer.3/Add_1", "/classifier/MatMul"]


@pytest.mark.parametrize(
    ("cuts", "code", "words"),
    [
        (["/encoder/layers.2"], "unknown_node", "Did you mean '/encoder/layer.2'"),
        (["mlp"], "ambiguous_block", "any of 4 blocks: '/encoder/layer.0/mlp'"),
        (["layer.2", "layer.1"], "invalid_plan", "give cuts in order"),
        (["classifier"], "invalid_plan", "no node would be left"),
        ([""], "unknown_node", "no node or block ''"),
    ],
)
def test_a_cut_that_names_no_single_usable_block_says_why(cuts, code, words):
    with pytest.raises(StagecutError, match=words) as refused:
        Plan.from_cuts(encoder(), cuts)
    assert refused.value.code == code


def test_a_node_keeps_its_name_where_a_block_would_have_it():
    graph = named_graph("""
    x Input
    left MatMul
    left.bias Add
    right.a MatMul
    right.b MatMul
    """)
    check_outline(graph)
    assert Plan.from_cuts(graph, ["left"]).stages[0].nodes == ("x", "left")

    graph = named_graph("""
    x Input
    side.a MatMul x
    side.b MatMul
    main.matmul MatMul x
    main MatMul
    last Add side.b main
    """)
    assert Plan.from_cuts(graph, ["main"]).stages[0].nodes == ("x", "main.matmul", "main")
    assert Plan.from_cuts(graph, ["block:main"]).stages[1].nodes == ("last",)


def test_only_a_cut_at_a_blocks_end_has_its_name():
    graph = encoder()
    placed = Plan.from_cuts(graph, ["/encoder/layer.1"]).stages[0].nodes
    assert graph.outline.name_of_cut(placed) == "/encoder/layer.1"
    assert graph.outline.name_of_cut(placed[:-2]) is None
    # As many nodes, but other ones.
    assert graph.outline.name_of_cut([*placed[:-1], "/classifier/MatMul"]) is None
    assert graph.outline.name_of_cut(graph.by_id) is None
    assert graph.outline.name_of_cut([]) is None


OPS = ("MatMul", "Conv", "Add", "Mul", "Relu", "Softmax", "Reshape", "Shape", "Sqrt", "Attention")
OPS += ("Transpose", "ReduceMean", "Concat", "Embedding", "MaxPool", "Cast", "LSTM", "Lambda")
WORDS = ("a", "b", "layer.0", "layer.1", "block1_x", "block2_x", "0", "mask", "head", "", "é;")


def random_graph(seed):
    """Its scopes interleave, repeat and take each other's names."""
    draw = random.Random(seed)
    separator, names, lines = draw.choice("/._"), ["x", "y"], ["x Input", "y Input"]
    scope, stickiness = [], draw.choice([0.3, 0.8, 1])
    for number in range(draw.choice([3, 20, 90])):
        if draw.random() > stickiness:
            scope = [*scope[: draw.randrange(3)], *draw.choices(WORDS, k=draw.randrange(3))]
        name = separator.join([*scope, draw.choice([f"n{number}", draw.choice(WORDS)])])
        name = name if name and name not in names else f"{name}#{number}"
        near = draw.choices(names[-draw.choice([1, 4, 99]) :], k=draw.randrange(1, 3))
        lines.append(f"{name} {draw.choice(OPS)} {' '.join(dict.fromkeys(near))}")
        names.append(name)
    read = {name for line in lines for name in line.split()[2:]}
    lines.append(f"end Add {' '.join(name for name in names[2:] if name not in read)}")
    graph = named_graph("\n".join(lines), draw.choice(["onnx", "keras"]))
    nodes = [
        n if n.is_input else replace(n, outputs=(odd(n.outputs[0], draw),)) for n in graph.nodes
    ]
    return replace(graph, nodes=tuple(nodes))


def odd(tensor, draw):
    """Readers leave shapes and examples unknown, or at odds with each other."""
    shapes = [None, (), (None,), (None, 8), (None, 8), (None, None, 8), (1, 1, 1, None)]
    examples = [None, (), (1,), (1, 8), (1, 8), (1, 1, 8), (1, 0, 8, 8)]
    return replace(tensor, shape=draw.choice(shapes), example=draw.choice(examples))


@pytest.mark.parametrize(
    "seeds", [range(100), pytest.param(range(100, 3000), marks=pytest.mark.wide)]
)
def test_any_graph_has_a_sound_outline(seeds):
    with_blocks = 0
    for seed in seeds:
        graph = random_graph(seed)
        check_outline(graph)
        assert len(block_figures(graph)) == len(graph.outline.blocks)
        with_blocks += bool(graph.outline.blocks)
    assert with_blocks > len(seeds) / 2
