"""Estimates for joined machines, and auto-split's choice among them."""

import json
import random
from itertools import combinations, permutations

import numpy as np
import pytest

import partitioner
from partitioner import Plan
from partitioner.plan import profiles
from partitioner.plan.costs import SERVED_CALL_SECONDS
from partitioner.plan.hosts import Hosts
from partitioner.plan.machine import THIS_MACHINE
from partitioner.plan.summary import summarise_plan
from partitioner.plan.target import CustomTarget
from tests.partitioner.operations.test_autosplit import groups, model_of
from tests.support.commands import invoke
from tests.support.joined import MB
from tests.support.models import refusal

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
WEIGHTS = [(name, name, 100 * MB) for name in "abcd"]
# TensorFlow's process and server, and three more copies of such a weight while it loads.
PROCESS = round(Hosts(model_of().graph).process_bytes(CustomTarget.of("tf", THIS_MACHINE), 0))
PROCESS += 300 * MB


def on(*names):
    return [f"tf,machine={name}" for name in names]


def estimate(model, cuts, targets, **options):
    return summarise_plan(model.graph, Plan.from_cuts(model, cuts, targets), **options)


def reasons(proposal):
    return {each["name"]: each["reason"] for each in proposal.report["machines"]}


def order(proposal):
    return [stage.machine.machine_name for stage in proposal.plan.stages]


def test_transfers_overlap_computing_but_not_in_latency():
    model = model_of(sizes={"a": 250_000, "b": 125_000})
    targets = ["tf", "tf,bandwidth=8", "tf"]
    found = estimate(model, ["a", "b"], targets)
    assert found["throughput"] == pytest.approx(1)  # 1 MB comes in, while half of one leaves
    assert found["stages"][1]["period_ms"] == pytest.approx(1000)
    assert found["stages"][1]["transfer_ms"] == pytest.approx(1500, rel=1e-3)
    assert found["latency_ms"] == pytest.approx(sum(s["time_ms"] for s in found["stages"]))
    trained = estimate(model, ["a", "b"], targets, training=True)["stages"][1]
    assert trained["period_ms"] == pytest.approx(1500)  # and their gradients the other way


def test_a_machine_is_priced_as_what_it_measured_and_a_target_caps_it(publish):
    publish(
        a={"cores": 4, "memory_bytes": PROCESS + 350 * MB, "bandwidth_mbps": 80, "latency_ms": 3}
    )
    model, link = model_of(weights=WEIGHTS, sizes={"b": 10**5}), "bandwidth=80,latency=3"
    for own, described in (("", "threads=4,memory=350MB"), (",threads=2,memory=90MB",) * 2):
        real = estimate(model, ["b"], ["tf", f"tf,machine=a{own}"])
        assert real.pop("warnings") == ["The speed of 'a' is a guess. Profile the model there."]
        alike = estimate(model, ["b"], ["tf", f"tf,{link},{described.strip(',')}"])
        # But a request to its server takes 1.5 ms, and a message to a process here 0.13.
        assert real["latency_ms"] - alike["latency_ms"] == pytest.approx(1.37)
        for key in ("transfer_ms", "link_latency_ms", "memory_bytes", "memory_limit", "fits"):
            assert real["stages"][1][key] == pytest.approx(alike["stages"][1][key])
    assert not Plan.whole(model, "tf,machine=a").is_emulated


def test_only_a_machines_own_profile_counts(publish):
    publish(a={}, b={})
    model = model_of()
    profiles.keep(model.graph, "tf", 1, False, profiles.Profile([9.0] * 4))
    profiles.keep(model.graph, "tf", 1, False, profiles.Profile([1.0] * 4), "a")
    found = estimate(model, ["b"], on("a", "b"))
    assert [stage["profiled"] for stage in found["stages"]] == [True, False]
    assert found["stages"][0]["time_ms"] == pytest.approx(2000, rel=1e-3)
    assert found["warnings"] == ["The speed of 'b' is a guess. Profile the model there."]
    assert order(partitioner.auto_split(model, machines=["a", "b"])) == ["b"]


def test_stages_on_one_machine_share_its_cores_memory_and_link(publish):
    publish(one={"memory_bytes": 2 * PROCESS + 350 * MB}, two={"cores": 2, "bandwidth_mbps": 8})
    heavy = model_of(weights=WEIGHTS)
    whole, halves = estimate(heavy, [], on("one")), estimate(heavy, ["b"], on("one"))
    further_call = 1 / whole["throughput"] + SERVED_CALL_SECONDS
    assert 1 / halves["throughput"] == pytest.approx(further_call, rel=0.01)
    assert [stage["fits"] for stage in whole["stages"] + halves["stages"]] == [True, False, False]
    assert halves["stages"][0]["memory_limit"] == pytest.approx(150 * MB, rel=1e-3)
    shared, alone = (estimate(heavy, ["b"], t) for t in (on("two"), [*on("two"), "tf"]))
    slow, fast = (e["stages"][0]["time_ms"] - SERVED_CALL_SECONDS * 1e3 for e in (shared, alone))
    assert slow > 1.7 * fast
    wide = model_of(sizes={"x": 250_000, "b": 250_000})
    assert estimate(wide, ["b"], on("two"))["throughput"] == pytest.approx(1 / 2)
    assert not partitioner.auto_split(heavy, 2, on("two")).report["proven_optimal"]


def test_a_machine_that_is_gone_offline_or_lacks_the_runtime_is_named(publish):
    publish(away={"is_online": False}, bare={"runtimes": []}, new={"memory_bytes": 0})
    found = estimate(model_of(), list("abc"), on("gone", "away", "bare", "new"))
    assert found["throughput"] > 0
    assert all(stage["fits"] for stage in found["stages"])
    said = " ".join(found["warnings"])
    for part in ("named 'gone'", "'away' is offline", "'bare' lacks", "'new' has not reported"):
        assert part in said


@pytest.mark.parametrize("seed", range(12))
def test_the_choice_is_the_best_of_all_machines_orders_and_cuts(publish, seed):
    rng = random.Random(seed)

    def facts():
        link = {"bandwidth_mbps": rng.choice([20, 200, 940]), "latency_ms": rng.uniform(0, 5)}
        return {
            "cores": rng.choice([1, 2, 8]),
            "memory_bytes": PROCESS + rng.choice([210, 750]) * MB,
            **link,
        }

    names = publish(p=facts(), q=facts(), r=facts())
    sizes = {name: rng.choice([10, 10**4, 10**5]) for name in "xabcd"}
    flops = {name: rng.randrange(10**8, 10**9) for name in "abcd"}
    model = model_of(weights=WEIGHTS, sizes=sizes, flops=flops)
    every = (
        estimate(model, cuts, on(*chosen))
        for count in (1, 2, 3)
        for chosen in permutations(names, count)
        for cuts in combinations("abc", count - 1)
    )
    fitting = [each for each in every if all(stage["fits"] for stage in each["stages"])]
    for objective, key, best in (("throughput", "throughput", max), ("latency", "latency_ms", min)):
        report = partitioner.auto_split(model, machines=names, objective=objective, margin=0).report
        assert report["proven_optimal"]
        assert report["estimate"][key] == pytest.approx(best(each[key] for each in fitting))


def test_more_pinned_cuts_than_machines_are_not_blamed_on_memory(publish):
    error = refusal(partitioner.auto_split, model_of(), machines=publish(a={}), pin=["b"])
    assert "the pinned cuts make 2 stages, and there may be only 1" in error.detail


def test_each_machine_is_told_why(publish):
    names = publish(
        slow={"bandwidth_mbps": 1},
        a={},
        b={},
        away={"is_online": False},
        bare={"runtimes": ["litert"]},
        tiny={"memory_bytes": PROCESS - 100 * MB},
    )
    model = model_of(weights=WEIGHTS, sizes=dict.fromkeys("abc", 10**5))
    proposal = partitioner.auto_split(model, machines=names)
    assert (sorted(order(proposal)), groups(proposal)) == (["a", "b"], ["xab", "cd"])
    assert [each["stage"] for each in proposal.report["machines"]] == [0, 1, *[None] * 4]
    said = reasons(proposal)
    assert said["a"].startswith("It makes the plan faster")
    assert said["slow"].startswith("It would slow the rest")
    assert (said["away"][:13], said["bare"][:8]) == ("It is offline", "It lacks")
    assert "in its 50 MB" in said["tiny"]
    capped = partitioner.auto_split(model, 1, machines=["a", "b"])
    assert "the limit is 1 stage" in capped.report["machines"][1]["reason"]
    tight = partitioner.auto_split(model, targets="tf,memory=250MB", machines=["a", "b"])
    assert all(reason.startswith("It is needed") for reason in reasons(tight).values())
    assert (
        "'away' is offline"
        in refusal(partitioner.auto_split, model, machines=["tiny", "away"]).detail
    )


def test_this_computer_may_be_one_of_the_set(publish):
    publish(far={"cores": 64, "bandwidth_mbps": 8})
    model = model_of(sizes={"x": 10**6})
    proposal = partitioner.auto_split(model, targets="tf", machines=["far", "@here"])
    assert order(proposal) == [None, "far"]
    assert list(reasons(proposal)) == ["@here", "far"]


def test_eight_machines_share_a_long_model_within_their_memory(publish):
    names = publish(**{f"m{n}": {"cores": 1 + n, "memory_bytes": 1250 * MB} for n in range(8)})
    nodes = [f"n{n}" for n in range(300)]
    reads = {"x": ()} | {node: [parent] for node, parent in zip(nodes, ["x", *nodes], strict=False)}
    weights = [(node, node, 18 * MB) for node in nodes]
    model = model_of(reads, weights, flops=dict.fromkeys(nodes, 10**8))
    report = partitioner.auto_split(model, machines=names, seconds=0).report
    assert [stage["fits"] for stage in report["estimate"]["stages"]] == [True] * 8
    assert not report["proven_optimal"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "Give `stages`, or `machines`"),
        ({"machines": ["aa"]}, "Did you mean 'a'"),
        ({"stages": 2, "targets": "tf,machine=b"}, "No machine named 'b'"),
        ({"machines": list("abcdefghi")}, "up to 8 machines"),
        ({"machines": "a", "stages": 0}, "stage"),
        ({"machines": "a", "targets": "tf,link=wifi"}, "only the runtime"),
        ({"machines": "a", "targets": ["tf", "xla"]}, "give one of"),
        ({"machines": "a", "targets": "xla"}, "'a' lacks"),
        ({"machines": "a", "max_error": 0.1, "training": True}, "Training sends float32"),
    ],
)
def test_what_cannot_be_planned_is_refused(publish, options, said):
    publish(a={})
    assert said in refusal(partitioner.auto_split, model_of(), **options).detail


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Two layers with 16 kB between them, and samples."""
    from onnx import TensorProto, helper, numpy_helper, save

    folder, rng = tmp_path_factory.mktemp("wide"), np.random.default_rng(0)
    shapes = {"u": (16, 4096), "v": (4096, 16)}
    stored = [numpy_helper.from_array(rng.normal(size=s).astype("f"), n) for n, s in shapes.items()]
    steps = [("first", "x", "u", "h"), ("second", "n", "v", "y")]
    nodes = [helper.make_node("MatMul", [x, w], [y], name) for name, x, w, y in steps]
    nodes.insert(1, helper.make_node("Neg", ["h"], ["n"], "between"))
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 16]) for name in "xy")
    graph, opsets = (
        helper.make_graph(nodes, "wide", [x], [y], stored),
        [helper.make_opsetid("", 21)],
    )
    save(helper.make_model(graph, opset_imports=opsets, ir_version=10), folder / "wide.onnx")
    np.savez(folder / "x.npz", x=rng.normal(size=(8, 16)).astype("f"))
    return folder / "wide.onnx", folder / "x.npz"


def test_an_allowed_error_is_spent_only_as_far_as_the_samples_bear_it(publish, wide):
    model = partitioner.load(wide[0], inputs=wide[1])

    def chosen(max_error, link="link=4g"):
        targets = ["onnxruntime", f"onnxruntime,{link}"]
        return partitioner.auto_split(model, 2, targets, max_error=max_error)

    coarse, finer, exact = map(chosen, (0.05, 0.001, 1e-5))
    assert [p.plan.stages[0].transfer for p in (coarse, finer, exact)] == ["int8", "float16", None]
    rates = [p.report["estimate"]["throughput"] for p in (coarse, finer, exact)]
    # The link limits all three, and deflating saves a little more.
    assert 3.5 < rates[0] / rates[2] < 4.5
    assert 2 <= rates[1] / rates[2] < 2.5
    # Other stage counts are compared in the same coding, so a third gains and loses little.
    assert coarse.report["curve"][2]["throughput"] == pytest.approx(rates[0], rel=0.2)
    trials = finer.report["transfers"]["trials"]
    assert [(t["codings"], t["kept"]) for t in trials] == [(["int8"], False), (["float16"], True)]
    # Rounding to 11 bits of mantissa leaves about 2e-4.
    assert finer.report["transfers"]["error"] == pytest.approx(2e-4, rel=0.3)
    assert "over the 1e-05 allowed" in exact.report["transfers"]["summary"]
    assert chosen(0.05, "threads=1").report["transfers"]["trials"] == []
    unsampled = partitioner.auto_split(wide[0], 2, "onnxruntime,link=4g", max_error=0.05)
    assert "Give some (`inputs`)" in unsampled.report["transfers"]["summary"]


def test_the_command_takes_machines_and_an_error(publish, wide, tmp_path):
    small = {"memory_bytes": 150 * MB + 800_000, "bandwidth_mbps": 15}
    publish(a=small, b=small, c={"is_online": False})
    words = ["plan", wide[0], "--out", tmp_path / "plan.json", "--machine", "a", "--machine", "b"]
    shown = invoke(*words, "--machine", "c", "--inputs", wide[1], "--max-error", 0.05).stdout
    for part in ("runs stage 2. It is needed", "c is left out. It is offline", "split 1 in int8"):
        assert part in shown
    assert "Warning: The speed of '" in shown
    stages = json.loads((tmp_path / "plan.json").read_text())["stages"]
    assert {stage["custom"]["machine_name"] for stage in stages} == {"a", "b"}
    assert stages[0]["transfer"] == "int8"
    assert "With --machine, Stagecut chooses" in invoke(*words, "--cut", "first").stderr
