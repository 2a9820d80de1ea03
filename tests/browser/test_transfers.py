"""Choosing how a split travels, and what that saves."""

from playwright.sync_api import expect

from tests.browser.helpers import button


def test_int8_is_chosen_in_the_studio_and_measured_in_the_partition(page, owner, opened):
    stored = opened(cuts=["pool1"], targets=["tf,link=4g", "tf"])
    choices = page.get_by_role("radiogroup", name="Send split 1 as")
    expect(choices).to_have_text("exact 25.1 kB float16 12.5 kB int8 6.36 kB")
    choices.get_by_label("int8").check()
    expect(page.locator(".split")).to_contain_text("6.36 kB as int8")
    expect(page.locator(".rival")).to_contain_text("an estimate, without samples), against 6.36 kB")
    assert stored()[0]["transfer"] == "int8"
    page.reload()
    expect(choices.get_by_label("int8")).to_be_checked()

    with page.expect_response(lambda r: r.url.endswith("/jobs/") and r.status == 201) as sent:
        button(page, "Partition").click()
    job = owner.finished(sent.value.json()["id"])
    assert list(job["result"]["stages"][0]["int8"]) == ["pool1"]
    measured = page.get_by_role("region", name="Transfers")
    expect(measured.get_by_role("row").last).to_contain_text("as int825.1 kB")
    expect(measured).to_contain_text("over 15 Mbit/s")
