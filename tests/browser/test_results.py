"""The pages of jobs say what ran, on a phone too. Their jobs are stored, and never run."""

import pytest
from playwright.sync_api import expect

from tests.browser.helpers import button, focus

STORED = """
admin, other = User.objects.get(username="admin"), User.objects.create(username="sharer")
shared = Model.objects.create(owner=other, name="results shared")
shared.readers.add(admin)

def job(cut, kind="train", state="cancelled", owner=admin, params={}, **fields):
    stage = {"target": "tf", "node_count": 2, "transfer": None}
    return Job.objects.create(
        owner=owner, kind=kind, state=state, queue="nowhere", model_name="results" + "W" * 80,
        plan_name="edge", stages=[{**stage, "cut": cut}, {**stage, "cut": None}],
        params={"data": 99999, **params}, data_files={"99999": {"name": "<b>roses</b>.csv"}},
        **fields,
    ).pk

first = job("encoder/layer.1")
resumed = job(
    "encoder/layer.2", params={"epochs": 3}, resumes_id=first, earlier_history={"loss": [0.9, 0.7]}
)
values = {"series": "epoch", "epoch": 3, "values": {"loss": 0.5}}
Job.objects.filter(pk=resumed).update(last_seq=2)
Event.objects.create(job_id=resumed, seq=1, type="metric", data=values)
Event.objects.create(job_id=resumed, seq=2, type="finished", data={"state": "cancelled"})
rounds = [job("a", "federate", earlier_history={"loss": [0.5] * n}) for n in (1, 2, 3)]
print(first, resumed, job("a", owner=other), job("a", "train", "queued", other, model=shared))
print(*rounds)
"""


@pytest.fixture
def stored(shell):
    names = ("first", "resumed", "private", "shared", 1, 2, 3)
    yield dict(zip(names, shell(STORED).split(), strict=True))
    shell("Job.objects.filter(model_name__startswith='resultsW').delete()")
    shell("User.objects.filter(username='sharer').delete()")


def ticks(page):
    return page.locator(".chart", has_text="Loss").locator(".xtick")


def test_a_resumed_job_shows_what_came_before(page, site, stored):
    page.goto(f"{site.url}/jobs/{stored['first']}/")
    page.get_by_role("link", name=f"job {stored['resumed']}").click()
    expect(page.get_by_role("link", name=f"job {stored['first']}")).to_be_visible()
    for fact in ("Plan: edge", "Data: <b>roses</b>.csv", "Epochs: 3", "cut after encoder/layer.2"):
        expect(page.get_by_label("What ran")).to_contain_text(fact)
    rows = page.get_by_label("Each epoch").locator("tbody tr")
    expect(rows).to_have_text(["1before resuming0.9", "2before resuming0.7", "3in this job0.5"])
    expect(page.locator(".chart", has_text="Loss").locator(".point")).to_have_count(3)
    expect(ticks(page)).to_have_text(["0", "1", "2", "3"])
    for count in (1, 2, 3):
        page.goto(f"{site.url}/jobs/{stored[count]}/")
        expect(ticks(page)).to_have_text(["1", "2", "3"][:count])


def test_compare_marks_differences_and_names_what_it_leaves_out(page, site, owner, stored):
    ids = ",".join(stored[name] for name in ("first", "private", "resumed"))
    page.goto(f"{site.url}/jobs/compare/?jobs={ids}")
    expect(page.get_by_text(f"Job {stored['private']} is left out")).to_be_visible()
    expect(page.locator(".differs th")).to_have_text(["Cut after", "Resumes", "Epochs"])
    expect(page.get_by_role("row", name="Epochs").locator("mark")).to_have_text(
        ["1 (default)", "3"]
    )
    owner.delete(f"jobs/{stored['first']}/").raise_for_status()
    focus(page)
    expect(page.get_by_text(f"Job {stored['first']} is left out")).to_be_visible()
    expect(page.get_by_text("takes two or more jobs")).to_be_visible()


def test_a_reader_gets_no_controls_and_pages_fit_a_phone(page, site, owner, stored):
    table = owner.create("datasets/", files={"file": ("W" * 80 + ".csv", b"a,kind\n1,b\n2,c\n")})
    page.set_viewport_size({"width": 390, "height": 800})
    for path, text in (
        ("jobs/", "Cut after encoder/layer.2"),
        (f"jobs/compare/?jobs={stored['first']},{stored['resumed']}", "encoder/layer.2"),
        ("datasets/", table["name"]),
        (f"datasets/{table['id']}/", table["name"]),
        (f"jobs/{stored['shared']}/", "shared with you"),
    ):
        page.goto(f"{site.url}/{path}")
        expect(page.locator("main")).to_contain_text(text)
        expect(button(page, "Sign out")).to_be_in_viewport(ratio=1)
        assert page.evaluate("document.documentElement.scrollWidth") == 390, path
    expect(page.locator("main").get_by_role("button")).to_have_count(0)
    owner.delete(f"datasets/{table['id']}/")
