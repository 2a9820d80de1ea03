"""A program written against version 0.2.0, which splits a language model, ships and serves it."""

import json

from tests.decoders import write_decoder
from tests.support.commands import invoke
from tests.support.deployed import deployed, root_of, talker_partition
from tests.support.talking import CUT, messages
from tests.surface.used import key_paths


def everywhere(client, folder):
    source = write_decoder(folder / "decoder")
    yield from _in_a_shell(source, folder)
    yield from _over_http(client, source)


def _in_a_shell(source, folder):
    bundle = folder / "decoder-bundle"
    for arguments in (
        ("inspect", source, "--blocks"),
        ("cuts", source),
        ("split", source, "--cut", CUT, "--context", 64, "--streams", 2, "--out", bundle),
        ("generate", bundle, "--prompt", "Hello", "--max-tokens", 4),
        ("ship", bundle, "--out", folder / "shipped"),
        ("zoo",),
        ("cache",),
    ):
        done = invoke(*arguments, "--json")
        assert done.exit_code == 0, done.output
        yield from key_paths(json.loads(done.stdout), f"stagecut {arguments[0]} --json ")


def _over_http(client, source):
    job = talker_partition(client, source)
    model = client.job(job)["model"]
    for path in ("outline", "files"):
        yield from key_paths(client.get(f"models/{model}/{path}/").json(), f"GET {path} ")
    estimate = client.post(f"models/{model}/estimate/", json={"cuts": [CUT], "context": 64})
    yield from key_paths(estimate.json(), "POST estimate ")
    yield from key_paths(client.get(f"jobs/{job}/downloads/").json(), "GET downloads ")

    with deployed(client, job, "surface") as deployment, root_of(client) as root:
        yield from key_paths(client.get(f"deployments/{deployment}/").json(), "GET deployment ")
        asked = {"model": "surface", "messages": messages("Hello"), "max_tokens": 4}
        yield from key_paths(root.post("/v1/chat/completions", json=asked).json(), "POST chat ")
        yield from key_paths(root.get("/v2/models/surface").json(), "GET metadata ")
