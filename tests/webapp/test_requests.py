"""Requests as clients send and read them: in chunks, slowly, and with text that is none."""

import contextlib
import http.client
import json
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest

from tests.support.production import PRODUCTION
from tests.support.site import PASSWORD, wait_for

JSON = {"Content-Type": "application/json"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
MULTIPART = {"Content-Type": "multipart/form-data; boundary=edge"}


@pytest.fixture(scope="module")
def job(owner):
    return owner.finished(owner.start("partition", owner.imported("fc"), cuts=["flatten"]))


@pytest.fixture
def browser(site):
    with httpx.Client(base_url=site.url, trust_env=False, timeout=60) as opened:
        yield opened


def in_chunks(body, size=7):
    return (body[start : start + size] for start in range(0, len(body), size))


def multipart(disposition, content):
    head = f"--edge\r\nContent-Disposition: form-data; {disposition}\r\n\r\n"
    return head.encode() + content + b"\r\n--edge--\r\n"


def sign_in(browser):
    csrf = browser.get("/accounts/login/").cookies["stagecut_csrf"]
    form = f"username=admin&password={PASSWORD}&csrfmiddlewaretoken={csrf}".encode()
    answer = browser.post("/accounts/login/", content=in_chunks(form), headers=FORM)
    assert answer.status_code == 302


def test_a_body_may_come_in_chunks_within_the_limits(site, owner, job, browser):
    path = f"models/{job['model']}/"
    for name, headers, body in [
        ("json", JSON, b'{"name": "json"}'),
        ("form", FORM, b"name=form"),
        ("parts", MULTIPART, multipart('name="name"', b"parts")),
    ]:
        answer = owner.patch(path, content=in_chunks(body), headers=headers)
        assert answer.request.headers["Transfer-Encoding"] == "chunked"
        assert (answer.status_code, owner.get(path).json()["name"]) == (200, name)
    sign_in(browser)

    long = json.dumps({"name": "x" * 33 * 1024**2}).encode()
    refused = owner.patch(path, content=in_chunks(long, 1024**2), headers=JSON)
    assert (refused.status_code, refused.json()["code"]) == (400, "limit_exceeded")
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", site.port)) as connection:
        connection.request("POST", "/api/v1/models/", headers={"Content-Length": str(65 * 1024**3)})
        huge = connection.getresponse()
        assert (huge.status, json.load(huge)["code"]) == (413, "limit_exceeded")


def test_chunks_are_counted_against_the_limit_of_an_upload(site):
    """In a process of its own, whose limit is small enough to reach."""
    script = """
import asyncio, httpx
from webapp.asgi import application
from django.conf import settings

async def post(chunks):
    async def body():
        for _ in range(chunks):
            yield bytes(100)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(application)) as client:
        print((await client.post("http://localhost/api/v1/none/", content=body())).json()["code"])

settings.MAX_REQUEST_BYTES = 1000
asyncio.run(post(10))
asyncio.run(post(11))
"""
    said = subprocess.check_output([sys.executable, "-c", script], env=site.environment, text=True)
    assert said.split() == ["not_found", "limit_exceeded"]


def spooled_files(site):
    """The large files without a name that web processes hold open."""
    found = []
    for process in site.web_processes():
        for link in Path(f"/proc/{process.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                status = link.stat()
                if not status.st_nlink and status.st_size > 1024**2:
                    found.append(link.readlink())
    return found


def test_an_upload_spools_in_the_data_folder(site, owner, tmp_path):
    np.savez(tmp_path / "data.npz", x=np.ones((1024, 1024), "float32"), y=np.arange(1024) % 2)
    content = (tmp_path / "data.npz").read_bytes()
    body = multipart('name="file"; filename="spooled.npz"', content)
    midway = []

    def with_a_pause():
        yield body[:-100]
        midway.extend(wait_for(lambda: spooled_files(site), 30))
        yield body[-100:]

    answer = owner.post("datasets/", content=with_a_pause(), headers=MULTIPART)
    assert [path.parent for path in midway] == [site.data / "tmp"]
    assert (answer.status_code, answer.json()["size"]) == (201, len(content))
    wait_for(lambda: not spooled_files(site), 30)
    assert owner.delete(f"datasets/{answer.json()['id']}/").status_code == 204


@pytest.mark.skipif(not PRODUCTION, reason="Only PostgreSQL has a pool of connections.")
def test_slow_downloads_leave_the_database_to_others(site, owner, job, browser):
    """Each download is larger than the sockets' buffers, and none is read."""
    done = owner.finished(owner.start("partition", job["model"]))
    artifact = site.shell(
        f"""
import os
from django.core.files.base import ContentFile
from webapp import storage
digest = storage.store(ContentFile(os.urandom(20_000_000)))
Job.objects.filter(pk={done["id"]}).update(result={{"long": "x" * 8_000_000}})
print(Artifact.objects.create(job_id={done["id"]}, name="big", sha256=digest, size=1).pk)
""",
    )
    sign_in(browser)
    cookie = {"Cookie": f"stagecut_session={browser.cookies['stagecut_session']}"}
    paths = [
        f"/api/v1/jobs/{done['id']}/artifacts/big/",
        f"/api/v1/jobs/{done['id']}/",
        f"/admin/jobs/job/artifact/{artifact}/",
        "/static/plotly/plotly.min.js",
    ]
    with contextlib.ExitStack() as stack:
        answers = []
        # More than the pools of two web processes hold, even without the static file.
        for path in paths * 12:
            slow = http.client.HTTPConnection("127.0.0.1", site.port, timeout=60)
            stack.callback(slow.close)
            slow.connect()
            slow.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
            slow.request("GET", path, headers=cookie)
            answers.append(stack.enter_context(slow.getresponse()))
            assert answers[-1].status == 200
        assert owner.get("models/").status_code == 200
        assert len(answers[0].read()) == 20_000_000
    assert owner.delete(f"jobs/{done['id']}/").status_code == 204


@pytest.mark.parametrize(("bad", "encoded"), [("\ud800", "%ED%A0%80"), ("\0", "%00")])
def test_text_that_cannot_be_stored_is_refused_wherever_it_is(owner, job, browser, bad, encoded):
    stages = owner.get(f"plans/{job['plan']}/").json()["stages"]
    stages[1]["custom"] = {"name": f"a{bad}"}
    model = f"models/{job['model']}/"

    def post(path, **body):
        return owner.post(path, content=json.dumps(body), headers=JSON)

    refused = [
        ("stages.custom.name", post("plans/", model=job["model"], stages=stages)),
        ("kind", post("jobs/", kind=bad, plan=job["plan"])),
        ("target", post("targets/", name="t", target=bad)),
        ("params.a\ufffd", post("jobs/", kind="profile", params={f"a{bad}": 1})),
        ("name", owner.patch(model, content=f"name={encoded}", headers=FORM)),
        ("name", owner.patch(model, content=multipart('name="name"', b"\0"), headers=MULTIPART)),
        ("state", owner.get(f"jobs/?state={encoded}")),
        ("\ufffd", owner.get(f"jobs/?{encoded}=1")),
    ]
    for field, answer in refused:
        assert (answer.status_code, answer.json()["code"]) == (400, "invalid_request")
        named = " in ".join(f"`{key}`" for key in field.split(".")[::-1] if key != "params")
        assert answer.json()["detail"].startswith(f"{named}: This holds U+")
        assert list(answer.json()["fields"]) == [field.split(".")[0]]
    sign_in(browser)
    for answer in (
        browser.get(f"/admin/jobs/job/?q={encoded}"),
        browser.get("/accounts/setup/%00/"),
        browser.post("/accounts/login/", content=f"username={encoded}", headers=FORM),
    ):
        assert (answer.status_code, "Remove it" in answer.text) == (400, True)

    fine = "\N{ROCKET} \\u0000 \\ud800"
    assert owner.patch(model, content=json.dumps({"name": fine}), headers=JSON).is_success
    assert owner.get("models/", params={"name": fine}).json()["results"][0]["name"] == fine


@pytest.mark.skipif(PRODUCTION, reason="PostgreSQL never stored such text.")
def test_a_plan_that_was_stored_with_such_text_opens_runs_and_saves(site, owner, job, browser):
    plan = owner.create("plans/", model=job["model"], cuts=["flatten"], targets=["tf,threads=1"])
    site.shell(
        rf"""
plan = SavedPlan.objects.get(pk={plan["id"]})
plan.document["stages"][0]["custom"]["name"] = "a\ud800b\0"
plan.save()
""",
    )
    path = f"plans/{plan['id']}/"
    assert owner.get("plans/").status_code == 200
    stages = owner.get(path).json()["stages"]
    assert stages[0]["custom"]["name"] == "a\ufffdb\ufffd"
    body = {"kind": "partition", "plan": plan["id"]}
    assert owner.post("jobs/command/", json=body).status_code == 200
    done = owner.finished(owner.create("jobs/", **body)["id"])
    sign_in(browser)
    assert "a\ufffdb" in browser.get(f"/admin/jobs/job/{done['id']}/change/").text
    assert owner.patch(path, json={"stages": stages}).json()["stages"] == stages
