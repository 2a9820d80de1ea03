"""The chart of all cuts, the memory bars, and the workload that they are for."""

import re

from playwright.sync_api import expect

from tests.browser.helpers import button, focus


def test_a_bar_moves_the_split_to_where_the_estimate_is_the_bars(page, opened):
    stored = opened(cuts=["conv1"], targets=["tf,slowdown=8,memory=200kB", "tf,link=wifi"])
    page.get_by_role("tab", name="All cuts").click()
    chart = page.get_by_role("listbox", name="Cuts for split 1")
    expect(chart).to_contain_text(re.compile("All on the device .* does not fit"))
    bar = chart.get_by_role("option", name="After pool1:")
    bar.click()
    expect(bar).to_have_attribute("aria-selected", "true")
    assert stored()[0]["nodes"][-1] == "pool1"
    latency = re.search(r": (\S+ ms)", bar.get_attribute("aria-label"))[1]
    expect(page.locator(".total")).to_contain_text(f", {latency} for one sample")

    memory = page.locator(".stage .memory").first
    expect(memory).to_have_attribute("data-over", "false")
    last, limit = (memory.locator(part).bounding_box() for part in (".activations", ".limit"))
    assert last["x"] + last["width"] < limit["x"]
    chart.press("End")
    expect(chart.get_by_role("option").last).to_have_attribute("data-usable", "false")
    expect(memory).to_have_attribute("data-over", "true")
    expect(memory).to_contain_text("of 200 kB")
    last, limit = (memory.locator(part).bounding_box() for part in (".activations", ".limit"))
    assert last["x"] + last["width"] > limit["x"]
    button(page, "Undo").click()
    expect(bar).to_have_attribute("aria-selected", "true")

    button(page, "Remove split 1").click()
    chart.get_by_role("option", name="After conv2:").click()
    expect(page.locator(".stage")).to_have_count(2)
    assert stored()[0]["nodes"][-1] == "conv2"


def test_the_batch_is_checked_saved_and_run(page, owner, opened):
    stored = opened(cuts=["pool1", "flatten"])
    expect(page.locator(".memory-key")).to_be_in_viewport(ratio=1)
    batch, problem = page.get_by_label("in batches of"), page.locator(".workload [role=alert]")
    batch.fill("8")
    batch.press("Enter")
    for wrong, reason in (("100000", "65,536 samples at most"), ("0", "from 1"), ("", "from 1")):
        batch.fill(wrong)
        batch.press("Tab")
        expect(problem).to_contain_text(re.compile(f"{reason}.* still take 8"))
        expect(batch).to_have_value(wrong)
    expect(page.locator(".total")).to_contain_text("for a batch of 8")
    stored()
    page.reload()
    expect(batch).to_have_value("8")
    expect(page.locator(".memory-key")).to_contain_text("For a batch of 8")

    plan = page.get_by_label("Plan", exact=True).input_value()
    owner.patch(f"plans/{plan}/", json={"batch_size": 4})
    focus(page)
    expect(batch).to_have_value("4")
    page.route("**/api/v1/jobs/", lambda route: route.fulfill(status=400, body="{}"))
    with page.expect_request("**/api/v1/jobs/") as sent:
        button(page, "Benchmark").click()
    assert sent.value.post_data_json["params"]["batch_size"] == 4
