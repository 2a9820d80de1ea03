"""The pages around the studio."""

import pytest
from playwright.sync_api import expect

from tests.support.site import ROOT, give_up

pytestmark = pytest.mark.slow

AXE = ROOT / "node_modules/axe-core/axe.min.js"


@pytest.fixture(scope="module")
def jobs(owner, new_model):
    model, quick = new_model("fc"), {"seconds": 0.2, "baselines": "unsplit"}
    wanted = [("benchmark", quick), ("benchmark", {**quick, "batch_size": 8}), ("partition", {})]
    wanted += [("federate", {"data": "synthetic", "rounds": 2})]
    return [owner.finished(owner.start(kind, model, params)) for kind, params in wanted]


def confirm(page, verb, subject, text=None):
    page.get_by_role("button", name=f"{verb} {subject}", exact=True).click()
    expect(page.get_by_role("dialog")).not_to_contain_text("Looking for what depends")
    if text is not None:
        page.get_by_role("dialog").get_by_role("textbox").fill(text)
    page.get_by_role("dialog").get_by_role("button", name=verb).click()


def test_a_model_is_renamed_shared_and_deleted(page, owner, stranger, new_model):
    model = new_model("sequential")
    owner.patch(f"models/{model}/", json={"name": "first name"})
    page.reload()
    confirm(page, "Rename", "first name", "second name")
    confirm(page, "Share", "second name", "nobody")
    expect(page.get_by_role("dialog")).to_contain_text("no user 'nobody'")
    page.keyboard.press("Escape")
    confirm(page, "Share", "second name", "stranger")
    expect(page.get_by_role("row", name="second name")).to_contain_text("shared")
    assert stranger.get(f"models/{model}/").json()["read_only"]
    confirm(page, "Delete", "second name")
    expect(page.get_by_role("row", name="second name")).to_have_count(0)


def test_a_plan_is_duplicated_renamed_exported_and_imported(page, studio):
    studio("fc")

    def act(name):
        page.get_by_label("Plan actions").click()
        return page.locator(".menu:visible").get_by_text(name, exact=True)

    act("Duplicate").click()
    chosen = page.get_by_label("Plan", exact=True).locator("option:checked")
    expect(chosen).to_have_text("Marked splits copy")
    page.get_by_label("Plan actions").click()
    confirm(page, "Rename", "Marked splits copy", "edge")
    expect(chosen).to_have_text("edge")
    with page.expect_download() as download:
        act("Export").click()
    page.reload()
    act("New plan").click()
    expect(page.get_by_role("slider")).to_have_count(0)
    act("Import").locator("input").set_input_files(download.value.path())
    expect(page.get_by_role("slider")).to_have_count(1)


def test_an_upload_shows_its_progress_and_is_cancelled(page, owner):
    slow = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": 200_000}
    page.context.new_cdp_session(page).send("Network.emulateNetworkConditions", slow)
    file = {"name": "slow.h5", "mimeType": "application/octet-stream", "buffer": bytes(20_000_000)}
    page.get_by_label("Choose a file").set_input_files(file)
    expect(page.get_by_role("progressbar")).not_to_have_attribute("value", "0")
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_text("Drop a model here")).to_be_visible()
    assert owner.get("models/", params={"name": "slow.h5"}).json()["count"] == 0


def test_jobs_are_compared_and_downloaded(page, jobs):
    page.get_by_role("link", name="Jobs").click()
    for job in jobs[:2]:
        page.get_by_label(f"Compare job {job['id']}", exact=True).check()
    page.get_by_label("State").select_option("cancelled")
    expect(page.get_by_text("not in this list")).to_contain_text(f"job {job['id']}.")
    page.get_by_role("button", name="Compare").click()
    page.wait_for_url("**/compare/*")
    page.go_back()
    page.get_by_role("button", name="Compare 2").click()
    expect(page.get_by_role("row", name="Batch size")).to_have_text("Batch size18")
    expect(page.locator(".js-plotly-plot")).to_have_count(2)
    page.get_by_role("link", name=f"Benchmark {jobs[0]['id']}", exact=True).click()
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert (
        f"the pipeline,measured,{jobs[0]['result']['throughput']}"
        in download.value.path().read_text()
    )


def test_a_lost_connection_is_shown_and_an_edit_made_meanwhile_is_saved(
    page, site, owner, new_model
):
    plan = owner.create("plans/", model=new_model("sequential"))
    # A tab of its own, since a failed request is an error in the console.
    tab = page.context.new_page()
    page.close()
    tab.goto(f"{site.url}/models/{plan['model']}/?plan={plan['id']}")
    tab.wait_for_selector("[data-graph-ready]")
    site.__exit__()
    try:
        tab.locator(".track svg").click()
        expect(tab.locator(".connection")).to_be_visible()
    finally:
        site.heal()
    expect(tab.locator(".connection")).to_have_count(0)
    expect(tab.get_by_text("Saved", exact=True)).to_be_visible()
    expect(tab.locator(".total")).to_contain_text("samples/s")
    assert len(owner.get(f"plans/{plan['id']}/").json()["stages"]) == 2


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_axe_finds_nothing_serious(page, site, owner, jobs, scheme):
    if not AXE.exists():
        give_up("axe-core comes with `npm ci`.")
    page.emulate_media(color_scheme=scheme)
    studio = f"/models/{jobs[0]['model']}/?job={jobs[0]['id']}"
    paths = ["/", "/jobs/", "/datasets/", "/targets/", "/account/", "/accounts/password/", studio]
    paths += [
        f"/jobs/compare/?jobs={jobs[0]['id']},{jobs[1]['id']}",
        *(f"/jobs/{j['id']}/" for j in jobs),
    ]
    table = owner.create("datasets/", files={"file": ("axe.csv", b"size,kind\n1,fig\n2,pear\n")})
    paths += [f"/datasets/{table['id']}/", "/deployments/", f"{studio}&tab=cuts"]
    found = []
    for path in paths:
        page.goto(site.url + path, wait_until="networkidle")
        if path == studio:
            page.locator("[data-node-id=flatten]").click()
            page.get_by_text("Federate ▾").click()
        page.evaluate(AXE.read_text())
        violations = page.evaluate("axe.run()")["violations"]
        found += [
            (path, v["id"], v["nodes"][0]["html"])
            for v in violations
            if v["impact"] in ("serious", "critical")
        ]
    owner.delete(f"datasets/{table['id']}/")
    assert found == []


def test_renaming_undoes_no_other_tabs_name_in_silence(page, owner, new_model):
    path = f"models/{new_model('fc')}/"
    owner.patch(path, json={"name": "older name"})
    page.reload()
    page.get_by_role("button", name="Rename older name").click()
    owner.patch(path, json={"name": "newer name"})
    page.get_by_role("dialog").get_by_role("button", name="Rename").click()
    expect(page.get_by_role("link", name="newer name")).to_be_visible()
    page.get_by_role("button", name="Rename newer name").click()
    owner.patch(path, json={"name": "their name"})
    page.get_by_label("New name").fill("my name")
    for said in ("changed elsewhere: name is now “their name”", "my name"):
        page.get_by_role("dialog").get_by_role("button", name="Rename").click()
        expect(page.locator("main")).to_contain_text(said)


def test_a_jobs_page_says_when_its_plan_has_changed_since(page, site, owner, lenet):
    job = owner.finished(owner.start("partition", lenet, cuts=["conv1"]))
    assert not job["plan_changed"]
    owner.patch(f"plans/{job['plan']}/", json={"cuts": []}).raise_for_status()
    page.goto(f"{site.url}/jobs/{job['id']}/")
    expect(page.get_by_text("Its plan has been edited or deleted since")).to_be_visible()
    expect(page.get_by_label("What ran")).to_contain_text("cut after conv1")
    # 28 x 28 x 32 values of four bytes.
    expect(page.locator(".stage-sizes")).to_contain_text("sends 100 kB a sample")
    owner.delete(f"plans/{job['plan']}/")
    assert owner.job(job["id"])["plan_changed"]
