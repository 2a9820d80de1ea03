"""Deployments on a real site."""

import contextlib
import json
import sqlite3
import time

import numpy as np
import psutil

from tests.support.onnx_models import onnx_file, runtime_outputs
from tests.support.served import client_of, outputs_of, request_of
from tests.support.site import is_alive, wait_for
from tests.support.talking import CUT


def chain_partition(client, folder, **weights):
    """Gives the file of a small model from `x` to `y`, and the id of its partition."""
    folder.mkdir(exist_ok=True)
    model = client.imported(source := onnx_file(folder, **weights))
    return source, client.finished(client.start("partition", model, stage_count=2))["id"]


def talker_partition(client, source, **plan):
    files = [("file", (path.name, path.read_bytes())) for path in source.iterdir()]
    model = client.create("models/", files=files, paths=[name for _, (name, _) in files])
    client.finished(model["job"])
    return client.finished(client.start("partition", model["id"], cuts=[CUT], **plan))["id"]


def in_state(client, pk, state="ready"):
    def reached():
        time.sleep(0.2)  # asking would cost more than starting does
        found = client.get(f"deployments/{pk}/").json()
        assert found["state"] in (state, "starting", "ready"), found["error"]
        return found["state"] == state and found

    return wait_for(reached)


@contextlib.contextmanager
def deployed(client, job, name, **options):
    """Gives its id, once it is ready."""
    pk = client.create("deployments/", job=job, name=name, **options)["id"]
    try:
        yield in_state(client, pk)["id"]
    finally:
        client.delete(f"deployments/{pk}/")


def root_of(client, **options):
    return client_of(str(client.base_url.join("/")), headers=client.authorization, **options)


def infer(root, name, number=1):
    x = np.full((1, 4), number / 100, "float32")
    return root.post(f"/v2/models/{name}/infer", json=request_of(x=x))


def assert_right(answer, source, number=1):
    (wanted,) = runtime_outputs(source, x=np.full((1, 4), number / 100, "float32"))
    np.testing.assert_array_equal(outputs_of(answer)["y"].astype("float32"), wanted)


def events(root, name, prompt, count):
    asked = {"model": name, "prompt": prompt, "max_tokens": count, "stream": True}
    with root.stream("POST", "/v1/completions", json=asked) as response:
        assert response.status_code == 200, response.read()
        assert response.headers["X-Accel-Buffering"] == "no"
        for line in response.iter_lines():
            if line.startswith("data: {"):
                yield json.loads(line[6:])


def fronts(site):
    """The deployments' first processes, by their ports."""
    found = {}
    for process in site.model_processes():
        with contextlib.suppress(psutil.NoSuchProcess):
            listening = (c for c in process.net_connections() if c.status == psutil.CONN_LISTEN)
            found |= {connection.laddr.port: process for connection in listening}
    return found


def stages_of(front):
    return [stage for server in front.children() for stage in server.children()]


@contextlib.contextmanager
def frozen_worker(site):
    """Not amid a write to SQLite, which would freeze the whole site."""
    with contextlib.closing(sqlite3.connect(site.data / "db.sqlite3", timeout=60)) as database:
        database.execute("BEGIN IMMEDIATE")
        (worker := site.worker()).suspend()
    try:
        yield
    finally:
        worker.resume()


def all_gone(processes):
    return not any(map(is_alive, processes))
