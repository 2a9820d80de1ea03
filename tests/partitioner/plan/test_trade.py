"""The comparison of all narrow cuts."""

import json
from dataclasses import replace

import pytest

import partitioner
from partitioner import Plan, StagecutError
from partitioner.graph.graph import Tensor, Weight
from partitioner.plan.costs import CostModel
from partitioner.plan.decoding.usage import Usage
from partitioner.plan.summary import summarise_plan
from partitioner.plan.trade import compare_cuts
from tests.decoders import write_decoder
from tests.support.commands import invoke
from tests.support.graphs import graph_of

PAIR = ["tf,slowdown=8,memory=2.5MB", "tf,link=4g"]
PARTS = ("device_ms", "link_ms", "server_ms", "others_ms")


@pytest.fixture(scope="module")
def graph():
    """Four residual steps of 1 MB each, which end in `c`, `f`, `i` and `l`, and a head."""
    reads, sizes = {"x": ""}, {"x": 30_000}
    for step, (before, wide, back, total) in enumerate(("xabc", "cdef", "fghi", "ijkl")):
        reads |= {wide: before, back: wide, total: before + back}
        sizes |= {wide: 40_000, back: 8_000 >> step, total: 8_000 >> step}
    plain = graph_of({**reads, "m": "l"}, flops=dict.fromkeys("adgj", 10**8), sizes=sizes)
    nodes = (
        replace(node, weights=(Weight(node.id, 250_000, 10**6),)) if node.id in "adgj" else node
        for node in plain.nodes
    )
    return replace(plain, nodes=tuple(nodes))


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    return write_decoder(tmp_path_factory.mktemp("decoder"), True, layers=4, context=8192)


def compared(graph, cuts=("c",), targets=PAIR, **options):
    return compare_cuts(CostModel(graph), Plan.from_cuts(graph, [*cuts], targets), **options)


def last_nodes(comparison):
    return "".join(comparison["order"][cut["position"] - 1] for cut in comparison["cuts"])


def assert_as_estimated(figures, estimate):
    assert figures["latency_ms"] == estimate["latency_ms"]
    assert figures["throughput"] == estimate["throughput"]
    assert sum(figures[part] for part in PARTS) == pytest.approx(estimate["latency_ms"])


@pytest.mark.parametrize(("batch_size", "training"), [(1, False), (16, False), (8, True)])
def test_each_cut_is_what_the_estimate_gives_for_its_name(graph, batch_size, training):
    def plan_for(cut):
        return Plan.from_cuts(graph, [cut], PAIR).with_transfers({1: "float16"})

    comparison = compare_cuts(CostModel(graph, batch_size, training), plan_for("a"))
    assert last_nodes(comparison) == "cfil"
    for cut in comparison["cuts"]:
        estimate = summarise_plan(graph, plan_for(cut["after"]), batch_size, training)
        assert_as_estimated(cut, estimate)
        assert cut["sent_bytes"] == estimate["splits"][0]["bytes"]
        assert cut["device_bytes"] == estimate["stages"][0]["memory_bytes"]
    for way, target in zip(("all_on_device", "all_on_server"), PAIR, strict=True):
        whole = summarise_plan(graph, Plan.whole(graph, target), batch_size, training)
        assert_as_estimated(comparison[way], whole)


def test_the_best_cut_fits_and_its_link_is_priced(graph):
    comparison = compared(graph, targets=["tf,memory=2.5MB", "tf,bandwidth=8,latency=25"])
    cuts = comparison["cuts"]
    assert [cut["over_memory"] for cut in cuts] == [[], [], ["device"], ["device"]]
    assert cuts[-1]["latency_ms"] < cuts[1]["latency_ms"]
    assert comparison["best"] == {"latency": 1, "throughput": 1}
    # 16,000 bytes go at a megabyte a second, 16 come back, and there is one round trip.
    assert cuts[1]["link_ms"] == pytest.approx(16.016 + 50, abs=0.02)
    assert cuts[1]["limited_by"] == "link"
    assert comparison["all_on_device"]["over_memory"] == ["device"]
    assert "That beats sending the input" in comparison["advice"]["latency"]
    assert comparison["notes"] == []


def test_it_says_when_no_split_is_better_or_none_fits(graph):
    roomy = compared(graph, targets=["tf", "tf,link=4g"])
    assert "But all on the device is faster" in roomy["advice"]["latency"]
    slow = compared(graph, targets=["tf,slowdown=100", "tf"])
    assert {cut["limited_by"] for cut in slow["cuts"]} == {"device"}
    assert "No link is set" in slow["notes"][0]
    tight = compared(graph, targets="tf,memory=1.5MB,link=4g")
    assert tight["best"] == {"latency": None, "throughput": None}
    assert "No cut fits in memory" in tight["advice"]["throughput"]
    assert "the input first travels to it" in tight["notes"][0]


def test_a_picture_is_sent_compressed(graph):
    picture = Tensor("x", (None, 100, 100, 3), "float32", (1, 100, 100, 3))
    seeing = replace(graph, nodes=(replace(graph.nodes[0], outputs=(picture,)), *graph.nodes[1:]))
    comparison = compared(seeing, targets=["tf", "tf,bandwidth=8"])
    assert (comparison["sent_input"]["form"], comparison["sent_input"]["bytes"]) == ("JPEG", 3100)
    assert comparison["all_on_server"]["link_ms"] == pytest.approx(3.116, abs=0.01)


def test_one_split_of_many_moves_between_its_neighbours(graph):
    targets = ["tf", *PAIR, "tf,slowdown=2"]
    comparison = compared(graph, "cdl", targets, split=2)
    assert last_nodes(comparison) == "fi"
    for cut in comparison["cuts"]:
        plan = Plan.from_cuts(graph, ["c", cut["after"], "l"], targets)
        assert_as_estimated(cut, summarise_plan(graph, plan))
        assert cut["others_ms"] > 0
    joined = Plan.from_cuts(graph, ["c", "l"], ["tf", PAIR[1], targets[-1]])
    assert_as_estimated(comparison["all_on_server"], summarise_plan(graph, joined))
    with pytest.raises(StagecutError, match="no split 4: the plan has 3 splits"):
        compared(graph, "cdl", targets, split=4)


def test_a_few_cuts_are_spread_over_all_and_one_node_has_none(graph):
    few = compared(graph, most=2)
    assert (len(few["cuts"]), few["narrow_count"]) == (2, 4)
    with pytest.raises(StagecutError, match="no place at which it can be cut"):
        compared(graph_of({"x": "", "a": "x"}), (), "tf")


def test_a_language_model_is_compared_for_a_token_by_python_and_the_command(decoder):
    model, targets = partitioner.load(decoder), ["onnxruntime,slowdown=4", "onnxruntime,link=wifi"]
    comparison = partitioner.compare_cuts(model, targets=targets, context=4000, streams=3)
    assert comparison["unit"] == "token"
    assert len({cut["layer"] for cut in comparison["cuts"]}) >= 4
    for cut in comparison["cuts"]:
        plan = Plan.from_cuts(model, [cut["after"]], targets)
        assert_as_estimated(cut, summarise_plan(model.graph, plan, usage=Usage(4000, 3)))

    command = ["cuts", decoder, "--target", targets[0], "--target", targets[1]]
    command += ["--context", 4000, "--streams", 3]
    assert json.loads(invoke(*command, "--json").stdout) == comparison
    lines = invoke(*command).stdout.splitlines()
    assert lines[0].split()[-1] == "Tokens/s"
    assert lines[2].startswith(comparison["cuts"][0]["after"][0])
    assert comparison["advice"]["latency"] in lines
