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
    assert (first["memory_bytes"], second["memory_bytes"]) == (1000 + 2 * 416, 2 * 472)
    assert summary["splits"][0]["bytes"] == 416


def tensors_of(graph, cuts=(), target="tf"):
    stages = summarise_plan(graph, Plan.from_cuts(graph, list(cuts), target))["stages"]
    return [stage["memory"]["tensor_bytes"] for stage in stages]


def test_tensors_count_while_they_are_alive_in_the_stage():
    reads = {"x": "", "a": "x", "b": "a", "c": "b", "d": "c", "e": "ad"}
    graph = graph_of(reads, sizes={"x": 1, "a": 1000, "b": 300, "c": 200, "d": 1, "e": 1})
    assert tensors_of(graph) == [4 * 1500]  # `a` waits for `e` while `c` runs
    assert tensors_of(graph, "bd") == [4 * 1300, 4 * 500, 4 * 1002]
    assert tensors_of(graph, target="litert-int8") == [1500]
    chain = graph_of({"x": "", "a": "x", "b": "a"}, sizes={"x": 1, "a": 1000, "b": 1000})
    in_place = replace(chain, nodes=(*chain.nodes[:2], replace(chain.nodes[2], op="ReLU")))
    assert (tensors_of(chain), tensors_of(in_place)) == ([8000], [4004])


def test_the_runtimes_share_stands_apart_and_an_accelerator_has_none(graph):
    plan = Plan.from_cuts(graph, ["b"], ["tf", "smaug-smv"])
    for stage in (stages := summarise_plan(graph, plan)["stages"]):
        assert (
            stage["memory"]["weight_bytes"] + stage["memory"]["tensor_bytes"]
            == stage["memory_bytes"]
        )
    here, accelerator = (stage["memory"] for stage in stages)
    assert here["process_bytes"] - here["runtime_bytes"] == stages[0]["memory_bytes"] < 10**4
    assert here["process_bytes"] > here["above_idle_bytes"] > 50 * 10**6
    assert accelerator["runtime_bytes"] == 0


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
