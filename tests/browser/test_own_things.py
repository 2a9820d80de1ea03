"""Plan files, downloads, targets, tokens and the API's page."""

import json
import zipfile

import pytest
from playwright.sync_api import expect

from partitioner import Plan
from tests.browser.helpers import button
from tests.support.onnx_models import onnx_file


def as_file(name, content):
    return {"name": name, "mimeType": "application/json", "buffer": content}


def test_a_wrong_plan_file_is_named_and_its_error_goes(page, opened):
    stages = opened(cuts=["pool1"])()
    alert = page.get_by_role("alert")

    def refuses(content, said):
        page.get_by_label("Import").set_input_files(as_file("x.json", content))
        expect(alert).to_contain_text("“x.json” was not imported.")
        expect(alert).to_contain_text(said)

    refuses(b"null", "it holds only null")
    refuses(b'{"name": "app", "version": "2.0.0"}', "no list of stages, only 'name', 'version'")
    refuses(b"\x08\x0a", "it is not JSON")
    button(page, "Dismiss").click()
    expect(alert).to_have_count(0)
    refuses(b'[{"nodes": ["p", "q"]}]', "made for another model")
    page.get_by_role("slider").press("Delete")
    expect(alert).to_have_count(0)
    wide = json.dumps({"version": 1, "stages": stages}).encode("utf-16")
    page.get_by_label("Import").set_input_files(as_file("wide.json", wide))
    expect(page.get_by_label("Plan", exact=True).locator("option:checked")).to_have_text(
        "wide.json"
    )


def test_a_reader_takes_the_plan_and_the_model(page, site, owner, stranger, new_model, shell):
    model = new_model("lenet5")
    shell(
        "other = User.objects.get(username='stranger')\n"
        f"Model.objects.filter(pk={model}).update(owner=other)\n"
        f"SavedPlan.objects.filter(model={model}).update(owner=other)"
    )
    stranger.post(f"models/{model}/readers/", json={"add": ["admin"]}).raise_for_status()
    page.goto(f"{site.url}/models/{model}/")
    page.get_by_label("Plan actions").click()
    menu = page.locator(".menu:visible")
    offered = ["Copy link", "Export", "Download the model"]
    expect(menu.locator("button, a, label")).to_have_text(offered)
    with page.expect_download() as whole:
        menu.get_by_text("Download the model").click()
    assert whole.value.suggested_filename == "lenet5.keras"
    assert "model.weights.h5" in zipfile.ZipFile(whole.value.path()).namelist()
    with page.expect_download() as exported:
        menu.get_by_text("Export").click()
    (plan,) = owner.get("plans/", params={"model": model}).json()["results"]
    nodes = [set(stage.nodes) for stage in Plan.load(exported.value.path()).stages]
    assert nodes == [set(stage["nodes"]) for stage in plan["stages"]]
    stranger.delete(f"models/{model}/").raise_for_status()


def test_a_targets_edit_is_refused_in_the_forms_words_and_cancelled(page, site, owner):
    target = owner.create("targets/", name="tablet", target="litert", memory_limit=10**9)
    page.goto(f"{site.url}/targets/")
    button(page, "Edit tablet").click()
    dialog = page.get_by_role("dialog")
    for megabytes, said in [("0", "above 0"), ("1e20", "smaller")]:
        dialog.get_by_label("Memory limit in MB").fill(megabytes)
        expect(dialog.get_by_role("alert")).to_have_count(0)
        button(dialog, "Save the target").click()
        expect(dialog.get_by_role("alert")).to_contain_text(
            f"“Memory limit” of 'tablet' must be {said}."
        )
    button(dialog, "Cancel").click()
    expect(page.get_by_role("row", name="tablet")).to_contain_text("1 GB")
    owner.delete(f"targets/{target['id']}/").raise_for_status()


@pytest.mark.parametrize("ending", ["delete()", "update(expires_at=timezone.now())"])
def test_a_token_that_ends_elsewhere_no_longer_looks_live(page, site, shell, ending):
    page.goto(f"{site.url}/account/")
    page.get_by_label("What the token is for").fill("brief")
    button(page, "Create a token").click()
    expect(page.locator("pre")).to_contain_text("sc_")
    shell(f"from django.utils import timezone\nToken.objects.filter(name='brief').{ending}")
    expect(page.locator("pre")).to_have_count(0)
    if "expires" in ending:
        expect(page.get_by_role("row", name="brief")).to_contain_text("Expired")
        button(page, "Remove brief").click()
        button(page.get_by_role("dialog"), "Remove").click()
    expect(page.get_by_role("row", name="brief")).to_have_count(0)


def test_the_apis_page_takes_an_upload_and_leads_back(page, site, owner, tmp_path):
    page.goto(f"{site.url}/api/docs/")
    expect(page.get_by_role("link", name="your account page")).to_be_visible()
    call = page.locator(".opblock-post:has([data-path='/api/v1/models/'])")
    call.locator(".opblock-summary-control").click()
    button(call, "Try it out").click()
    call.locator("[data-property-name=file] input[type=file]").set_input_files(onnx_file(tmp_path))
    with page.expect_response("**/api/v1/models/") as answer:
        button(call, "Execute").click()
    made = answer.value.json()
    assert owner.finished(made["job"])["result"]["nodes"] == 5
    page.get_by_role("link", name="Back to Stagecut").click()
    expect(page.get_by_role("heading", name="Library")).to_be_visible()
    owner.delete(f"models/{made['id']}/").raise_for_status()
