"""A language model's verification, from its text in the studio to the result."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.helpers import button
from tests.decoders import write_decoder

pytestmark = pytest.mark.slow

TEXT = b"The first <b>line</b>, with 2 commas, of notes.\n\nAnd a second one.\n"


def test_int8_stages_are_scored_on_the_models_own_text(page, site, owner, tmp_path):
    source = write_decoder(tmp_path / "talker")
    files = [("file", (path.name, path.read_bytes())) for path in source.iterdir()]
    model = owner.create("models/", files=files, paths=[name for _, (name, _) in files])
    owner.finished(model["job"])
    plan = {"cuts": ["layers.1.out"], "targets": ["onnxruntime", "onnxruntime-int8"]}
    plan_id = owner.create("plans/", model=model["id"], **plan)["id"]
    page.goto(f"{site.url}/models/{model['id']}/?plan={plan_id}")
    side = page.get_by_role("region", name="The model's data")
    side.get_by_text("Samples", exact=False).first.click()
    notes = {"name": "notes.txt", "mimeType": "text/plain", "buffer": TEXT}
    side.get_by_label("Choose a file").set_input_files(notes)
    expect(side).to_contain_text(f"{len(TEXT)} tokens from notes.txt")

    button(page, "Partition").click()
    figures = page.locator(".stats", has_text="Same greedy tokens")
    expect(figures).to_contain_text(f"of {len(TEXT) - 1} tokens of your text")
    job = owner.get("jobs/", params={"plan": plan_id}).json()["results"][0]
    proof = owner.job(job["id"])["result"]["verification"]["generation"]
    perplexity = proof["quality"]["perplexity"]
    expect(figures).to_contain_text(f"{proof['same_tokens']} of 25with int8 in stage 2")
    expect(figures).to_contain_text(f"{proof['quality']['agreement']:.1%}")
    expect(figures).to_contain_text(
        f"{perplexity['unsplit']:.2f} unsplit to {perplexity['split']:.2f}"
    )

    page.goto(f"{site.url}/jobs/{job['id']}/")
    expect(page.get_by_role("cell", name="4 caches")).to_have_count(2)
    expect(page.get_by_role("cell", name=re.compile("present|past_key"))).to_have_text(
        [re.compile("the worst of 4")] * 2
    )
    (dataset,) = owner.get("datasets/", params={"name": "notes.txt"}).json()["results"]
    owner.delete(f"datasets/{dataset['id']}/").raise_for_status()
