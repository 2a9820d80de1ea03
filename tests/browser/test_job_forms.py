"""A job's form keeps what the user chose, while the plan and the server change around it."""

import keras
from playwright.sync_api import expect

from tests.browser.helpers import button, focus, hold, next_of

TABLE = "a,b,kind\n0.5,0.25,oak\n1.5,0.5,elm\n"


def test_an_old_tab_runs_nothing_on_shapes_that_it_does_not_show(page, owner, studio, tmp_path):
    x = keras.Input((None, 3), name="steps")
    keras.Model(x, keras.layers.Dense(2)(x)).save(tmp_path / "open.keras")
    model = studio(tmp_path / "open.keras")
    again = owner.post(f"models/{model}/import/", json={"input_shapes": {"steps": [1, 9, 3]}})
    owner.finished(again.json()["job"])
    button(page, "Partition").click()
    expect(page.get_by_role("alert")).to_contain_text("other input shapes or weights elsewhere")
    assert owner.get("jobs/", params={"model": model, "kind": "partition"}).json()["count"] == 0
    button(page, "Reload").click()
    shape = page.locator("[name=steps]")
    expect(shape).to_have_value("1, 9, 3")

    # Its own change does not make it old.
    page.get_by_text("Input shapes", exact=True).click()
    shape.fill("1, 5, 3")
    with page.expect_response("**/graph/"):
        button(page, "Use these shapes").click()
    with page.expect_response("**/api/v1/jobs/") as started:
        button(page, "Partition").click()
    owner.finished(started.value.json()["id"])


def test_a_lost_answer_starts_no_second_job(page, owner, opened):
    opened(cuts=[])
    starts = hold(page, "**/api/v1/jobs/", "POST")
    button(page, "Partition").click()
    lost = next_of(page, starts)
    job = lost.fetch().json()["id"]
    lost.fulfill(status=408, body="A proxy gave up.")
    expect(page.get_by_role("alert")).to_be_visible()
    page.unroute("**/api/v1/jobs/")

    def started():
        with page.expect_response("**/api/v1/jobs/") as answer:
            button(page, "Partition").click()
        return answer.value.json()["id"]

    owner.finished(job)
    assert started() == job
    expect(page.get_by_role("alert")).to_contain_text(f"earlier press had started job {job}.")
    another = started()
    assert another > job
    owner.finished(another)


def test_an_estimate_that_arrives_leaves_a_half_typed_batch_size(page, opened):
    opened(cuts=["conv1"])
    estimates = hold(page, "**/estimate/", "POST")
    page.get_by_role("slider").press("ArrowRight")
    batch = page.locator(".workload input")
    batch.fill("12")
    next_of(page, estimates).continue_()
    expect(page.locator(".studio")).to_have_attribute("data-stale", "false")
    page.keyboard.type("8\n")
    asked = next_of(page, estimates)
    asked.continue_()
    assert asked.request.post_data_json["batch_size"] == 128


def test_ticks_follow_their_split_and_a_proposal_keeps_its_float16(page, owner, opened):
    stored = opened(cuts=["conv1", "pool2"])

    def options_of(menu):
        page.get_by_text(menu).click()
        advanced = page.locator("details[name=menu][open] form details").first
        advanced.evaluate("(details) => (details.open = true)")

    options_of("Train ▾")
    page.get_by_label("Recompute in stage 3").check()
    options_of("Auto-split ▾")
    page.get_by_label("Keep split 2").check()
    page.keyboard.press("Escape")
    page.get_by_role("radio", name="float16").last.check()
    page.get_by_role("slider").last.press("ArrowRight")
    button(page, "Remove split 1").click()
    expect(page.get_by_label("Recompute in stage 2")).to_be_checked()
    expect(page.get_by_label("Keep split 1")).to_be_checked()

    options_of("Auto-split ▾")
    page.get_by_label("Stages", exact=True).and_(page.locator("input")).fill("3")
    button(page, "Find the best split").click()
    expect(page.get_by_role("region", name="Preview")).to_contain_text("keep their float16")
    button(page, "Apply this preview").click()
    stages = stored()
    assert len(stages) == 3
    assert [stage["nodes"][-1] for stage in stages if stage.get("half_transfer")] == ["flatten"]


def test_data_sets_come_and_go_while_the_form_is_open(page, owner, opened):
    opened(cuts=[])
    page.get_by_label("Partition options").click()
    choice = page.get_by_label("Verify with")
    data = owner.create("datasets/", files={"file": ("brief.csv", TABLE)})
    focus(page)
    choice.select_option(label="brief.csv")
    owner.delete(f"datasets/{data['id']}/")
    focus(page)
    expect(page.get_by_role("alert")).to_contain_text("“brief.csv” has been deleted")
    button(page, "Partition").click()
    expect(choice).to_be_focused()
    expect(choice).to_have_value(str(data["id"]))


def test_a_tick_is_not_sent_while_it_does_not_apply_and_comes_back(page, opened):
    opened(cuts=["conv1"])
    menu = page.locator("details[name=menu][open]")

    def would_send():
        form = menu.locator("form").first
        return form.evaluate("(form) => [...new FormData(form).keys()]")

    page.get_by_text("Federate ▾").click()
    menu.get_by_text("Advanced").click()
    menu.get_by_label("Flip images").check()
    for data, applies in (("preset", False), ("synthetic", True)):
        menu.locator("[name=data]").select_option(data)
        expect(menu.get_by_label("Flip images")).to_be_visible(visible=applies)
        assert ("flip" in would_send()) == applies

    page.get_by_text("Auto-split ▾").click()
    menu.get_by_text("Advanced").click()
    menu.get_by_label("Measure the best few").check()
    for purpose, applies in (("Training", False), ("Inference", True)):
        page.get_by_label("Estimate for").select_option(label=purpose)
        expect(menu.get_by_label("Measure the best few")).to_be_visible(visible=applies)
        assert ("measure" in would_send()) == applies


def test_a_button_shows_that_its_folded_options_are_set(page, opened):
    opened(cuts=[])
    options = page.get_by_label("Benchmark options")
    options.click()
    field = page.locator(".split-button", has=options).get_by_label("Batch size", exact=True)
    field.fill("8")
    expect(options).to_have_text("with options ▾")
    field.fill("")
    expect(options).to_have_text("▾")
