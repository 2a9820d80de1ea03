"""Several files become one model, and a large upload outlasts what interrupts it."""

import hashlib

import pytest
from playwright.sync_api import expect

from tests.browser.helpers import button, hold, next_of
from tests.support.model_files import with_data_file
from tests.support.production import make_site

pytestmark = pytest.mark.slow
UPLOADS = "**/api/v1/uploads/*/"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    with_data_file(folder / "models/team/shared.onnx")
    with make_site(folder, IMPORT_FOLDERS=folder / "models", HUB=0) as running:
        yield running


@pytest.fixture(scope="module")
def owner(site):
    return site.client("admin")


@pytest.fixture(scope="module")
def cookies():
    return []


def files_of(owner, name):
    (model,) = owner.get("models/", params={"name": name}).json()["results"]
    return {
        f["path"]: f["sha256"] for f in owner.get(f"models/{model['id']}/files/").json()["results"]
    }


def digests(folder, within):
    files = filter(lambda path: path.is_file(), folder.iterdir())
    return {str(p.relative_to(within)): hashlib.sha256(p.read_bytes()).hexdigest() for p in files}


def test_files_are_sorted_into_models_and_a_missing_one_is_asked_for(page, owner, tmp_path):
    for name in ("a.onnx", "b.onnx"):
        with_data_file(tmp_path / name)
    page.get_by_label("Choose a file").set_input_files(
        [tmp_path / name for name in ("a.onnx.data", "b.onnx", "a.onnx")]
    )
    expect(page.get_by_role("row", name="a.onnx")).to_contain_text("ONNX")
    expect(page.get_by_role("row", name="b.onnx")).to_contain_text("needs a file")
    page.get_by_role("link", name="b.onnx").click()
    expect(page.get_by_role("alert")).to_contain_text("'b.onnx.data'")
    page.get_by_label("Choose a file").set_input_files(tmp_path / "b.onnx.data")
    page.wait_for_selector("[data-graph-ready]")
    assert files_of(owner, "a.onnx") | files_of(owner, "b.onnx") == digests(tmp_path, tmp_path)


def test_an_upload_outlasts_a_lost_piece_a_reload_and_a_restart(page, site, owner, tmp_path):
    folder = with_data_file(tmp_path / "large/net.onnx", width=2200).parent
    (folder / ".git").mkdir()
    (folder / ".git/HEAD").write_text("left out")
    # A tab of its own, since a failed request is an error in the console.
    tab = page.context.new_page()
    page.close()
    tab.on("dialog", lambda dialog: dialog.accept())
    tab.goto(site.url)
    pieces = hold(tab, UPLOADS, "PATCH")

    def next_of_data():
        while int((piece := next_of(tab, pieces)).request.url.split("/")[-2]) != data()["id"]:
            piece.continue_()
        return piece

    def data():
        return max(owner.get("uploads/").json()["results"], key=lambda upload: upload["size"])

    tab.get_by_label("Choose a folder").set_input_files(folder)
    next_of_data().abort()
    expect(tab.get_by_text("Waiting for the server, to continue")).to_be_visible()
    next_of_data().continue_()
    next_of_data()
    tab.reload()
    expect(tab.get_by_text("8.39 MB of 19.4 MB have arrived")).to_be_visible()
    tab.get_by_label("Choose a folder").set_input_files(folder)
    second = next_of_data()
    assert second.request.headers["upload-offset"] == str(8 * 1024**2)
    site.process.terminate()
    site.process.wait(60)
    try:
        tab.unroute(UPLOADS)
        expect(tab.get_by_text("Waiting for the server, to continue")).to_be_visible()
    finally:
        site.heal()
    tab.wait_for_selector("[data-graph-ready]", timeout=120_000)
    assert files_of(owner, "large") == digests(folder, tmp_path)
    assert not list((site.data / "uploads").iterdir())


def test_a_cancelled_upload_leaves_nothing(page, site, owner, tmp_path):
    (tmp_path / "large.onnx").write_bytes(bytes(10**7))
    pieces = hold(page, UPLOADS, "PATCH")
    page.get_by_label("Choose a file").set_input_files(tmp_path / "large.onnx")
    next_of(page, pieces)
    button(page, "Cancel").click()
    expect(page.get_by_role("alert")).to_contain_text("You cancelled the upload.")
    assert owner.get("uploads/").json()["count"] == 0


def test_a_file_is_picked_on_the_server_and_the_hub_is_off(page, site, owner):
    button(page, "Browse…").click()
    expect(page.get_by_text("Hugging Face")).to_have_count(0)
    expect(page.locator(".leads .warning")).to_contain_text(["STAGECUT_HUB"] * 3)
    expect(page.locator(".leads .primary:enabled")).to_have_count(1)
    assert owner.post("models/", json={"hub": "a/b"}).json()["code"] == "hub_disabled"
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("button", name="team").dblclick()
    dialog.get_by_role("button", name="shared.onnx").first.click()
    button(dialog, "Import this file").dblclick()
    page.wait_for_selector("[data-graph-ready]")
    folder = site.folder / "models/team"
    assert files_of(owner, "shared.onnx") == digests(folder, folder)
