"""A language model's benchmark, from its form to its charts and its table."""

import csv
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser.helpers import button
from tests.decoders import write_decoder


@pytest.mark.slow
def test_a_language_model_is_benchmarked_as_it_generates(page, site, owner, studio, tmp_path):
    studio(Path(shutil.make_archive(tmp_path / "m", "zip", write_decoder(tmp_path / "tiny"))))
    page.get_by_label("Benchmark options").click()
    page.get_by_label("Prompt tokens").fill("1020")
    page.get_by_label("New tokens").fill("8")
    button(page, "Benchmark").click()
    expect(page.get_by_role("alert")).to_contain_text("the context holds 1,024")

    page.get_by_label("Prompt tokens").fill("16")
    page.get_by_label("Streams at most").fill("2")
    page.get_by_label("Seconds at full load").fill("0.1")
    with page.expect_response("**/api/v1/jobs/") as started:
        button(page, "Benchmark").click()
    for title in ("Time to the first token", "Time between tokens", "Throughput against streams"):
        chart = page.locator("figure", has_text=title)
        expect(chart.locator(".js-plotly-plot .legendtext")).to_have_text(["Pipeline", "Unsplit"])
    expect(page.get_by_text("with 2 streams filled to 24 tokens")).to_be_visible()

    job = started.value.json()["id"]
    page.goto(f"{site.url}/jobs/compare/?jobs={job}")
    expect(page.locator(".comparison")).to_contain_text("Time between tokens")
    expect(page.locator(".comparison")).not_to_contain_text("Latency")

    table = owner.get(f"jobs/{job}/csv/").text
    rows = [row for row in csv.DictReader(table.splitlines()) if row["what"] == "the pipeline"]
    assert [row["streams"] for row in rows] == ["1", "2"]
    assert all(float(row["new_tokens_per_second"]) > 0 for row in rows)
