"""`auto` within an allowed error. Speeds are given, so that no test depends on a timing."""

import json
from dataclasses import replace

import numpy as np
import pytest

import partitioner
from partitioner import Plan
from partitioner.operations import autosplit
from partitioner.operations.proposing import precisions
from partitioner.operations.proposing.racing import Race
from partitioner.plan import profiles, runtimes
from partitioner.plan.profiles import Profile
from partitioner.runtime.engines import engine_class
from partitioner.runtime.pipeline import Pipeline
from tests.support.commands import invoke
from tests.support.models import noise, refusal
from tests.support.onnx_models import onnx_file, runtime_outputs

EXACT, BF16, INT8 = "onnxruntime", "openvino-bf16", "onnxruntime-int8"
PRODUCTS = """products (float[N, 64] x) => (float[N, 64] y) {
    [a] p = MatMul(x, touchy)
    [b] q = MatMul(p, u)
    [c] r = MatMul(q, v)
    [d] y = MatMul(r, w)
}"""
MAPS = """maps (float[N, 4, 8, 8] x) => (float[N, 8, 4, 4] y) {
    [a] p = Conv(x, u)
    [b] y = Conv(p, v)
}"""
# Node a has two huge rows, which these samples never meet. 8 bits then blur the other rows.
X = noise(8, 64) * (np.arange(64) % 32 > 0).astype("float32")


def profiled(path, inputs=None):
    model = partitioner.load(path, inputs=inputs)
    count = len(model.graph.operations)
    for runtime in runtimes.exact("onnx"):
        seconds = 0.3 if runtime.name == EXACT else 0.6
        profiles.keep(model.graph, runtime.name, 1, False, Profile([seconds] * count))
    return model


def targets_of(choice):
    return [stage["target"] for stage in choice["stages"]]


def error_of(bundle, path, x):
    (expected,) = runtime_outputs(path, x=x)
    found = Pipeline(bundle, engine_class)({"x": x})["y"]
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.fixture(scope="module")
def products(tmp_path_factory):
    weights = {name: noise(64, 64, seed=seed) / 8 for seed, name in enumerate(["touchy", *"uvw"])}
    weights["touchy"][::32] *= 50
    path = onnx_file(tmp_path_factory.mktemp("products"), PRODUCTS, **weights)
    np.savez(path.with_name("x.npz"), x=X)
    return path, profiled(path, path.with_name("x.npz"))


@pytest.fixture
def maps(tmp_path):
    return onnx_file(tmp_path, MAPS, u=noise(8, 4, 3, 3), v=noise(8, 8, 3, 3, seed=1))


@pytest.fixture(autouse=True)
def without_bfloat16(monkeypatch):
    lacking = replace(runtimes.get(BF16), why_missing=lambda: "this processor lacks it")
    monkeypatch.setitem(runtimes.RUNTIMES, BF16, lacking)


@pytest.fixture
def speeds(monkeypatch):
    """Each runtime's speedup on any stage."""
    given = {INT8: 3.0}

    def speedups(_, rival, indices):
        return {index: given[rival.stages[index].target] for index in indices}

    monkeypatch.setattr(Race, "speedups", speedups)
    return given


def test_a_sensitive_stage_stays_in_float32_and_the_cuts_move(products, speeds, tmp_path):
    path, _ = products
    words = ["split", path, "--stages", 2, "--target", "auto", "--max-error", 0.05]
    shown = invoke(*words, "--inputs", path.with_name("x.npz"), "--out", tmp_path / "out").stdout
    choice = json.loads((tmp_path / "out/manifest.json").read_text())["precision"]
    assert [(t["targets"], t["cuts"], t["error"] <= 0.05, t["kept"]) for t in choice["trials"]] == [
        ([INT8, INT8], ["b"], False, False),
        ([INT8, EXACT], ["b"], False, False),
        ([EXACT, INT8], ["b"], True, False),
        ([EXACT, INT8], ["a"], True, True),
    ]
    assert choice["error"] == pytest.approx(error_of(tmp_path / "out", path, X), rel=1e-3)
    for part in ("With stage 2 in int8", "of the 0.05 allowed", "as this processor lacks it"):
        assert part in shown
    assert "3.00 times as fast as float32, but the outputs' error is then 0." in shown


def test_a_stage_that_fails_verification_in_int8_says_so(speeds, tmp_path):
    weights = {name: noise(64, 64, seed=seed) / 8 for seed, name in enumerate(["touchy", *"uvw"])}
    weights["touchy"][::32] *= 5000
    model = profiled(onnx_file(tmp_path, PRODUCTS, **weights), {"x": X})
    plan = Plan.from_cuts(model, ["b"], ["auto", EXACT])
    choice = partitioner.split(model, plan, tmp_path / "out", max_error=0.05)["precision"]
    assert targets_of(choice) == [EXACT, EXACT]
    assert "no longer matches the unsplit model" in choice["stages"][0]["reason"]


def test_a_precision_that_is_not_clearly_faster_is_not_verified(products, speeds):
    speeds[INT8] = 1.05
    choice = partitioner.auto_split(products[1], 2, "auto", max_error=0.5).report["precision"]
    assert (targets_of(choice), choice["error"]) == ([EXACT, EXACT], None)
    assert [(t["error"], t["kept"]) for t in choice["trials"]] == [(None, False)]


def test_no_error_is_spent_on_a_stage_that_is_not_the_bottleneck(products, speeds):
    proposal = partitioner.auto_split(products[1], 2, "auto", pin=["b"], max_error=0.05)
    assert [stage.target for stage in proposal.plan.stages] == [EXACT, EXACT]
    assert "would be no faster" in proposal.report["precision"]["stages"][1]["reason"]


def test_a_runner_up_that_wins_says_that_no_error_was_spent_on_it(products, speeds, monkeypatch):
    monkeypatch.setattr(autosplit, "measure_plans", lambda _, plans, *rest: (plans[-1], [], None))
    report = partitioner.auto_split(products[1], 2, "auto", max_error=0.05, measure=True).report
    assert "precision" not in report
    assert "`max_error` was not spent" in report["advice"][-1]


def test_transfers_and_stages_share_one_limit(products, speeds, tmp_path):
    path, model = products
    plan = Plan.from_cuts(model, ["b"], [EXACT, "auto"])
    alone = partitioner.split(model, plan, tmp_path / "alone", max_error=0.05)["precision"]
    assert targets_of(alone) == [EXACT, INT8]
    coded, limit = plan.with_transfers({1: "int8"}), alone["error"] * 1.01
    shared = partitioner.split(model, coded, tmp_path / "coded", max_error=limit)["precision"]
    assert targets_of(shared) == [EXACT, EXACT]
    assert shared["error"] == pytest.approx(error_of(tmp_path / "coded", path, X), rel=1e-3)


def test_a_plan_over_the_limit_is_refused_and_an_exact_one_says_so(products, tmp_path):
    _, model = products
    coarse, out = Plan.from_cuts(model, ["b"], INT8), tmp_path / "out"
    refused = refusal(partitioner.split, model, coarse, out, max_error=0.05)
    assert ("over the 0.05 allowed" in refused.detail, out.exists()) == (True, False)
    choice = partitioner.split(model, Plan.whole(model), out, max_error=0.05)["precision"]
    assert "is not used, as no stage can" in choice["summary"]


def test_int8_is_judged_on_rows_that_did_not_calibrate(maps, monkeypatch, tmp_path):
    monkeypatch.setattr(precisions, "_CLEARLY_FASTER", 0)  # the stages are really timed
    x = noise(8, 4, 8, 8)
    x[1::2] *= 1.3  # beyond the ranges of the others
    model = profiled(maps, {"x": x})
    plan = Plan.from_cuts(model, ["a"], "auto")
    choice = partitioner.split(model, plan, tmp_path / "out", max_error=0.2)["precision"]
    assert (targets_of(choice), "4 that did not calibrate" in choice["basis"]) == ([INT8] * 2, True)
    assert all(stage["speedup"] > 0 for stage in choice["stages"])
    seen, unseen = (error_of(tmp_path / "out", maps, x[start::2]) for start in (0, 1))
    assert choice["error"] == pytest.approx(unseen, rel=1e-3)
    assert unseen > 2 * seen


def test_without_samples_only_bfloat16_is_tried(maps, speeds, monkeypatch, tmp_path):
    # It stands in for a processor that has bfloat16, and computes in float32.
    stand_in = replace(runtimes.get("openvino"), name=BF16, precision="bfloat16", why_missing=None)
    exact = runtimes.get("openvino")
    stand_in = replace(stand_in, export=lambda exported, _: exact.export(exported, exact))
    monkeypatch.setitem(runtimes.RUNTIMES, BF16, stand_in)
    speeds[BF16] = 2.0
    profiled(maps)
    words = ["plan", maps, "--cut", "a", "--target", "auto", "--max-error", 0.05, "--json"]
    choice = json.loads(invoke(*words, "--out", tmp_path / "plan.json").stdout)["precision"]
    assert [stage.target for stage in Plan.load(tmp_path / "plan.json").stages] == [BF16, BF16]
    assert "measured on generated inputs" in choice["summary"]
    assert choice["notes"] == [
        "int8 was left out, since its ranges must come from real samples. Give some (`inputs`)."
    ]
