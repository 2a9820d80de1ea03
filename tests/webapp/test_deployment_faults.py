"""A deployment comes back by itself, and a request ends with its answer or a clear error."""

import contextlib
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from tests.clients import run_client
from tests.released.test_released import kept, upgraded  # noqa: F401  (fixtures)
from tests.support.deployed import (
    all_gone,
    assert_right,
    chain_partition,
    deployed,
    events,
    fronts,
    frozen_worker,
    in_state,
    infer,
    root_of,
    stages_of,
    talker_partition,
)
from tests.support.production import make_site
from tests.support.served import outputs_of, request_of
from tests.support.site import wait_for
from tests.support.talking import expected, messages, rendered

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Its fronts speak TLS, as they do for web servers on other computers."""
    settings = {"STALE_SECONDS": 10, "HEARTBEAT_SECONDS": 0.5, "WORKER_ADDRESS": "127.0.0.1"}
    with make_site(tmp_path_factory.mktemp("faults"), **settings) as running:
        yield running
    assert not list(running.data.glob("tmp/deployment-*"))


@pytest.fixture(scope="module")
def owner(site):
    return site.client("admin")


@pytest.fixture(scope="module")
def chain(owner, tmp_path_factory):
    return chain_partition(owner, tmp_path_factory.mktemp("chain"))


@pytest.fixture
def root(site, owner):
    with root_of(owner) as client:
        yield client
    wait_for(lambda: not fronts(site))


def only_front(site):
    (front,) = fronts(site).values()
    return front


@contextlib.contextmanager
def asking(root, source):
    """Four clients ask all the while. Gives a function that waits until they get answers."""
    done, numbers, answered = threading.Event(), itertools.count(), []

    def ask():
        while not done.wait(0.2):
            number = next(numbers) % 100
            assert_right(infer(root, "chain", number), source, number)
            answered.append(number)

    def go_on():
        wanted = len(answered) + 8
        wait_for(lambda: len(answered) >= wanted or any(each.done() for each in clients))

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(ask) for _ in range(4)]
        try:
            go_on()
            yield go_on
        finally:
            done.set()
    for client in clients:
        client.result()


def test_no_request_fails_whatever_is_killed_and_it_comes_back_with_the_server(
    site, owner, chain, root
):
    with deployed(owner, chain[1], "chain") as pk:
        with asking(root, chain[0]) as go_on:
            stages_of(only_front(site))[1].kill()
            go_on()
            for harm in (
                psutil.Process.kill,
                psutil.Process.suspend,
                lambda _: site.worker().kill(),
            ):
                front = only_front(site)
                old = [front, *front.children(recursive=True)]
                harm(front)
                wait_for(lambda old=old: all_gone(old))
                site.heal()
                go_on()
                assert in_state(owner, pk)["error"] is None
        assert len(list(site.data.glob("tmp/deployment-*"))) == 1

        everything = {*site.web_processes(), *site.descendants()}
        for process in everything:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        wait_for(lambda: all_gone(everything))
        site.heal()
        assert_right(infer(root, "chain"), chain[0])


def test_another_worker_takes_over_from_a_frozen_one(site, owner, chain, root):
    with deployed(owner, chain[1], "chain") as pk, contextlib.ExitStack() as stack:
        front = only_front(site)
        second = stack.enter_context(site.spawn("worker"))
        stack.callback(second.terminate)
        wait_for(lambda: owner.get("workers/").json()["count"] == 2)
        with asking(root, chain[0]) as go_on:
            with frozen_worker(site):
                wait_for(lambda: all_gone([front]))
                go_on()
            wait_for(lambda: owner.get("workers/").json()["count"] == 2)
            go_on()
            assert (in_state(owner, pk)["error"], fronts(site)) == (None, {})
            # One that is shut down hands it on.
            second.terminate()
            second.wait()
            go_on()


def test_a_stream_whose_front_is_killed_ends_with_an_error(site, owner, talker, root):
    with deployed(owner, talker_partition(owner, talker[0]), "tiny"):
        next(reply := events(root, "tiny", "two", 8000))
        only_front(site).kill()
        assert "ended while it answered" in [*reply][-1]["error"]["message"]


def test_a_damaged_bundle_fails_with_its_cause_and_starts_once_mended(site, owner, chain, root):
    (zipped,) = (a for a in owner.job(chain[1])["artifacts"] if a["name"] == "bundle.zip")
    (stored,) = site.data.glob(f"files/*/{zipped['sha256']}")
    aside = stored.rename(site.folder / "aside")
    pk = owner.create("deployments/", job=chain[1], name="chain")["id"]
    assert "has failed. The bundle.zip is missing" in infer(root, "chain").json()["error"]
    assert in_state(owner, pk, "failed")["error"]["code"] == "file_gone"
    aside.rename(stored)
    owner.post(f"deployments/{pk}/start/")
    assert_right(infer(root, "chain"), chain[0])
    owner.delete(f"jobs/{chain[1]}/")


def test_a_partition_of_each_release_is_deployed(kept, upgraded):  # noqa: F811
    owner, answers = upgraded[0], np.load(kept / "answers.npz")
    # The earliest is the small model's, which the answers are from.
    partitions = owner.get("jobs/", params={"kind": "partition"}).json()["results"]
    with deployed(owner, min(job["id"] for job in partitions), "old"), root_of(owner) as root:
        found = outputs_of(root.post("/v2/models/old/infer", json=request_of(x=answers["x"])))
    np.testing.assert_allclose(found["head"], answers["y"], atol=1e-6)


def test_over_two_machines_it_names_one_that_drops_out_and_goes_on_with_it(lab, talker):
    targets = [f"onnxruntime,machine={name}" for name in ("big", "small")]
    job = talker_partition(lab.owner, talker[0], targets=targets)

    def assert_talks():
        (text,) = run_client(
            """
            import openai
            chat = openai.OpenAI(base_url=url + "/v1", api_key=token, max_retries=0).chat
            chunks = chat.completions.create(model="far", messages=said, max_tokens=20, stream=True)
            tell("".join(chunk.choices[0].delta.content or "" for chunk in chunks))
            """,
            url=lab.site.url,
            token=lab.owner.authorization["Authorization"].split()[1],
            said=messages("hi"),
        )
        assert text == expected(talker[0], rendered("hi"), 20)[1]

    def servers(name):
        return [process for process in lab.processes(name) if "--serve=" in str(process.cmdline())]

    def cause():
        time.sleep(0.3)
        found = lab.owner.get(f"deployments/{pk}/").json()
        return (found["error"] or {}).get("code") == "machine_offline" and found

    with deployed(lab.owner, job, "far") as pk, root_of(lab.owner) as root:
        assert_talks()
        kept = servers("big")
        try:
            lab.kill("small")
            away = wait_for(cause)
            assert (away["state"], "'small'" in away["error"]["detail"]) == ("starting", True)
            assert "'small'" in root.get("/v2/models/far/ready").json()["error"]
        finally:
            lab.rejoin("small")
        assert in_state(lab.owner, pk)["error"] is None
        assert_talks()
        assert servers("big") == kept
        running = [*kept, *servers("small")]
        assert len(running) == 2
    wait_for(lambda: all_gone(running))
