import json
from dataclasses import replace

import pytest

from partitioner import Plan
from partitioner.graph.graph import Weight
from partitioner.plan.summary import node_times, summarise_plan
from tests.support.graphs import SKIP, graph_of


@pytest.fixture
def graph():
    """`a` and `b` share one weight, and the input `y` stands between operations."""
    plain = graph_of(SKIP, flops={"a": 10**6, "b": 2 * 10**6, "d": 5}, sizes={"b": 100, "c": 10})
    tied = (Weight("w", 250, 1000),)
    nodes = (replace(node, weights=tied) if node.id in "ab" else node for node in plain.nodes)
    return replace(plain, nodes=tuple(nodes))


def test_a_stage_adds_up_its_own_nodes(graph):
    summary = summarise_plan(graph, Plan.from_cuts(graph, ["b"]), batch_size=2)
    first, second = json.loads(json.dumps(summary))["stages"]
    assert (first["flops"], first["params"], first["weight_bytes"]) == (3 * 10**6, 250, 1000)
    assert (second["flops"], second["params"]) == (5, 0)
    assert (first["memory_bytes"], second["memory_bytes"]) == (2000 + 2 * 416, 2 * 440)
    assert summary["splits"][0]["bytes"] == 416


def test_a_stage_that_does_not_fit_names_its_heaviest_nodes(graph):
    (stage,) = summarise_plan(graph, Plan.whole(graph, "tf,memory=0.0012MB"))["stages"]
    assert stage["heaviest"] == [
        {"node": "b", "bytes": 1416, "fits_alone": False},
        {"node": "a", "bytes": 1032, "fits_alone": True},
        {"node": "c", "bytes": 440, "fits_alone": True},
    ]


def test_each_node_is_timed_on_its_own_stages_target(graph):
    tf, litert, mixed = (
        node_times(graph, Plan.from_cuts(graph, ["b"], targets), 1, False)
        for targets in ("tf", "litert", ["tf", "litert"])
    )
    assert tf["b"] > tf["a"] > tf["c"] != litert["c"]
    assert mixed == {"x": 0, "y": 0} | {k: tf[k] for k in "ab"} | {k: litert[k] for k in "cd"}


def test_sizes_beyond_a_machine_integer_are_estimated():
    huge = graph_of({"x": "", "a": "x"}, flops={"a": 2**80}, sizes={"a": 2**70})
    (stage,) = summarise_plan(huge, Plan.whole(huge))["stages"]
    assert (stage["flops"], stage["memory_bytes"]) == (2**80, pytest.approx(2**72))
