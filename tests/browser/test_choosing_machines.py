"""A joined machine, chosen by hand for a stage or in a saved target."""

import pytest
from playwright.sync_api import expect

from tests.browser.helpers import button

ADD = """
from django.utils import timezone
from webapp.machines import roster
from webapp.machines.models import Machine
now = timezone.now()
Machine.objects.create(
    name="attic", digest="attic", joined_at=now, cores=4, memory_bytes=3 * 10**9,
    runtimes=["litert", "onnxruntime"], bandwidth_mbps=94, latency_ms=2, measured_at=now,
)
roster.publish()
"""
REMOVE = """
from webapp.machines import roster
from webapp.machines.models import Machine
Machine.objects.filter(name="attic").delete()
roster.publish()
"""


@pytest.fixture(autouse=True)
def attic(shell):
    """It has joined once, and is offline."""
    shell(ADD)
    yield
    shell(REMOVE)


def machines_of(stages):
    return [stage.get("custom", {}).get("machine_name") for stage in stages]


def test_a_stage_keeps_its_machine_through_all_that_is_done_to_a_plan(page, owner, opened, shell):
    stored, target = opened(cuts=["flatten"]), page.get_by_label("Target of stage 2")
    offered = target.locator("optgroup[label='attic (offline)'] option")
    expect(offered).to_have_text(["attic: LiteRT", "attic: ONNX Runtime", "attic: Fastest runtime"])
    target.select_option(label="attic: ONNX Runtime")
    facts = page.locator(".stage .machine-facts")
    expect(facts).to_have_text("attic is offline: 4 cores, 3 GB, 94 Mbit/s, 2 ms")
    assert machines_of(stored()) == [None, "attic"]
    button(page, "Undo").click()
    assert machines_of(stored()) == [None, None]
    button(page, "Redo").click()
    chosen = stored()

    page.reload()
    expect(target.locator("option:checked")).to_have_text("attic: ONNX Runtime")
    page.get_by_label("Plan actions").click()
    with page.expect_download() as download:
        button(page, "Export").click()
    with page.expect_navigation():
        page.get_by_label("Import").set_input_files(download.value.path())
    expect(facts).to_be_visible()
    plan = owner.get(f"plans/{page.url.partition('plan=')[2]}/").json()
    assert plan["stages"] == chosen

    def ask(kind, route="jobs/"):
        return owner.post(route, json={"kind": kind, "plan": plan["id"]}).json()

    command = ask("partition", "jobs/command/")["command"]
    assert "--target tf --target onnxruntime,machine=attic" in command
    assert ask("profile")["code"] == "machine_offline"
    shell(REMOVE)
    expect(facts).to_have_text("attic is not joined")
    assert stored() == chosen
    assert {ask(kind)["code"] for kind in ("benchmark", "profile")} == {"unknown_machine"}
    written = owner.finished(ask("partition")["id"])["result"]
    assert written["stages"][1]["custom"]["machine_name"] == "attic"


def test_a_saved_target_on_a_machine_has_no_emulation(page, site, owner, lenet):
    made = owner.create("targets/", name="corner", target="tf", link="wifi", slowdown=3)
    path, plan = f"targets/{made['id']}/", owner.create("plans/", model=lenet, targets=["corner"])
    assert "Leave out its link" in owner.patch(path, json={"machine_name": "attic"}).text
    unknown = owner.post("targets/", json={"name": "x", "target": "tf", "machine_name": "atic"})
    assert unknown.json()["code"] == "unknown_machine"

    page.goto(f"{site.url}/targets/")
    row, dialog = page.get_by_role("row", name="corner"), page.get_by_role("dialog")
    row.get_by_role("button", name="Edit").click()
    dialog.locator("[name=machine_name]").select_option("attic")
    for name in ("link", "slowdown", "resource"):
        expect(dialog.locator(f"[name={name}]")).to_be_hidden()
    dialog.locator("[name=target]").select_option("onnxruntime")
    button(page, "Save the target").click()
    expect(row).to_contain_text("onnxruntime at attic")
    saved = owner.get(path).json()
    assert (saved["bandwidth_mbps"], saved["latency_ms"], saved["slowdown"]) == (None, 0, 1)

    path = f"plans/{plan['id']}/"
    assert owner.get(path).json()["outdated_targets"] == ["corner"]
    updated = owner.patch(path, json={"update_targets": True}).json()
    assert (machines_of(updated["stages"]), updated["outdated_targets"]) == (["attic"], [])
    owner.delete(f"targets/{made['id']}/")
