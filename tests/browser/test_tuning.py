from playwright.sync_api import expect


def test_a_saved_target_is_used_in_a_proposal_that_is_previewed_then_applied(page, studio, owner):
    page.get_by_role("link", name="Targets").click()
    expect(page.get_by_role("row", name="tensorrt")).to_be_visible()
    page.get_by_label("Name", exact=True).fill("phone")
    page.get_by_label("Times slower").fill("4")
    page.get_by_label("Link").select_option("wifi")
    page.get_by_role("button", name="Add the target").click()
    expect(page.get_by_role("row", name="phone")).to_contain_text("100 Mbit/s")

    model_id = studio("lenet5")
    page.get_by_text("Auto-split ▾").click()
    page.get_by_label("Stage 1 runs on").select_option("phone")
    page.get_by_role("button", name="Find the best split").click()
    expect(page.locator(".headline")).to_contain_text("Proven optimal")
    expect(page.get_by_role("slider")).to_have_count(1)
    expect(page.get_by_text("Cut after")).to_be_visible()
    expect(page.get_by_text("Unsplit:")).to_contain_text("on phone")

    def saved_stages():
        return owner.get("plans/", params={"model": model_id}).json()["results"][0]["stages"]

    assert len(saved_stages()) == 1
    with page.expect_response(lambda response: response.request.method == "PATCH"):
        page.get_by_role("button", name="Apply this preview").click()
    assert saved_stages()[0]["custom"]["slowdown"] == 4
    expect(page.get_by_label("Target of stage 1")).to_have_value("phone")
    page.get_by_role("link", name="Jobs").click()
    expect(page.locator(".brief-setup").first).to_contain_text("Targets: phone (tf, 4")
