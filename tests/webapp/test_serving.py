"""`stagecut up` and its worker, as real processes."""

import json
import sqlite3

import psutil
import pytest

from tests.support.site import Site, is_alive, stagecut, wait_for


@pytest.mark.slow
def test_ctrl_c_stops_everything_and_only_loopback_is_served(tmp_path):
    with Site(tmp_path, LOG_FORMAT="json", LOG_LEVEL="info") as site:
        client = site.client("admin")
        params = {"seconds": 300, "baselines": "unsplit"}
        client.until(client.start("benchmark", client.imported("fc"), params), "metric")
        site.run("worker", "--check")
        family = site.descendants()
        listening = psutil.Process(site.process.pid).net_connections()
        assert {c.laddr.ip for c in listening if c.status == "LISTEN"} == {"127.0.0.1"}
    assert site.process.returncode == 0
    assert "Traceback" not in site.log.read_text()
    wait_for(lambda: not any(map(is_alive, family)), 30)
    assert stagecut("worker", "--check", "--data-dir", site.data).returncode == 1
    records = [json.loads(line) for line in site.log.read_text().splitlines() if line[:1] == "{"]
    assert [(r["job"], r["state"]) for r in records if "state" in r] == [
        (1, "succeeded"),
        (2, "queued"),
    ]


def test_production_settings_pass_djangos_deployment_check(tmp_path):
    output = Site(tmp_path, HTTPS=1).run("manage", "check", "--deploy", "--fail-level", "WARNING")
    assert "no issues" in output


@pytest.mark.slow
def test_a_database_of_a_later_version_is_left_alone(tmp_path):
    Site(tmp_path).run("token", "ada", "--create-user")
    with sqlite3.connect(tmp_path / "data/db.sqlite3") as database:
        database.execute("INSERT INTO django_migrations VALUES (999, 'jobs', '9999_later', 0)")
    assert "a later Stagecut" in stagecut("up", "--port", 0, "--data-dir", tmp_path / "data").stderr


@pytest.mark.parametrize("clash", ["port", "folder", "file"])
def test_a_clash_gets_one_clear_message(site, tmp_path, clash):
    (tmp_path / "file").touch()
    port, folder, advice = {
        "port": (site.port, tmp_path, "--port"),
        "folder": (0, site.folder / "data", "already running"),
        "file": (0, tmp_path / "file/data", "cannot be written"),
    }[clash]
    result = stagecut("up", "--port", port, "--data-dir", folder, timeout=120)
    assert result.returncode == 2
    assert advice in result.stderr
    assert result.stderr.count("\n") == 1
