"""A bundle's run.py as a stage's server and as its client."""

import gzip
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from partitioner.runtime.generation.generator import Generator
from partitioner.runtime.serving.link import Peer
from partitioner.runtime.serving.remote import Remote
from tests.clients import run_client
from tests.support.commands import run_script
from tests.support.models import noise
from tests.support.onnx_models import runtime_outputs
from tests.support.served import client_of, only_stage, split_chain, stage_server, tls_files
from tests.support.talking import expected, rendered, split_decoder

X = noise(3, 4)


@pytest.fixture(scope="module")
def apart(tmp_path_factory):
    """The model's file, the device's folder, its options, and the server."""
    folder = tmp_path_factory.mktemp("apart")
    source, bundle = split_chain(folder)
    device, there = only_stage(bundle, 1, folder / "device"), only_stage(bundle, 2, folder / "far")
    np.savez(device / "in.npz", x=X)
    certificate, key = tls_files(folder)
    guards = ["--token", "secret", "--certificate", certificate, "--key", key]
    with stage_server(there, 2, *guards, "--max-request-mb", 1) as server:
        options = {"--remote": f"2={server.url}", "--token": "secret", "--ca": str(certificate)}
        yield source, device, options, server


def run_device(device, options):
    words = [word for pair in options.items() if pair[1] for word in pair]
    return run_script(device, "in.npz", "out.npz", *words)


def test_each_side_needs_only_its_own_stage(apart):
    source, device, options, server = apart
    assert server.url.startswith("https://127.0.0.1:")
    done = run_device(device, options)
    assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(np.load(device / "out.npz")["y"], runtime_outputs(source, x=X)[0])


@pytest.mark.parametrize(
    ("changed", "said"),
    [
        ({"--token": "guess"}, "wrong. Give the server's with --token"),
        ({"--certificate": "cert.pem"}, "--certificate goes with --serve"),
        ({"--ca": None}, "certificate is not trusted"),
        ({"--remote": None}, "or give --remote 2=URL"),
        ({"--remote": "3=http://127.0.0.1"}, "stages 1 to 2"),
        ({"--remote": "http://127.0.0.1"}, "Write it like 2="),
    ],
)
def test_a_mistake_is_named(apart, changed, said):
    _, device, options, _ = apart
    done = run_device(device, options | changed)
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr


def test_a_peer_from_another_bundle_or_stage_is_refused(apart, tmp_path):
    _, device, options, server = apart
    _, other = split_chain(tmp_path, w=noise(4, 4, seed=1))
    np.savez(other / "in.npz", x=X)
    assert "serves another bundle" in run_device(other, options).stderr
    whole = device.parent / "bundle"
    np.savez(whole / "in.npz", x=X)
    assert "has 'stage-2'" in run_device(whole, options | {"--remote": f"1={server.url}"}).stderr
    (whole / "stage_2.onnx").write_bytes((other / "stage_2.onnx").read_bytes())
    assert "from another split" in run_script(whole, "--serve", "2", "--port", "0").stderr


def test_tritons_client_can_be_the_device(apart):
    source, _, options, server = apart
    weights = noise(4, 4)
    (found,) = run_client(
        """
        import gevent.ssl, numpy as np, tritonclient.http as http
        tls = lambda **_: gevent.ssl.create_default_context(cafile=ca)
        client = http.InferenceServerClient(url[8:], ssl=True, ssl_context_factory=tls)
        headers = {"Authorization": "Bearer secret"}
        about = client.get_model_metadata("stage-2", headers=headers)
        fed = http.InferInput(about["inputs"][0]["name"], [3, 4], about["inputs"][0]["datatype"])
        fed.set_data_from_numpy(np.array(hidden, "float32"))
        tell(client.infer("stage-2", [fed], headers=headers).as_numpy("y").tolist())
        """,
        url=server.url,
        ca=options["--ca"],
        hidden=np.maximum(X @ weights, 0).tolist(),
    )
    np.testing.assert_allclose(found, runtime_outputs(source, x=X)[0], atol=1e-6)


def test_a_large_request_is_refused_however_it_comes(apart):
    with client_of(
        apart[3].url, verify=False, headers={"Authorization": "Bearer secret"}
    ) as client:
        for sent in (
            {"content": bytes(2 * 10**6)},
            {"content": iter([bytes(10**5)] * 20)},
            {"content": gzip.compress(bytes(10**8)), "headers": {"Content-Encoding": "gzip"}},
        ):
            answer = client.post("/v2/models/stage-2/infer", **sent)
            assert (answer.status_code, "1 MB" in answer.json()["error"]) == (413, True)


def test_generation_runs_as_two_programs(talker, tmp_path):
    source, bundle = talker
    with stage_server(only_stage(bundle, 2, tmp_path / "far"), 2, "--streams", 1) as server:
        device = only_stage(bundle, 1, tmp_path / "device")
        for prompt in ("hello", "the one slot is free again"):
            words = (
                "--prompt",
                prompt,
                "--max-tokens",
                "12",
                "--json",
                "--remote",
                f"2={server.url}",
            )
            done = run_script(device, *words)
            assert json.loads(done.stdout)["tokens"] == expected(source, rendered(prompt), 12)[0]
            with client_of(server.url) as client:
                assert client.get("/stagecut/status").json()["conversations"] == 0


def device_of(bundle, url):
    remote = Remote(json.loads((bundle / "manifest.json").read_text()), 1)
    remote.link.connect(Peer(url))
    return remote, Generator(bundle, streams=1, remotes={1: remote})


def test_devices_that_share_a_server_never_share_a_conversation(talker):
    source, bundle = talker
    prompts = ["a", "another prompt", "and a third, which is longer"]

    def talk(prompt):
        remote, generator = device_of(bundle, server.url)
        with generator:
            tokens = generator.generate(prompt, raw=True, max_tokens=40).result()["tokens"]
        remote.close()
        return tokens

    with stage_server(bundle, 2, "--streams", 2) as server, ThreadPoolExecutor() as pool:
        assert list(pool.map(talk, prompts)) == [expected(source, p, 40)[0] for p in prompts]


@pytest.mark.parametrize("fused", [True, False])
def test_a_reply_goes_on_when_its_server_comes_back(talker, tmp_path, fused):
    source, bundle = talker if fused else split_decoder(tmp_path, fused=False)
    with stage_server(bundle, 2) as server:
        remote, generator = device_of(bundle, server.url)
        reply = generator.generate("once upon", raw=True, max_tokens=30)
        assert next(reply)
        assert reply.token_count < 30
    with stage_server(bundle, 2, port=server.url.rpartition(":")[2]), generator:
        assert reply.result()["tokens"] == expected(source, "once upon", 30)[0]
        assert remote.link.breaks == 1
        remote.close()


def test_the_client_loads_no_server(apart):
    """A small device need not have them."""
    code = "import run, sys; assert not {'starlette', 'uvicorn'} & sys.modules.keys()"
    assert subprocess.run([sys.executable, "-c", code], cwd=apart[1]).returncode == 0
