import re

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow


def test_lenet5_in_two_stages_passes_80_percent_watched_live(page, studio):
    studio("lenet5")
    page.locator(".track svg").click()
    expect(page.get_by_role("slider")).to_have_count(1)
    page.get_by_text("Train ▾").click()
    page.get_by_role("combobox", name="Data").select_option("fashion-mnist-sample")
    page.get_by_label("Epochs", exact=True).fill("6")
    page.get_by_role("button", name="Start training").click()
    expect(page.locator(".chart", has_text="Loss").locator(".trace").first).to_be_attached()
    expect(page.locator("[data-job-state=running]")).to_be_visible()
    expect(page.locator(".headline")).to_contain_text("After 6 epoch", timeout=300_000)
    headline = page.locator(".headline").inner_text()
    assert float(re.search(r"validation accuracy ([\d.]+)%", headline)[1]) > 80
    expect(page.locator(".chart", has_text="Timeline").locator(".point").first).to_be_attached()
    page.get_by_role("link", name="Open the trained model").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("trained")
    expect(page.get_by_role("slider")).to_have_count(1)


def test_a_csv_upload_is_previewed_and_its_label_column_changed(page):
    page.get_by_role("link", name="Data sets").click()
    file = {"name": "sizes.csv", "mimeType": "text/csv", "buffer": b"a;b;c\n1,5;2;3\n4;5;6\n"}
    page.get_by_label("Choose a file").set_input_files(file)
    card = page.locator("section", has_text="sizes.csv")
    expect(card).to_contain_text("from 3 to 6")
    card.get_by_label("Labels from").select_option("a")
    expect(card).to_contain_text("from 1.5 to 4")


@pytest.mark.parametrize(
    ("rounds", "least"), [(6, 50), pytest.param(30, 75, marks=pytest.mark.wide)]
)
def test_lenet5_learns_over_20_skewed_clients_watched_live(rounds, least, page, studio):
    studio("lenet5")
    page.locator(".track svg").click()
    page.get_by_label("Estimate for").select_option("federated")
    expect(page.locator(".client")).to_contain_text("25.1 kB up")
    page.get_by_role("slider").press("ArrowRight")
    expect(page.locator(".client")).to_contain_text("6.27 kB up")
    page.get_by_text("Federate ▾").click()
    page.get_by_role("combobox", name="Data", exact=True).select_option("fashion-mnist-sample")
    page.get_by_label("Clients", exact=True).fill("20")
    page.get_by_label("Rounds", exact=True).fill(str(rounds))
    page.get_by_label("Divide the data").select_option("dirichlet")
    page.get_by_role("spinbutton", name="Clients' learning rate").fill("0.1")
    page.get_by_role("button", name="Start the rounds").click()
    for title in ("Who holds what", "Central test metrics", "Bytes for each client"):
        expect(page.locator(".chart", has_text=title).locator(".trace").first).to_be_attached()
    expect(page.locator("[data-job-state=running]")).to_be_visible()
    headline = page.locator(".headline")
    expect(headline).to_contain_text("20 simulated clients", timeout=400_000)
    assert float(re.search(r"test accuracy ([\d.]+)%", headline.inner_text())[1]) > least
