import pytest
from playwright.sync_api import expect

from tests.browser.helpers import button
from tests.support.data import picture, write_zip

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _leave_no_uploads(owner):
    """The studio would offer them first to other tests."""
    yield
    for name in ("spectra.csv", "plain.csv", "pets.zip", "scales.csv", "spaced.csv", "late.csv"):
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


def test_typed_options_outlast_errors_and_leave_another_tabs_change(page, owner):
    page.get_by_role("link", name="Data sets").click()
    table = b'id,"mass, kg",size,kind,grade\n1,2,3,0,1\n2,4,5,1,0\n'
    file = {"name": "scales.csv", "mimeType": "text/csv", "buffer": table}
    page.get_by_label("Columns to ignore").fill('"mass, kg",')
    page.get_by_text("More options").click()
    for encoding in ("nope", "utf-8"):
        page.get_by_label("Encoding").fill(encoding)
        page.get_by_label("Choose a file").set_input_files(file)
        expect(page.get_by_role("alert")).to_have_count(int(encoding == "nope"))
    card, dialog = page.locator("section", has_text="scales.csv"), page.get_by_role("dialog")
    expect(card).to_contain_text("Read 2 rows")
    expect(page.get_by_label("Encoding")).to_have_value("")
    (made,) = owner.get("datasets/", params={"name": "scales.csv"}).json()["results"]
    assert made["ignore_columns"] == ["mass, kg"]

    button(card, "Read again scales.csv").click()
    ignored = dialog.get_by_label("Columns to ignore")
    expect(ignored).to_have_value('"mass, kg"')
    ignored.fill('"mass, kg", idd')
    dialog.get_by_role("combobox", name="Labels").select_option("classes")
    button(dialog, "Read again").click()
    expect(card.get_by_role("alert")).to_contain_text("no column 'idd'")

    button(card, "Read again scales.csv").click()
    expect(ignored).to_have_value('"mass, kg", idd')
    path = f"datasets/{made['id']}/"
    owner.patch(path, json={"label_column": "kind"}).raise_for_status()
    ignored.fill('"mass, kg", id')
    button(dialog, "Read again").click()
    expect(dialog).to_contain_text("changed elsewhere: label column is now “kind”")
    button(dialog, "Read again").click()
    expect(card.get_by_label("Labels from")).to_have_value("kind")
    expect(card).not_to_contain_text("idd")
    expect(card.get_by_role("status")).to_have_count(0)
    kept = owner.get(path).json()
    assert (kept["ignore_columns"], kept["label_type"]) == (["mass, kg", "id"], "classes")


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


def test_back_refills_no_field_that_is_folded_away(page, site):
    page.goto(f"{site.url}/datasets/")
    page.get_by_text("More options").click()
    page.get_by_label("Lines to skip").fill("2")
    page.get_by_label("Delimiter").select_option("tab")
    fold = page.get_by_text("More options")
    fold.click()
    assert "edited" in fold.evaluate("(summary) => getComputedStyle(summary, '::after').content")
    page.goto(f"{site.url}/jobs/")
    page.go_back(wait_until="networkidle")
    expect(page.get_by_label("Lines to skip")).to_have_value("")
    expect(page.get_by_label("Delimiter")).to_have_value("")


def test_a_label_column_is_chosen_by_its_exact_name(page, site):
    page.goto(f"{site.url}/datasets/")
    table = b"size,in  stock,kind\n1,0,0\n2,1,0\n3,1,1\n"
    file = {"name": "spaced.csv", "mimeType": "text/csv", "buffer": table}
    page.get_by_label("Choose a file").set_input_files(file)
    card = page.locator("section", has_text="spaced.csv")
    expect(card).to_contain_text("labelled by 'kind'")
    card.get_by_label("Labels from").select_option(index=1)
    expect(card).to_contain_text("labelled by 'in  stock'")


def test_an_old_try_does_not_undo_a_later_change(page, site, owner):
    files = {"file": ("late.csv", "a,b,c,d\n1,0,0,1\n2,1,0,0\n3,1,1,1\n")}
    path = f"datasets/{owner.create('datasets/', files=files)['id']}/"
    failing = {"label_column": "a", "ignore_columns": ["absent"], "wait": False}
    owner.finished(owner.patch(path, json=failing).json()["job"], "failed")
    page.goto(f"{site.url}/datasets/")
    page.get_by_label("Read again late.csv").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Columns to ignore").fill("c")
    owner.patch(path, json={"label_column": "b"}).raise_for_status()
    button(dialog, "Read again").click()
    expect(dialog).to_contain_text("changed elsewhere: label column is now “b”")
    button(dialog, "Read again").click()
    expect(dialog).to_have_count(0)
    owner.finished(owner.get(path).json()["job"])
    kept = owner.get(path).json()
    assert (kept["label_column"], kept["ignore_columns"]) == ("b", ["c"])
