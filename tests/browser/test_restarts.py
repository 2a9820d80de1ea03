import pytest
from playwright.sync_api import expect

from tests.support.site import is_alive, wait_for

pytestmark = pytest.mark.slow


def test_clean_restarts_cost_a_job_nothing_and_the_page_follows(
    page, site, owner, cancelling, new_model
):
    cancelling(owner)
    job = owner.start("train", new_model("sequential"), {"data": "synthetic", "epochs": 10**5})
    page.goto(f"{site.url}/jobs/{job}/")
    progress = page.get_by_label("Progress")
    expect(page.get_by_role("status")).to_contain_text("Epoch")
    for _ in range(3):
        expect(page.locator("[data-job-state=running]")).to_be_visible()
        before, worker = owner.job(job), site.worker()
        worker.terminate()
        expect(page.locator("[data-job-state=queued]")).to_be_visible()
        assert progress.evaluate("bar => bar.value") == 0
        assert owner.job(job)["seconds"] >= before["seconds"]
        wait_for(lambda worker=worker: not is_alive(worker))
    expect(page.get_by_role("status")).to_contain_text("Epoch")
    page.get_by_role("button", name="Cancel").click()
    page.get_by_label("New learning rate").fill("0.25")
    page.get_by_role("button", name="Resume").dblclick()
    expect(page).not_to_have_url(f"{site.url}/jobs/{job}/")
    expect(page.get_by_text(f"Resumed from job {job}, at a learning rate of 0.25.")).to_be_visible()
    trainings = owner.get("jobs/", params={"plan": owner.job(job)["plan"]}).json()["results"]
    assert [owner.job(own["id"])["resumes"] for own in trainings] == [job, None]
