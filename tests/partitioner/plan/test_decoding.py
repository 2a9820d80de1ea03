"""Estimates and searches for language models."""

import functools
import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import partitioner
from partitioner import Plan, StagecutError
from partitioner.execution.bundle.manifest import write_manifest
from partitioner.execution.bundle.writing import write_unverified
from partitioner.execution.workload import workload
from partitioner.graph.graph import Weight
from partitioner.plan.costs import CostModel
from partitioner.plan.decoding.search import Search
from partitioner.plan.decoding.usage import Usage
from partitioner.plan.generation import stage_memory
from partitioner.plan.plan import per_stage
from partitioner.plan.request import Request
from partitioner.plan.summary import DISTURBED, node_times, summarise_plan
from partitioner.progress import Progress
from tests import decoders
from tests.decoders import HEAD_SIZE, KEY_HEADS, WIDTH, write_decoder
from tests.support.commands import invoke

CACHE_BYTES_A_TOKEN = 2 * KEY_HEADS * HEAD_SIZE * 4
MB = 10**6


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    @functools.cache
    def loaded(fused=True):
        folder = tmp_path_factory.mktemp("decoder")
        return partitioner.load(write_decoder(folder, fused, layers=8, context=8192))

    return loaded


def enlarged(model, table=100, rotary=1, matrices=1000):
    """For planning alone: its matrices are 1,000 times as large, and a block has 115 MB."""

    def grown(node):
        by = {"embed.weight": 10 * table, "cos": rotary, "sin": rotary}
        weights = []
        for weight in node.weights:
            times = by.get(weight.id, matrices if node.op == "MatMul" else 1)
            weights.append(Weight(weight.id, weight.count * times, weight.nbytes * times))
        return replace(node, weights=tuple(weights))

    return replace(model, graph=replace(model.graph, nodes=tuple(map(grown, model.graph.nodes))))


def estimate(model, cuts=("layers.3.out",), targets=None, **usage):
    plan = Plan.from_cuts(model, cuts, targets)
    return summarise_plan(model.graph, plan, usage=Usage.of(model.graph, **usage))


def held(summary, key):
    return [stage["generation"][key] for stage in summary["stages"]]


def last_nodes(plan):
    return [stage.nodes[-1] for stage in plan.stages[:-1]]


def test_caches_follow_context_and_streams_and_copied_ones_count_again(load):
    summary = estimate(load(), ["layers.1.out"], context=1000, streams=3)
    assert held(summary, "cache_bytes") == [n * 3000 * CACHE_BYTES_A_TOKEN for n in (2, 6)]
    plain = estimate(load(False), ["layers.1.out"], context=1000)
    assert held(plain, "cache_bytes") == [2 * n * 1000 * CACHE_BYTES_A_TOKEN for n in (2, 6)]
    assert summary["splits"][0]["bytes"] == WIDTH * 4 + 2 * 4


def test_rotary_tables_count_once_in_a_stage_and_a_tied_table_in_both(load):
    usual = np.array(held(estimate(enlarged(load())), "held_weight_bytes"))
    rotary, table = 8192 * HEAD_SIZE * 4, 1000 * decoders.VOCABULARY * WIDTH * 4
    for grown, gain in (({"rotary": 2}, rotary), ({"table": 200}, table)):
        larger = held(estimate(enlarged(load(), **grown)), "held_weight_bytes")
        assert (larger - usual).tolist() == [gain, gain]


def test_a_token_is_bound_by_reading_weights_and_pays_for_every_link(load):
    model = enlarged(load())
    one, four = estimate(model, context=64), estimate(model, context=64, streams=4)
    rate = one["generation"]["tokens_per_second"]
    assert one["throughput"] == pytest.approx(rate) == four["generation"]["tokens_per_second"]
    assert one["latency_ms"] == pytest.approx(sum(stage["time_ms"] for stage in one["stages"]))
    assert 3.5 * rate < four["throughput"] < 4 * rate
    int8 = estimate(model, targets="onnxruntime-int8", context=64)
    assert 3 * rate < int8["throughput"] < 4 * rate
    far = estimate(model, targets="onnxruntime,latency=25,bandwidth=1", context=64)
    crossing_ms = one["splits"][0]["bytes"] * 8 / 1e3
    assert far["latency_ms"] - one["latency_ms"] == pytest.approx(4 * 25 + 2 * crossing_ms)
    times = node_times(model.graph, Plan.whole(model), 1, False)
    assert times["embed"] < times["head"] / 100


@pytest.mark.parametrize("fused", [True, False])
def test_the_search_cuts_between_blocks_and_balances_the_head(load, fused):
    even, top_heavy = enlarged(load(fused), table=1), enlarged(load(fused), table=700)
    assert last_nodes(Plan.balanced(even, 4)) == [f"layers.{n}.out" for n in (1, 3, 5)]
    # The head now weighs as much as four blocks.
    assert last_nodes(Plan.balanced(top_heavy, 2)) == ["layers.5.out"]
    pinned = partitioner.auto_split(even, 3, pin=["layers.0.up"])
    assert last_nodes(pinned.plan) == ["layers.0.up", "layers.3.out"]
    # Several streams keep all stages busy, so even ones matter more.
    busy = partitioner.auto_split(even, 3, pin=["layers.0.up"], streams=3)
    assert last_nodes(busy.plan) == ["layers.0.up", "layers.4.residual"]
    assert len(partitioner.auto_split(even, 3, objective="latency").plan.stages) == 1
    graph = load(fused).graph
    request = Request(CostModel(graph), per_stage(graph, None, 60))
    search = Search(request, Usage.of(graph))
    stages = [set(nodes) for nodes, _ in search.placed(search.best(lossy=False))]
    assert all(any(stage.issuperset(group) for stage in stages) for group in graph.state_groups)


def fit_of(model, *megabytes, **options):
    targets = [f"onnxruntime,memory={size}MB" for size in megabytes]
    proposal = partitioner.auto_split(model, len(targets), targets, **options)
    assert all(stage["fits"] for stage in proposal.report["estimate"]["stages"])
    return proposal.plan, proposal.report["fit"]


def test_the_largest_context_fits_and_one_more_token_does_not(load):
    model = enlarged(load())
    plan, fit = fit_of(model, 800, 800, context=512, streams=32)
    assert (fit["fits"], fit["lossy"]) == (True, [])
    assert 512 < fit["plan_context"] <= fit["largest_context"] < 8192
    own, largest = fit["plan_context"], fit["largest_context"]
    sizes = [max(stage_memory(model.graph, plan, context, 32)) for context in (own, own + 1)]
    assert sizes[0] <= 800 * MB < sizes[1]
    assert fit_of(model, 800, 800, context=largest, streams=32)[1]["fits"]
    _, beyond = fit_of(model, 800, 800, context=largest + 1, streams=32)
    assert (beyond["fits"], beyond["largest_context"]) == (False, largest)


@pytest.mark.parametrize(
    ("megabytes", "precisions"),
    [((100, 100), ["int8"]), ((60, 60), ["int8", "int8"]), ((48, 48), ["int4", "int8"])],
)
def test_the_fewest_stages_lose_precision_and_are_marked(load, megabytes, precisions):
    model = enlarged(load(), table=1, matrices=200)  # any wider, and none would take 4 bits
    plan, fit = fit_of(model, *megabytes)
    assert sorted(stage["precision"] for stage in fit["lossy"]) == precisions
    for lossy in fit["lossy"]:
        stage = plan.stages[lossy["stage"]]
        assert stage.target == f"onnxruntime-{lossy['precision']}"
        assert stage.custom.name == f"{stage.target},memory={megabytes[0]}MB"
    assert not fit["fits"]
    assert "lossy" in fit["summary"]
    with pytest.raises(StagecutError, match="which auto-split proposes"):
        Plan.balanced(model, 2, f"onnxruntime,memory={megabytes[0]}MB")


def test_each_remedy_of_a_refusal_works(load):
    model, asked = enlarged(load()), {"context": 8192, "streams": 16}
    with pytest.raises(StagecutError) as refusal:
        fit_of(model, 240, 240, **asked)
    assert refusal.value.code == "nothing_fits"
    remedies = r"context of (\d+) with.*; for (\d+) stream.*on (\d) more.* in (\d+) \+"
    found = re.search(remedies, refusal.value.detail.replace(",", "").split("would fit")[1])
    context, streams, more, size = map(int, found.groups())
    assert fit_of(model, 240, 240, context=context, streams=16)[1]["lossy"]
    assert fit_of(model, 240, 240, context=8192, streams=streams)[1]["lossy"]
    assert fit_of(model, *[240] * (2 + more), **asked)[1]["lossy"]
    assert fit_of(model, size, size, **asked)[1]["fits"]


def test_the_command_plans_for_a_context_and_refuses_one_too_long(load, tmp_path):
    words = ["plan", load().source.path, "--out", tmp_path / "plan.json", "--streams", 4]
    shown = invoke(*words, "--cut", "layers.1.out", "--context", 8000).stdout
    assert "first token after a prompt of 4,000" in shown
    assert f" {6 * 4 * 8000 * CACHE_BYTES_A_TOKEN / MB:.1f} " in shown
    chosen = invoke(*words, "--stages", 2, "--target", "onnxruntime,memory=1GB").stdout
    assert "It fits these machines at a context of 2,048 with 4 streams." in chosen
    assert "Lower --context" in invoke(*words, "--context", 9000).stderr


def test_a_profile_times_a_step_and_a_prompt(load, tmp_path, monkeypatch):
    monkeypatch.setenv("STAGECUT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("partitioner.execution.profiling.segments._TIMING_SECONDS", 0)
    model = load()
    (found,) = partitioner.profile(model, "onnxruntime", batch_size=4)["targets"]
    assert found["failure"] is None
    assert estimate(model, streams=3)["basis"].removesuffix(DISTURBED) == "estimated from a profile"
    (kept,) = (tmp_path / "profiles").glob("*.json")
    assert json.loads(kept.read_text())["arithmetic_scale"] != 1


# A stage in a fresh process, with conversations that fill their context.
_MEASURE = """
import json, sys
from pathlib import Path
import partitioner.runtime.engines.onnxruntime
from partitioner.execution.benchmark.generation.paging import page_in
from partitioner.execution.memory import MemoryMeter
from partitioner.runtime.generation.stage import Stage
from partitioner.runtime.generation.steps import Row, Step

folder, meter = Path(sys.argv[1]), MemoryMeter()
stage = Stage.load(folder, json.loads((folder / "manifest.json").read_text()), 0, 512, 2, 1)
for slot in range(2):
    for past in (0, 256):
        assert not stage(Step([Row(slot, past, [1] * 256)])).failure
page_in(folder)
print(meter.report()["memory_above_idle_bytes"])
"""


@pytest.mark.slow
@pytest.mark.parametrize("target", ["onnxruntime", "onnxruntime-int8"])
def test_predicted_memory_is_within_15_percent_of_a_stages_process(tmp_path, monkeypatch, target):
    sizes = {"HEADS": 12, "KEY_HEADS": 4, "HEAD_SIZE": 64, "WIDTH": 768}
    for name, size in sizes.items():
        monkeypatch.setattr(decoders, name, size)
    monkeypatch.setattr(decoders._Builder.linear, "__defaults__", (768,))
    model = partitioner.load(write_decoder(tmp_path / "model", layers=5))
    plan = Plan.from_cuts(model, ["layers.3.out"], target)
    with workload(model, {}, 1, Progress()) as work:
        folder, wiring = write_unverified(work, plan)
        write_manifest(folder, wiring)
        measured = int(subprocess.check_output([sys.executable, "-c", _MEASURE, folder]))
    assert stage_memory(model.graph, plan, 512, 2)[0] == pytest.approx(measured, rel=0.15)
