"""What is on screen is what is saved and run: on a bad network, and in two tabs."""

import json

import pytest
from playwright.sync_api import expect

from tests.browser.helpers import button, focus, hold, next_of, warns_on_leaving


class Tab:
    """A plan of LeNet-5 in the studio."""

    def __init__(self, page, site, owner, plan):
        self.page, self.owner, self.path = page, owner, f"plans/{plan['id']}/"
        self.status = page.locator(".toolbar > [role=status]")
        self.handle = page.get_by_role("slider")
        page.goto(f"{site.url}/models/{plan['model']}/?plan={plan['id']}")
        page.wait_for_selector("[data-graph-ready]")

    def button(self, name):
        return button(self.page, name)

    def stored_cut(self):
        return self.owner.get(self.path).json()["stages"][0]["nodes"][-1]

    def expect_saved(self, cut):
        expect(self.handle).to_have_attribute("aria-valuetext", f"after {cut}")
        expect(self.status).to_have_text("Saved")
        assert self.stored_cut() == cut

    def warns_on_leaving(self):
        return warns_on_leaving(self.page)


@pytest.fixture
def plan(owner, lenet):
    return owner.create("plans/", model=lenet, cuts=["conv1"], name="ours")


def test_a_slow_or_failing_network_loses_no_edit(page, site, owner, plan):
    tab = Tab(page, site, owner, plan)
    saves = hold(page, f"**/api/v1/{tab.path}", "PATCH")
    for _ in range(4):
        tab.handle.press("ArrowRight")
    expect(tab.status).to_have_text("Saving…")
    assert tab.warns_on_leaving()
    next_of(page, saves).continue_()
    next_of(page, saves).continue_()  # the other three steps, as one
    tab.expect_saved("flatten")
    assert not tab.warns_on_leaving()

    # The save arrives and its answer does not. Undo then goes back to what seems to be stored.
    tab.handle.press("ArrowLeft")
    lost = next_of(page, saves)
    owner.patch(tab.path, json=lost.request.post_data_json).raise_for_status()
    lost.fulfill(status=408, body="A proxy gave up.")
    expect(tab.status).to_have_text("Not saved")
    tab.button("Undo").click()
    next_of(page, saves).continue_()
    next_of(page, saves).continue_()
    tab.expect_saved("flatten")

    # With no timer to retry it, only the returning connection can.
    page.evaluate("""() => {
        const timer = setTimeout;
        setTimeout = (work, ms) => (ms >= 1000 ? 0 : timer(work, ms));
    }""")
    tab.handle.press("ArrowLeft")
    next_of(page, saves).fulfill(status=403, json={"code": "refused", "detail": "Not now."})
    expect(tab.status).to_have_text("Not saved")
    page.evaluate("dispatchEvent(new Event('reconnected'))")
    next_of(page, saves).continue_()
    tab.expect_saved("pool2")

    # An edit while a job's request is on its way belongs to the plan, and not to the job.
    page.unroute(f"**/api/v1/{tab.path}")
    starts = hold(page, "**/api/v1/jobs/", "POST")
    tab.button("Partition").dblclick()
    start = next_of(page, starts)
    expect(tab.button("Partition")).to_be_disabled()
    tab.handle.press("ArrowLeft")
    start.continue_()
    tab.expect_saved("conv2")
    (job,) = owner.get("jobs/", params={"plan": plan["id"]}).json()["results"]
    assert owner.finished(job["id"])["result"]["stages"][0]["nodes"][-1] == "pool2"
    assert starts == []

    tab.button("Undo").dblclick()
    tab.expect_saved("flatten")


def test_two_tabs_on_one_plan_lose_neither_edit(page, site, owner, plan):
    first, second = (Tab(own, site, owner, plan) for own in (page, page.context.new_page()))
    first.handle.press("ArrowRight")
    first.expect_saved("pool1")
    second.button("Partition").click()
    expect(second.page.get_by_role("alert")).to_contain_text("changed elsewhere")
    assert owner.get("jobs/", params={"plan": plan["id"]}).json()["count"] == 0
    second.button("Load theirs").click()
    second.expect_saved("pool1")

    second.handle.press("ArrowRight")
    second.expect_saved("conv2")
    first.handle.press("ArrowLeft")
    expect(first.status).to_have_text("Not saved")
    assert first.stored_cut() == "conv2"
    first.button("Overwrite theirs").click()
    first.expect_saved("conv1")
    first.button("Undo").click()
    first.expect_saved("conv2")

    first.handle.press("ArrowRight")
    first.expect_saved("pool2")
    focus(second.page)
    second.button("Keep mine as a new plan").dblclick()
    expect(second.page.locator("[aria-label=Plan] option:checked")).to_have_text("ours (mine)")
    (kept,) = owner.get("plans/", params={"name": "ours (mine)"}).json()["results"]
    assert (kept["stages"][0]["nodes"][-1], first.stored_cut()) == ("conv2", "pool2")


def test_a_deleted_plan_or_model_is_named_and_the_edit_can_be_kept(page, site, owner, new_model):
    plan = owner.create("plans/", model=new_model("lenet5"), cuts=["conv1"])
    tab = Tab(page, site, owner, plan)
    owner.delete(tab.path)
    tab.handle.press("ArrowRight")
    expect(page.get_by_role("alert")).to_contain_text("This plan has been deleted")
    tab.button("Keep mine as a new plan").click()
    expect(tab.status).to_have_text("Saved")
    expect(tab.handle).to_have_attribute("aria-valuetext", "after pool1")

    tab = Tab(page, site, owner, plan)
    expect(page.get_by_role("alert")).to_contain_text("plan in this link no longer exists")
    tab.button("Dismiss").click()
    owner.delete(f"models/{plan['model']}/")
    tab.handle.press("ArrowRight")
    expect(page.get_by_role("alert")).to_contain_text("This model has been deleted")
    with page.expect_download() as download:
        tab.button("Export the plan").click()
    assert json.loads(download.value.path().read_text())["stages"][0]["nodes"][-1] == "conv2"


def test_a_reader_tries_changes_and_hears_of_the_owners(page, site, stranger):
    model = stranger.imported("lenet5")
    stranger.patch(f"models/{model}/", json={"readers": ["admin"]})
    tab = Tab(page, site, stranger, stranger.create("plans/", model=model, cuts=["conv1"]))
    tab.handle.press("ArrowRight")
    assert not tab.warns_on_leaving()
    stranger.patch(tab.path, json={"cuts": ["pool2"]})
    focus(page)
    expect(page.get_by_role("alert").get_by_role("button")).to_have_text(["Load theirs"])
    tab.button("Load theirs").click()
    expect(tab.handle).to_have_attribute("aria-valuetext", "after pool2")
    stranger.delete(f"models/{model}/")
    focus(page)
    expect(page.get_by_role("alert")).to_contain_text("no longer shared with you")


def test_nothing_is_edited_while_the_plan_is_being_kept_as_a_new_one(page, site, owner, lenet):
    tab = Tab(page, site, owner, owner.create("plans/", model=lenet, cuts=["conv1"]))
    owner.delete(tab.path)
    tab.handle.press("ArrowRight")
    creations = hold(page, "**/api/v1/plans/", "POST")
    tick = page.get_by_role("radio", name="float16")
    tab.button("Keep mine as a new plan").click()
    refused = next_of(page, creations)
    page.keyboard.press("Control+z")
    tick.click(force=True)
    refused.fulfill(status=408, body="A proxy gave up.")
    expect(tab.status).to_have_text("Not saved")
    expect(tick).not_to_be_checked()
    expect(tab.handle).to_have_attribute("aria-valuetext", "after pool1")

    tick.check()
    tab.button("Keep mine as a new plan").click()
    next_of(page, creations).continue_()
    expect(tab.status).to_have_text("Saved")
    expect(tick).to_be_checked()
