"""Looking at a graph: blocks, search, overlays, selections, touch and keys."""

import re

import keras
import pytest
from playwright.sync_api import expect

from tests.support.site import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def residual(owner, tmp_path_factory):
    y = x = keras.Input((16, 16, 4), name="image")
    for block in ("block1", "block2"):
        left = keras.layers.Conv2D(4, 3, padding="same", name=f"{block}_conv")(y)
        left = keras.layers.ReLU(name=f"{block}_relu")(left)
        right = keras.layers.Conv2D(4, 1, name=f"{block}_short")(y)
        y = keras.layers.Add(name=f"{block}_add")([left, right])
    y = keras.layers.Dense(300, name="big")(keras.layers.Flatten(name="flatten")(y))
    path = tmp_path_factory.mktemp("residual") / "m.keras"
    keras.Model(x, y).save(path)
    return owner.imported(path)


@pytest.fixture
def opened(page, site, owner, residual):
    def open_plan(**plan):
        made = owner.create("plans/", model=residual, **plan)
        page.goto(f"{site.url}/models/{residual}/?plan={made['id']}")
        page.wait_for_selector("[data-graph-ready]")

    return open_plan


def node(page, name):
    return page.locator(f"[data-node-id={name}]")


def find(page, text):
    page.get_by_label("Find a node").fill(text)
    page.get_by_label("Find a node").press("Enter")


def test_blocks_collapse_and_open_for_a_click_a_search_or_a_split(page, opened):
    opened(cuts=["block1_add"])
    page.get_by_role("button", name="Close all blocks").click()
    expect(page.locator("[data-block^=block]")).to_have_count(2)
    page.get_by_role("slider").press("ArrowRight")
    expect(node(page, "block2_conv")).to_be_attached()
    page.get_by_role("slider").press("ArrowLeft")
    page.locator("[data-block=block2]").click()
    expect(page.locator("[data-block^=block]")).to_have_count(1)
    find(page, "1_RELU")
    expect(page.locator(".node.selected")).to_have_attribute("data-node-id", "block1_relu")
    page.get_by_role("button", name=re.compile("Close block ?1")).click()
    expect(page.locator(".node.selected")).to_have_attribute("data-block", "block1")
    find(page, "absent")
    expect(page.locator(".found")).to_contain_text("No name")


def test_a_dragged_split_stays_under_the_pointer_past_blocks_and_a_scroll(page, opened):
    opened(cuts=["block1_conv"])
    page.get_by_role("button", name="Close all blocks").click()
    handle, blocks = page.get_by_role("slider"), page.locator("[data-block^=block]")
    expect(blocks).to_have_count(1)

    def move_below(row):
        box = row.bounding_box()
        page.mouse.move(box["x"], box["y"] + box["height"] + 4, steps=4)

    page.locator(".split span").hover()
    page.mouse.down()
    move_below(blocks)
    expect(handle).to_have_attribute("aria-valuetext", "after block2_add")
    expect(blocks).to_have_count(1)
    before = node(page, "block1_add").bounding_box()["y"]
    page.mouse.wheel(0, 150)
    wait_for(lambda: node(page, "block1_add").bounding_box()["y"] < before - 140)
    move_below(node(page, "block1_add"))
    page.mouse.up()
    expect(handle).to_have_attribute("aria-valuetext", "after block1_add")
    expect(blocks).to_have_count(2)


def test_a_scroll_leaves_no_offer_of_a_split_behind(page, opened):
    opened(cuts=[])
    box = node(page, "block1_relu").bounding_box()
    page.mouse.move(box["x"] + 20, box["y"] + box["height"] + 6)
    expect(page.locator(".graph .ghost")).to_have_count(1)
    page.mouse.wheel(0, 30)
    expect(page.locator(".graph .ghost")).to_have_count(0)


def test_a_branch_is_moved_to_the_next_stage(page, opened):
    opened(
        stages=[
            {"nodes": ["block1_conv", "block1_relu", "block1_short"]},
            {
                "nodes": [
                    "block1_add",
                    *(f"block2_{n}" for n in ("conv", "relu", "short", "add")),
                    "flatten",
                    "big",
                ]
            },
        ]
    )
    node(page, "block1_relu").click()
    page.get_by_role("button", name="Select branch").click()
    expect(page.locator(".node.selected")).to_have_count(2)
    for count in (3, 2):
        node(page, "block1_short").click(modifiers=["Shift"])
        expect(page.locator(".node.selected")).to_have_count(count)
    page.get_by_label("Move to stage").select_option("1")
    expect(page.locator(".boundary code")).to_have_text(["block1_short"])


def test_overlays_and_receptive_fields(page, opened):
    opened(cuts=["block2_add"])
    expect(page.locator(".boundary")).to_contain_text("Receptive field 5")
    for overlay, bars in (("params", 5), ("time", 10), ("field", 9)):
        page.get_by_label("Bars show").select_option(overlay)
        expect(page.locator(".cost")).to_have_count(bars)
    find(page, "block1_conv")
    expect(page.locator(".field-on-input .box")).to_have_attribute("width", "3")


def test_a_finger_drags_a_split_in_both_views(page, opened):
    opened(cuts=["block1_conv"])
    touch = page.context.new_cdp_session(page)
    touch.send("Emulation.setTouchEmulationEnabled", {"enabled": True})

    def swipe(locator, right, down):
        box = locator.bounding_box()
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        for kind, part in (("touchStart", 0), ("touchMove", 0.5), ("touchMove", 1)):
            point = {"x": x + part * right, "y": y + part * down}
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    handle = page.get_by_role("slider")
    above, below = (node(page, f"block1_{name}").bounding_box()["y"] for name in ("conv", "relu"))
    swipe(page.locator(".split span"), 0, below - above)
    expect(handle).to_have_attribute("aria-valuetext", "after block1_relu")
    swipe(handle, 2 * page.locator(".track").bounding_box()["width"] / 11, 0)
    expect(handle).to_have_attribute("aria-valuetext", "after block1_add")


def test_the_graph_is_walked_cut_panned_and_zoomed(page, opened):
    opened(cuts=[])
    graph = page.get_by_role("application")
    for key in ("ArrowDown", "ArrowDown", "s"):
        graph.press(key)
        page.evaluate("new Promise(requestAnimationFrame)")
    expect(page.get_by_role("slider")).to_have_attribute("aria-valuetext", "after block1_conv")
    before = node(page, "block1_add").bounding_box()
    page.mouse.move(60, 560)
    page.mouse.down()
    page.mouse.move(60, 460, steps=3)
    page.mouse.up()
    assert node(page, "block1_add").bounding_box()["y"] == pytest.approx(before["y"] - 100, abs=1)
    graph.press("-")
    assert node(page, "block1_add").bounding_box()["width"] < before["width"]


def test_a_target_marks_what_stops_it_and_a_layer_that_is_too_big_is_sliced(page, opened):
    opened(cuts=["flatten"], targets=["tf", "tf,memory=1MB"])
    expect(page.locator(".node.blocked")).to_have_attribute("data-node-id", "big")
    page.locator(".stage").get_by_role("button", name="big").click()
    page.get_by_text("Slice this layer").click()
    page.get_by_role("button", name="Make a sliced model").click()
    page.get_by_role("link", name="Open the sliced model").click()
    expect(node(page, "big_part2")).to_be_attached()


def test_a_form_shows_its_command_and_its_refusal(page, opened):
    opened(cuts=["flatten"])
    page.get_by_label("Benchmark options").click()
    menu = page.locator(".menu:visible")
    menu.get_by_text("Command line and API call").click()
    menu.get_by_label("Batch size", exact=True).fill("4")
    expect(menu.locator("pre").first).to_contain_text(
        "m.keras --cut flatten --target tf --batch-size 4"
    )
    menu.get_by_label("Seconds at full load").fill("9999")
    page.keyboard.press("Escape")
    expect(menu).to_have_count(0)
    page.get_by_role("button", name="Benchmark", exact=True).click()
    expect(menu.get_by_role("alert")).to_contain_text(re.compile("Seconds at full load.*up to 600"))
