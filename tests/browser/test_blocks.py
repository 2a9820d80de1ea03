"""A model opens whole, as its blocks, and a cut at a layer's end takes one click."""

import re

import onnx
import pytest
from playwright.sync_api import expect

from tests.browser.helpers import button
from tests.support.models import noise

LAYERS = 12
SHAPE = "batch × sequence × 8"  # noqa: RUF001


def write_encoder(path):
    """Named as torch's exporter names a transformer's nodes, with its shape arithmetic."""
    nodes = []

    def add(name, op, *inputs, **settings):
        nodes.append(onnx.helper.make_node(op, inputs, [f"{name}_out"], name, **settings))
        return f"{name}_out"

    y = add("/embed/Relu", "Relu", add("/embed/MatMul", "MatMul", "x", "w"))
    for layer in (f"/encoder/layer.{number}" for number in range(LAYERS)):
        mixed = add(f"{layer}/mix/MatMul", "MatMul", y, "w")
        sizes = add(f"{layer}/mix/Cast", "Cast", add(f"{layer}/mix/Shape", "Shape", mixed), to=7)
        y = add(f"{layer}/mix/Add", "Add", y, add(f"{layer}/mix/Reshape", "Reshape", mixed, sizes))
        wide = add(f"{layer}/feed/Relu", "Relu", add(f"{layer}/feed/up", "MatMul", y, "up"))
        y = add(f"{layer}/feed/Add", "Add", y, add(f"{layer}/feed/down", "MatMul", wide, "down"))
    y = add("/head/Softmax", "Softmax", add(f"/head/{'long_' * 40}MatMul", "MatMul", y, "w"))
    ends = [[onnx.helper.make_tensor_value_info(n, 1, ["batch", "sequence", 8])] for n in ("x", y)]
    weights = {"w": noise(8, 8), "up": noise(8, 32), "down": noise(32, 8)}
    stored = [onnx.numpy_helper.from_array(values, name) for name, values in weights.items()]
    graph = onnx.helper.make_graph(nodes, "encoder", *ends, stored)
    opsets = [onnx.helper.make_opsetid("", 21)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return path


@pytest.fixture(scope="module")
def encoder(owner, tmp_path_factory):
    return owner.imported(write_encoder(tmp_path_factory.mktemp("encoder") / "encoder.onnx"))


def open_plan(page, site, owner, model, **plan):
    """Gives a function that reads the nodes of the plan's stages, once it is saved."""
    made = owner.create("plans/", model=model, **(plan or {"cuts": []}))
    page.goto(f"{site.url}/models/{model}/?plan={made['id']}")
    page.wait_for_selector("[data-graph-ready]")

    def stored():
        expect(page.locator(".toolbar > [role=status]")).to_have_text("Saved")
        return stages_of(owner.get(f"plans/{made['id']}/").json())

    return stored


def stages_of(plan):
    return [set(stage["nodes"]) for stage in plan["stages"]]


def expect_whole(page):
    """Every box lies in the canvas, and together they use most of its width."""
    canvas = page.get_by_role("application").bounding_box()
    boxes = page.locator(".node").evaluate_all("all => all.map(n => n.getBoundingClientRect())")
    assert min(box["top"] for box in boxes) >= canvas["y"]
    assert max(box["bottom"] for box in boxes) <= canvas["y"] + canvas["height"]
    assert max(box["right"] for box in boxes) <= canvas["x"] + canvas["width"]
    assert max(box["width"] for box in boxes) > 0.75 * canvas["width"]
    expect(page.locator(".in-view")).to_have_count(0)
    expect_labels_to_fit(page)


def expect_labels_to_fit(page):
    overflowing = page.locator(".node").evaluate_all("""all => all.filter((node) => {
        const box = node.querySelector(".box").getBoundingClientRect();
        const texts = [...node.querySelectorAll(":scope > text")];
        const edges = texts.flatMap((text) => {
            const { left, right, width } = text.getBoundingClientRect();
            return width ? [left, right] : [];
        });
        return [box.left, ...edges, box.right].some((x, at, xs) => x < xs[at - 1]);
    }).map((node) => node.textContent)""")
    assert overflowing == []


def runs(page):
    return page.locator(".node.run > text:first-of-type")


def run_text(first, last):
    return re.compile(f"^layers {first}.{last}. {last - first + 1}$")


def test_a_model_opens_whole_and_one_click_cuts_at_a_layers_end(page, site, owner, encoder):
    def cut_after(*layers):
        cuts = [f"/encoder/layer.{layer}" for layer in layers]
        return stages_of(owner.create("plans/", model=encoder, cuts=cuts))

    stored = open_plan(page, site, owner, encoder)
    expect(runs(page)).to_have_text([run_text(0, 11)])
    expect(page.locator(".node.run .shape")).to_have_text(SHAPE)
    page.get_by_label("Bars show").select_option("params")
    expect(page.locator(".node.run")).to_contain_text("576 params")  # the layers share theirs
    expect_whole(page)

    page.locator(".block-name[data-name='/encoder/layer.4']").click()
    expect(runs(page)).to_have_text([run_text(0, 4), run_text(5, 11)])
    expect(page.locator(".split")).to_contain_text(re.compile(r"after layer.4 · 1 tensor, \d"))
    assert stored() == cut_after(4)
    expect_whole(page)

    page.locator("[data-seam='/encoder/layer.8']").click()
    assert stored() == cut_after(4, 8)
    # In the bars too, a click well inside a layer goes to its end.
    layer = page.locator(".block-name[data-name='/encoder/layer.1']").bounding_box()
    page.mouse.click(layer["x"] + 0.7 * layer["width"], layer["y"] - 20)
    assert stored() == cut_after(1, 4, 8)

    handle = page.get_by_role("slider").first
    handle.press("ArrowRight")
    assert stored() == cut_after(2, 4, 8)
    handle.press("Shift+ArrowRight")
    expect(handle).to_have_attribute("aria-valuetext", "after /encoder/layer.3/mix/MatMul")
    expect(page.locator(".frame.held")).to_have_count(2)


def test_blocks_open_level_by_level_by_mouse_keys_and_search(page, site, owner, encoder):
    stored = open_plan(page, site, owner, encoder, cuts=["/encoder/layer.9"])
    frames, graph = page.locator(".frame"), page.get_by_role("application")
    page.locator("[data-part='/encoder/layer.3']").dblclick()
    expect(runs(page)).to_have_text([run_text(0, 2), run_text(4, 9), run_text(10, 11)])
    expect(frames).to_have_count(1)
    page.locator("[data-block='/encoder/layer.3/mix'] .name").click()
    expect(page.locator(".node.minor").last).to_contain_text("2 shape steps")
    expect(page.locator(".node[data-kind=matrix] .name")).to_have_text("MatMul")
    page.locator("[data-open='/encoder/layer.3']").click()
    expect(frames).to_have_count(0)

    graph.press("End")
    for key, count in (("Enter", 1), ("Backspace", 0), ("Enter", 1)):
        graph.press(key)
        expect(frames).to_have_count(count)
    expect(page.locator(".node.selected .name")).to_have_text(re.compile("^….*long_MatMul$"))
    expect_labels_to_fit(page)
    graph.press("Backspace")

    # What one match has opened closes for the next.
    search = page.get_by_label("Find a node")
    search.press_sequentially("mix/Cast")
    for layer in (0, 1):
        search.press("Enter")
        found = page.locator(f".selected[data-node-id='/encoder/layer.{layer}/mix/Cast']")
        expect(found).to_be_in_viewport()
        expect(frames).to_have_count(3)

    before = stored()
    for focused in (search, graph):
        button(page, "Split after").click()
        assert len(stored()) == 3
        focused.press("Control+z")
        assert stored() == before
        expect(search).to_have_value("mix/Cast")

    # The graph comes back from the other tab at what was found last.
    button(page, "Close all blocks").click()
    button(page, "Open all blocks").click()
    search.fill("head/Softmax")
    search.press("Enter")
    for tab in ("All cuts", "Graph"):
        page.get_by_role("tab", name=tab).click()
    expect(page.locator(".selected[data-node-id='/head/Softmax']")).to_be_in_viewport()


@pytest.mark.wide
@pytest.mark.parametrize(
    ("name", "layer", "last_node"),
    [
        ("Xenova/all-MiniLM-L6-v2", "/encoder/layer.2", "/output/LayerNorm/Add_1"),
        ("microsoft/resnet-50", "resnet.encoder.stages.2.layers.1", ".activation"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "model.layers.11", ".mlp.down_proj"),
    ],
)
def test_real_models_open_whole_and_are_cut_in_one_click(name, layer, last_node, page, site, owner):
    made = owner.create("models/", hub=name)
    owner.until(made["job"], "finished")
    if (error := owner.job(made["job"])["error"]) and error["code"].startswith("hub_"):
        pytest.skip(error["detail"])
    stored = open_plan(page, site, owner, made["id"])
    expect_whole(page)
    page.locator(f".block-name[data-name='{layer}']").click()
    handle = page.get_by_role("slider")
    expect(handle).to_have_attribute("aria-valuetext", f"after {layer}{last_node}")
    expect(page.locator(".split")).to_contain_text("tensor")
    assert stored() == stages_of(owner.create("plans/", model=made["id"], cuts=[layer]))
    expect_whole(page)
    expect(page.locator(".stage").first).to_be_in_viewport(ratio=1)
