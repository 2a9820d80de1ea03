"""`stagecut up` and its worker, as real processes."""

import psutil
import pytest

from tests.support.site import Site, is_alive, stagecut, wait_for


def test_a_killed_worker_is_replaced_and_ctrl_c_then_stops_everything(tmp_path):
    with Site(tmp_path, STALE_SECONDS=5, HEARTBEAT_SECONDS=0.5) as site:
        client = site.client("admin")
        job_id = client.start(
            "benchmark", client.imported("fc"), {"seconds": 300, "baselines": "unsplit"}
        )
        first = client.until(job_id, "metric")
        orphans = site.descendants()
        site.worker().kill()
        wait_for(lambda: not any(map(is_alive, orphans)), 30)
        later = client.events(job_id, after=first["seq"])
        assert next(event for event in later if event["type"] == "started")["attempt"] == 2
        assert any(event["type"] == "metric" for event in later)
        family = site.descendants()
        listening = psutil.Process(site.process.pid).net_connections()
        assert {c.laddr.ip for c in listening if c.status == "LISTEN"} == {"127.0.0.1"}
    assert site.process.returncode == 0
    assert "Traceback" not in site.log.read_text()
    wait_for(lambda: not any(map(is_alive, family)), 30)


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
