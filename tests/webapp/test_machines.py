"""Machines as rows, and what they measure of themselves. Nothing here starts Ray."""

import ast
import re
import time
from datetime import timedelta

import pytest
from django.utils import timezone
from starlette.exceptions import HTTPException

from partitioner.errors import StagecutError
from partitioner.plan import joined
from webapp.accounts.models import Token, digest_of
from webapp.jobs import abilities
from webapp.machines import addresses, roster
from webapp.machines.models import Listener, Machine
from worker.machines import reports, script
from worker.machines.joining import facts

OWN = "192.0.2.7"


@pytest.fixture
def admin(api, monkeypatch, settings):
    monkeypatch.setenv("STAGECUT_DATA_DIR", str(settings.DATA_DIR))
    monkeypatch.delenv(addresses.SETTING, raising=False)
    monkeypatch.setattr(addresses, "own_ips", lambda: [OWN])
    api.user.is_superuser = api.user.is_staff = True
    api.user.save()
    return api


@pytest.fixture
def added(admin):
    admin.post("machines/listening/", address=OWN)
    return admin.post("machines/", name="attic").json()


def secret_in(line):
    return re.search(r"STAGECUT_JOIN=\S+/(\S+) ", line)[1]


def refusal(response):
    return response.status_code, response.json()["code"]


def test_a_line_is_shown_once_and_only_its_hash_is_kept(admin, added, settings):
    secret = secret_in(added["join"])
    assert f"={OWN}:7340/" in added["join"]
    assert "\n" not in added["join"]
    shown = admin.get(f"machines/{added['id']}/").json()
    assert shown == {key: value for key, value in added.items() if key != "join"}
    assert (shown["state"], shown["cores"], shown["link"]) == ("waiting", None, None)
    assert secret not in str(list(Machine.objects.values()))
    assert (settings.DATA_DIR / "machines/gate.pem").stat().st_mode & 0o077 == 0

    renewed = secret_in(admin.post(f"machines/{added['id']}/renew/").json()["join"])
    assert Machine.objects.get().digest == digest_of(renewed) != digest_of(secret)
    assert refusal(admin.post(f"machines/{added['id']}/measure/")) == (409, "wrong_state")
    assert refusal(admin.post("machines/", name="Attic")) == (409, "name_taken")
    for name in ("a b", "a/b", "-a", "é", "a" * 64, "$(id)"):
        assert refusal(admin.post("machines/", name=name)) == (400, "invalid_name")


def test_all_may_read_and_only_administrators_write(admin, added):
    path = f"machines/{added['id']}/"
    headers = {"Authorization": f"Bearer {Token.issue(admin.user, read_only=True)[1]}"}
    assert refusal(admin.client.delete(f"/api/v1/{path}", headers=headers)) == (403, "read_only")
    page = admin.client.get(f"/admin/machines/machine/{added['id']}/change/").content.decode()
    assert "attic" in page
    assert Machine.objects.get().digest not in page

    admin.user.is_superuser = False
    admin.user.save()
    assert [machine["name"] for machine in admin.get("machines/").json()["results"]] == ["attic"]
    listening = admin.get("machines/listening/").json()
    assert (listening["may_manage"], listening["suggestions"]) == (False, [])
    tried = [admin.post(route) for route in ("machines/", "machines/listening/", f"{path}renew/")]
    tried += [admin.post(f"{path}measure/"), admin.delete(path)]
    assert set(map(refusal, tried)) == {(403, "administrators_only")}
    admin.client.logout()
    assert admin.get("machines/").status_code == 401


def test_adding_takes_an_address_and_the_extra(admin, monkeypatch):
    refused = admin.post("machines/", name="attic").json()
    assert refused["code"] == "no_machines_address"
    assert f"--machines-address {OWN}" in refused["detail"]
    admin.post("machines/listening/", address=OWN)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert "stagecut[cluster]" in admin.post("machines/", name="attic").json()["detail"]
    assert not Machine.objects.exists()


@pytest.mark.parametrize(
    "text",
    ["0.0.0.0", "127.0.0.1", "localhost:9000", "::1", "10.1", "a;b", "http://a", "a:80", "a:65535"],
)
def test_an_address_that_no_machine_could_use_is_refused(admin, text):
    assert refusal(admin.post("machines/listening/", address=text)) == (400, "invalid_address")


def test_a_workers_setting_holds_for_as_long_as_it_runs(admin, added, monkeypatch):
    with monkeypatch.context() as worker:
        worker.setenv(addresses.SETTING, f"{OWN}:9000")
        addresses.announce_settings()
    assert f"={OWN}:9000/" in admin.post("machines/", name="cellar").json()["join"]
    assert refusal(admin.post("machines/listening/", address=None)) == (409, "wrong_state")
    Listener.change(fixed_at=timezone.now() - timedelta(minutes=5))
    assert admin.get("machines/listening/").json()["address"] == f"{OWN}:7340"
    assert admin.post("machines/listening/", address=None).json()["address"] is None


def test_only_workers_beside_the_head_take_work_on_machines(admin):
    plan = {"stages": [{"target": "tf"}, {"target": "litert", "custom": {"machine_name": "a"}}]}
    assert abilities.needed("benchmark", plan, {}) == ["machines", "tf"]
    assert abilities.needed("partition", plan, {}) == ["litert", "tf"]
    unsettled = {"stages": [{**plan["stages"][1], "target": "auto"}]}
    assert abilities.needed("partition", unsettled, {}) == ["auto", "machines"]
    assert "machines" in abilities.needed("profile", plan, {"machines": ["a"]})
    assert "machines" in abilities.needed("profile", plan, {"targets": plan["stages"]})
    for params, needs in ({}, []), ({"profile": True}, ["machines"]):
        assert abilities.needed("autosplit", plan, {"machines": ["a"], **params}) == needs
    offers = []
    for address in (None, "192.0.2.8", OWN):
        admin.post("machines/listening/", address=address)
        offers.append("machines" in abilities.offered())
    assert offers == [False, False, True]


def test_an_old_python_can_read_enough_of_the_script_to_name_the_right_one():
    assert ast.parse(script.for_machine("attic"), feature_version=(3, 5)).body


def test_one_computer_holds_a_line_until_it_leaves_or_falls_silent(added):
    digest = digest_of(secret_in(added["join"]))

    def report(holder, **more):
        return reports.record(digest, "192.0.2.9", reports.Report(holder=holder, **more))

    assert report("a", runtimes=["litert", "<b>"], problem="x\0" * 5000).runtimes == ["litert"]
    with pytest.raises(HTTPException, match=r"runs already, on 192\.0\.2\.9"):
        report("b")
    report("a", is_leaving=True)
    report("b")
    Machine.objects.update(last_seen_at=timezone.now() - timedelta(seconds=11))
    assert report("a").holder.endswith("a")


def test_nothing_stays_online_once_the_worker_is_gone(admin, added, monkeypatch):
    now = timezone.now()
    Machine.objects.update(is_member=True, last_seen_at=now, joined_at=now)
    roster.publish()
    assert joined.require_online("attic").name == "attic"
    later = time.time() + 11
    monkeypatch.setattr(time, "time", lambda: later)
    monkeypatch.setattr(timezone, "now", lambda: now + timedelta(seconds=11))
    assert admin.get(f"machines/{added['id']}/").json()["state"] == "offline"
    with pytest.raises(StagecutError, match="'attic' is offline"):
        joined.require_online("attic")


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/a/b",
            {"a/memory.max": "900000000", "a/b/memory.max": "max", "a/b/cpu.max": "50000 100000"},
        ),
        (
            "4:memory:/docker/c\n3:cpu,cpuacct:/docker/c",
            {
                "memory/memory.limit_in_bytes": "900000000",
                "cpu,cpuacct/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_control_groups_limit_memory_and_cores(tmp_path, membership, files):
    assert facts.memory_limit(None, tmp_path, membership) is None
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    limits = [facts.memory_limit(given, tmp_path, membership) for given in (None, 10**8, 10**9)]
    assert limits == [9 * 10**8, 10**8, 9 * 10**8]
    assert facts.cores(tmp_path, membership) == 1
