"""A generate job, on a real server and worker, and the bundles that a worker keeps open."""

import threading

import psutil
import pytest
from django.utils import timezone

from partitioner.progress import Progress
from tests.support.inline import refusal
from tests.support.site import is_alive, wait_for
from tests.support.talking import CUT, expected, messages, partitioned, rendered
from webapp.jobs import lifecycle
from webapp.jobs.models import Artifact, Job, Worker
from worker import bundles
from worker.progress import JobProgress

LONG = {"max_tokens": 4096}


@pytest.fixture(scope="module")
def partition(site, owner, talker):
    with partitioned(site, owner, talker[0]) as job:
        yield job


@pytest.fixture
def ask(owner, partition, cancelling):
    cancelling(owner)
    return lambda **body: owner.create(f"jobs/{partition['id']}/generate/", **body)["id"]


def streamed(owner, job):
    return [event["text"] for event in owner.events(job) if event["type"] == "text"]


def test_a_follow_up_finds_its_model_loaded_and_its_cache(site, owner, talker, ask):
    job = ask(prompt="One", system="Be brief", max_tokens=30)
    first, process = owner.finished(job)["result"], site.model_processes()
    assert first["tokens"] == expected(talker[0], rendered("One", system="Be brief"), 30)[0]
    assert "".join(streamed(owner, job)) == first["text"]
    assert [stage["token_ms"] > 0 for stage in first["stages"]] == [True, True]

    job = ask(messages=messages("One", first["text"], "Two"), system="Be brief", max_tokens=5)
    second = owner.finished(job)["result"]
    prompt = rendered("One", first["text"], "Two", system="Be brief")
    assert second["tokens"] == expected(talker[0], prompt, 5)[0]
    assert second["reused_tokens"] >= first["prompt_tokens"] + 29
    assert site.model_processes() == process != []

    process[0].kill()
    wait_for(lambda: not psutil.pid_exists(process[0].pid))
    again = owner.finished(owner.create(f"jobs/{job}/rerun/")["id"])["result"]
    assert (again["tokens"], again["reused_tokens"]) == (second["tokens"], 0)


def test_two_replies_run_at_once_and_a_cancelled_one_keeps_its_text(site, owner, ask):
    long = ask(prompt="a", **LONG)
    owner.until(long, "text")
    owner.finished(ask(prompt="b", max_tokens=20))
    assert len(site.model_processes()) == 1
    owner.post(f"jobs/{long}/cancel/")
    result, pieces = owner.finished(long, "cancelled")["result"], streamed(owner, long)
    assert (result["finish_reason"], result["text"]) == ("cancelled", "".join(pieces))
    assert len(pieces) < len(result["tokens"])


def test_a_prompt_beyond_the_context_fails_with_both_lengths(owner, ask):
    error = owner.finished(ask(prompt="a" * 9000, raw=True), "failed")["error"]
    assert error["code"] == "invalid_prompt"
    assert "9,000 tokens, and the context holds 8,192" in error["detail"]


def test_nobody_else_sees_a_conversation_or_its_cache(site, owner, talker, partition, ask):
    stranger = site.client("listener")
    secret = {"prompt": "My secret is 1234", "max_tokens": 2}
    job, route = ask(**secret), f"jobs/{partition['id']}/generate/"
    owner.finished(job)
    assert stranger.post(route, json=secret).status_code == 404
    shared = owner.post(f"models/{partition['model']}/readers/", json={"add": ["listener"]})
    assert shared.status_code == 200
    assert stranger.post(route, json=secret).status_code == 403
    assert stranger.get(f"jobs/{job}/").status_code == 404
    with partitioned(site, stranger, talker[0]) as same:
        theirs = stranger.create(f"jobs/{same['id']}/generate/", **secret)["id"]
        assert stranger.finished(theirs)["result"]["reused_tokens"] == 0


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({}, "`prompt` or `messages` is needed"),
        ({"prompt": "a", "messages": messages("a")}, "one of the two"),
        ({"messages": []}, "a list of 1 to 1,000"),
        ({"messages": [{"role": [], "content": "a"}]}, "`role` (system, user, assistant)"),
        ({"prompt": "a" * 500_001}, "500,001 characters"),
        ({"prompt": "a", "max_tokens": 4097}, "4,096 or less"),
        ({"prompt": "a", "stop": ["a"] * 17}, "up to 16"),
        ({"prompt": "a", "temprature": 1}, "temperature"),
        ([], "JSON object"),
    ],
    ids=range(9),
)
def test_a_bad_request_starts_no_job(owner, partition, body, words):
    answer = owner.post(f"jobs/{partition['id']}/generate/", json=body)
    assert refusal(answer) == (400, "invalid_request")
    assert words in answer.json()["detail"]


def test_a_repeated_request_is_one_job_and_a_list_can_leave_replies_out(owner, partition):
    request = {"json": {"prompt": "a", "max_tokens": 1}, "headers": {"Idempotency-Key": "chat"}}
    route = f"jobs/{partition['id']}/generate/"
    (job,) = {owner.post(route, **request).json()["id"] for _ in range(2)}
    owner.finished(job)
    listed = owner.get("jobs/", params={"without": "generate"}).json()["results"]
    assert "generate" not in {each["kind"] for each in listed} != set()


@pytest.fixture
def inline(api, talker):
    """Gives a function that partitions the model in this process."""
    files = {path.name: path.read_bytes() for path in talker[0].iterdir()}
    model = api.imported(api.send(files))
    plan = api.post("plans/", model=model["id"], cuts=[CUT]).json()

    def split(**params):
        api.post("jobs/", kind="partition", plan=plan["id"], params=params)
        return api.work("compute")["id"]

    yield split
    bundles.close_idle()


def talk(api, partition):
    """The process that replied."""
    api.post(f"jobs/{partition}/generate/", prompt="a", max_tokens=1)
    assert api.work("chat")["error"] is None
    return psutil.Process(bundles._kept[partition].bundle.pid)


def test_a_bundle_closes_for_another_for_other_work_and_when_idle(
    api, inline, settings, monkeypatch
):
    first, second = inline(), inline()
    settings.OPEN_BUNDLES = 1
    process, other = talk(api, first), talk(api, second)
    assert not is_alive(process)

    bundles.give_way()
    bundles.close_unwanted()
    assert is_alive(other)
    with monkeypatch.context() as scarce:
        scarce.setattr(bundles, "headroom", lambda: type("Room", (), {"total": 2**20}))
        bundles.give_way()
    assert not is_alive(other)

    process, progress = talk(api, first), JobProgress(Job(), threading.Event())
    with progress.sharing_cores(), progress.exclusive_cores():
        assert not is_alive(process)

    process, settings.OPEN_BUNDLE_SECONDS = talk(api, first), 0
    bundles.close_unwanted()
    assert not is_alive(process)


def test_a_reply_belongs_to_its_partition_and_says_when_it_waits(api, inline, tmp_path):
    def ask(partition):
        route, key = f"/api/v1/jobs/{partition}/generate/", {"Idempotency-Key": "same"}
        body = {"prompt": "a", "max_tokens": 1}
        return api.client.post(route, body, "application/json", headers=key)

    first, second = inline(streams=1), inline()
    reply = ask(first).json()["id"]
    assert ask(second).json()["code"] == "key_reused"
    kept = [each for each in api.get(f"jobs/{first}/dependents/").json() if each["kind"] == "jobs"]
    assert [(each["effect"], each["ids"]) for each in kept] == [("kept", [reply])]

    zipped = Artifact.objects.get(job=first, name="bundle.zip")
    with bundles.using(zipped, tmp_path / "open", Progress()):
        assert api.work("chat")["error"] is None
    assert "as the partition has 1 stream" in api.get(f"jobs/{reply}/events/").text


def test_a_follow_up_waits_a_moment_for_the_worker_that_has_its_bundle(api, inline, settings):
    partition, settings.HEARTBEAT_SECONDS = inline(), 3600
    talk(api, partition)
    Worker.objects.create(name="w", cores=1, heartbeat_at=timezone.now())
    for _ in range(2):
        api.post(f"jobs/{partition}/generate/", prompt="a")
    assert lifecycle.claim("chat", "another") is None
    assert lifecycle.claim("chat", "w")
    settings.HEARTBEAT_SECONDS = 0
    assert lifecycle.claim("chat", "another")

    Job.objects.filter(pk=partition).update(result={"model": {"name": "net"}})
    assert refusal(api.post(f"jobs/{partition}/generate/", prompt="a")) == (400, "cannot_generate")
