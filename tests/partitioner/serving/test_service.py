"""A whole bundle behind its endpoints."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import partitioner
from partitioner.runtime.serving import link
from tests import streams
from tests.clients import run_client
from tests.support.models import noise, refusal
from tests.support.onnx_models import runtime_outputs
from tests.support.served import client_of, outputs_of, request_of, split_chain
from tests.support.site import is_alive, wait_for
from tests.support.talking import expected, messages, rendered

INFER = "/v2/models/chain/infer"


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    return split_chain(tmp_path_factory.mktemp("chain"))


@pytest.fixture(scope="module")
def served(chain):
    with (
        partitioner.serve(chain[1], name="chain", port=0, queue=2) as service,
        client_of(service.url) as client,
    ):
        yield service, client


@pytest.fixture(scope="module")
def chatting(talker):
    with (
        partitioner.serve(talker[1], name="tiny", port=0, streams=2, token="key") as service,
        client_of(service.url, headers={"Authorization": "Bearer key"}) as client,
    ):
        yield service, client


@contextlib.contextmanager
def suspended(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def ask(client, seed):
    return client.post(INFER, json=request_of(x=noise(2, 4, seed=seed)))


def assert_right(response, source, seed):
    wanted = runtime_outputs(source, x=noise(2, 4, seed=seed))[0]
    np.testing.assert_array_equal(outputs_of(response)["y"], wanted)


def test_tritons_client_gets_the_unsplit_models_answer(chain, served):
    x = noise(5, 4)
    health, about, *answers, said = run_client(
        """
        import numpy as np, tritonclient.http as http
        client = http.InferenceServerClient(url[7:])
        tell([client.is_server_live(), client.is_server_ready(), client.is_model_ready("chain"),
              client.is_model_ready("other"), client.get_server_metadata()["extensions"]])
        tell(client.get_model_metadata("chain"))
        for binary, squeeze in (True, None), (False, None), (True, "gzip"), (False, "deflate"):
            fed = http.InferInput("x", [5, 4], "FP32")
            fed.set_data_from_numpy(np.array(x, "float32"), binary)
            found = client.infer("chain", [fed], "1", [http.InferRequestedOutput("y", binary)],
                                 "mine", request_compression_algorithm=squeeze)
            assert found.get_response()["id"] == "mine"
            tell(found.as_numpy("y").tolist())
        try:
            client.infer("chain", [fed], outputs=[http.InferRequestedOutput("z")])
        except http.InferenceServerException as error:
            tell(str(error))
        """,
        url=served[0].url,
        x=x.tolist(),
    )
    assert health == [True, True, True, False, ["binary_tensor_data"]]
    assert about["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 4]}]
    assert answers == [runtime_outputs(chain[0], x=x)[0].tolist()] * 4
    assert "[400] The model has no output 'z'" in said


def test_mistakes_get_their_status_and_remedy(served):
    _, client = served
    for response, status, said in [
        (client.post(INFER, json=request_of(x=noise(2, 5))), 400, "takes the shape"),
        (client.post(INFER, json=request_of(z=noise(2, 4))), 400, "It has ['x']"),
        (client.post(INFER, content=b'{"inputs": [{"name": "\\ud800"}]}'), 400, "cannot be read"),
        (client.post(INFER, content=b"\xff"), 400, "not JSON"),
        (client.post("/v2/models/other/infer"), 404, "has 'chain'"),
        (client.get(INFER), 405, ""),
        (client.get("/nothing"), 404, "/v2/models"),
        (client.post(INFER, headers={"Origin": "http://localhost"}), 403, "has a token"),
        (client.post("/v1/completions", json={"prompt": "a"}), 400, "cannot generate"),
    ]:
        assert (response.status_code, said in response.text) == (status, True), response.text


def test_the_queue_is_bounded_and_stages_work_on_different_requests(chain, served):
    service, client = served
    with ThreadPoolExecutor(8) as pool:
        with suspended(service.pids[1]):
            waiting = [pool.submit(ask, client, seed) for seed in range(8)]
            wait_for(lambda: service.status()["waiting"] == 2)
            refused = ask(client, 8)
            port, _ = ports_of(service.pids[0])
            # The first stage has passed six on, while the second is stuck at its first.
            _, shortcut = ports_of(service.pids[1])
            wait_for(lambda: len(connections_to(shortcut)) >= 6)
            with client_of(f"http://127.0.0.1:{port}") as stranger:
                assert stranger.get("/stagecut/status").status_code == 401
        for seed, answer in enumerate(waiting):
            assert_right(answer.result(), chain[0], seed)
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    figures = client.get("/stagecut/status").json()
    assert sum(stage["share"] for stage in figures["stages"]) == pytest.approx(1)
    assert figures["latency_ms"]["p95"] >= figures["latency_ms"]["p50"] > 0


def ports_of(pid):
    """A stage's server, and then its shortcut."""
    return [c.laddr.port for c in sorted(psutil.Process(pid).net_connections()) if not c.raddr]


def connections_to(port):
    return [c for c in psutil.Process().net_connections() if c.raddr and c.raddr.port == port]


@pytest.mark.parametrize("stage", [0, 1])
def test_requests_outlive_a_killed_stage(chain, served, stage):
    service, client = served
    with ThreadPoolExecutor(4) as pool, suspended(pid := service.pids[stage]):
        waiting = [pool.submit(ask, client, seed) for seed in range(4)]
        wait_for(lambda: service.status()["running"] == 4)
        os.kill(pid, signal.SIGKILL)
        for seed, answer in enumerate(waiting):
            assert_right(answer.result(), chain[0], seed)
    assert service.pids[stage] != pid


def test_a_silent_stage_ends_requests_with_its_name(chain, monkeypatch):
    monkeypatch.setattr(link, "SILENCE_SECONDS", 1.0)
    with partitioner.serve(chain[1], name="chain", port=0) as service:
        for remote in service._front._remotes:
            remote.link._patience = 0.5
        with client_of(service.url) as client:
            with suspended(service.pids[1]):
                answer = ask(client, 0)
                assert client.get("/v2/health/ready").status_code == 503
            assert answer.status_code == 503
            assert "Stage 2" in answer.text
            assert "silent" in answer.text
            wait_for(lambda: not service.problem)
            assert_right(ask(client, 1), chain[0], 1)


def test_requests_share_no_state(tmp_path):
    model = partitioner.load(source := streams.write_filter(tmp_path), state=streams.STATE)
    partitioner.split(model, partitioner.Plan.from_cuts(model, ["mixed"]), tmp_path / "chain")
    first, second = streams.FRAMES[:1], streams.FRAMES[1:2]
    wanted = streams.fed_back_by_hand(source)
    with partitioner.serve(tmp_path / "chain", port=0) as service, client_of(service.url) as client:

        def call(**arrays):
            return outputs_of(client.post(INFER, json=request_of(**arrays)))

        for _ in range(2):
            np.testing.assert_allclose(call(x=first)["y"], wanted[:1], atol=1e-6)
        kept = call(x=first, memory=np.zeros((1, 4)))["kept"]
        np.testing.assert_allclose(call(x=second, memory=kept)["y"], wanted[1:2], atol=1e-6)


def test_openais_client_gets_the_unsplit_models_answer(talker, chatting):
    listed, whole, pieces, usage, continued, *errors = run_client(
        """
        import openai
        client = openai.OpenAI(base_url=url + "/v1", api_key="key", max_retries=0)
        tell([model.id for model in client.models.list()])
        asked = {"model": "tiny", "messages": messages, "max_tokens": 9}
        choice = client.chat.completions.create(**asked, n=1, presence_penalty=0).choices[0]
        tell([choice.message.content, choice.finish_reason])
        *chunks, last = client.chat.completions.create(
            **asked, stream=True, stream_options={"include_usage": True})
        tell([chunk.choices[0].delta.content or "" for chunk in chunks])
        tell(last.usage.completion_tokens)
        chunks = client.completions.create(model="tiny", prompt="abc", stream=True)
        tell("".join(chunk.choices[0].text for chunk in chunks))
        for own, changed in (
            (client, {"model": "other"}), (client, {"n": 2}), (client, {"temperature": "1"}),
            (client, {"stream": True, "messages": [{"role": "user", "content": "a" * 9000}]}),
            (client.copy(api_key="guess"), {}),
        ):
            try:
                own.chat.completions.create(**asked | changed)
            except openai.APIStatusError as error:
                tell([error.status_code, error.body["message"]])
        """,
        url=chatting[0].url,
        messages=messages("hi", "there", "again"),
    )
    text = expected(talker[0], rendered("hi", "there", "again"), 9)[1]
    assert (listed, whole, "".join(pieces), usage) == (["tiny"], [text, "length"], text, 9)
    assert len(pieces) > 3
    assert continued == expected(talker[0], "abc", 16)[1]
    assert [status for status, _ in errors] == [404, 400, 400, 400, 401]
    assert "the context holds 8,192" in errors[3][1]


def streamed(client, prompt, count):
    asked = {"prompt": prompt, "max_tokens": count, "stream": True}
    with client.stream("POST", "/v1/completions", json=asked) as response:
        for line in response.iter_lines():
            if line.startswith("data: {"):
                yield json.loads(line[6:])["choices"][0]["text"]


def test_replies_outlive_a_killed_stage(talker, chatting):
    service, client = chatting
    replies = [streamed(client, prompt, 300) for prompt in ("one", "and two")]
    with contextlib.ExitStack() as stack:
        begun = [next(reply) for reply in replies]
        stack.enter_context(suspended(service.pids[1]))
        assert service.status()["running"]
        os.kill(service.pids[1], signal.SIGKILL)
    texts = [first + "".join(reply) for first, reply in zip(begun, replies, strict=True)]
    assert texts == [expected(talker[0], prompt, 300)[1] for prompt in ("one", "and two")]


def test_a_client_that_leaves_frees_its_conversation(talker, chatting):
    service, client = chatting
    before = service.status()["requests"]["abandoned"]
    for prompt in "abc":
        with contextlib.closing(streamed(client, prompt, 8000)) as reply:
            next(reply)
    wait_for(lambda: service.status()["running"] == 0)
    assert service.status()["requests"]["abandoned"] == before + 3
    assert "".join(streamed(client, "next", 5)) == expected(talker[0], "next", 5)[1]


def test_what_cannot_be_served_is_refused(chain, served, tmp_path):
    port = int(served[0].url.rpartition(":")[2])
    for options, said in [
        ({"port": port}, "address already in use"),
        ({"name": "a/b"}, "`name` takes"),
        ({"token": ""}, "A token may hold only"),
        ({"certificate": tmp_path / "none.pem"}, "cannot be used"),
        ({"streams": 2}, "cannot generate"),
    ]:
        assert said in refusal(partitioner.serve, chain[1], **{"port": 0, **options}).detail


def test_the_command_serves_until_it_is_ended(chain):
    command = [sys.executable, "-m", "webapp.cli", "serve", chain[1], "--port", "0", "--json"]
    with subprocess.Popen([*command, "--name", "chain"], stdout=subprocess.PIPE) as server:
        try:
            with client_of(json.loads(server.stdout.readline())["url"]) as client:
                assert_right(ask(client, 0), chain[0], 0)
            children = psutil.Process(server.pid).children(recursive=True)
        finally:
            server.terminate()
    wait_for(lambda: not any(map(is_alive, children)))
