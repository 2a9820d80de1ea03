"""Auto-split on hand-made graphs, where the right answer is plain."""

import math
from dataclasses import replace

import pytest

import partitioner
from partitioner import CustomTarget, Plan
from partitioner.graph.graph import Weight
from partitioner.plan.segments import largest_segments
from partitioner.plan.sending import SECONDS_PER_BYTE, SECONDS_PER_TENSOR
from partitioner.plan.summary import summarise_plan
from tests.support.graphs import graph_of
from tests.support.models import refusal

CHAIN = {"x": "", "a": "x", "b": "a", "c": "b", "d": "c"}
EVEN = dict.fromkeys("abcd", 10**9)


def model_of(reads=CHAIN, weights=(), **options):
    graph = graph_of(reads, **{"flops": EVEN, **options})
    own = {name: (Weight(tie, size // 4, size),) for name, tie, size in weights}
    nodes = tuple(replace(node, weights=own.get(node.id, ())) for node in graph.nodes)
    return partitioner.Model(None, replace(graph, nodes=nodes))


def groups(proposal):
    return ["".join(stage.nodes) for stage in proposal.plan.stages]


def test_it_cuts_across_branches_where_no_prefix_of_the_order_would_do():
    reads = {"x": "", "a": "x", "b": "a", "c": "x", "d": "c", "e": "bd"}
    flops = {name: work * 10**9 for name, work in zip("abcd", (5, 4, 1, 2), strict=True)}
    proposal = partitioner.auto_split(model_of(reads, flops=flops), 2, seconds=math.inf)
    assert groups(proposal) == ["xac", "bde"]
    assert proposal.report["proven_optimal"]
    assert [point["stages"] for point in proposal.report["curve"]] == [1, 2, 3, 4, 5]


def test_a_slower_device_gets_less_and_replicas_are_pointed_out():
    assert groups(partitioner.auto_split(model_of(), 2, ["tf,slowdown=3", "tf"])) == ["xa", "bcd"]
    assert "independent replicas" in " ".join(
        partitioner.auto_split(model_of(), 3).report["advice"]
    )


def test_for_latency_it_cuts_at_the_narrow_place_or_not_at_all():
    model = model_of(sizes={"x": 10**6, "a": 10**6, "b": 100, "c": 10**6})
    phone = CustomTarget("phone", "tf", slowdown=5)
    proposal = partitioner.auto_split(model, 2, [phone, "tf,link=wifi"], objective="latency")
    assert groups(proposal) == ["xab", "cd"]
    alone = partitioner.auto_split(model, 2, [phone, "tf,latency=500"], objective="latency")
    assert (groups(alone), alone.report["advice"]) == (["xabcd"], ["Not splitting is best here."])
    assert alone.plan.stages[0].custom == phone


def test_memory_limits_pins_and_ties_hold():
    weights = [("a", "w", 6_000_000), ("b", "v", 6_000_000), ("c", "v", 1000)]
    model = model_of(weights=weights)
    assert groups(partitioner.auto_split(model, 2)) == ["xab", "cd"]
    limited = partitioner.auto_split(model, 2, "tf,memory=10MB")
    assert groups(limited) == ["xa", "bcd"]
    assert all(stage["fits"] for stage in limited.report["estimate"]["stages"])
    assert any(
        "b" in group and "c" in group
        for group in groups(partitioner.auto_split(model, 2, keep_tied=True))
    )
    assert groups(partitioner.auto_split(model, 2, pin=["c"])) == ["xabc", "d"]
    assert (
        "'a' alone needs 6 MB" in refusal(partitioner.auto_split, model, 2, "tf,memory=5MB").detail
    )
    assert "about 12 MB" in refusal(partitioner.auto_split, model, 1, "tf,memory=10MB").detail
    assert "pinned cuts" in refusal(partitioner.auto_split, model, 2, pin=["a", "b"]).detail


def test_the_cost_model_charges_links_and_halves_a_float16_transfer():
    graph = model_of(sizes={"b": 250_000}).graph
    plan = Plan.from_cuts(graph, ["b"], ["tf", "tf,bandwidth=8,latency=10"])
    assert Plan.from_dict(plan.with_half_transfer([1]).to_dict()) == plan.with_half_transfer([1])
    whole, halved = (summarise_plan(graph, own) for own in (plan, plan.with_half_transfer([1])))
    assert whole["stages"][1]["transfer_ms"] == pytest.approx(1000, rel=1e-3)
    decoding_ms = (SECONDS_PER_TENSOR["float16"] + 1e6 * SECONDS_PER_BYTE["float16"]) / 2 * 1e3
    assert halved["stages"][1]["transfer_ms"] == pytest.approx(500 + decoding_ms, rel=1e-3)
    assert whole["latency_ms"] == pytest.approx(sum(s["time_ms"] for s in whole["stages"]) + 20)
    trained = summarise_plan(graph, plan.with_half_transfer([1]), training=True)
    assert trained == summarise_plan(graph, plan, training=True)
    assert whole["basis"] == "estimated from FLOPs and bytes"
    even = Plan.from_cuts(graph, ["b"])
    bubbles = [summarise_plan(graph, even, 64, True, count)["bubble"] for count in (1, 4)]
    # With micro-batches, the weights' gradients fill two thirds of the wait of one in four.
    assert bubbles == pytest.approx([1 / 2, 1 / 13], abs=0.02)


@pytest.mark.parametrize(
    "text", ["tf,memory=lots", "tf,link=dialup", "tf,threads=0", "tf,colour=red"]
)
def test_a_bad_target_is_refused(text):
    assert refusal(CustomTarget.parse, text).code == "invalid_target"


def test_segments_are_as_large_as_they_can_be_without_a_cycle():
    graph = graph_of(
        {"x": "", "a": "x", "b": "a", "u": "a", "c": "bu", "d": "c", "v": "d", "e": "v"}
    )
    assert largest_segments(graph, "uv", 2) == [
        (["a", "b"], True),
        (["u"], False),
        (["c", "d"], True),
        (["v", "e"], False),
    ]
