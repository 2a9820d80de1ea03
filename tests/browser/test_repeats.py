"""Double presses, late answers and old lists."""

import time

from playwright.sync_api import expect

from tests.browser.helpers import button, focus, hold, next_of


def quick_keys(page):
    """Presses keys that carry one time, however long the test takes between them."""
    devtools, moment = page.context.new_cdp_session(page), time.time()

    def press(key):
        text, code = {"Enter": ("\r", 13), " ": (" ", 32)}[key]
        event = {"key": key, "windowsVirtualKeyCode": code, "timestamp": moment}
        devtools.send("Input.dispatchKeyEvent", {"type": "keyDown", "text": text, **event})
        devtools.send("Input.dispatchKeyEvent", {"type": "keyUp", **event})

    return press


def test_the_second_of_two_presses_changes_no_plan(page, site, owner, new_model):
    model = new_model("lenet5")
    plan = owner.create("plans/", model=model, cuts=["conv1", "pool1", "pool2", "flatten"])
    page.goto(f"{site.url}/models/{model}/?plan={plan['id']}")
    page.wait_for_selector("[data-graph-ready]")
    splits, box = page.get_by_role("slider"), page.get_by_role("radio", name="float16").first

    # As when the first click closes a menu that lay over the box.
    for beneath in (box, box.locator("..")):
        page.get_by_role("heading", level=1).click()
        beneath.hover()
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
        expect(box).not_to_be_checked()
    box.dblclick()
    expect(box).to_be_checked()
    page.keyboard.press("Control+z")
    expect(box).not_to_be_checked()
    expect(button(page, "Undo")).to_be_disabled()

    press = quick_keys(page)
    for key, left in (("Enter", 3), (" ", 2)):
        button(page, "Remove split 1").focus()
        press(key)
        expect(splits).to_have_count(left)
        press(key)
        assert splits.count() == left
    button(page, "Undo").focus()
    for count in (3, 4):
        press("Enter")
        expect(splits).to_have_count(count)
    page.get_by_label("Find a node").fill("pool")
    for step in (1, 2):
        press("Enter")
        expect(page.locator(".found")).to_contain_text(f"{step} of")


def test_a_held_key_makes_one_token_and_a_lost_connection_is_taken_back(page, site):
    # A tab of its own, since a failed request is an error in the console.
    tab = page.context.new_page()
    tab.goto(f"{site.url}/account/")
    posts, name = [], tab.get_by_label("What the token is for")
    tab.on("request", lambda request: request.method == "POST" and posts.append(request))
    name.fill("held down")
    tab.keyboard.down("Enter")
    expect(button(tab, "Revoke held down")).to_be_visible()
    tab.keyboard.down("Enter")
    tab.keyboard.up("Enter")
    expect(name).to_have_value("")
    expect(button(tab, "Create a token")).to_be_enabled()
    assert len(posts) == 1

    page.context.set_offline(True)
    button(tab, "Create a token").click()
    expect(tab.get_by_role("alert")).to_contain_text("cannot be reached")
    page.context.set_offline(False)
    expect(tab.get_by_role("alert")).to_contain_text("The connection was lost, and is back")


def test_targets_on_a_slow_network_and_in_an_old_list(page, site, owner):
    first, second = (
        owner.create("targets/", name=name, target="tf", threads=2) for name in ("early", "late")
    )
    page.goto(f"{site.url}/targets/")
    early, late = (page.locator(f"tr:has(td:text-is('{n}'))") for n in ("early", "late"))
    dialog = page.get_by_role("dialog")
    threads, half_filled = dialog.get_by_label("Threads"), page.get_by_placeholder("phone").first
    expect(early).to_be_visible()
    half_filled.fill("next one")
    owner.patch(f"targets/{first['id']}/", json={"threads": 8})
    button(early, "Edit early").click()
    expect(threads).to_have_value("8")

    # What is typed counts, even if it is what the field showed. A refusal keeps it.
    owner.patch(f"targets/{first['id']}/", json={"threads": 37})
    threads.fill("8")
    threads.press("Enter")
    expect(dialog).to_contain_text("changed elsewhere: threads is now “37”")
    saves = hold(page, "**/targets/*/", "PATCH")
    threads.fill("8")
    threads.press("Enter")
    expect(threads).to_be_disabled()
    next_of(page, saves).fulfill(status=403, json={"code": "refused", "detail": "Not now."})
    expect(threads).to_be_focused()
    button(dialog, "Save the target").click()
    next_of(page, saves).continue_()
    expect(dialog).to_have_count(0)
    assert owner.get(f"targets/{first['id']}/").json()["threads"] == 8
    expect(half_filled).to_have_value("next one")

    deletions = hold(page, "**/targets/*/", "DELETE")
    button(late, "Delete late").click()
    button(dialog, "Delete").click()
    deletion = next_of(page, deletions)
    expect(button(dialog, "Cancel")).to_be_disabled()
    for _ in range(3):
        page.keyboard.press("Escape")
    owner.delete(f"targets/{second['id']}/")
    deletion.continue_()
    expect(dialog.get_by_role("alert")).to_be_visible()
    page.keyboard.press("Escape")
    expect(dialog).to_have_count(0)

    owner.delete(f"targets/{first['id']}/")
    focus(page)
    expect(button(page, "Delete early")).to_have_count(0)


def test_pages_of_jobs_are_stepped_through_and_a_missing_job_is_named(page, site, shell):
    script = """
owner = User.objects.get(username="admin")
fields = {"owner": owner, "kind": "slice", "state": "cancelled", "model_name": "paged"}
print(Job.objects.bulk_create(Job(**fields) for _ in range(101))[0].pk)
"""
    job = shell(script)
    try:
        page.goto(f"{site.url}/jobs/?kind=slice")
        button(page, "Older").dblclick()
        expect(page).to_have_url(f"{site.url}/jobs/?kind=slice&page=3")
        expect(button(page, "Older")).to_be_disabled()
        page.goto(f"{site.url}/jobs/compare/?jobs=999999,{job}")
        expect(page.get_by_text("Job 999999 is left out")).to_be_visible()
        expect(page.get_by_role("link", name=f"Slice {job}")).to_be_visible()
    finally:
        shell("Job.objects.filter(model_name='paged').delete()")


def test_a_dialog_keeps_its_entries_when_its_row_is_deleted_elsewhere(page, site, owner):
    target = owner.create("targets/", name="doomed", target="tf")
    page.goto(f"{site.url}/targets/")
    button(page, "Edit doomed").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Threads").fill("5")
    owner.delete(f"targets/{target['id']}/")
    focus(page)
    button(dialog, "Save the target").click()
    expect(dialog.get_by_role("alert")).to_contain_text("It was deleted")
    expect(dialog.get_by_label("Threads")).to_have_value("5")
    button(dialog, "Cancel").click()
    expect(button(page, "Edit doomed")).to_have_count(0)
