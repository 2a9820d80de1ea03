"""Sharing, tokens, limits and the admin, against a real server and worker."""

import csv
import json
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import httpx
import keras
import pytest

from tests.support.production import make_site
from tests.support.site import PASSWORD, Client, wait_for


@pytest.fixture(scope="module")
def job(owner):
    return owner.finished(owner.start("partition", owner.imported("fc")))


def submit_form(browser, path, **fields):
    token = re.search(r'csrfmiddlewaretoken" value="(\w+)"', browser.get(path).text)[1]
    return browser.post(path, data={**fields, "csrfmiddlewaretoken": token})


@pytest.fixture
def browser(site):
    with httpx.Client(base_url=site.url, trust_env=False, follow_redirects=True) as opened:
        yield opened


def test_a_shared_model_can_be_read_with_its_plans_and_results_and_not_changed(site, owner, job):
    reader, model, plan = site.client("reader"), job["model"], job["plan"]
    paths = [
        f"models/{model}/graph/",
        f"models/{model}/outline/",
        f"plans/{plan}/",
        f"jobs/{job['id']}/",
        job["artifacts"][0]["url"],
    ]
    assert "no user 'nobody'" in owner.patch(f"models/{model}/", json={"readers": ["nobody"]}).text
    owner.patch(f"models/{model}/", json={"readers": ["reader"]}).raise_for_status()
    assert [reader.get(path).status_code for path in paths] == [200] * len(paths)
    assert reader.until(job["id"], "finished")
    assert reader.post(f"models/{model}/estimate/", json={}).status_code == 200
    refused = [
        reader.patch(f"models/{model}/", json={"readers": []}),
        *(reader.delete(path) for path in (f"models/{model}/", *paths[2:4])),
        reader.post("plans/", json={"model": model}),
        reader.post("jobs/", json={"kind": "partition", "plan": plan}),
        *(reader.post(f"jobs/{job['id']}/{action}/") for action in ("cancel", "rerun", "resume")),
    ]
    assert {(own.status_code, own.json()["code"]) for own in refused} == {(403, "read_only")}
    owner.patch(f"models/{model}/", json={"readers": []})
    assert [reader.get(path).status_code for path in paths] == [404] * len(paths)


def test_tokens_can_be_read_only_and_expire(site, owner, job):
    reader = Client(site.url, owner.create("tokens/", name="r", read_only=True)["secret"])
    assert reader.job(job["id"])["state"] == "succeeded"
    assert reader.post("tokens/", json={"name": "w"}).status_code == 403
    end = (datetime.now(UTC) + timedelta(seconds=4)).isoformat()
    brief = Client(site.url, owner.create("tokens/", name="b", expires_at=end)["secret"])
    offspring = Client(site.url, brief.create("tokens/", name="for ever")["secret"])
    wait_for(lambda: {own.get("account/").status_code for own in (brief, offspring)} == {401}, 30)


def test_one_idempotency_key_starts_one_job(owner, job):
    def post(kind="partition"):
        body = {"kind": kind, "plan": job["plan"]}
        return owner.post("jobs/", json=body, headers={"Idempotency-Key": "once"})

    with ThreadPoolExecutor(6) as pool:
        (only,) = {answer.json()["id"] for answer in pool.map(lambda _: post(), range(6))}
    assert post("benchmark").json()["code"] == "key_reused"
    assert owner.delete(f"jobs/{owner.finished(only)['id']}/").status_code == 204


def test_names_stay_text_in_tables_and_headers(owner, tmp_path):
    name = "=HYPERLINK('x'); $(touch pwned) \"-"
    x = keras.Input((4,))
    keras.Model(x, keras.layers.Dense(2)(keras.layers.Dense(3, name=name)(x))).save(
        tmp_path / "m.keras"
    )
    model = owner.imported(tmp_path / "m.keras")
    owner.patch(f"models/{model}/", json={"name": '-a"\r\nb.keras'}).raise_for_status()
    done = owner.finished(owner.start("partition", model, cuts=[name]))
    table = owner.get(f"jobs/{done['id']}/csv/")
    assert next(csv.DictReader(table.text.splitlines()))["id"] == f"'{name}"
    assert (
        table.headers["Content-Disposition"]
        == f'attachment; filename="a-b-keras-{done["id"]}-result.csv"'
    )


def test_logins_are_throttled(browser):
    answers = [
        submit_form(browser, "/accounts/login/", username="eve", password="x") for _ in range(6)
    ]
    assert [answer.status_code for answer in answers] == [200] * 4 + [429] * 2
    assert (
        submit_form(browser, "/accounts/login/", username="admin", password=PASSWORD).url.path
        == "/"
    )


def test_the_admin_is_a_job_history(site, browser, owner, job):
    submit_form(browser, "/accounts/login/", username="admin", password=PASSWORD)
    link, history = f"/admin/jobs/job/{job['id']}/change/", "/admin/jobs/job/"
    assert (
        link in browser.get(history, params={"state__exact": "succeeded", "q": "fc", "o": 7}).text
    )
    assert link not in browser.get(history, params={"state__exact": "failed"}).text
    page = browser.get(link).text
    assert "Packing the bundle" in page
    assert browser.get(re.search(r'href="(\S+)">bundle.zip', page)[1]).content.startswith(b"PK")
    with site.holding_jobs():  # from the cache, it could finish before it is cancelled
        said = submit_form(browser, history, action="rerun", _selected_action=job["id"]).text
        again = int(re.search(r"runs again as job (\d+)", said)[1])
        submit_form(browser, history, action="cancel", _selected_action=again)
    assert owner.finished(again, "cancelled")["trigger"] == "admin"
    assert "litert" in browser.get("/admin/jobs/worker/").text
    assert "Storage used" in browser.get("/admin/auth/user/1/change/").text


@pytest.mark.slow
def test_limits_and_pruning(tmp_path):
    with make_site(tmp_path, STORAGE_LIMIT_GB=0.002, QUEUE_LIMIT=1) as site:
        client = site.client("admin")
        model = client.imported("fc")
        done = client.finished(client.start("partition", model))
        too_much = client.post("datasets/", files={"file": ("d.csv", b"1,2\n" * 500_000)})
        assert (too_much.status_code, too_much.json()["code"]) == (413, "storage_limit")

        running = client.start("benchmark", model, {"seconds": 300})
        client.until(running, "started")
        waiting = client.create("jobs/", kind="partition", plan=done["plan"])
        assert waiting["waiting_for"] == "Waiting for 1 earlier job to end."
        assert client.post(f"jobs/{done['id']}/rerun/").status_code == 429
        for job_id in (waiting["id"], running):
            client.post(f"jobs/{job_id}/cancel/")
        client.finished(running, "cancelled")

        stray, fresh = site.data / "files/incoming/stray", site.data / "files/incoming/fresh"
        for path in (stray, fresh):
            path.write_bytes(b"12345")
        os.utime(stray, (0, time.time() - 7200))
        assert json.loads(site.run("prune", "--json")) == {"artifacts": 0, "files": 1, "bytes": 5}
        assert (stray.exists(), fresh.exists()) == (False, True)
        site.run("prune", "--older-than", "0", "--dry-run")
        assert client.get(done["artifacts"][0]["url"]).status_code == 200
        site.run("prune", "--older-than", "0")
        assert not list(site.data.glob(f"files/*/{done['artifacts'][0]['sha256']}"))
        assert client.job(done["id"])["result"] == done["result"]
        assert client.finished(client.start("partition", model))["artifacts"]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("tokens/", {"name": "short-lived", "expires": "2000-01-01"}),
        ("targets/", {"name": "small", "target": "tf", "memory": 1000}),
    ],
)
def test_a_misspelt_limit_is_refused(owner, path, body):
    answer = owner.post(path, json=body)
    assert answer.status_code == 400
    assert "Unknown. Known:" in answer.json()["detail"]
