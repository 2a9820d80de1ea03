"""Auto-split over machines that have really joined."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.helpers import button
from tests.partitioner.operations.test_profile_machines import tower
from tests.support.site import PASSWORD


@pytest.mark.slow
def test_ticked_machines_are_profiled_and_each_gets_a_reason(visitor, lab, tmp_path):
    page, model = visitor, lab.owner.imported(tower(tmp_path, blocks=3, last=1))
    page.goto(f"{lab.site.url}/models/{model}/")
    page.get_by_label("Username").fill("admin")
    page.get_by_label("Password").fill(PASSWORD)
    button(page, "Sign in").click()
    page.get_by_text("Auto-split ▾").click()
    for name in ("big (", "small ("):
        page.get_by_role("checkbox", name=name).check()
    expect(page.get_by_label("Stage 1 runs on")).to_have_count(0)
    page.get_by_text("Command line and API call").first.click()
    command = "--target onnxruntime --machine big --machine small "
    expect(page.locator(".equivalents pre").first).to_contain_text(command)
    page.get_by_text("Advanced").first.click()
    page.get_by_label("Profile the targets first").check()
    page.get_by_label("Aim for").select_option("latency")
    button(page, "Find the best split").click()
    expect(page.locator(".headline")).to_contain_text("from a profile", timeout=180_000)
    # Whether the used one is clearly the faster depends on what was measured.
    for row in ("Stage 1 (It makes|The others would) .* without it", "left out It would slow the"):
        expect(page.get_by_role("row", name=re.compile(row))).to_have_count(1)
    with page.expect_response(lambda response: response.request.method == "PATCH") as saved:
        button(page, "Apply this preview").click()
    (stage,) = saved.value.json()["stages"]
    used = stage["custom"]["machine_name"]
    expect(page.locator(".stages .total")).to_contain_text(f"profile measured on {used}")

    stage["custom"]["machine_name"] = "gone"
    plan = lab.owner.create("plans/", model=model, stages=[stage])
    page.goto(f"{lab.site.url}/models/{model}/?plan={plan['id']}")
    expect(page.locator(".machine-warnings")).to_contain_text("No machine named 'gone'")
    expect(page.locator(".stages .total")).to_contain_text("samples/s")
    page.goto("about:blank")
