"""A language model over a set of machines."""

import random
import re
from dataclasses import replace
from itertools import combinations, permutations

import pytest

import partitioner
from partitioner import Plan
from partitioner.graph.graph import Weight
from partitioner.plan.decoding.usage import Usage
from partitioner.plan.summary import summarise_plan
from tests.decoders import write_decoder
from tests.partitioner.plan.test_decoding import enlarged, held
from tests.support.joined import MB
from tests.support.models import refusal


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Four blocks of 115 MB."""
    model = partitioner.load(write_decoder(tmp_path_factory.mktemp("decoder"), context=8192))
    return enlarged(model, table=1)


def estimate(model, cuts, targets, streams):
    plan = Plan.from_cuts(model, cuts, targets)
    return summarise_plan(model.graph, plan, usage=Usage.of(model.graph, streams=streams))


def test_a_steps_transfers_overlap_other_steps(small):
    cuts, targets = ["layers.0.out", "layers.2.out"], ["onnxruntime"] * 3
    targets[1] += ",bandwidth=0.01"
    one, many = (estimate(small, cuts, targets, streams) for streams in (1, 3))
    each_way = one["splits"][0]["bytes"] * 8 / 0.01e6
    assert one["latency_ms"] > 2e3 * each_way
    assert many["throughput"] == pytest.approx(1 / each_way)


@pytest.mark.parametrize("seed", range(6))
def test_no_machines_order_or_cuts_between_blocks_are_clearly_better(publish, small, seed):
    rng = random.Random(seed)

    def facts():
        link = {"bandwidth_mbps": rng.choice([1, 940]), "latency_ms": rng.choice([0.2, 8])}
        return {"cores": rng.choice([1, 4]), "memory_bytes": rng.choice([500, 900]) * MB, **link}

    names, streams = publish(p=facts(), q=facts(), r=facts()), (1, 2, 8)[seed % 3]
    every = (
        estimate(small, cuts, [f"onnxruntime,machine={name}" for name in chosen], streams)
        for count in (1, 2, 3)
        for chosen in permutations(names, count)
        for cuts in combinations([f"layers.{n}.out" for n in range(3)], count - 1)
    )
    fitting = [each for each in every if all(stage["fits"] for stage in each["stages"])]
    fast, soon = (
        partitioner.auto_split(small, machines=names, streams=streams, objective=aim).report
        for aim in ("throughput", "latency")
    )
    assert all(stage["fits"] for r in (fast, soon) for stage in r["estimate"]["stages"])
    assert fast["estimate"]["throughput"] * 1.06 > max(each["throughput"] for each in fitting)
    assert soon["estimate"]["latency_ms"] < 1.06 * min(each["latency_ms"] for each in fitting)


def test_one_stream_uses_one_machine_and_many_use_all_that_help(publish, small):
    names = publish(a={}, b={}, far={"latency_ms": 200})
    for streams, count in ((1, 1), (64, 2)):
        report = partitioner.auto_split(small, machines=names, streams=streams).report
        assert len(report["stages"]) == count
        assert report["machines"][-1]["name"] == "far"
        assert report["machines"][-1]["reason"].startswith("It would slow the rest")


def test_the_memory_that_a_refusal_names_is_enough(publish, small):
    def with_memory(size):
        return publish(**{name: {"memory_bytes": size * MB} for name in "ab"})

    detail = refusal(partitioner.auto_split, small, machines=with_memory(170)).detail
    size = int(re.search(r"as it is in (\d+) \+", detail)[1])
    assert partitioner.auto_split(small, machines=with_memory(size)).report["fit"]["fits"]
    assert not partitioner.auto_split(small, machines=with_memory(size - 5)).report["fit"]["fits"]


def as_smollm2(model):
    """With the sizes of SmolLM2-1.7B: blocks of 268 MB, a tied 403 MB table, 393 kB a token."""
    matrices = {"q": 1, "k": 1, "v": 1, "o": 1, "up": 8, "down": 4}
    counts = {"embed": 49152 * 2048} | {name: n * 2048**2 for name, n in matrices.items()}

    def grown(weight):
        count = counts.get(weight.id.removesuffix(".weight").split(".")[-1])
        return Weight(weight.id, count, 4 * count) if count else weight

    def widened(tensor):
        if tensor.id not in model.graph.state_tensors:
            return tensor
        return replace(tensor, example=(1, 32, tensor.example[2], 64))

    nodes = (
        replace(n, weights=tuple(map(grown, n.weights)), outputs=tuple(map(widened, n.outputs)))
        for n in model.graph.nodes
    )
    return replace(model, graph=replace(model.graph, nodes=tuple(nodes)))


def test_1_7_billion_weights_stay_float32_on_three_small_machines(publish, tmp_path):
    model = as_smollm2(partitioner.load(write_decoder(tmp_path, layers=24, context=8192)))
    names = publish(**{name: {"memory_bytes": 3100 * MB, "cores": 2} for name in "abc"})
    report = partitioner.auto_split(model, machines=names).report
    found = report["estimate"]
    assert sum(held(found, "held_weight_bytes")) == pytest.approx(7248 * MB, rel=0.005)
    assert sum(held(found, "cache_bytes")) == 2048 * 393_216
    assert [stage["target"] for stage in report["stages"]] == ["onnxruntime"] * 3
    assert all(stage["nodes"][-1].endswith(".out") for stage in report["stages"][:2])
    assert max(stage["memory_bytes"] for stage in found["stages"]) < 2900 * MB
    assert all(each["reason"].startswith("It is needed") for each in report["machines"])

    crowded = partitioner.auto_split(model, machines=names, streams=4).report["fit"]
    assert not crowded["fits"]
    assert "or for 1 stream" in crowded["summary"]
    shorter = {"streams": 4, "context": crowded["largest_context"]}
    assert partitioner.auto_split(model, machines=names, **shorter).report["fit"]["fits"]


def test_a_bundle_for_machines_holds_no_more_than_its_estimate_assumed(publish, talker, tmp_path):
    publish(attic={})
    (machine,) = partitioner.machines()
    model = partitioner.load(talker[0])
    plan = Plan.from_cuts(model, ["layers.1.out"], f"onnxruntime,machine={machine['name']}")
    generation = partitioner.split(model, plan, tmp_path / "bundle")["generation"]
    assert (generation["context"], generation["streams"]) == (2048, 1)
