"""From a user's own files to an answer by name, in the browser alone."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.helpers import button, warns_on_leaving
from tests.support.data import COLOURS, fruit, photograph, write_folder
from tests.support.models import pretrained
from tests.support.text import text_model

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _leave_no_uploads(owner):
    """The studio would offer them first to other tests."""
    yield
    for name in ("fruit.zip", "lines.txt", "plants.csv"):
        for dataset in owner.get("datasets/", params={"name": name}).json()["results"]:
            owner.delete(f"datasets/{dataset['id']}/")


def test_a_folder_of_photographs_becomes_a_split_classifier(page, studio, tmp_path):
    page.get_by_role("link", name="Data sets").click()
    files = {**fruit(), "notes.pdf": b"%PDF"}
    page.get_by_label("Choose a folder").set_input_files(write_folder(tmp_path / "fruit", files))
    page.get_by_role("link", name="fruit.zip").click()
    expect(page.get_by_role("row", name="lime")).to_contain_text("12")
    expect(page.locator("section", has_text="Left out")).to_contain_text("notes.pdf")

    studio(pretrained(tmp_path / "base.keras"))
    page.locator("summary", has_text="Feeding and answers").click()
    page.get_by_label("Pixel scaling").select_option("signed")
    button(page, "Remember these").dblclick()
    expect(page.get_by_text("Pixels minus 127.5, divided by 127.5")).to_be_visible()
    page.locator(".track svg").click()
    page.get_by_text("Train ▾").click()
    expect(page.get_by_role("combobox", name="New head after")).to_have_value("pool")
    page.get_by_label("Epochs", exact=True).fill("30")
    page.get_by_label("Learning rate", exact=True).fill("0.05")
    button(page, "Start training").click()
    expect(page.locator(".headline")).to_contain_text("validation accuracy 75.0%", timeout=200_000)

    page.get_by_role("link", name="Open the trained model").click()
    expect(page.get_by_text("3 classes: cherry, lime, plum")).to_be_visible()
    expect(page.locator(".total")).to_contain_text("for real samples")
    button(page, "Partition").click()
    expect(page.locator(".stat", has_text="Accuracy of the stages")).to_contain_text("75.0%")
    panel = page.get_by_role("region", name="Try it")
    new = {"name": "new.jpg", "mimeType": "image/jpeg", "buffer": photograph(COLOURS["plum"], 99)}
    panel.get_by_label("Choose a file").set_input_files(new)
    page.wait_for_url(re.compile("try="))
    page.reload()
    expect(panel).to_contain_text("The split model answers “plum”. So does the unsplit one.")
    expect(panel.get_by_role("row", name="Stage 2")).to_contain_text("ms")
    assert panel.get_by_role("img").evaluate("image => image.decode().then(() => true)")


def test_a_text_model_gets_samples_and_a_length_and_answers_a_sentence(page, tmp_path):
    page.get_by_label("Choose a folder").set_input_files(text_model(tmp_path / "sentiment"))
    side = page.get_by_role("region", name="The model's data")
    expect(page.locator(".total")).to_contain_text("for generated samples")
    side.get_by_text("Samples", exact=False).first.click()
    lines = {"name": "lines.txt", "mimeType": "text/plain", "buffer": b"good\nbad films\n"}
    side.get_by_label("Choose a file").set_input_files(lines)
    expect(side).to_contain_text("2 real ones from lines.txt")
    side.get_by_text("sequence 5").click()
    side.get_by_label("Size of sequence").fill("16")
    button(side, "Use these sizes").click()
    expect(side).to_contain_text("sequence 16")
    button(page, "Partition").click()
    page.get_by_label("Sentence").fill("A good film")
    page.get_by_label("Sentence").press("Enter")
    expect(page.get_by_role("region", name="Try it")).to_contain_text("answers “<b>positive</b>”")


def test_a_data_sets_page_changes_its_columns_and_sees_another_tabs_change(page, site, owner):
    table = b"id,size,mass,grade,kind\n1,2,3,0,fig\n2,4,5,1,pear\n3,4,6,1,pear\n"
    made = owner.create("datasets/", files={"file": ("plants.csv", table)})["id"]
    page.goto(f"{site.url}/datasets/{made}/")
    page.get_by_label("Use of id").select_option("Ignored")
    page.get_by_label("Use of grade").select_option("Label")
    assert warns_on_leaving(page)
    owner.patch(f"datasets/{made}/", json={"ignore_columns": ["mass"]}).raise_for_status()
    button(page, "Use these columns").click()
    expect(page.get_by_role("alert")).to_contain_text("changed elsewhere")
    button(page, "Use these columns").click()
    expect(page.locator(".headline")).to_contain_text("('size', 'mass'), labelled by 'grade'")
    expect(page.locator("section", has_text="Left out")).to_contain_text("'id', 'kind'")
    assert not warns_on_leaving(page)
