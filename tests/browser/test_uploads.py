"""Each chosen file becomes what it is, and each deletion says what it takes along."""

import shutil

import keras
import numpy as np
import pytest
from playwright.sync_api import expect

import partitioner
from tests.browser.helpers import hold, next_of

pytestmark = pytest.mark.slow


def network(weight):
    made = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, use_bias=False)])
    made.set_weights([np.eye(2) * weight])
    return made


def answer_of(owner, model, folder):
    job = owner.finished(owner.start("partition", model))
    (folder / "b.zip").write_bytes(owner.get(job["artifacts"][0]["url"]).content)
    shutil.unpack_archive(folder / "b.zip", folder / str(model))
    (answer,) = partitioner.run(folder / str(model), np.ones((1, 2), "float32")).values()
    return answer[0, 0]


def test_two_whole_models_stay_two_and_each_refusal_is_shown(page, owner, tmp_path):
    for weight in (2, 3):
        network(weight).save(tmp_path / f"times{weight}.h5")
    (tmp_path / "notes.txt").write_text("Remember the milk.")
    (tmp_path / "cut.h5").write_bytes((tmp_path / "times2.h5").read_bytes()[:900])
    chosen = [tmp_path / name for name in ("times2.h5", "notes.txt", "cut.h5", "times3.h5")]
    page.get_by_label("Choose a file").set_input_files(chosen)
    expect(page.get_by_text("Not uploaded: notes.txt. 'notes.txt' is not a model")).to_be_visible()
    expect(page.get_by_text("cut.h5 was not imported.")).to_be_visible()
    for weight in (2, 3):
        expect(page.get_by_role("row", name=f"times{weight}.h5")).to_contain_text("Keras")
        (model,) = owner.get("models/", params={"name": f"times{weight}.h5"}).json()["results"]
        assert answer_of(owner, model["id"], tmp_path) == weight

    network(5).save_weights(tmp_path / "five.weights.h5")
    page.get_by_label("Choose a file").set_input_files([*chosen, tmp_path / "five.weights.h5"])
    expect(page.get_by_text("not clear which belong together")).to_be_visible()
    page.get_by_label("Choose a file").set_input_files([tmp_path / "five.weights.h5", chosen[0]])
    expect(page.get_by_text("The weights are those of the separate weights file")).to_be_visible()


def test_a_delete_names_a_job_that_began_while_its_dialog_was_open(
    page, owner, cancelling, new_model
):
    cancelling(owner)
    model = new_model("sequential")
    owner.patch(f"models/{model}/", json={"name": "doomed"})
    page.reload()
    page.get_by_label("Delete doomed").dblclick()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("Plans deleted with it: 'Plan 1'.")
    job = owner.start("train", model, {"data": "synthetic", "epochs": 100_000})
    dialog.get_by_role("button", name="Delete").click()
    expect(dialog).to_contain_text(f"Cancelled, with all progress lost: job {job} (train).")
    expect(dialog).to_contain_text("More depends on it than was shown.")
    assert owner.job(job)["finished_at"] is None
    dialog.get_by_role("button", name="Delete").click()
    owner.finished(job, "cancelled")


def test_a_target_is_added_once_edited_from_two_sides_and_deleted_after_asking(page, site, owner):
    page.goto(f"{site.url}/targets/")
    page.get_by_label("Name").fill("doorbell")
    page.get_by_role("button", name="Add the target").dblclick()
    row = page.get_by_role("row", name="doorbell")
    row.get_by_role("button", name="Edit").click()
    (target,) = owner.get("targets/", params={"name": "doorbell"}).json()["results"]
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Threads").fill("3")
    owner.patch(f"targets/{target['id']}/", json={"slowdown": 7})
    dialog.get_by_label("Bandwidth").fill("12")
    dialog.get_by_label("Link").select_option("4g")
    expect(dialog.get_by_label("Bandwidth")).to_be_hidden()
    dialog.get_by_label("Link").select_option(label="Own figures")
    page.get_by_role("button", name="Save the target").click()
    expect(dialog).to_contain_text("changed elsewhere: slowdown is now")
    page.get_by_role("button", name="Save the target").click()
    expect(row.get_by_role("cell", name="3", exact=True)).to_be_visible()
    expect(row).to_contain_text("12 Mbit/s")
    expect(row).to_contain_text("7 ×")  # noqa: RUF001
    page.get_by_label("Delete doorbell").dblclick()
    expect(page.get_by_role("dialog")).to_contain_text("Nothing else depends on it.")
    page.get_by_role("dialog").get_by_role("button", name="Delete").dblclick()
    expect(row).to_have_count(0)
    expect(page.get_by_role("alert")).to_have_count(0)


def test_run_again_starts_one_job_on_a_slow_network(page, site, owner, cancelling, new_model):
    cancelling(owner)
    model = new_model("sequential")
    job = owner.start("benchmark", model)
    owner.post(f"jobs/{job}/cancel/")
    page.goto(f"{site.url}/jobs/{job}/")
    held = []
    page.route("**/rerun/", held.append)
    button = page.get_by_role("button", name="Run again")
    button.dblclick()
    expect(button).to_be_disabled()
    page.keyboard.press("Enter")
    (request,) = held
    request.continue_()
    expect(page).not_to_have_url(f"{site.url}/jobs/{job}/")
    assert owner.get("jobs/", params={"model": model, "kind": "benchmark"}).json()["count"] == 2


@pytest.mark.parametrize("new", ["slow.keras", "alexnet"])
def test_a_new_model_does_not_close_a_dialog_that_is_being_typed_in(
    page, owner, tmp_path, new, new_model
):
    model = new_model("fc")
    owner.patch(f"models/{model}/", json={"name": f"untitled {model}"})
    keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)]).save(tmp_path / "slow.keras")
    page.reload()
    uploads = hold(page, "**/api/v1/models/", "POST")
    if new == "alexnet":
        page.locator(".zoo").get_by_role("button", name=new).click()
    else:
        page.get_by_label("Choose a file").set_input_files(tmp_path / new)
    upload = next_of(page, uploads)
    page.get_by_label(f"Rename untitled {model}").click()
    page.get_by_label("New name").fill("half a na")
    upload.continue_()
    expect(page.locator("tbody")).to_contain_text(new)
    expect(page.get_by_label("New name")).to_have_value("half a na")
