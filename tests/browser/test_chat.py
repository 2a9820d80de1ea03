import re

import pytest
from playwright.sync_api import expect

from tests.browser.helpers import button, hold, next_of
from tests.browser.test_pages import AXE
from tests.decoders import write_decoder
from tests.support.site import PASSWORD, Site, give_up, is_alive
from tests.support.talking import expected, partitioned, rendered


@pytest.fixture(scope="module")
def partition(site, owner, talker):
    with partitioned(site, owner, talker[0]) as job:
        yield job


def open_chat(page, site, partition, most_tokens):
    page.goto(f"{site.url}/jobs/{partition['id']}/")
    page.get_by_text("Settings", exact=True).click()
    page.get_by_label("Most tokens").fill(str(most_tokens))
    return page.locator(".composer textarea"), page.locator(".reply")


def say(box, text):
    box.fill(text)
    box.press("Enter")


def test_a_conversation_is_the_unsplit_models_and_loses_nothing(page, site, talker, partition):
    box, replies = open_chat(page, site, partition, 12)
    page.get_by_label("System message").fill("Be brief")
    said = ["<b>One</b>"]
    for number in range(2):
        say(box, said[-1])
        said += [expected(talker[0], rendered(*said, system="Be brief"), 12)[1], "Two"]
        expect(page.locator(".stage-shares")).to_have_count(number + 1)
        expect(replies).to_have_text(said[1::2])
    expect(page.locator(".by-user")).to_have_text(["<b>One</b>", "Two"])
    figures = page.locator(".figures").last
    expect(figures).to_contain_text(re.compile(r"token limit.*tokens/s · 59 of 84 .*Stage 2: \d"))
    expect(page.locator(".context-use")).to_contain_text("of 8,192 tokens")
    expect(box).to_be_focused()

    say(box, "a" * 9000)
    expect(page.get_by_role("alert")).to_contain_text("the context holds 8,192")
    page.reload()
    expect(box).to_have_value("a" * 9000)
    expect(replies).to_have_text(said[1::2])
    button(page, "New conversation").click()
    expect(replies).to_have_count(0)
    expect(box).to_have_value("a" * 9000)

    page.goto(f"{site.url}/jobs/")
    expect(page.locator("tbody a").first).to_have_text(f"Partition {partition['id']}")
    page.get_by_label("Kind").select_option(label="Chat")
    page.get_by_role("link", name="Chat").nth(1).click()
    expect(page.locator(".said")).to_have_text(["Be brief", *said[:4]])


def test_a_reload_at_any_moment_follows_the_same_reply(page, site, owner, partition):
    def count():
        return owner.get("jobs/", params={"kind": "generate"}).json()["count"]

    box, reply = open_chat(page, site, partition, 4096)
    before, held = count(), hold(page, "**/generate/", "POST")
    with site.holding_jobs():
        say(box, "One")
        box.press("Enter")
        next_of(page, held).fetch()  # the job starts, and the page never hears of it
        page.reload()
        next_of(page, held).continue_()
        expect(page.get_by_text("Waiting for a measurement")).to_be_visible()
        page.reload()
    expect(reply).not_to_be_empty()
    start = reply.inner_text()
    button(page, "Stop").click()
    expect(page.locator(".figures")).to_contain_text("Stopped")
    assert reply.inner_text().startswith(start)
    assert count() == before + 1


@pytest.mark.slow
def test_asking_in_the_studio_opens_a_chat_in_front(page, site, owner, talker, partition):
    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto(f"{site.url}/models/{partition['model']}/?plan={partition['plan']}")
    say(page.get_by_placeholder("Say something to it"), "One")
    opening = expected(talker[0], rendered("One"), 8)[1]
    expect(page.locator(".reply")).to_contain_text(opening, timeout=120_000)
    # The chat leaves the graph no room, and its tabs must go with it.
    expect(page.get_by_role("tab", name="Graph")).not_to_be_in_viewport()
    started = re.search(r"job=(\d+)", page.url)[1]
    button(page.locator(".drawer"), "Close").click()
    expect(page.get_by_role("tab", name="Graph")).to_be_in_viewport(ratio=1)
    owner.delete(f"jobs/{started}/")


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_chat_fits_a_phone_and_axe_finds_nothing(page, site, partition, scheme):
    if not AXE.exists():
        give_up("axe-core comes with `npm ci`.")
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": 360, "height": 700})
    box, _ = open_chat(page, site, partition, 80)
    say(box, "One")
    expect(page.locator(".stage-shares")).to_be_visible()
    assert page.locator(".chat, .transcript").evaluate_all(
        "all => all.map((each) => each.scrollWidth <= Math.min(each.clientWidth, innerWidth))"
    ) == [True, True]
    page.evaluate(AXE.read_text())
    assert page.evaluate("axe.run('.chat')")["violations"] == []


@pytest.mark.slow
def test_from_the_name_of_a_model_without_a_template_to_its_text(visitor, mock_hub, tmp_path):
    page, source = visitor, write_decoder(tmp_path / "plain", template=None)
    mock_hub.add("us/tiny", source)
    with Site(tmp_path) as site:
        page.goto(site.url)
        page.get_by_label("Username").fill("admin")
        page.get_by_label("Password").fill(PASSWORD)
        button(page, "Sign in").click()
        say(page.get_by_label("From the Hugging Face Hub"), "us/tiny")
        page.wait_for_selector("[data-graph-ready]", timeout=120_000)
        expect(page.locator(".state-summary")).to_contain_text("Partition it to chat")
        page.locator(".track").click()
        button(page, "Partition").click()
        page.locator(".chat summary").click(timeout=120_000)
        page.get_by_label("Most tokens").fill("4")
        say(page.get_by_label("Text to continue"), "Once ")
        button(page, "Go on").click()
        text = expected(source, "Once ", 8)[1]
        expect(page.locator(".said")).to_have_text([f"Once {text[:4]}", f"Once {text}"])
        expect(page.locator(".stage-shares > *")).to_have_count(4)
        page.close()
        (kept,) = site.model_processes()
    assert not is_alive(kept)
