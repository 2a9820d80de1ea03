import signal

import pytest
from playwright.sync_api import expect

from tests.support.machines import HOME, Lab
from tests.support.site import PASSWORD, wait_for


@pytest.mark.slow
def test_an_administrator_adds_a_machine_and_removes_it(visitor):
    def press(name):
        page.get_by_role("button", name=name).click()

    with Lab({}, listens=False) as lab:
        page = visitor
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        page.goto(lab.site.url)
        page.get_by_label("Username").fill("admin")
        page.get_by_label("Password").fill(PASSWORD)
        press("Sign in")
        page.get_by_role("link", name="Machines").click()
        expect(page.get_by_label("Address")).to_have_value(HOME)
        with lab.socket_at_home() as taken:
            taken.bind((HOME, 7340))
            taken.listen()
            press("Listen for machines")
            expect(page.get_by_role("alert")).to_contain_text("port 7340: address already in use")
        expect(page.get_by_text("Listening", exact=True)).to_be_visible()

        page.get_by_label("Name of a new machine").fill("attic")
        page.get_by_role("button", name="Add the machine").dblclick()
        card = page.get_by_role("region", name="attic")
        expect(card).to_contain_text("STAGECUT_JOIN")
        (added,) = lab.owner.get("machines/").json()["results"]
        lab.owner.post(f"machines/{added['id']}/renew/")  # as from another tab
        expect(card).not_to_contain_text("STAGECUT_JOIN")
        press("New line attic")
        press("Issue it")
        press("Copy the line for attic")
        expect(card).to_contain_text("Copied")
        lab.computer("attic", 200)
        script = lab.on("attic", page.evaluate("navigator.clipboard.readText()") + " --memory 2GB")
        expect(card.get_by_text("Online")).to_be_visible(timeout=180_000)
        page.reload()
        expect(card).to_contain_text("of 1.65 GB for stages")
        expect(card).not_to_contain_text("STAGECUT_JOIN")

        script.send_signal(signal.SIGINT)
        assert "The same line joins again" in script.communicate(timeout=60)[0]
        wait_for(lambda: not lab.processes("attic"))
        expect(card).to_contain_text("Offline")
        press("Remove attic")
        page.get_by_role("dialog").get_by_role("button", name="Remove").click()
        expect(card).to_have_count(0)
        press(f"Stop {HOME}")
        press("Stop listening")
        expect(page.get_by_text("Where should machines join?")).to_be_visible()
        wait_for(lambda: "raylet" not in [process.name() for process in lab.processes()])
        page.goto("about:blank")
