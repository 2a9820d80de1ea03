import pytest
from playwright.sync_api import expect

from tests.support.data import picture, write_zip

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _leave_no_uploads(owner):
    """The studio would offer them first to other tests."""
    yield
    for name in ("spectra.csv", "plain.csv", "pets.zip"):
        for dataset in owner.get("datasets/", params={"name": name}).json()["results"]:
            owner.delete(f"datasets/{dataset['id']}/")


def test_an_ambiguous_upload_is_settled_with_the_option_that_it_names(page):
    page.get_by_role("link", name="Data sets").click()
    table = b"400,410,420,species\n0.5,0.25,1.5,oak\n\n1.5,0.5,0.75,elm\n2.5,1.5,0.5,elm\n"
    file = {"name": "spectra.csv", "mimeType": "text/csv", "buffer": table}
    other = {**file, "name": "plain.csv", "buffer": b"a,b,kind\n1,2,x\n3,4,y\n"}
    page.get_by_label("Choose a file").set_input_files([file, other])
    expect(page.locator("section", has_text="plain.csv")).to_contain_text("Read 2 rows")
    card = page.locator("section", has_text="spectra.csv")
    expect(card).to_contain_text("may be a header or a sample")
    page.reload()
    expect(card).to_contain_text("may be a header or a sample")
    page.get_by_label("Read again spectra.csv").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("combobox", name="Header").select_option("true")
    dialog.get_by_role("button", name="Read again").click()
    for text in ("Read 3 rows of 3 features", "Left out: 1 empty row (line 3)", "elm (2), oak (1)"):
        expect(card).to_contain_text(text)
    page.get_by_label("Read again spectra.csv").click()
    expect(dialog.get_by_role("combobox", name="Header")).to_have_value("true")
    dialog.get_by_role("combobox", name="Header").select_option("")
    dialog.get_by_role("button", name="Read again").click()
    expect(card).to_contain_text("may be a header or a sample")


def test_a_split_is_verified_with_uploaded_images(page, studio, tmp_path):
    names = ("train/cats/1.png", "train/dogs/1.png", "test/1.png")
    images = write_zip(tmp_path / "pets.zip", {n: picture(90 * i) for i, n in enumerate(names)})
    page.get_by_role("link", name="Data sets").click()
    page.get_by_label("Choose a file").set_input_files(images)
    expect(page.locator("section", has_text="pets.zip")).to_contain_text("Left out: 1 image")
    studio("lenet5")
    page.get_by_label("Partition options").click()
    page.get_by_label("Verify with").select_option(label="pets.zip")
    page.get_by_role("button", name="Partition", exact=True).click()
    expect(page.locator("[data-job-state=succeeded]")).to_be_visible(timeout=120_000)
    expect(page.get_by_text("The inputs are 2 samples of the data set").first).to_be_attached()
