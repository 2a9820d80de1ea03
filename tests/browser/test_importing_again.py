"""Giving a model weights or input shapes reloads the studio, and loses nothing on the way."""

import json
import re

import keras
import pytest
from playwright.sync_api import expect

from tests.browser.helpers import button, focus, hold, next_of, warns_on_leaving

pytestmark = pytest.mark.slow


@pytest.fixture
def architecture(studio, tmp_path):
    """Opens a model that lacks its weights and an input size, and gives the weights' file."""
    model = keras.Sequential([keras.Input((None, 3), name="steps"), keras.layers.Dense(2)])
    model.save_weights(tmp_path / "m.weights.h5")
    (tmp_path / "m.json").write_text(model.to_json())
    studio(tmp_path / "m.json")
    return tmp_path / "m.weights.h5"


def test_an_upload_of_weights_is_not_left_without_a_warning(page, architecture):
    uploads = hold(page, "**/import/", "POST")
    page.get_by_label("Weights file").set_input_files(architecture)
    upload = next_of(page, uploads)
    assert warns_on_leaving(page)
    expect(page.locator("[name=steps]")).to_be_disabled()
    upload.fulfill(status=408, body="A proxy gave up.")
    expect(page.locator("[name=steps]")).to_be_enabled()
    assert not warns_on_leaving(page)


@pytest.mark.usefixtures("architecture")
def test_a_shape_is_refused_unless_every_size_is_a_whole_number(page):
    def is_taken(text):
        field = page.locator("[name=steps]")
        field.fill(text)
        return field.evaluate("(field) => field.checkValidity()")

    page.get_by_text("Input shapes", exact=True).click()
    assert all(map(is_taken, ["1,9,3", " (1, 9, 3) ", "[1 9 3]", "1x9x3", "(4,)"]))
    assert not any(map(is_taken, ["-1, 9, 3", "1, -9, 3", "None, 9, 3", "1, 2.5, 3", "1, ?, 3"]))


def type_shape(page, text):
    page.get_by_text("Input shapes", exact=True).click()
    page.locator("[name=steps]").fill(text)


def newest_model(owner):
    return max(owner.get("models/").json()["results"], key=lambda model: model["id"])


def test_a_typed_shape_goes_along_with_the_weights(page, owner, architecture):
    type_shape(page, "1, None, 3")
    page.get_by_label("Weights file").set_input_files(architecture)
    expect(page.get_by_role("alert")).to_contain_text("Correct the input shapes")
    page.locator("[name=steps]").fill("1, 11, 3")
    page.get_by_label("Weights file").set_input_files(architecture)
    expect(page.locator(".total")).to_contain_text("samples/s")
    expect(page.get_by_label("Weights file")).to_have_count(0)
    expect(page.locator("[name=steps]")).to_have_value("1, 11, 3")
    assert newest_model(owner)["options"] == {"input_shapes": {"steps": [1, 11, 3]}}


@pytest.mark.usefixtures("architecture")
def test_an_import_waits_for_the_last_edit_and_takes_no_further_one(page, owner):
    before = newest_model(owner)
    saves = hold(page, "**/api/v1/plans/*/", "PATCH")
    type_shape(page, "1, 9, 3")
    page.get_by_label("Target of stage 1").select_option("xla")
    save = next_of(page, saves)
    button(page, "Use these shapes").click()
    expect(page.locator(".studio")).to_have_attribute("inert", "")
    assert newest_model(owner)["job"] == before["job"]
    save.continue_()
    expect(page.locator("[name=steps]")).to_have_attribute("value", "1, 9, 3")
    expect(page.get_by_label("Target of stage 1")).to_have_value("xla")


@pytest.mark.usefixtures("architecture")
def test_no_import_starts_while_the_plan_is_in_conflict(page, owner):
    before = newest_model(owner)
    (plan,) = owner.get("plans/", params={"model": before["id"]}).json()["results"]
    owner.delete(f"plans/{plan['id']}/")
    focus(page)
    expect(page.get_by_text("This plan has been deleted")).to_be_visible()
    type_shape(page, "1, 9, 3")
    button(page, "Use these shapes").click()
    expect(page.get_by_text("First choose what to keep.")).to_be_visible()
    assert newest_model(owner)["job"] == before["job"]


@pytest.mark.usefixtures("architecture")
def test_a_typed_shape_is_marked_until_it_is_in_use(page):
    type_shape(page, "1, 9, 3")
    mark = page.get_by_text("Not in use yet")
    expect(mark).to_contain_text(re.compile(r"steps as 1\D+32\D+3"))
    assert warns_on_leaving(page)
    button(page, "Use these shapes").click()
    expect(page.locator("[name=steps]")).to_have_attribute("value", "1, 9, 3")
    expect(mark).to_have_count(0)
    assert not warns_on_leaving(page)


@pytest.mark.parametrize("change", ["shapes", "weights"])
def test_an_old_tab_does_not_undo_a_newer_shape(page, owner, architecture, change):
    path, shapes = f"models/{newest_model(owner)['id']}/", {"input_shapes": {"steps": [1, 9, 3]}}
    job = owner.finished(owner.post(f"{path}import/", json=shapes).json()["job"])
    type_shape(page, "2, 32, 3")
    if change == "shapes":
        button(page, "Use these shapes").click()
    else:
        page.get_by_label("Weights file").set_input_files(architecture)
    expect(page.get_by_text("other input shapes or weights elsewhere")).to_be_visible()
    expect(page.get_by_text("Nothing was changed. Reload")).to_be_visible()
    assert owner.get(path).json()["job"] == job["id"]


def test_a_job_says_when_its_model_has_changed_since(page, site, owner, architecture):
    model = newest_model(owner)["id"]

    def give_steps(steps, **files):
        shapes = {"input_shapes": json.dumps({"steps": [1, steps, 3]})}
        answer = owner.post(f"models/{model}/import/", data=shapes, files=files)
        owner.finished(answer.json()["job"])

    give_steps(50, weights=("w", architecture.read_bytes()))
    first = owner.finished(owner.start("partition", model))
    assert (first["input_shapes"], first["model_changed"]) == ({"steps": [1, 50, 3]}, False)
    give_steps(7)
    page.goto(f"{site.url}/jobs/{first['id']}/")
    expect(page.get_by_text("other input shapes or weights since")).to_be_visible()
    button(page, "Run again").click()
    expect(page.locator(".notes")).to_contain_text(f"or weights than in job {first['id']}.")
    expect(page.get_by_text(re.compile(r"Input shapes: steps 1\D+7\D+3"))).to_be_visible()
    second = owner.finished(int(page.url.split("/")[-2]))
    page.goto(f"{site.url}/jobs/compare/?jobs={first['id']},{second['id']}")
    expect(page.get_by_text("between these jobs")).to_be_visible()
    expect(page.get_by_role("row", name="Input shapes")).to_contain_text(re.compile("50.*7"))


@pytest.fixture
def wide_kernel(tmp_path):
    """A model that cannot be read without an input size, nor with fewer than 50 steps."""
    layers = [keras.Input((None, 3), name="steps"), keras.layers.Conv1D(2, 50)]
    keras.Sequential(layers).save(tmp_path / "wide.keras")
    return tmp_path / "wide.keras"


def test_a_first_shape_is_not_undone_by_a_tab_that_still_asks_for_one(
    page, site, owner, wide_kernel
):
    model = owner.create("models/", files={"file": ("wide.keras", wide_kernel.read_bytes())})
    path, shapes = f"models/{model['id']}/", {"input_shapes": {"steps": [1, 100, 3]}}
    page.goto(f"{site.url}/{path}")
    page.locator("[name=steps]").fill("1, 60, 3")
    # The tab reads the model again on hearing of the first import's end, which may be late.
    hold(page, f"**/api/v1/{path}", "GET")
    owner.finished(owner.post(f"{path}import/", json=shapes).json()["job"])
    button(page, "Use these shapes").click()
    expect(page.get_by_text("given its input shapes elsewhere")).to_be_visible()
    assert owner.get(path).json()["options"] == shapes


def test_a_reload_still_shows_how_an_import_ends(page, site, owner, wide_kernel):
    model = owner.create("models/", files={"file": ("wide.keras", wide_kernel.read_bytes())})
    page.goto(f"{site.url}/models/{model['id']}/")
    page.locator("[name=steps]").fill("1, 100, 3")
    button(page, "Use these shapes").click()
    page.wait_for_selector("[data-graph-ready]")
    type_shape(page, "1, 10, 3")
    button(page, "Use these shapes").click()
    expect(page.get_by_role("heading", name="Importing")).to_be_visible()
    page.reload()
    expect(page.locator("[data-job-state=failed]")).to_be_visible()
    page.get_by_role("link", name="Back to the studio").click()
    expect(page.locator("[name=steps]")).to_have_value("1, 100, 3")
