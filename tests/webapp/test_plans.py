"""Plans with several writers, and their copies of targets."""

from concurrent.futures import ThreadPoolExecutor

import pytest


@pytest.fixture(scope="module")
def model(owner):
    return owner.imported("lenet5")


def test_of_writers_at_one_revision_exactly_one_wins(owner, model):
    plan = owner.create("plans/", model=model, cuts=[])
    path = f"plans/{plan['id']}/"

    def cut_after(node, **more):
        return owner.patch(path, json={"cuts": [node], **more})

    nodes = ["conv1", "pool1", "conv2", "pool2", "flatten"]
    with ThreadPoolExecutor(len(nodes)) as pool:
        answers = list(pool.map(lambda node: cut_after(node, revision=1), nodes))
    assert sorted(answer.status_code for answer in answers) == [200, 409, 409, 409, 409]
    winner = next(node for node, answer in zip(nodes, answers, strict=True) if answer.is_success)
    stored = owner.get(path).json()
    assert (stored["revision"], stored["version"]) == (2, 1)
    assert stored["stages"][0]["nodes"][-1] == winner

    assert cut_after(winner, revision=1).json()["revision"] == 2  # its answer was lost
    assert owner.patch(path, json={"name": "renamed"}).json()["revision"] == 2
    job = {"kind": "partition", "plan": plan["id"]}
    refused = owner.post("jobs/", json={**job, "revision": 1})
    assert (refused.status_code, refused.json()["code"]) == (409, "plan_changed")
    assert owner.get("jobs/", params={"plan": plan["id"]}).json()["count"] == 0
    assert owner.post("jobs/command/", json={**job, "revision": 2}).status_code == 200
    assert owner.patch(path, json={"cuts": []}).json()["revision"] == 3


def test_an_older_copy_of_a_target_is_named_usable_and_updated(owner, stranger, model):
    watch = owner.create("targets/", name="watch", target="litert", slowdown=8)
    plan = owner.create("plans/", model=model, cuts=["pool1"], targets=["watch", "tf,threads=1"])
    path = f"plans/{plan['id']}/"
    assert plan["outdated_targets"] == []
    owner.patch(f"targets/{watch['id']}/", json={"slowdown": 2})
    assert owner.get(path).json()["outdated_targets"] == ["watch"]
    owner.patch(f"models/{model}/", json={"readers": ["stranger"]})
    stranger.create("targets/", name="watch", target="tf")
    assert stranger.get(path).json()["outdated_targets"] == []
    owner.patch(f"models/{model}/", json={"readers": []})

    def describe(target):
        job = {"kind": "autosplit", "plan": plan["id"], "params": {"targets": [target, "tf"]}}
        return owner.post("jobs/command/", json=job)

    copy = {key: plan["stages"][0][key] for key in ("target", "custom")}
    assert "litert,slowdown=8" in describe(copy).json()["command"]
    for bad in ({}, {"target": 1.5}, {"target": "tf", "custom": []}, {**copy, "speed": 2}):
        assert describe(bad).status_code == 400

    updated = owner.patch(path, json={"update_targets": True}).json()
    assert (updated["outdated_targets"], updated["revision"]) == ([], 2)
    assert updated["stages"][0]["custom"]["slowdown"] == 2
    assert updated["stages"][1] == plan["stages"][1]

    # Auto-split writes a runtime in place of "auto", and that copy is still current.
    owner.patch(f"targets/{watch['id']}/", json={"target": "auto"}).raise_for_status()
    assert owner.get(path).json()["outdated_targets"] == []


def test_the_workload_is_kept_with_the_plan_and_is_no_new_revision(owner, model):
    plan = owner.create("plans/", model=model, cuts=["pool1"], batch_size=8)
    path = f"plans/{plan['id']}/"
    assert (plan["purpose"], plan["batch_size"]) == ("inference", 8)
    owner.patch(path, json={"purpose": "training"}).raise_for_status()
    for bad in ({"batch_size": 100_000}, {"batch_size": 0}, {"context": 512}, {"purpose": "fun"}):
        assert owner.patch(path, json=bad).status_code == 400
    stored = owner.get(path).json()
    assert (stored["purpose"], stored["batch_size"], stored["revision"]) == ("training", 8, 1)


def test_an_estimate_takes_each_nodes_stage_by_number(owner, model):
    path, nodes = f"models/{model}/estimate/", owner.get(f"models/{model}/graph/").json()["nodes"]
    named = owner.post(path, json={"stage_count": 2, "targets": ["tf", "tf,link=wifi"]}).json()
    stages = [{**stage, "nodes": []} for stage in named["plan"]["stages"]]
    later = named["plan"]["stages"][1]["nodes"]
    numbers = [2 if node["id"] in later else 1 for node in nodes]
    assert owner.post(path, json={"stages": stages, "node_stages": numbers}).json() == named
    for bad in (numbers[1:], [0, *numbers[1:]], [3, *numbers[1:]], ["1", *numbers[1:]], "12"):
        refused = owner.post(path, json={"stages": stages, "node_stages": bad})
        assert f"from 1 to 2 for each of the graph's {len(nodes)} nodes" in refused.text
    assert "send a list of stages" in owner.post(path, json={"node_stages": numbers}).text


@pytest.mark.parametrize("training", [False, True])
def test_each_compared_cut_is_what_its_estimate_gives(owner, model, training):
    asked = {"targets": ["tf,slowdown=4", "tf,link=wifi"], "batch_size": 8, "training": training}
    cuts = owner.post(f"models/{model}/cuts/", json={**asked, "cuts": []}).json()["cuts"]
    assert len(cuts) >= 4
    for cut in cuts:
        body = {**asked, "cuts": cut["after"], "with_plan": False}
        estimate = owner.post(f"models/{model}/estimate/", json=body).json()
        assert "plan" not in estimate
        for key in ("latency_ms", "throughput"):
            assert cut[key] == estimate[key]
    assert "no split 2" in owner.post(f"models/{model}/cuts/", json={"split": 2}).text
