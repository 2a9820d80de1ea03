"""State in the studio: pairing, what is drawn, and where a split can go."""

import json

import pytest
from playwright.sync_api import expect

from tests.browser.helpers import button
from tests.decoders import write_decoder
from tests.streams import write_filter

pytestmark = pytest.mark.slow

FORGET_STATE = """
import json
from django.core.files.base import ContentFile
from webapp import storage
graph = Model.objects.get(pk={0}).graph.to_dict()
del graph["state"], graph["state_groups"], graph["generates"]
digest = storage.store(ContentFile(json.dumps(graph).encode()))
Model.objects.filter(pk={0}).update(graph_file=digest)
"""


def rows(page):
    return page.locator(".node").evaluate_all(
        "all => all.map(n => n.dataset.nodeId ?? n.dataset.block)"
    )


def last_stage(page, owner):
    expect(page.locator(".toolbar > [role=status]")).to_have_text("Saved")
    plan = page.evaluate("new URLSearchParams(location.search).get('plan')")
    return owner.get(f"plans/{plan}/").json()["stages"][-1]["nodes"]


def test_a_pair_is_made_and_no_split_enters_its_nodes(page, studio, owner, tmp_path):
    studio(write_filter(tmp_path))
    page.locator("[data-node-id=recalled]").click()
    button(page, "Split after").click()
    page.locator("summary", has_text="State").click()
    page.get_by_role("combobox", name="Input").select_option("memory")
    page.get_by_role("combobox", name="Output that is fed back").select_option("kept")
    button(page, "Pair them").dblclick()

    expect(page.get_by_text("it takes x, and gives y. 1 state stays")).to_be_visible()
    assert rows(page) == ["x", "heard", "recalled", "sum", "cell", "fade", "mixed", "out"]
    expect(page.locator(".state-mark")).to_have_count(2)
    handle = page.get_by_role("slider")
    expect(handle).to_have_attribute("aria-valuetext", "after fade")
    handle.press("ArrowLeft")
    expect(handle).to_have_attribute("aria-valuetext", "after heard")
    handle.hover()
    page.mouse.down()
    track = page.locator(".track").bounding_box()
    page.mouse.move(track["x"] + track["width"] * 5 / 8, track["y"], steps=3)
    page.mouse.up()
    expect(handle).to_have_attribute("aria-valuetext", "after fade")
    assert last_stage(page, owner) == ["mixed", "out"]

    page.locator("[data-node-id=sum]").click()
    expect(button(page, "Split after")).to_be_disabled()
    page.get_by_label("Move to stage").select_option("1")
    expect(handle).to_have_attribute("aria-valuetext", "after heard")
    assert set(last_stage(page, owner)) == {"memory", *rows(page)[2:]}

    stages = [["heard", "recalled"], ["sum", "cell", "mixed", "out", "fade"]]
    (tmp_path / "plan.json").write_text(json.dumps([{"nodes": nodes} for nodes in stages]))
    page.get_by_label("Import").set_input_files(tmp_path / "plan.json")
    expect(page.get_by_role("alert")).to_contain_text("has moved to after them")
    expect(handle).to_have_attribute("aria-valuetext", "after fade")

    page.locator("summary", has_text="State").click()
    button(page, "Remove the pair of memory").click()
    expect(page.locator("[data-node-id=memory]")).to_be_attached()


def test_a_decoder_is_a_row_of_layers_once_its_caches_are_known(page, studio, shell, tmp_path):
    shell(FORGET_STATE.format(studio(write_decoder(tmp_path, fused=False) / "model.onnx")))
    page.reload()
    expect(page.locator(".node.minor", has_text="past_key_values.0.key")).to_be_attached()
    button(page, "Read it again").click()

    page.locator(".state-summary summary").click()
    expect(page.get_by_text("8 caches stay in their stages, at 1.02 kB a token")).to_be_visible()
    expect(page.locator(".node", has_text="past_key_values")).to_have_count(0)
    expect(page.locator(".node.run .part text")).to_have_text([f"layer {n}" for n in range(4)])
    page.locator(".block-name[data-name='layers.1']").click()
    handle = page.get_by_role("slider")
    expect(handle).to_have_attribute("aria-valuetext", "after layers.1.out")
    handle.press("ArrowRight")
    expect(handle).to_have_attribute("aria-valuetext", "after layers.2.out")
    page.get_by_label("Find a node").fill("layers.1.k_all")
    page.get_by_label("Find a node").press("Enter")
    expect(page.get_by_text("past_key_values.1.key, 128 B a token")).to_be_visible()
