"""Whatever fails, no job is lost, run twice at once or left running, and no process is orphaned."""

import shutil

import keras
import pytest

from tests.support.custom_layers import Unruly
from tests.support.production import PRODUCTION, make_site
from tests.support.site import is_alive, wait_for

pytestmark = pytest.mark.slow

QUICK = {"STALE_SECONDS": 8, "HEARTBEAT_SECONDS": 0.5, "HANG_SECONDS": 20}
TRAINING = {"data": "synthetic", "epochs": 100, "batch_size": 256}
only_in_production = pytest.mark.skipif(not PRODUCTION, reason="`make test-production` runs it")
only_on_sqlite = pytest.mark.skipif(PRODUCTION, reason="The database and broker play no part")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with make_site(tmp_path_factory.mktemp("faults"), workers=2, **QUICK) as running:
        yield running


@pytest.fixture(scope="module")
def client(site):
    return site.client("admin")


def upload(client, folder, *extra):
    steps = [keras.layers.Dense(8, name="cut"), *extra, keras.layers.Dense(2, "softmax")]
    keras.Sequential([keras.Input((4,)), *steps]).save(folder / "m.keras")
    return client.imported(folder / "m.keras")


@pytest.fixture(scope="module")
def model(client, tmp_path_factory):
    return upload(client, tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def undisturbed(client, model):
    return client.finished(client.start("train", model, TRAINING, cuts=["cut"]))["result"][
        "history"
    ]


@pytest.fixture
def training(site, client, model, undisturbed):
    """A job that has a checkpoint and goes on. It must end as if nothing had happened."""
    job_id = client.start("train", model, TRAINING, cuts=["cut"])
    next(event for event in client.events(job_id) if event.get("series") == "epoch")
    yield job_id
    wait_for(lambda: client.job(job_id)["finished_at"])
    assert client.finished(job_id)["result"]["history"] == undisturbed
    events = list(client.events(job_id))
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert sum(event["type"] == "finished" for event in events) == 1
    wait_for(lambda: not site.model_processes(), 30)


def attempts(client, job_id):
    return sum(event["type"] == "started" for event in client.events(job_id))


@pytest.mark.parametrize("victim", ["worker", "web server", "all at once"])
def test_after_a_kill_training_goes_on_from_its_checkpoint(site, client, training, victim):
    stages = site.model_processes()
    victims = {
        "worker": [site.worker()],
        "web server": site.web_processes(),
        "all at once": [*site.web_processes(), *site.descendants()],
    }[victim]
    for process in victims:
        process.kill()
    wait_for(lambda: not any(map(is_alive, victims)), 30)
    survives = PRODUCTION and victim == "web server"
    if not survives:
        wait_for(lambda: not any(map(is_alive, stages)), 30)
    site.heal()
    assert attempts(client, training) == (1 if survives else 2)
    assert survives or "Resuming" in str(client.job(training)["result"]["notes"])


def test_a_frozen_workers_stages_end_before_its_job_runs_again(site, client, model):
    job_id = client.start("train", model, {**TRAINING, "epochs": 100_000}, cuts=["cut"])
    seen = client.until(job_id, "metric")["seq"]
    worker, stages = site.worker(), site.model_processes()
    worker.suspend()
    wait_for(lambda: not any(map(is_alive, stages)), 30)
    worker.resume()
    later = client.events(job_id, seen)
    assert next(event for event in later if event["type"] == "started")["attempt"] == 2
    client.post(f"jobs/{job_id}/cancel/")
    client.finished(job_id, "cancelled")


def test_a_message_that_comes_twice_runs_nothing_twice(site, client, training):
    code = "from webapp.jobs import broker; [broker.wake('compute') for _ in range(5)]"
    site.run("manage", "shell", "-c", code)
    assert attempts(client, training) == 1


def test_jobs_run_while_the_broker_is_gone_and_after_it_is_back(site, client, training):
    if PRODUCTION:
        site.broker.kill()
        site.broker.wait()
    else:
        site.run("manage", "shell", "-c", "from webapp.jobs.broker import app; app.control.purge()")
    client.imported("sequential")
    site.heal()
    client.imported("sequential")
    assert attempts(client, training) == 1


@only_in_production
def test_a_database_restart_loses_no_job(site, client, training):
    site.restart_database()
    wait_for(lambda: client.get(f"jobs/{training}/").status_code == 200)


@only_on_sqlite
@pytest.mark.parametrize(
    ("greedy", "code", "words"),
    [
        (True, "out_of_memory", "Stage 2 grew by"),
        (False, "process_hung", "Stage 2 made no progress"),
    ],
)
def test_an_unruly_stage_is_ended_and_named(site, client, tmp_path, greedy, code, words):
    model = upload(client, tmp_path, Unruly(greedy))
    job_id = client.start("train", model, TRAINING, cuts=["cut"], targets=["tf,memory=1MB"])
    error = client.finished(job_id, "failed")["error"]
    assert (error["code"], error["detail"][: len(words)]) == (code, words)
    assert not list(filter(is_alive, site.model_processes()))


@only_on_sqlite
def test_a_suspended_stage_fails_the_job_which_can_resume(site, client, model):
    job_id = client.start("train", model, {**TRAINING, "epochs": 100_000}, cuts=["cut"])
    next(event for event in client.events(job_id) if event.get("series") == "epoch")
    min(site.model_processes(), key=lambda process: process.pid).suspend()
    failed = client.finished(job_id, "failed")
    assert "Stage 1 was suspended" in failed["error"]["detail"]
    assert failed["resumable"]


def test_a_full_disk_fails_a_job_or_an_upload_and_nothing_half_written_is_kept(small_disk):
    with make_site(small_disk, **QUICK) as site:
        client = site.client("admin")
        keras.Sequential([keras.Input((1500,)), keras.layers.Dense(1500)]).save(
            small_disk / "m.keras"
        )
        model, filler = client.imported(small_disk / "m.keras"), site.data / "filler"
        stored = set(site.data.glob("files/*/*"))
        filler.write_bytes(bytes(shutil.disk_usage(site.data).free - 6 * 1024**2))
        failed = client.finished(client.start("partition", model), "failed")
        assert (failed["error"]["code"], failed["artifacts"]) == ("disk_full", [])
        # The first fills the disk as it arrives, and the second as it is taken out of the body.
        for megabytes in (40, 4):
            refused = client.post("models/", files={"file": ("m.h5", bytes(megabytes * 1024**2))})
            assert (refused.status_code, refused.json()["code"]) == (507, "disk_full")
        assert set(site.data.glob("files/*/*")) == stored
        wait_for(lambda: not list(site.data.glob("tmp/*")), 10)
        filler.unlink()
        assert client.finished(client.create(f"jobs/{failed['id']}/rerun/")["id"])["artifacts"]
