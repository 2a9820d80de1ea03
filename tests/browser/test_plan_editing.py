"""The studio's forms, previews and splits act on what they show."""

import json
import re

from playwright.sync_api import expect

from tests.browser.helpers import button, focus


def test_copies_of_targets_are_run_as_shown_and_a_preview_changes_nothing(page, owner, opened):
    tablet = owner.create("targets/", name="tablet", target="litert", slowdown=2)
    rack = owner.create("targets/", name="rack", target="tf", slowdown=3)
    stored = opened(cuts=["flatten"], targets=["tablet", "rack"])
    owner.patch(f"targets/{tablet['id']}/", json={"name": "slate"})
    owner.patch(f"targets/{rack['id']}/", json={"slowdown": 5})
    focus(page)
    expect(page.locator(".stage").last).to_contain_text("times slower from 3 to 5")
    button(page, "Update it in this plan").click()
    before = stored()
    assert [stage["custom"]["slowdown"] for stage in before] == [2, 5]

    page.get_by_text("Auto-split ▾").click()
    for label in ("slate", "tablet (plan's copy)"):
        page.get_by_label("Stage 1 runs on").select_option(label=label)
    with page.expect_response("**/api/v1/jobs/") as started:
        button(page, "Find the best split").click()
    job = owner.finished(started.value.json()["id"])
    assert [target["name"] for target in job["params"]["targets"]] == ["tablet", "rack"]
    proposed = [stage["nodes"] for stage in job["result"]["stages"]]
    assert proposed != [stage["nodes"] for stage in before]

    expect(page.get_by_role("region", name="Preview")).to_be_visible()
    for name in ("Partition", "Benchmark", "Undo", "Remove split 1"):
        expect(button(page, name)).to_be_disabled()
    page.get_by_role("slider").click()
    for key in ("ArrowRight", "Delete", "Control+z"):
        page.keyboard.press(key)
    page.locator(".track svg").click(position={"x": 300, "y": 30})
    page.get_by_label("Plan actions").click()
    with page.expect_download() as download:
        button(page, "Export").click()
    assert [s["nodes"] for s in json.loads(download.value.path().read_text())["stages"]] == proposed
    assert stored() == before

    button(page, "Discard").click()
    expect(page.get_by_role("slider")).to_have_attribute("aria-valuetext", "after flatten")
    assert stored() == before


def test_keys_do_not_edit_under_a_drag_and_escape_cancels_it(page, opened):
    stored = opened(cuts=["conv1"])
    before, handle = stored(), page.get_by_role("slider")
    handle.hover()
    page.mouse.down()
    box = handle.bounding_box()
    page.mouse.move(box["x"] + 400, box["y"], steps=3)
    expect(handle).not_to_have_attribute("aria-valuetext", "after conv1")
    for key in ("Delete", "Escape"):
        handle.press(key)
    page.mouse.up()
    expect(handle).to_have_attribute("aria-valuetext", "after conv1")
    assert stored() == before


def test_float16_stays_with_its_split(page, opened):
    stored = opened(cuts=["conv1", "pool2"])

    def halved_after():
        return [stage["nodes"][-1] for stage in stored() if stage.get("half_transfer")]

    def select(node):
        page.get_by_label("Find a node").fill(node)
        page.keyboard.press("Enter")

    page.get_by_role("radio", name="float16").first.check()
    expect(page.locator(".boundary").first).to_contain_text("50.2 kB")
    expect(page.locator(".split").first).to_contain_text("50.2 kB as float16")
    page.get_by_label("Estimate for").select_option("training")
    expect(page.locator(".split").first).to_have_text(re.compile("100 kB$"))
    expect(page.locator(".boundary").first).to_contain_text("Training sends float32")
    button(page, "Remove split 1").click()
    assert halved_after() == []

    page.get_by_role("radio", name="float16").check()
    for node in ("pool1", "flatten"):
        select(node)
        button(page, "Split after").click()
        assert halved_after() == ["pool2"]
    button(page, "Remove split 1").click()
    assert halved_after() == ["pool2"]
    page.get_by_label("Move to stage").select_option("2")  # empties the stage behind it
    assert (len(stored()), halved_after()) == (2, ["pool2"])
    button(page, "Remove split 1").click()
    assert halved_after() == []

    page.locator(".track svg").dblclick(position={"x": 440, "y": 30})
    assert len(stored()) == 2


def test_a_wrong_field_that_is_folded_away_is_shown(page, opened):
    opened(cuts=[])
    page.get_by_label("Benchmark options").click()
    page.get_by_label("Seconds at full load").fill("-1")
    page.keyboard.press("Escape")
    button(page, "Benchmark").click()
    expect(page.get_by_label("Seconds at full load")).to_be_focused()
