"""Quantised targets, and benchmarks that have no baseline."""

import pytest
from playwright.sync_api import expect

from tests.browser.helpers import button
from tests.support.models import noise
from tests.support.onnx_models import onnx_file

pytestmark = pytest.mark.slow

PRODUCT = "m (float[N, 64] x) => (float[N, 64] y) {a = MatMul(x, w) y = Neg(a)}"
REASON = "It needs an estimated 9 GiB of memory, and 4 GiB is available."
WITHOUT_BASELINE = """
from webapp.jobs.models import Job
job = Job.objects.get(pk={})
skipped = dict(name="unsplit", label="the unsplit model", reason={!r})
job.result |= dict(baselines=[], speedup=None, skipped_baselines=[skipped])
job.save()
"""


@pytest.fixture
def file(tmp_path):
    return onnx_file(tmp_path, PRODUCT, w=noise(64, 64))


def test_int4_is_picked_for_a_stage_and_verified(page, studio, file):
    studio(file)
    page.get_by_label("Target of stage 1").select_option(label="ONNX Runtime int4")
    button(page, "Partition").click()
    expect(page.get_by_text("Verified against")).to_contain_text("(limit 0.5)", timeout=120_000)
    expect(page.get_by_role("row", name="Matches")).to_contain_text("root mean square error")
    expect(page.locator(".drawer").get_by_role("listitem")).to_contain_text(
        "1 matrix product in 4 bits"
    )


def test_a_benchmark_without_a_baseline_says_why_everywhere(page, site, owner, shell, file):
    job = owner.start("benchmark", owner.imported(file), {"seconds": 0.2, "baselines": "unsplit"})
    owner.finished(job)
    shell(WITHOUT_BASELINE.format(job, REASON))
    page.goto(f"{site.url}/jobs/{job}/")
    expect(page.get_by_role("row", name="The unsplit model")).to_contain_text(REASON)
    page.goto(f"{site.url}/jobs/compare/?jobs={job}")
    expect(page.get_by_role("row", name="Against unsplit")).to_contain_text(REASON)
    (row,) = (r for r in owner.get(f"jobs/{job}/csv/").text.splitlines() if "skipped" in r)
    assert row.startswith("the unsplit model,skipped,,")
    assert REASON in row


def test_a_benchmarks_first_figure_outlasts_a_reload(page, site, owner, file):
    job = owner.start("benchmark", owner.imported(file), {"seconds": 300, "baselines": "unsplit"})
    owner.until(job, "figure")
    page.goto(f"{site.url}/jobs/{job}/")
    expect(page.locator(".stat", has_text="The pipeline alone")).to_contain_text("samples/s")
    button(page, "Cancel").click()
    owner.finished(job, "cancelled")
