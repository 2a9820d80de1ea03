"""The admin's job history."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import keras
import pytest
from playwright.sync_api import expect

from tests.browser.helpers import act_on

HISTORY = "/admin/jobs/job/"


@pytest.fixture
def stored(shell):
    """Jobs with long names: a failure with a long log, and an import that no worker takes."""
    script = """
from django.utils import timezone

owner = User.objects.create(username="historian" + "w" * 140)
common = {"owner": owner, "model_name": "W" * 200, "trigger": "api"}
long = Job.objects.create(
    kind="train", state="failed", last_seq=5000, result={"losses": [0.25] * 100_000},
    started_at=timezone.now(), finished_at=timezone.now(), trace="Traceback\\n" * 5000,
    error={"code": "unsupported_version", "detail": "<b>Too</b> " + "new" * 5000}, **common,
)
values = {"series": "step", "values": {"loss": 0.123456789, "history": [0.5] * 200}}
metrics = [Event(job=long, seq=n, type="metric", data=values) for n in range(1, 5000)]
Event.objects.bulk_create(metrics)
Event.objects.create(job=long, seq=5000, type="notice", data={"message": "<i>The last</i> word"})
model = Model.objects.create(owner=owner, name="waiting")
queued = Job.objects.create(kind="import", queue="nowhere", model=model, **common)
print(long.pk, queued.pk, model.pk)
"""
    yield dict(zip(("long", "queued", "model"), shell(script).split(), strict=True))
    shell("User.objects.filter(username__startswith='historian').delete()")


def fits(page):
    boxes = page.locator("html, .main > .content, .results, .form-row")
    return boxes.evaluate_all("(all) => all.every((box) => box.scrollWidth <= box.clientWidth)")


def test_a_long_job_is_found_by_its_code_and_read_in_pages(site, page, stored):
    page.goto(f"{site.url}{HISTORY}?o=-7.8")
    assert fits(page)
    rows = page.locator("#result_list tbody .field-id")
    page.locator("#changelist-filter").get_by_role("link", name="unsupported_version").click()
    expect(rows).to_have_text([stored["long"]])
    page.goto(f"{site.url}{HISTORY}?q=unsupported_vers")
    expect(rows).to_have_text([stored["long"]])

    with page.expect_navigation() as opening:
        rows.get_by_role("link").click()
    assert len(opening.value.body()) < 100_000
    assert fits(page)
    expect(page.locator(".field-cause")).to_contain_text("unsupported_version: <b>Too</b>")
    lines = page.locator("#log tbody tr")
    expect(lines).to_have_count(100)
    expect(lines.first).to_contain_text("loss 0.123457")
    page.locator("#log").get_by_role("link", name="50", exact=True).first.click()
    expect(lines.last).to_contain_text("<i>The last</i> word")
    page.get_by_role("link", name="notice").click()
    expect(lines).to_have_count(1)

    def download(link):
        return page.request.get(site.url + link.get_attribute("href")).json()

    assert len(download(page.locator(".field-outcome a"))["losses"]) == 100_000
    assert len(download(page.get_by_role("link", name="Download the whole log"))) == 5000
    page.get_by_role("button", name="Rerun").click()
    expect(page.locator(".messagelist")).to_contain_text("model was deleted")


def test_only_finished_jobs_are_deleted_and_no_import_is_stranded(site, page, stored, shell):
    both = stored["long"], stored["queued"]
    page.goto(f"{site.url}{HISTORY}?q=historian")
    act_on(page, "delete_selected", *both)
    expect(page.locator("#content")).to_contain_text("has not finished. Cancel it first.")
    page.goto(f"{site.url}{HISTORY}{stored['queued']}/delete/")
    expect(page.locator("#content")).to_contain_text("has not finished. Cancel it first.")
    # As from a confirmation that was opened earlier.
    csrf = next(own["value"] for own in page.context.cookies() if own["name"] == "stagecut_csrf")
    confirmed = {"post": "yes", "csrfmiddlewaretoken": csrf}
    bulk = {"action": "delete_selected", "_selected_action": stored["queued"], **confirmed}
    for url, form in ((page.url, confirmed), (site.url + HISTORY, bulk)):
        assert "Nothing was deleted" in page.request.post(url, form=form).text()

    page.goto(f"{site.url}{HISTORY}{stored['queued']}/change/")
    expect(page.get_by_role("button", name="Rerun")).to_be_disabled()
    page.get_by_role("button", name="Cancel").dblclick()
    expect(page.locator(".fieldBox.field-state .readonly")).to_have_text("Cancelled")
    assert shell(f"print(Model.objects.filter(pk={stored['model']}).count())") == "0"

    page.goto(f"{site.url}{HISTORY}?q=historian")
    act_on(page, "delete_selected", *both)
    expect(page.locator("#content")).to_contain_text("Log events: 5,001")
    assert page.locator("#content li").count() == 4
    page.get_by_role("button", name="Yes").click()
    expect(page.locator(".messagelist")).to_contain_text("Successfully deleted 2 jobs")


@pytest.mark.slow
def test_a_long_history_is_rerun_and_deleted_as_a_whole(site, page, stored, shell):
    script = f"""
job = Job.objects.get(pk={stored["long"]})
common = dict(owner=job.owner, kind="train", state="failed", finished_at=job.finished_at)
names = ["elderly"] * 101 + ["ancient"] * 1200 + ["antique"] * 8700
Job.objects.bulk_create(Job(model_name=name, **common) for name in names)
"""
    shell(script)

    def act_on_all(search, action):
        page.goto(f"{site.url}{HISTORY}?q={search}")
        page.locator("#action-toggle").check()
        page.locator(".actions .question a").click()
        act_on(page, action)

    act_on_all("historian", "delete_selected")
    expect(page.locator("#content")).to_contain_text("At most 10,000 jobs are deleted at once")
    act_on_all("elderly", "rerun")
    expect(page.locator(".messagelist li").last).to_have_text("And 81 more")
    act_on_all("ancient", "delete_selected")
    page.get_by_role("button", name="Yes").click()
    expect(page.locator(".messagelist")).to_contain_text("Successfully deleted 1200 jobs")


def test_select_all_spares_a_job_that_came_after_the_list(site, page, stored, shell):
    script = f"""
owner = Job.objects.get(pk={stored["long"]}).owner
common = dict(owner=owner, kind="train", queue="nowhere", model_name="idle")
Job.objects.bulk_create(Job(**common) for _ in range(%d))
"""
    shell(script % 101)
    page.goto(f"{site.url}{HISTORY}?q=idle")
    page.locator("#action-toggle").check()
    page.locator(".actions .question a").click()
    shell(script % 1)
    act_on(page, "cancel")
    expect(page.locator(".messagelist")).to_have_text("Cancelled 101 jobs.")
    expect(page.locator("#result_list tbody tr").first).to_contain_text("Queued")


def test_select_all_spares_a_job_that_came_to_match_after_the_list(site, page, stored, shell):
    late = shell(f"""
owner = Job.objects.get(pk={stored["long"]}).owner
common = dict(owner=owner, kind="train", queue="nowhere", model_name="given-up")
print(Job.objects.create(**common).pk)
Job.objects.bulk_create(Job(state="cancelled", **common) for _ in range(101))
""")
    page.goto(f"{site.url}{HISTORY}?q=given-up&state__exact=cancelled")
    page.locator("#action-toggle").check()
    page.locator(".actions .question a").click()
    other = page.context.new_page()
    other.goto(f"{site.url}{HISTORY}{late}/change/")
    other.get_by_role("button", name="Cancel").click()
    expect(other.locator(".messagelist")).to_have_text(f"Cancelled job {late}.")
    act_on(page, "delete_selected")
    page.get_by_role("button", name="Yes").click()
    expect(page.locator(".messagelist")).to_contain_text("deleted 101 jobs")
    expect(page.locator("#result_list tbody .field-id")).to_have_text([late])


def test_a_ticked_job_is_cancelled_though_it_has_left_the_filter(site, page, stored, shell):
    page.goto(f"{site.url}{HISTORY}?state__exact=queued")
    page.locator(f"input[name=_selected_action][value='{stored['queued']}']").check()
    shell(f"Job.objects.filter(pk={stored['queued']}).update(state='running')")
    act_on(page, "cancel")
    expect(page.locator(".messagelist")).to_have_text("Cancelled 1 job.")


def test_an_import_runs_again_once_and_keeps_its_shapes(site, owner, page, tmp_path):
    keras.Sequential([keras.Input((None, 3)), keras.layers.Dense(2)]).save(tmp_path / "open.keras")
    model = owner.imported(tmp_path / "open.keras")
    first = owner.get(f"models/{model}/").json()["job"]
    name = owner.get(f"models/{model}/graph/").json()["nodes"][0]["id"]
    shaped = owner.post(f"models/{model}/import/", json={"input_shapes": {name: [1, 77, 3]}})
    owner.finished(shaped.json()["job"])
    graph = owner.get(f"models/{model}/graph/").json()
    assert "77" in json.dumps(graph)

    def jobs():
        return [job["id"] for job in owner.get("jobs/", params={"model": model}).json()["results"]]

    page.goto(f"{site.url}{HISTORY}{first}/change/")
    form = page.locator(".job-actions").evaluate("(form) => Object.fromEntries(new FormData(form))")
    cookies = {own["name"]: own["value"] for own in page.context.cookies()}
    url = f"{site.url}{HISTORY}{first}/rerun/"
    with httpx.Client(cookies=cookies, trust_env=False, timeout=60) as slow:
        assert slow.get(url).status_code == 405
        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(lambda _: slow.post(url, data=form), range(4)))
    page.get_by_role("button", name="Rerun").dblclick()
    again, *earlier = jobs()
    expect(page.get_by_role("heading", name=f"Job {again}", exact=True)).to_be_visible()
    assert {answer.headers["Location"] for answer in answers} == {f"{HISTORY}{again}/change/"}
    assert owner.finished(again)["trigger"] == "admin"
    assert (len(earlier), jobs()[0]) == (2, again)
    assert owner.get(f"models/{model}/graph/").json() == graph
