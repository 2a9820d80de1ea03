"""Tabs that are older than a session, a share or a token."""

import pytest
from django.contrib.admin import site as admin_site
from django.contrib.auth.models import User
from playwright.sync_api import expect

from tests.browser.helpers import act_on
from tests.support.accounts import Account, Session, endless_job
from tests.support.site import PASSWORD, wait_for
from webapp.accounts.stale_forms import FreshForm


@pytest.fixture(scope="module")
def admin(site):
    return Session(site, "admin")


@pytest.fixture(scope="module")
def guest(admin):
    return Account(admin, "guest")


def sign_in(where, name, password=PASSWORD):
    where.get_by_label("Username").fill(name)
    where.get_by_label("Password").fill(password)
    where.get_by_label("Password").press("Enter")


def new_tab(page, url):
    tab = page.context.new_page()
    tab.goto(url)
    return tab


def heading(page, name):
    return page.get_by_role("heading", name=name)


def test_a_jobs_page_says_why_its_events_ended(visitor, site, owner, admin, guest, new_model):
    model = new_model("fc")
    owner.patch(f"models/{model}/", json={"readers": [guest.name]})
    job, sockets = endless_job(owner, model), []
    visitor.on("websocket", lambda socket: sockets.append(socket))
    charts, dialog = visitor.locator(".js-plotly-plot"), visitor.get_by_role("dialog")
    try:
        visitor.goto(f"{site.url}/jobs/{job}/")
        sign_in(visitor, guest.name)
        expect(charts.first).to_be_visible()
        admin.submit(f"{guest.page}/password/", password1=PASSWORD, password2=PASSWORD)
        expect(dialog).to_contain_text("You are signed out")
        expect(charts).to_have_count(0)
        sign_in(dialog, guest.name)
        expect(charts.first).to_be_visible()

        owner.patch(f"models/{model}/", json={"readers": []})
        expect(visitor.get_by_role("alert")).to_contain_text("This job is no longer shared")
        expect(charts).to_have_count(0)
        opened = len(sockets)
        visitor.wait_for_timeout(2000)
        assert len(sockets) == opened
        expect(visitor.locator(".connection")).to_have_count(0)
    finally:
        owner.post(f"jobs/{job}/cancel/")


def test_an_old_share_dialog_changes_only_what_was_changed_in_it(
    page, owner, stranger, admin, new_model
):
    model, names = new_model("fc"), [Account(admin, "reader") for _ in range(2)]
    path, (idle, added) = f"models/{model}/", (own.name for own in names)
    owner.patch(path, json={"name": "much shared"})
    page.reload()
    share = page.get_by_role("button", name="Share much shared")
    expect(share).to_be_visible()
    owner.patch(path, json={"readers": ["stranger", idle]})
    names[0].set_rights()
    share.click()
    field = page.get_by_role("dialog").get_by_role("textbox")
    expect(field).to_be_focused()
    assert set(field.input_value().split(", ")) == {"stranger", idle}
    owner.patch(path, json={"readers": [idle, added]}).raise_for_status()
    field.fill(f"stranger, {idle}, admin")
    field.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text(f"also shared with {added}")
    expect(page.get_by_role("alert")).to_contain_text("not shared with stranger")
    assert set(owner.get(path).json()["readers"]) == {idle, added, "admin"}
    page.get_by_role("button", name="Cancel").click()
    share.click()
    field.fill("")
    field.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert owner.get(path).json()["readers"] == []


def test_older_tabs_sign_in_and_out_and_never_act_for_another_user(visitor, site, guest):
    visitor.goto(site.url)
    second, third = new_tab(visitor, site.url), new_tab(visitor, f"{site.url}/admin/")
    sign_in(visitor, "admin")
    expect(heading(visitor, "Library")).to_be_visible()
    password = new_tab(visitor, f"{site.url}/accounts/password/")
    sign_in(third, "admin")
    expect(heading(third, "Site administration")).to_be_visible()
    sign_in(second, "admin")
    expect(heading(second, "Library")).to_be_visible()
    visitor.get_by_role("button", name="Sign out").click()
    expect(heading(visitor, "Sign in")).to_be_visible()
    visitor.go_back()
    expect(heading(visitor, "Sign in")).to_be_visible()
    download = new_tab(visitor, f"{site.url}/api/v1/jobs/1/csv/")
    expect(heading(download, "Sign in")).to_be_visible()

    sign_in(visitor, guest.name)
    expect(heading(visitor, "Library")).to_be_visible()
    expect(second.get_by_role("dialog")).to_contain_text(f"now signed in as {guest.name}")
    # Both users have this password, so only the page's owner tells them apart.
    password.get_by_label("Old password").fill(PASSWORD)
    for field in password.get_by_label("New password").all():
        field.fill("not the guest's choice")
    password.get_by_role("button", name="Change the password").click()
    expect(password.get_by_role("alert")).to_contain_text("opened by another user")
    third.get_by_role("button", name="Log out").click()
    expect(heading(third, "Sign in")).to_be_visible()
    assert visitor.request.get(f"{site.url}/api/v1/account/").status == 401


def test_an_edit_survives_the_end_of_its_session(page, studio, owner):
    model = studio("sequential")

    def stages():
        (plan,) = owner.get("plans/", params={"model": model}).json()["results"]
        return len(plan["stages"])

    # The page would else notice by itself, perhaps before the edit.
    page.route("**/account/", lambda _: None)
    expect(page.locator(".total")).to_contain_text("samples/s")
    page.context.clear_cookies()
    page.locator(".track svg").click()
    dialog = page.get_by_role("dialog", name="You are signed out")
    expect(dialog.get_by_label("Password")).to_be_focused()
    page.unroute("**/account/")
    expect(page.locator("body")).not_to_contain_text("Bearer")
    for key in ("Escape", "Escape"):
        page.keyboard.press(key)
    sign_in(dialog, "admin", "wrong")
    expect(dialog.get_by_role("alert")).to_contain_text("correct username and password")
    assert stages() == 1
    sign_in(dialog, "admin")
    expect(dialog).to_have_count(0)
    expect(page.get_by_text("Saved", exact=True)).to_be_visible()
    wait_for(lambda: stages() == 2)


def test_a_double_click_makes_one_token_and_revokes_one(visitor, site, guest):
    visitor.goto(f"{site.url}/account/")
    sign_in(visitor, guest.name)
    revoke, secret = visitor.get_by_role("button", name="Revoke"), visitor.locator("pre")

    def names():
        tokens = visitor.request.get(f"{site.url}/api/v1/tokens/").json()["results"]
        return [token["name"] for token in tokens]

    for count, name in enumerate(("first", "second"), 1):
        visitor.get_by_label("What the token is for").fill(name)
        # The answer comes between the two clicks, so only the page's guard helps.
        visitor.get_by_role("button", name="Create a token").click()
        expect(revoke).to_have_count(count)
        visitor.mouse.down(click_count=2)
        visitor.mouse.up(click_count=2)
    revoke.first.dblclick()
    expect(visitor.get_by_role("dialog")).to_contain_text("Revoke “second”")
    assert names() == ["second", "first"]
    expect(secret).to_be_visible()
    visitor.get_by_role("dialog").get_by_role("button", name="Revoke").dblclick()
    expect(revoke).to_have_count(1)
    expect(secret).to_have_count(0)
    assert names() == ["first"]

    visitor.get_by_role("link", name="Library").click()
    Session(site, guest.name).api_client()
    visitor.go_back()
    expect(revoke).to_have_count(2)


def test_an_old_form_in_the_admin_gives_no_access_back(page, site, admin):
    page.goto(f"{site.url}{Account(admin, 'leaver').page}/change/")
    newer = new_tab(page, page.url)
    newer.get_by_label("Active").uncheck()
    newer.get_by_role("button", name="Save", exact=True).click()
    expect(newer.get_by_text("was changed successfully")).to_be_visible()
    page.get_by_label("First name").fill("Lea")
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.get_by_text("This was changed elsewhere after you opened it")).to_be_visible()
    newer.goto(page.url)
    expect(newer.get_by_label("Active")).not_to_be_checked()


def test_every_form_in_the_admin_refuses_to_save_over_a_newer_change(rf):
    request = rf.get("/admin/")
    request.user = User(is_superuser=True)
    editable = [own for own in admin_site._registry.values() if own.has_change_permission(request)]
    ours = [own for own in editable if own.opts.app_label != "axes"]
    assert {own.opts.model_name for own in ours} >= {"user", "group", "token"}
    assert [own for own in ours if not issubclass(own.form, FreshForm)] == []


def test_an_old_form_gives_a_group_no_permission_back(page, site):
    page.goto(f"{site.url}/admin/auth/group/add/")
    page.get_by_label("Name").fill("viewers")
    page.locator("#id_permissions_add_all").click()
    page.get_by_role("button", name="Save and continue editing").click()
    expect(page.get_by_text("was added successfully")).to_be_visible()
    newer = new_tab(page, page.url)
    newer.locator("#id_permissions_remove_all").click()
    newer.get_by_role("button", name="Save", exact=True).click()
    expect(newer.get_by_text("was changed successfully")).to_be_visible()
    page.get_by_label("Name").fill("watchers")
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.get_by_text("This was changed elsewhere after you opened it")).to_be_visible()


def test_unsharing_says_when_a_renamed_reader_is_left(page, owner, admin, new_model, shell):
    name = Account(admin, "maiden").name
    model = new_model("fc")
    owner.patch(f"models/{model}/", json={"name": "renamed reader", "readers": [name]})
    page.reload()
    page.get_by_role("button", name="Share renamed reader").click()
    expect(page.get_by_label("User names")).to_have_value(name)
    shell(f"User.objects.filter(username='{name}').update(username='married')")
    page.get_by_label("User names").fill("")
    page.get_by_role("dialog").get_by_role("button", name="Share").click()
    expect(page.get_by_role("alert")).to_contain_text("also shared with married")


def test_back_in_the_admin_refills_no_ended_right_and_moves_no_tick(page, site, admin):
    user = Account(admin, "returner")
    page.goto(f"{site.url}{user.page}/change/")
    page.get_by_label("Staff status").check()
    page.goto(f"{site.url}/admin/auth/user/")
    page.locator(f"input[name=_selected_action][value='{user.id}']").check()
    page.goto(f"{site.url}/admin/")
    user.set_rights()
    Account(admin, "newcomer")
    page.go_back(wait_until="networkidle")
    expect(page.locator("input[name=_selected_action]:checked")).to_have_count(0)
    page.go_back(wait_until="networkidle")
    for right in ("Active", "Staff status"):
        expect(page.get_by_label(right)).not_to_be_checked()


def test_an_old_form_keeps_newer_limits_and_may_be_sent_twice(page, site, admin):
    url = f"{site.url}{Account(admin, 'limited').page}/change/"
    limit = "allowance-0-queued_jobs"

    def opened():
        page.goto(url)
        return page.locator("#user_form").evaluate("(f) => Object.fromEntries(new FormData(f))")

    def is_saved(form, changes):
        answer = page.request.post(url, form={**form, **changes}).text()
        saved = "was changed successfully" in answer
        assert saved != ("changed elsewhere" in answer)
        return saved

    without = opened()
    for _ in range(2):
        assert is_saved(without, {limit: "3", "first_name": "Lim"})
    assert not is_saved(without, {limit: "9", "first_name": "Lim"})
    older = opened()
    assert is_saved(older, {limit: "1"})
    assert not is_saved(older, {"last_name": "Ited"})
    assert not is_saved(older, {"allowance-0-DELETE": "on"})
    current = opened()
    assert (current[limit], current["last_name"]) == ("1", "")
    for _ in range(2):
        assert is_saved(current, {"allowance-0-DELETE": "on"})
    assert not is_saved(current, {})
    assert opened()[limit] == ""


@pytest.mark.parametrize("way", ["alone", "from-the-list"])
def test_deleting_a_user_asks_again_once_they_have_made_more(page, site, admin, way):
    user = Account(admin, f"busy-{way}")
    script = Session(site, user.name).api_client()
    if way == "alone":
        page.goto(f"{site.url}{user.page}/delete/")
    else:
        page.goto(f"{site.url}/admin/auth/user/")
        act_on(page, "delete_selected", user.id)
    listed, confirm = page.locator("#deleted-objects"), page.get_by_role("button", name="Yes")
    expect(listed).to_contain_text("1 token")
    model = script.imported("fc")
    confirm.click()
    expect(page.get_by_text("More would be deleted than was shown")).to_be_visible()
    expect(listed).to_contain_text("1 model")
    assert script.post(f"models/{model}/readers/", json={"add": ["admin"]}).status_code == 200
    confirm.click()
    expect(listed).to_contain_text("1 model, of which 1 shared")
    confirm.click()
    expect(page.locator(".success")).to_contain_text("deleted")
    assert script.get("targets/").status_code == 401


def test_a_password_is_sent_once_while_its_answer_is_awaited(visitor, site, admin):
    visitor.goto(f"{site.url}/accounts/password/")
    sign_in(visitor, Account(admin, "impatient").name)
    visitor.locator("[name=old_password]").fill(PASSWORD)
    for field in ("new_password1", "new_password2"):
        visitor.locator(f"[name={field}]").fill("another long one 2")
    # An answer without content leaves the page as it is, as a slow one does.
    sent = []
    visitor.route("**/password/", lambda route: (sent.append(route), route.fulfill(status=204)))
    for _ in range(2):
        visitor.get_by_role("button", name="Change the password").click(force=True)
        visitor.wait_for_timeout(700)
    assert len(sent) == 1


def test_signing_in_again_says_that_the_refused_action_must_be_repeated(page, site):
    page.route("**/account/", lambda _: None)
    page.goto(f"{site.url}/targets/")
    page.get_by_label("Name", exact=True).fill("after signing in")
    expect(page.get_by_role("cell", name="auto", exact=True)).to_be_visible()
    page.context.clear_cookies()
    page.get_by_label("Name", exact=True).press("Enter")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.unroute("**/account/")
    sign_in(page.get_by_role("dialog"), "admin")
    expect(page.get_by_role("alert")).to_contain_text("your last action had no effect")
    expect(page.get_by_label("Name", exact=True)).to_have_value("after signing in")


def test_a_second_press_of_share_corrects_one_whose_answer_was_lost(
    page, owner, stranger, guest, new_model
):
    path = f"models/{new_model('fc')}/"
    owner.patch(path, json={"name": "shared twice"})
    page.reload()
    page.get_by_role("button", name="Share shared twice").click()
    page.route("**/readers/", lambda route: (route.fetch(), route.fulfill(status=408)), times=1)
    field = page.get_by_label("User names")
    field.fill("stranger")
    field.press("Enter")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_be_visible()
    field.fill(guest.name)
    field.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert owner.get(path).json()["readers"] == [guest.name]


def test_a_form_that_is_sent_after_signing_out_says_that_it_changed_nothing(page, site, guest):
    page.goto(f"{site.url}{guest.page}/change/")
    page.get_by_label("Active").uncheck()
    page.context.clear_cookies(name="stagecut_session")
    page.get_by_role("button", name="Save", exact=True).click()
    expect(heading(page, "Nothing was changed")).to_be_visible()
    expect(page.get_by_role("alert")).to_contain_text("You were signed out")
