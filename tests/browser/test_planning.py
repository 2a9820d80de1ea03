import re

from playwright.sync_api import expect

from tests.browser.helpers import button


def test_context_and_streams_drive_the_estimates_auto_split_and_the_partition(
    page, site, owner, talker
):
    files = [("file", (path.name, path.read_bytes())) for path in talker[0].iterdir()]
    model = owner.create("models/", files=files, paths=[name for _, (name, _) in files])
    owner.finished(model["job"])
    path = f"models/{model['id']}/estimate/"
    asked = owner.post(path, json={"stage_count": 2, "context": 100, "streams": 3}).json()
    assert sum(stage["generation"]["cache_bytes"] for stage in asked["stages"]) == 300 * 1024
    assert "8,192 tokens at most" in owner.post(path, json={"context": 9000}).text
    owner.create("plans/", model=model["id"], targets=["onnxruntime,memory=50MB"])

    page.goto(f"{site.url}/models/{model['id']}/")
    panel = page.get_by_role("region", name="Stages")
    context, streams = panel.get_by_label("Context"), panel.get_by_label("Streams")
    expect(context).to_have_attribute("placeholder", "2048")
    expect(panel).not_to_contain_text(re.compile("batches|samples/s"))
    context.fill("9000")
    expect(panel).to_contain_text("8,192 tokens at most")
    context.fill("8000")
    streams.fill("5")
    expect(panel).to_contain_text(re.compile(r"tokens/s over 5 streams.*prompt of 4,000"))
    expect(panel).to_contain_text(re.compile("over the target's memory limit.*41 MB caches"))
    expect(page.locator(".toolbar > [role=status]")).to_have_text("Saved")
    page.reload()
    expect(context).to_have_value("8000")

    page.get_by_text("Auto-split ▾").click()
    button(page, "Find the best split").click()
    expect(page.locator(".fit")).to_contain_text("fits these machines at a context of 8,000 with 5")
    button(page, "Apply this preview").click()
    expect(panel.locator(".memory-parts")).to_have_text([re.compile("20.5 MB caches")] * 2)
    with page.expect_response(lambda r: r.url.endswith("/jobs/") and r.status == 201) as sent:
        button(page, "Partition").click()
    job = sent.value.json()
    owner.post(f"jobs/{job['id']}/cancel/")
    assert (job["params"]["context"], job["params"]["streams"]) == (8000, 5)


def test_the_chat_in_the_studio_has_what_was_estimated_and_all_is_in_sight(
    page, site, owner, talker
):
    files = [("file", (path.name, path.read_bytes())) for path in talker[0].iterdir()]
    files.append(("file", ("processing.json", b"{")))  # for a note
    model = owner.create("models/", files=files, paths=[name for _, (name, _) in files])
    owner.finished(model["job"])
    owner.create("plans/", model=model["id"], cuts=["layers.1.out"])
    page.goto(f"{site.url}/models/{model['id']}/")
    expect(page.locator(".state-summary summary")).to_contain_text("with 1 note")
    expect(page.locator(".stage .memory").nth(1)).to_be_in_viewport(ratio=1)
    page.get_by_role("radio", name="float16").check()
    page.get_by_role("radio", name="exact").check()

    with page.expect_response(lambda r: r.url.endswith("/jobs/") and r.status == 201) as sent:
        button(page, "Partition").click()
    job = sent.value.json()
    assert (job["params"]["context"], job["params"]["streams"]) == (2048, 1)
    button(page, "What is a neural network?").click()
    expect(page.locator(".context-use")).to_contain_text("of 2,048 tokens")
    expect(page.locator(".stats")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollHeight") == 720

    box = page.get_by_label("Message", exact=True)
    box.press_sequentially("ab")
    box.press("Control+z")
    expect(box).not_to_have_value("ab")
    expect(page.get_by_role("radio", name="float16")).not_to_be_checked()
    owner.delete(f"jobs/{job['id']}/").raise_for_status()
