"""`python -m tests.released.record` keeps what this version stores, for later ones to open."""

import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import keras
import numpy as np

from partitioner import Plan
from tests.decoders import write_decoder
from tests.support.deployed import in_state, talker_partition
from tests.support.site import Site, wait_for
from tests.support.talking import expected

TABLE = "kind,length,width\n" + "".join(
    f"{'rose' if n % 2 else 'iris'},{n % 2}.5,0.{n}\n" for n in range(40)
)
LISTS = ("models", "datasets", "targets", "plans", "jobs", "deployments", "machines")
PROMPT = "Once upon a time"


def fill(site, kept):
    owner, _ = site.client("admin"), site.client("reader")
    steps = [keras.layers.Dense(8, name="cut"), keras.layers.Dense(2, "softmax", name="head")]
    network = keras.Sequential([keras.Input((2,), name="x"), *steps])
    network.save(kept / "model.keras")
    x = np.random.default_rng(0).random((3, 2), "float32")
    np.savez(kept / "answers.npz", x=x, y=network(x))

    model = owner.imported(kept / "model.keras")
    owner.patch(f"models/{model}/", json={"readers": ["reader"]}).raise_for_status()
    table = owner.create("datasets/", files={"file": ("t.csv", TABLE)}, label_column="kind")["id"]
    owner.create("targets/", name="server", target="tf", link="wifi", memory_limit=10**9)
    plan = {"cuts": ["cut"], "targets": ["litert", "server"]}
    split = owner.finished(owner.start("partition", model, **plan))
    (kept / "bundle.zip").write_bytes(owner.get(split["artifacts"][0]["url"]).content)
    Plan.from_dict(owner.get(f"plans/{split['plan']}/").json()).save(kept / "plan.json")
    owner.finished(owner.start("benchmark", model, {"seconds": 1, "baselines": "unsplit"}, **plan))
    for kind, length in (("train", {"epochs": 100_000}), ("federate", {"rounds": 100_000})):
        job = owner.start(kind, model, {"data": table, **length}, cuts=["cut"])
        wait_for((site.data / "checkpoints" / f"job-{job}" / "checkpoint.json").exists)
        owner.post(f"jobs/{job}/cancel/").raise_for_status()
        assert owner.finished(job, "cancelled")["resumable"]
    return owner


def add_language_model(site, owner, kept):
    """A model of several files, its bundle, a stopped deployment, and the unsplit model's reply."""
    source = write_decoder(site.folder / "decoder", layers=3, context=64)
    _, text = expected(source, PROMPT, 8)
    (kept / "reply.json").write_text(json.dumps({"prompt": PROMPT, "text": text}) + "\n")

    job = talker_partition(owner, source)
    (kept / "decoder.zip").write_bytes(owner.get(f"jobs/{job}/artifacts/bundle.zip/").content)
    deployment = owner.create("deployments/", job=job, name="decoder")["id"]
    in_state(owner, deployment)
    owner.post(f"deployments/{deployment}/stop/").raise_for_status()
    in_state(owner, deployment, "stopped")


def add_machine(site):
    """As a row, since a request would need an address to listen at."""
    site.shell("Machine.objects.create(name='attic', digest='0' * 64)")


def listed(owner, name):
    rows = owner.get(f"{name}/").json()["results"]
    for row in rows:
        row.pop("endpoints", None)  # they hold the port
    return rows


def record(kept):
    kept.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        with Site(Path(scratch)) as site:
            owner = fill(site, kept)
            add_language_model(site, owner, kept)
            add_machine(site)
            lists = {name: listed(owner, name) for name in LISTS}
        for name in ("files", "checkpoints"):
            shutil.copytree(site.data / name, kept / "data" / name)
        with closing(sqlite3.connect(site.data / "db.sqlite3")) as database:
            # A worker's name holds its host's.
            database.executescript(
                "UPDATE jobs_job SET worker = 'w'; DELETE FROM jobs_worker;"
                "UPDATE deployments_deployment SET worker = 'w';"
            )
            (kept / "database.sql").write_text("\n".join(database.iterdump()) + "\n")
    (kept / "lists.json").write_text(json.dumps(lists) + "\n")


if __name__ == "__main__":
    record(Path(__file__).with_name(version("stagecut")))
