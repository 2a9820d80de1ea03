import re

from playwright.sync_api import expect

from tests.support.site import Site


def test_from_the_printed_link_to_a_dragged_split_and_its_charts(visitor, tmp_path):
    page = visitor
    with Site(tmp_path, password=None) as site:
        link = re.search(r"http\S+/accounts/setup/\S+", site.log.read_text())[0]
        page.goto(link)
        page.get_by_label("Username").fill("ada")
        for field in page.get_by_label("Password").all():
            field.fill("a long enough password")
        page.get_by_role("button", name="Create account").click()
        page.get_by_role("button", name="alexnet").click()

        handles = page.get_by_role("slider")
        expect(handles).to_have_count(2)
        expect(handles.nth(1)).to_have_attribute("aria-valuetext", "after pool2")
        track, handle = page.locator(".track").bounding_box(), handles.nth(1).bounding_box()
        page.mouse.move(handle["x"] + handle["width"] / 2, handle["y"] + 30)
        page.mouse.down()
        page.mouse.move(track["x"] + track["width"] * 0.7, handle["y"] + 30, steps=8)
        expect(page.locator(".boundary").nth(1)).to_contain_text("pool3")  # before it is dropped
        page.mouse.up()
        page.get_by_label("Target of stage 2").select_option("litert")

        page.get_by_label("Benchmark options").click()
        page.get_by_label("Seconds at full load").fill("2")
        page.get_by_label("Compare with").select_option("unsplit")
        page.get_by_role("button", name="Benchmark", exact=True).click()
        expect(page.locator("[data-job-state=running]")).to_be_visible()
        page.reload()
        expect(page.locator("[data-job-state=succeeded]")).to_be_visible()
        expect(handles.nth(1)).to_have_attribute("aria-valuetext", "after pool3")
        expect(page.locator(".js-plotly-plot")).to_have_count(5)
        expect(page.locator(".chart.wide .point").first).to_be_attached()
        expect(page.locator(".drawer tbody tr").nth(1)).to_contain_text("litert")
        expect(page.locator("[data-seq='1']")).to_contain_text("queued")

        page.get_by_role("link", name="Jobs").click()
        page.get_by_role("link", name="Benchmark 2").click()
        expect(page.locator(".headline")).to_contain_text("the unsplit model on TensorFlow")
        page.get_by_role("link", name="Admin").click()
        page.get_by_role("link", name="Jobs", exact=True).last.click()
        expect(page.locator("#result_list")).to_contain_text("alexnet")
        assert page.goto(link).status == 404
        page.close()  # It may still ask for its icon, and the server is about to stop.
