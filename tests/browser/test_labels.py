"""What the server says of an option, the browser says with that option's label."""

import pytest
from playwright.sync_api import expect

from tests.browser.helpers import button

pytestmark = pytest.mark.slow


def test_a_refused_option_has_the_label_of_its_own_form(page, opened):
    opened(cuts=[])
    menu = page.locator("details[name=menu][open]")
    page.get_by_label("Benchmark options").click()
    menu.get_by_label("Further batch sizes").fill("2, 4, x")
    button(page, "Benchmark").click()
    expect(menu.get_by_role("alert")).to_contain_text("“Further batch sizes” must be")

    for name, label, start in (
        ("Train ▾", "Epochs", "Start training"),
        ("Federate ▾", "Local epochs", "Start the rounds"),
    ):
        page.get_by_text(name).click()
        menu.get_by_text("Advanced").click()
        menu.get_by_label(label, exact=True).fill("1.5")
        button(page, start).click()
        expect(menu.get_by_role("alert")).to_contain_text(f"“{label}” must be")


def test_forms_that_start_no_job_name_their_fields(page, site, lenet):
    page.reload()
    page.locator("tr", has=page.locator(f"[href='/models/{lenet}/']")).get_by_text("Share").click()
    page.get_by_label("User names").fill("`epochs`")
    button(page.get_by_role("dialog"), "Share").click()
    expect(page.get_by_role("alert")).to_contain_text("“User names”: There is no user '`epochs`'.")

    page.goto(f"{site.url}/targets/")
    page.get_by_label("Name", exact=True).fill("Ada's `threads`")
    page.get_by_label("Link").select_option(label="Own figures")
    page.get_by_label("Bandwidth").fill("0")
    button(page, "Add the target").click()
    refusal = "“Bandwidth in Mbit/s” of 'Ada's `threads`' must be"
    expect(page.get_by_role("alert")).to_contain_text(refusal)


def test_a_failed_reading_names_the_choices_that_settle_it(page, site, owner):
    table = "400,410,420,species\n0.5,0.25,1.5,oak\n1.5,0.5,0.75,elm\n"
    made = owner.create("datasets/", files={"file": ("unsure.csv", table)}, wait=False)
    owner.finished(made["job"], "failed")
    for path in ("datasets/", "jobs/", f"jobs/{made['job']}/"):
        page.goto(f"{site.url}/{path}")
        remedy = page.get_by_text("“Header: The first row is a header” or “Header: No header”")
        expect(remedy.first).to_be_visible()
    owner.delete(f"datasets/{made['id']}/")


def test_notices_are_reworded_and_a_kind_without_a_page_shows_its_result(page, site, shell):
    job = shell("""
result = {"summary": "Raise `min_segment`.", "best_ms": 1.5, "stages": [{"target": "tf"}]}
owner = User.objects.get(username="admin")
job = Job.objects.create(owner=owner, kind="later", state="succeeded", result=result, last_seq=1)
Event.objects.create(job=job, seq=1, type="notice", data={"message": "Try `seed=3`, or `ls`."})
print(job.pk)
""")
    page.goto(f"{site.url}/jobs/{job}/")
    expect(page.locator(".headline")).to_have_text("Raise “Fewest nodes in a segment”.")
    expect(page.get_by_role("row", name="Best ms")).to_contain_text("1.5")
    expect(page.locator(".notes")).to_have_text("Try “Seed: 3”, or `ls`.")
    shell(f"Job.objects.filter(pk={job}).delete()")
