"""Access ends when its grounds do. `make test-production` runs this on two web processes."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.support.accounts import RIGHTS, Account, Session, endless_job, set_rights
from tests.support.site import PASSWORD, is_alive, wait_for


@pytest.fixture(scope="module")
def admin(site):
    return Session(site, "admin")


def close_code(socket):
    deadline = time.monotonic() + 30
    with pytest.raises(ConnectionClosed) as closed:  # noqa: PT012
        while time.monotonic() < deadline:
            socket.recv(timeout=30)
    return closed.value.rcvd.code


def test_a_socket_closes_when_its_access_ends_and_a_deleted_user_leaves_nothing(site, admin):
    author, reader = Account(admin, "author"), Account(admin, "reader")
    writer = Session(site, author.name).api_client()
    model = writer.imported("fc")
    rows = "".join(f"{n},{author.id}\n" for n in range(1000, 1020))
    before = set(site.data.glob("files/*/*"))
    writer.create("datasets/", files={"file": ("own.csv", f"{author.name},y\n{rows}".encode())})
    own_files = set(site.data.glob("files/*/*")) - before
    stopped = endless_job(writer, model)
    checkpoints = site.data / f"checkpoints/job-{stopped}"
    wait_for(checkpoints.exists)
    writer.post(f"jobs/{stopped}/cancel/")
    job = endless_job(writer, model)
    stack = ExitStack()

    def watch(headers):
        url = writer.socket_url.format(job, 0)
        socket = stack.enter_context(
            connect(url, additional_headers=headers, proxy=None, max_queue=None)
        )
        assert json.loads(socket.recv())["seq"] == 1
        return socket

    def watch_as(session):
        return watch({"Cookie": f"stagecut_session={session.cookies['stagecut_session']}"})

    def watch_with_token(**fields):
        token = writer.create("tokens/", name="watcher", **fields)
        return token["id"], watch({"Authorization": f"Bearer {token['secret']}"})

    def share(*names):
        writer.patch(f"models/{model}/", json={"readers": names}).raise_for_status()

    with stack:
        stack.callback(writer.post, f"jobs/{job}/cancel/")
        share(reader.name, "admin")
        bystander, session = watch_as(Session(site, "admin")), Session(site, reader.name)
        script = session.api_client()

        token, expiring = watch_with_token(expires_at=str(datetime.now(UTC) + timedelta(days=1)))
        site.shell(f"Token.objects.filter(pk={token}).update(expires_at='{datetime.now(UTC)}')")
        token, revoked = watch_with_token()
        writer.delete(f"tokens/{token}/")
        # Enough of them to reach each web process.
        unshared = [watch_as(session) for _ in range(8)] + [watch(script.authorization)]
        share("admin")
        assert {close_code(socket) for socket in unshared} == {4403}
        assert [close_code(revoked), close_code(expiring)] == [4401, 4401]

        share(reader.name, "admin")
        leaving = Session(site, reader.name)
        signed_out = watch_as(leaving)
        leaving.submit("/accounts/logout/")
        assert close_code(signed_out) == 4401

        old_password, by_token = watch_as(session), watch(script.authorization)
        admin.submit(f"{reader.page}/password/", password1=PASSWORD, password2=PASSWORD)
        assert close_code(old_password) == 4401
        assert by_token.ping().wait(30)

        deactivated = [by_token, watch_as(Session(site, reader.name))]
        reader.set_rights()
        assert [close_code(socket) for socket in deactivated] == [4401, 4401]

        assert bystander.ping().wait(30)
        summary = admin.get(f"{author.page}/delete/").text
        assert "1 model, of which 1 shared" in summary
        assert "1 queued or running will be stopped" in summary
        assert "Event" not in summary
        processes, deleted = site.model_processes(), watch(writer.authorization)
        assert own_files
        assert processes
        assert "deleted successfully" in admin.submit(f"{author.page}/delete/", post="yes").text
        assert [close_code(deleted), close_code(bystander)] == [4401, 4404]
    wait_for(lambda: not any(map(is_alive, processes)))
    left = (*own_files, checkpoints, site.data / f"tmp/job-{job}")
    wait_for(lambda: not any(path.exists() for path in left), 30)


def test_a_session_does_not_come_back_with_its_account(site, admin):
    user = Account(admin, "paused")
    session = Session(site, user.name)
    user.set_rights()
    user.set_rights(is_active="on")
    assert session.get("/api/v1/account/").status_code == 401
    assert Session(site, user.name).get("/api/v1/account/").status_code == 200


def test_readers_are_added_and_removed_one_by_one(admin, owner, stranger):
    model, gone = owner.imported("fc"), Account(admin, "gone")
    path = f"models/{model}/readers/"
    assert stranger.post(path, json={"add": ["stranger"]}).status_code == 404
    assert owner.post(path, json={"add": [gone.name]}).json() == {"readers": [gone.name]}
    gone.set_rights()
    both = owner.patch(f"models/{model}/", json={"readers": [gone.name, "stranger"]})
    assert set(both.json()["readers"]) == {gone.name, "stranger"}
    assert stranger.post(path, json={"remove": [gone.name]}).status_code == 403
    removed = owner.post(path, json={"remove": [gone.name, "nobody"]})
    assert removed.json() == {"readers": ["stranger"]}
    for body, cause in (
        ({"add": [gone.name], "remove": ["stranger"]}, "is deactivated"),
        ({"add": ["nobody"]}, "no user 'nobody'"),
        ({"add": ["a\0b"]}, "NUL character"),
        ({"add": ["stranger"], "remove": ["stranger"]}, "Choose one"),
        ({"readers": []}, "Unknown"),
    ):
        assert cause in owner.post(path, json=body).json()["detail"]
    assert owner.get(f"models/{model}/").json()["readers"] == ["stranger"]
    owner.delete(f"models/{model}/")


@pytest.fixture
def rights_restored(site):
    """Every later test needs the shared administrator, however this one ends."""
    try:
        yield
    finally:
        site.shell(f"User.objects.filter(pk=1).update(**{dict.fromkeys(RIGHTS, True)})")


@pytest.mark.usefixtures("rights_restored")
def test_the_last_administrator_stays(site, admin):
    def delete_selected(*ids):
        fields = {"action": "delete_selected", "_selected_action": ids, "post": "yes"}
        return admin.submit("/admin/auth/user/", **fields)

    for missing in RIGHTS:
        rest = {right: "on" for right in RIGHTS if right != missing}
        assert "is the last administrator" in set_rights(admin, 1, "admin", **rest).text
    no_password = {"usable_password": "false", "unset-password": "yes"}
    assert "last administrator" in admin.submit("/admin/auth/user/1/password/", **no_password).text
    assert "no administrator" in admin.submit("/admin/auth/user/1/delete/", post="yes").text
    assert "no administrator" in delete_selected(1).text

    second = Account(admin, "second")
    second.set_rights(**RIGHTS)
    assert "no administrator" in delete_selected(1, second.id).text

    # Each gives up their own rights at the same moment, and one of them is refused.
    both = [(admin, 1, "admin"), (Session(site, second.name), second.id, second.name)]
    for _ in range(5):
        with ThreadPoolExecutor(2) as pool:
            answers = pool.map(lambda own: set_rights(*own, is_active="on").text, both)
            (last,) = (own for own, text in zip(both, answers, strict=True) if "the last" in text)
        for _, *user in both:
            set_rights(last[0], *user, **RIGHTS)
    assert "Successfully deleted 1 user" in delete_selected(second.id).text


def test_an_outdated_or_foreign_form_changes_nothing_and_says_so(site):
    session = Session(site, "admin")
    stale = session.post("/accounts/logout/", data={"csrfmiddlewaretoken": "a" * 32})
    assert (stale.status_code, "still signed in as admin" in stale.text) == (403, True)
    token = {"csrfmiddlewaretoken": session.cookies["stagecut_csrf"]}
    foreign = session.post("/admin/logout/", data=token, headers={"Origin": "http://127.0.0.1:1"})
    assert "did not come from this site" in foreign.text
    for path in ("/accounts/login/", "/admin/login/", "/accounts/password/", "/accounts/setup/x/"):
        assert "Open the page again" in session.post(path).text
    assert session.post("/api/v1/tokens/", json={"name": "forged"}).status_code == 403
    assert session.get("/api/v1/account/").status_code == 200
    session.cookies.clear()
    assert session.post("/accounts/logout/").url.path == "/accounts/login/"
