"""While the next page loads, this one takes no edit that it would lose."""

import pytest
from playwright.sync_api import expect

from tests.browser.helpers import button, hold, next_of

pytestmark = pytest.mark.slow


def never_arrive(page, pattern):
    """A 204 leaves the browser on its page, as a slow answer does."""

    def answer(route):
        route.fulfill(status=204) if route.request.is_navigation_request() else route.fallback()

    page.route(pattern, answer)


def test_a_sent_form_is_locked_until_its_sending_is_stopped(page, site):
    page.goto(f"{site.url}/admin/auth/group/add/")
    never_arrive(page, "**/add/")
    name = page.get_by_label("Name")
    name.fill("first")
    name.press("Enter")
    expect(page.locator("body")).to_have_attribute("inert", "")
    page.keyboard.type("second")
    expect(name).to_have_value("first")
    page.keyboard.press("Escape")
    page.unroute("**/add/")
    name.fill("corrected")
    name.press("Enter")
    expect(page.locator(".messagelist")).to_contain_text("“corrected” was added")


def test_the_studio_takes_no_edit_while_another_plan_loads(page, opened):
    stored = opened(cuts=["conv1"])
    before = stored()
    page.get_by_role("slider").press("ArrowRight")
    moved = stored()
    where = page.get_by_role("slider").get_attribute("aria-valuetext")
    never_arrive(page, "**/?plan=*")
    page.get_by_label("Plan actions").click()
    copies = hold(page, "**/api/v1/plans/", "POST")
    button(page, "Duplicate").click()
    copy = next_of(page, copies)
    expect(page.locator(".studio")).to_have_attribute("inert", "")
    copy.continue_()
    expect(page.locator("body")).to_have_attribute("inert", "")
    page.keyboard.press("Control+z")
    page.get_by_role("slider").press("ArrowRight")
    expect(page.get_by_role("slider")).to_have_attribute("aria-valuetext", where)
    page.keyboard.press("Escape")
    assert stored() == moved != before


def test_signing_out_works_after_choosing_to_stay(page, opened):
    stored = opened(cuts=["conv1"])
    saves = hold(page, "**/api/v1/plans/*/", "PATCH")
    page.get_by_role("slider").press("ArrowRight")
    save = next_of(page, saves)
    page.once("dialog", lambda warning: warning.dismiss())
    with page.expect_event("dialog"):
        button(page, "Sign out").click(no_wait_after=True)
    save.continue_()
    stored()
    button(page, "Sign out").click(timeout=10_000)
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_a_dialog_outlasts_a_job_that_starts_and_a_proposal_that_arrives(page, opened):
    opened(cuts=["conv1"])
    starts = hold(page, "**/api/v1/jobs/", "POST")
    page.get_by_text("Auto-split ▾").click()
    button(page, "Find the best split").click()
    start = next_of(page, starts)
    page.get_by_label("Plan actions").click()
    page.get_by_role("button", name="Rename").click()
    page.get_by_label("New name").fill("for the phone")
    start.continue_()
    expect(page.locator(".studio")).to_have_attribute("data-previewing", "true")
    button(page.get_by_role("dialog"), "Rename").click()
    expect(page.get_by_label("Plan", exact=True)).to_contain_text("for the phone")
