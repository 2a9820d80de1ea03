"""From the library to an answer of the split model, in two clicks."""

import pytest
from playwright.sync_api import expect

from tests.browser.helpers import button


@pytest.fixture
def leaves_no_targets(owner):
    def listed():
        return {target["id"] for target in owner.get("targets/").json()["results"]}

    before = listed()
    yield
    for made in listed() - before:
        owner.delete(f"targets/{made}/")


@pytest.mark.slow
@pytest.mark.usefixtures("leaves_no_targets")
def test_a_story_and_a_sample_outlast_reloads_and_repeat_nothing(page, site, owner):
    card = page.get_by_role("article", name="Small classifier")
    button(card, "Fit it on two small machines").dblclick()
    expect(card).to_contain_text("Importing it")
    page.reload()
    expect(page.locator(".story")).to_contain_text("not real. The whole model fits on neither")

    button(page, "sneaker").click()
    page.wait_for_selector(".drawer")
    page.reload()
    expect(page.locator(".answer")).to_contain_text("answers “Sneaker”. So does the unsplit one")
    button(page, "bag").click()
    expect(page.locator(".answer")).to_contain_text("answers “Bag”")

    page.goto(site.url)
    button(card, "Divide it between a phone and a server").click()
    expect(page.locator(".story")).to_contain_text("Not splitting is faster here")
    button(page, "Remove split 1").click()
    expect(page.locator(".story")).to_contain_text("You have changed the plan")
    expect(page.locator(".story")).not_to_contain_text("faster")
    button(page, "Undo").click()
    expect(page.locator(".story")).to_contain_text("Not splitting is faster here")
    expect(page.locator(".toolbar > [role=status]")).to_have_text("Saved")
    (model,) = owner.get("models/", params={"zoo": "fashion-cnn"}).json()["results"]
    jobs = owner.get("jobs/", params={"model": model["id"]}).json()["results"]
    kinds = [job["kind"] for job in reversed(jobs)]
    assert kinds == ["import", "autosplit", "partition", "try", "try", "autosplit"]
