import pytest

from partitioner.plan.summary import DISTURBED


@pytest.fixture(scope="module")
def model(owner):
    return owner.imported("lenet5")


def test_saved_targets_are_private_and_plans_keep_a_copy(owner, stranger, model):
    made = owner.create("targets/", name="edge box", target="litert", link="4g", memory_limit=10**5)
    assert (made["bandwidth_mbps"], made["latency_ms"]) == (15, 25)
    plan = owner.create("plans/", model=model, cuts=["pool1"], targets=["edge box", "tf"])
    estimate = owner.post(f"models/{model}/estimate/", json={"stages": plan["stages"]}).json()
    assert [stage["fits"] for stage in estimate["stages"]] == [False, True]
    refused = [{"name": "edge box"}, {"name": "tf"}, {"name": "x", "slowdown": 0}]
    assert {
        owner.post("targets/", json={"target": "tf", **body}).status_code for body in refused
    } == {400}
    assert stranger.get(f"targets/{made['id']}/").status_code == 404
    assert owner.patch(f"targets/{made['id']}/", json={"threads": 2}).json()["latency_ms"] == 25
    owner.delete(f"targets/{made['id']}/")
    assert owner.get(f"plans/{plan['id']}/").json()["stages"][0]["custom"]["memory_limit"] == 10**5


def test_a_profile_job_changes_what_estimates_rest_on(owner, model):
    def basis():
        body = {"targets": ["litert"], "batch_size": 3}
        return owner.post(f"models/{model}/estimate/", json=body).json()["basis"]

    assert basis() == "estimated from FLOPs and bytes"
    owner.finished(owner.start("profile", model, {"batch_size": 3}, targets=["litert"]))
    assert basis().removesuffix(DISTURBED) == "estimated from a profile"


def test_proposals_can_be_saved_as_plans_and_a_limit_is_named(owner, model):
    result = owner.finished(owner.start("autosplit", model, {"stages": 3, "pin": ["flatten"]}))[
        "result"
    ]
    # The free cut gives up a little speed, so the proof is of the plan that it passed over.
    assert (result["proven_optimal"], result["faster"]["proven_optimal"]) == (False, True)
    assert result["faster"]["throughput"] <= 1.1 * result["estimate"]["throughput"]
    assert "flatten" in [crossing["after"] for crossing in result["crossings"]]
    assert "flatten" in [stage["nodes"][-1] for stage in result["stages"]]
    assert (
        owner.create("plans/", model=model, stages=result["stages"])["stages"] == result["stages"]
    )
    tiny = owner.finished(owner.start("autosplit", model, {"targets": ["tf,memory=1kB"]}), "failed")
    assert "memory limit" in tiny["error"]["detail"]
    params = {"accelerator": "tf-bf16", "batch_size": 8}
    offloaded = owner.finished(owner.start("offload", model, params))["result"]
    assert offloaded["estimate"]["batch_size"] == 8
    assert [stage["target"] for stage in offloaded["stages"]] == ["tf-bf16", "tf"]
