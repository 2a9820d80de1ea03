"""Among plans that are about equally fast, narrow cuts at blocks' ends win."""

import json
import math
import random
from dataclasses import replace

import pytest

import partitioner
from partitioner import Plan
from partitioner.cli.text import show
from partitioner.graph.graph import Weight
from partitioner.plan.crossings import describe_crossings
from partitioner.plan.search.narrowing import Places, narrowed
from partitioner.plan.search.solve import solve
from partitioner.plan.summary import summarise_plan
from partitioner.wording import figure
from tests.partitioner.plan.test_search import cost_of, random_problem, with_links
from tests.support.commands import invoke
from tests.support.graphs import graph_of
from tests.support.models import refusal

INSIDE, AT_END = "/layer.1/up", "/layer.1/add"


def residual(down=2, inner=40_000, heavy=None):
    """Four layers. The work is even when layer 1's `down`, in per cent of a half, goes second."""
    reads, last, flops, sizes = {"x": []}, "x", {}, {}
    for n in range(4):
        up, shrink, add = (f"/layer.{n}/{name}" for name in ("up", "down", "add"))
        reads |= {up: [last], shrink: [up], add: [last, shrink]}
        flops[up], last = 50 * 10**9, add
        sizes |= {up: inner, shrink: 10_000, add: 10_000}
    flops |= {"/layer.1/down": down * 10**9, "/layer.3/up": (50 - down) * 10**9}
    graph = graph_of(reads, flops=flops, sizes=sizes)
    weights = {name: (Weight(name, size // 4, size),) for name, size in (heavy or {}).items()}
    nodes = tuple(replace(node, weights=weights.get(node.id, ())) for node in graph.nodes)
    return partitioner.Model(None, replace(graph, nodes=nodes))


def last(plan):
    return plan.stages[0].nodes[-1]


def test_a_little_speed_is_given_for_a_blocks_end_and_no_proof_is_claimed():
    proposal = partitioner.auto_split(residual(), 2)
    fastest = partitioner.auto_split(residual(), 2, margin=0)
    assert (last(proposal.plan), last(fastest.plan)) == (AT_END, INSIDE)
    assert (fastest.report["proven_optimal"], "faster" in fastest.report) == (True, False)
    assert not proposal.report["proven_optimal"]
    faster = proposal.report["faster"]
    assert faster["throughput"] == fastest.report["estimate"]["throughput"]
    assert faster["summary"].startswith("The proven optimum is ")
    assert "sends 200 kB against 40 kB" in faster["summary"]


def test_for_training_too():
    plans = (partitioner.auto_split(residual(), 2, training=True, margin=m).plan for m in (0.1, 0))
    assert [*map(last, plans)] == [AT_END, INSIDE]


def test_the_margin_is_kept():
    assert last(Plan.balanced(residual(9), 2)) == AT_END
    assert last(Plan.balanced(residual(11), 2)) == INSIDE
    assert last(Plan.balanced(residual(11), 2, margin=0.12)) == AT_END
    # A cut that is hardly wider is left for a little speed, but not for much.
    assert last(Plan.balanced(residual(5, inner=10), 2)) == AT_END
    assert last(Plan.balanced(residual(8, inner=10), 2)) == INSIDE
    assert "`margin` must be" in refusal(Plan.balanced, residual(), 2, margin=math.nan).detail


def test_memory_limits_and_pins_come_first():
    model = residual(heavy={"/layer.1/down": 50_000_000})
    assert last(Plan.balanced(model, 2, ["memory=10MB", "tf"])) == INSIDE
    assert last(partitioner.auto_split(residual(), 2, pin=[INSIDE]).plan) == INSIDE


def test_a_choice_of_machines_gets_good_cuts_too(publish):
    names = publish(a={}, b={})
    assert last(partitioner.auto_split(residual(), machines=names).plan) == AT_END
    assert last(partitioner.auto_split(residual(), machines=names, margin=0).plan) == INSIDE


def test_for_latency_too():
    # The slower device holds as little as the server's memory allows.
    model = residual(heavy={INSIDE: 50_000_000})
    asked = {"targets": ["slowdown=2", "memory=10MB"], "objective": "latency"}
    assert last(partitioner.auto_split(model, 2, **asked).plan) == AT_END
    assert last(partitioner.auto_split(model, 2, **asked, margin=0).plan) == INSIDE


@pytest.mark.parametrize("seed", range(60))
def test_narrowing_keeps_every_constraint_and_the_margin(seed):
    rng = random.Random(seed)
    problem = with_links(rng, random_problem(rng, 7))
    problem = replace(problem, flows=[replace(f, size=f.size * 1e4) for f in problem.flows])
    scaled = (
        replace(d, per_byte=d.per_byte / 1e5, link_per_byte=d.link_per_byte / 1e5)
        for d in problem.devices
    )
    problem = replace(problem, devices=[*scaled])
    fastest = solve(problem, 60)
    found = narrowed(fastest, Places(range(7), [rng.choice([1, 2]) for _ in range(8)], 2), 0.5)
    assert [device for device, _ in found.stages] == [device for device, _ in fastest.stages]
    if fastest.stages:
        assert cost_of(problem, found.stages) == pytest.approx(found.cost)
        assert found.cost <= 1.5000001 * fastest.cost
        assert found.proven == (found.cost == pytest.approx(fastest.cost))


def test_a_crossing_is_named_sized_and_timed():
    graph = residual().graph
    plan = Plan.from_cuts(graph, ["/layer.0/add", INSIDE], ["tf", "link=wifi", "tf"])
    end, inside = describe_crossings(graph, plan.with_transfers({1: "float16"}))
    assert (end["after"], end["is_block_end"], end["bytes"]) == ("/layer.0", True, 20_000)
    assert (end["link_mbps"], end["link_latency_ms"]) == (100, 3)
    assert (inside["after"], inside["is_block_end"], inside["bytes"]) == (INSIDE, False, 180_000)
    assert inside["contents"] == ("up (batch x 40000, float32), layer 0 (batch x 10000, float32)")
    text = show("plan", partitioner.auto_split(residual(), 2, ["tf", "link=wifi"]).report)
    assert "after /layer.1, sends 40 kB a sample in 3.2 ms at 100 Mbit/s, with 3 ms of" in text
    alone = summarise_plan(graph, Plan.whole(graph, "link=wifi"))
    speed = f"{alone['throughput']:.1f} samples/s, {figure(alone['latency_ms'])} ms"
    assert f"Unsplit on tf,link=wifi: {speed}" in text


def test_many_tensors_and_masks_are_counted():
    values, masks = [f"v{n}" for n in range(5)], [f"m{n}" for n in range(9)]
    reads = {"x": [], "mask": []} | dict.fromkeys(values, "x") | {m: ["mask"] for m in masks}
    graph = graph_of(reads | {"y": values + masks})
    (found,) = describe_crossings(graph, Plan.from_cuts(graph, [values + masks]))
    assert found["contents"].endswith(
        "(each batch x 4, float32), 2 smaller tensors, 9 masks and shapes"
    )


def test_plan_and_split_print_the_same_crossing(zoo, tmp_path):
    model, cut = zoo("fc").source.path, ["--cut", "dense1"]
    planned = invoke("plan", model, *cut).stdout
    (line,) = (line for line in planned.splitlines() if line.startswith("Split 1"))
    assert line == "Split 1, after node dense1, sends 320 B a sample:"
    limited = invoke("split", model, *cut, "--target", "memory=100kB", "-o", tmp_path / "out")
    assert line in limited.stdout
    assert "Stage 1 does not fit" in limited.stderr
    manifest = json.loads((tmp_path / "out" / "manifest.json").read_text())
    assert manifest["crossings"][0]["after"] == "dense1"
