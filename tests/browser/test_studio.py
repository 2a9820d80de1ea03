import zipfile
from xml.etree import ElementTree

import keras
import pytest
import tf_keras
from playwright.sync_api import expect

from tests.support.onnx_models import onnx_file
from tests.support.site import wait_for

STORE_GRAPH = """
from django.core.files.base import ContentFile
from webapp import storage
from webapp.library.models import Model
Model.objects.filter(name="later.onnx").update(graph_file=storage.store(ContentFile({!r})))
"""


def last_nodes(owner, model_id):
    plan = owner.get("plans/", params={"model": model_id}).json()["results"][0]
    return [stage["nodes"][-1] for stage in plan["stages"]]


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_splits_are_added_moved_and_removed_by_mouse_and_keyboard(page, studio, owner):
    model_id = studio("lenet5")

    def saved(*nodes):
        wait_for(lambda: last_nodes(owner, model_id) == [*nodes, "classes"], 30)

    page.locator(".track svg").click()
    saved("conv2")
    page.get_by_role("slider").press("ArrowRight")
    saved("pool2")
    x, y = centre(page.locator("[data-node-id=conv1]"))
    row = centre(page.locator("[data-node-id=pool1]"))[1] - y
    page.mouse.click(x, y + row / 2)
    saved("conv1", "pool2")
    x, y = centre(page.locator(".split span").first)
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x, y + row, steps=4)
    page.mouse.up()
    saved("pool1", "pool2")
    page.get_by_role("slider").last.press("Delete")
    saved("pool1")
    page.keyboard.press("Control+z")
    saved("pool1", "pool2")
    page.get_by_role("button", name="Redo").click()
    saved("pool1")
    page.get_by_role("button", name="Remove split 1").click()
    saved()


def test_a_skip_is_shown_and_a_backward_move_is_refused(page, studio):
    studio("skip-connection")
    expect(page.get_by_label("The plan")).to_contain_text("Keras, untrained")
    expect(page.locator(".boundary").first).to_contain_text("from stage 1 to 2 and 3")
    expect(page.locator(".boundary").last).to_contain_text("from stage 1 to 3")
    page.locator("[data-node-id=a]").click()
    expect(page.get_by_label("Selected node")).to_contain_text("26 × 26 × 32")  # noqa: RUF001
    page.get_by_label("Move to stage").select_option("2")
    expect(page.get_by_role("alert")).to_contain_text("from “a” to “b” would run backwards")
    expect(page.locator(".edge.refused")).to_have_count(1)


def test_an_upload_is_partitioned_and_downloaded_and_its_names_stay_text(page, tmp_path):
    name = "<img src=x onerror=alert(1)>"
    x = keras.Input((4,))
    keras.Model(x, keras.layers.Dense(2)(keras.layers.Dense(3, name=name)(x))).save(
        tmp_path / "m.keras"
    )
    page.get_by_label("Choose a file").set_input_files(tmp_path / "m.keras")
    page.locator(".track svg").click(timeout=120_000)
    expect(page.locator(".boundary")).to_contain_text(name)
    page.get_by_role("button", name="Partition", exact=True).click()
    expect(page.locator(".headline")).to_contain_text("Verified against")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the stages").click()
    assert "stage_2.keras" in zipfile.ZipFile(download.value.path()).namelist()
    with page.expect_download() as download:
        page.get_by_role("button", name="Export SVG").click()
    picture = ElementTree.parse(download.value.path())
    assert name in [title.text for title in picture.findall(".//{*}title")]
    assert picture.find(".//{*}img") is None
    expect(page.locator("main img")).to_have_count(0)


def test_bad_uploads_are_explained_where_they_happen(page):
    def upload(content):
        file = {"name": "model.h5", "mimeType": "application/octet-stream", "buffer": content}
        page.get_by_label("Choose a file").set_input_files(file)

    upload(b"version https://git-lfs.github.com/spec/v1")
    expect(page.get_by_role("alert")).to_contain_text("git lfs pull")
    upload(b"\x89HDF\r\n\x1a\n and no more")
    expect(page.get_by_role("alert")).to_contain_text("truncated")


def test_a_blocked_node_is_marked_with_its_remedy(page, studio, tmp_path):
    steps = [
        tf_keras.layers.Dense(2, input_shape=(3,)),
        tf_keras.layers.Lambda(lambda x: -x, name="own"),
    ]
    tf_keras.Sequential(steps).save(tmp_path / "m.h5")
    studio(tmp_path / "m.h5")
    expect(page.locator(".node.blocked")).to_have_attribute("data-node-id", "own")
    expect(page.locator(".model-notices")).to_contain_text("STAGECUT_CUSTOM_MODULES")
    expect(page.get_by_role("button", name="Benchmark", exact=True)).to_be_disabled()


def test_the_studio_asks_for_an_open_shape(page, studio, tmp_path):
    x = keras.Input((None, None, 3), name="image")
    keras.Model(x, keras.layers.Conv2D(2, 3)(x)).save(tmp_path / "m.keras")
    studio(tmp_path / "m.keras")
    page.get_by_label("batch first").fill("1 x 16 x 16 x 3")
    page.get_by_role("button", name="Use these shapes").click()
    expect(page.locator(".total")).to_contain_text("samples/s")


@pytest.mark.slow
def test_a_scalar_is_declared_and_a_noisy_model_is_verified(page, studio, tmp_path):
    text = """g (float[N, 4] x, float[] gain) => (float[N, 4] y) {
        drawn = RandomNormalLike(x) scaled = Mul(drawn, gain) y = Add(x, scaled)
    }"""
    studio(onnx_file(tmp_path, text))
    page.get_by_label("gain (").fill("scalar")
    page.get_by_role("button", name="Use these shapes").click()
    expect(page.locator(".total")).to_contain_text("samples/s")
    page.get_by_role("button", name="Partition", exact=True).click()
    expect(page.locator(".headline")).to_contain_text("with the same noise on both sides")


@pytest.mark.slow
def test_a_failed_guess_keeps_the_upload_and_asks_until_a_shape_fits(page, tmp_path):
    x = keras.Input((None, 2), name="series")
    keras.Model(x, keras.layers.Conv1D(2, 40)(x)).save(tmp_path / "m.keras")
    page.get_by_label("Choose a file").set_input_files(tmp_path / "m.keras")
    expect(page.get_by_role("alert")).to_contain_text("was a guess", timeout=120_000)
    for shape, answer in (("1, 50", "does not fit"), ("1, 50, 2", "samples/s")):
        page.get_by_label("series (").fill(shape)
        page.get_by_role("button", name="Use these shapes").click()
        expect(page.locator("main")).to_contain_text(answer)


@pytest.mark.slow
def test_a_graph_of_another_version_is_imported_again(page, studio, site, tmp_path, shell):
    studio(onnx_file(tmp_path).rename(tmp_path / "later.onnx"))
    stored = (path for path in site.data.glob("files/*/*") if path.stat().st_size < 10_000)
    (graph,) = (path for path in stored if b'"name": "later.onnx"' in path.read_bytes())
    later = graph.read_bytes().replace(b'"version": 1', b'"version": 2')
    shell(STORE_GRAPH.format(later))
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("has version 2")
    page.get_by_role("button", name="Import it again").click()
    page.wait_for_selector("[data-graph-ready]")


def test_a_job_is_cancelled_from_the_drawer(page, studio):
    studio("fc")
    page.get_by_label("Benchmark options").click()
    page.get_by_label("Seconds at full load").fill("300")
    page.get_by_label("Compare with").select_option("unsplit")
    page.get_by_role("button", name="Benchmark", exact=True).click()
    expect(page.get_by_text("Slowest round")).to_be_visible()  # it fills in while the job runs
    page.get_by_role("button", name="Cancel", exact=True).click()
    expect(page.locator("[data-job-state=cancelled]")).to_be_visible()
