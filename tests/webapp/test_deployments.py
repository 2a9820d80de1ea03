"""Deployments, as their owners and the protocols' own clients use them."""

import contextlib
import http.client
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import partitioner
from tests.clients import run_client
from tests.support.accounts import Account, Session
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
from tests.support.models import noise
from tests.support.onnx_models import runtime_outputs
from tests.support.served import client_of, split_chain
from tests.support.site import Client, wait_for
from tests.support.talking import expected, messages, rendered
from tests.webapp.test_schema import call, faults, schema  # noqa: F401  (fixtures)


@pytest.fixture(scope="module")
def chain(owner, tmp_path_factory):
    return chain_partition(owner, tmp_path_factory.mktemp("chain"))


@pytest.fixture(scope="module")
def served(site, owner, chain, talker):
    """The ids of the deployments `chain` and `tiny`."""
    with (
        deployed(owner, chain[1], "chain") as first,
        deployed(owner, talker_partition(owner, talker[0]), "tiny", streams=2) as second,
    ):
        yield first, second
    wait_for(lambda: not fronts(site))


@pytest.fixture
def root(owner, served):
    with root_of(owner) as client:
        yield client


def token_of(client):
    return client.authorization["Authorization"].split()[1]


def figures(client, pk):
    return client.get(f"deployments/{pk}/figures/").json()


def test_tritons_client_gets_the_unsplit_models_answer(site, owner, chain, served):
    x = noise(5, 4)
    health, listed, about, *answers, said = run_client(
        """
        import numpy as np, tritonclient.http as http
        client = http.InferenceServerClient(url[7:])
        tell([client.is_server_live(), client.is_server_ready(), client.is_model_ready("chain"),
              *(client.is_model_ready(name, headers=headers) for name in ("chain", "other")),
              client.get_server_metadata(headers)["extensions"]])
        tell({each["name"]: each["state"] for each in client.get_model_repository_index(headers)})
        tell(client.get_model_metadata("chain", headers=headers))
        for binary, squeeze in (True, None), (False, None), (True, "gzip"):
            fed = http.InferInput("x", [5, 4], "FP32")
            fed.set_data_from_numpy(np.array(x, "float32"), binary)
            found = client.infer("chain", [fed], "1", [http.InferRequestedOutput("y", binary)],
                                 headers={**headers}, request_compression_algorithm=squeeze)
            tell(found.as_numpy("y").tolist())
        try:
            client.infer("chain", [fed], outputs=[http.InferRequestedOutput("z")], headers=headers)
        except http.InferenceServerException as error:
            tell(str(error))
        """,
        url=site.url,
        headers=owner.authorization,
        x=x.tolist(),
    )
    assert health == [True, True, False, True, False, ["binary_tensor_data"]]
    assert listed == {"chain": "READY", "tiny": "READY"}
    assert about["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 4]}]
    assert answers == [runtime_outputs(chain[0], x=x)[0].tolist()] * 3
    assert "[400] The model has no output 'z'" in said


def test_openais_client_gets_the_unsplit_models_answer(site, owner, talker, served):
    listed, whole, pieces, *errors = run_client(
        """
        import openai
        client = openai.OpenAI(base_url=url + "/v1", api_key=token, max_retries=0)
        tell([model.id for model in client.models.list()] + [client.models.retrieve("tiny").id])
        asked = {"model": "tiny", "messages": messages, "max_tokens": 9}
        tell(client.chat.completions.create(**asked).choices[0].message.content)
        chunks = client.chat.completions.create(**asked, stream=True)
        tell([chunk.choices[0].delta.content or "" for chunk in chunks])
        for own, changed in (
            (client, {"model": "other"}), (client, {"model": "chain"}), (client, {"n": 2}),
            (client.copy(api_key="guess"), {}),
        ):
            try:
                own.chat.completions.create(**asked | changed)
            except openai.APIStatusError as error:
                tell([error.status_code, error.body["message"]])
        """,
        url=site.url,
        token=token_of(owner),
        messages=messages("hi"),
    )
    text = expected(talker[0], rendered("hi"), 9)[1]
    assert (listed, whole, "".join(pieces)) == (["tiny", "chain", "tiny"], text, text)
    assert [status for status, _ in errors] == [404, 400, 400, 401]
    assert "You have 'tiny', 'chain'" in errors[0][1]


def test_its_answers_are_as_described(site, owner, chain, served, root, call):  # noqa: F811
    assert_right(infer(root, "chain"), chain[0])
    first, second = (call("get", "deployments/{id}/", pk) for pk in served)
    assert first["endpoints"] == {"tensors": f"{site.url}/v2/models/chain/infer", "chat": None}
    assert second["endpoints"]["chat"] == f"{site.url}/v1/chat/completions"
    assert [port["name"] for port in first["inputs"]] == ["x"]
    assert call("get", "deployments/", params={"job": chain[1]})["results"] == [first]
    assert call("get", "deployments/{id}/figures/", served[0])["requests"]["answered"]
    table = {"params": {"filename": "a.csv"}, "content": b"1,2,3,4\n5,6,7,8\n"}
    assert len(call("post", "deployments/{id}/try/", served[0], **table)["samples"]) == 2
    refused = call("post", "deployments/{id}/try/", served[0], params={"as": "other"})
    assert (refused["code"], refused["detail"][:12]) == ("invalid_input", "`as` must be")
    too_long = {"job": second["job"], "name": "long", "context": 9000}
    assert "8,192 tokens at most" in call("post", "deployments/", json=too_long)["detail"]


def test_a_stranger_has_only_their_own(owner, stranger, chain, served, root, tmp_path):
    path = f"deployments/{served[0]}/"
    model = owner.get(path).json()["model"]
    owner.patch(f"models/{model}/", json={"readers": ["stranger"]}).raise_for_status()
    calls = [("GET", ""), ("DELETE", ""), ("GET", "figures/"), ("GET", "dependents/")]
    for method, tail in [*calls, *(("POST", f"{verb}/") for verb in ("stop", "start", "try"))]:
        assert stranger.request(method, path + tail).status_code == 404
    assert stranger.post("deployments/", json={"job": chain[1], "name": "a"}).status_code == 403
    owner.patch(f"models/{model}/", json={"readers": []})
    assert stranger.post("deployments/", json={"job": chain[1], "name": "a"}).status_code == 404
    source, job = chain_partition(stranger, tmp_path, w=-2 * noise(4, 4))
    with root_of(stranger) as theirs:
        assert infer(theirs, "chain").status_code == 404
        assert theirs.get("/v1/models").json()["data"] == []
        with deployed(stranger, job, "chain"), ThreadPoolExecutor(8) as pool:
            sides = [(root, chain[0]), (theirs, source)] * 20
            answers = pool.map(lambda n: infer(sides[n][0], "chain", n), range(40))
            for number, answer in enumerate(answers):
                assert_right(answer, sides[number][1], number)


def test_a_page_needs_its_csrf_token_and_a_script_a_token_that_may_run_things(
    site, owner, chain, root
):
    session = Session(site, "admin")
    assert session.get("/v1/models").status_code == 200
    assert "CSRF" in infer(session, "chain").json()["error"]
    session.headers["X-CSRFToken"] = session.cookies["stagecut_csrf"]
    assert_right(infer(session, "chain"), chain[0])
    for header, value, status in [
        ("Origin", "http://127.0.0.1:1", 403),
        ("X-Page-User", "0", 401),
        ("Host", "other", 400),
    ]:
        answer = session.post("/v2/repository/index", headers={header: value})
        assert (answer.status_code, list(answer.json())) == (status, ["error"])
    with client_of(site.url) as nobody:
        assert infer(nobody, "chain").headers["WWW-Authenticate"] == "Bearer"
        assert nobody.get("/v1/models").json()["error"]["code"] == "invalid_api_key"
    with root_of(
        Client(site.url, owner.create("tokens/", name="r", read_only=True)["secret"])
    ) as r:
        assert [r.get("/v2/models/chain").status_code, infer(r, "chain").status_code] == [200, 403]


def test_bad_requests_get_each_protocols_error(site, owner, root):
    for body in (b"{", b"[]", b'{"model": 1}', b"", b'{"model": "\\ud800\\u0000"}'):
        answer = root.post("/v1/completions", content=body)
        assert answer.json()["error"]["type"] == "invalid_request_error"
    for method, path, status in [
        ("GET", "/v2/models/chain/infer", 405),
        ("GET", "/v2/models/chain/versions/2", 404),
        ("GET", "/v2/models/%00", 404),
        ("GET", "/v2/other", 404),
        ("POST", "/v2/models/chain/infer", 400),
    ]:
        answer = root.request(method, path)
        assert (answer.status_code, type(answer.json()["error"])) == (status, str)
    assert root.post("/v1/completions", content=iter([b" " * 10**6] * 40)).status_code == 413
    with contextlib.closing(
        http.client.HTTPConnection("127.0.0.1", site.port, timeout=60)
    ) as plain:
        headers = {**owner.authorization, "Content-Length": 10**9}
        plain.request("POST", "/v2/models/chain/infer", headers=headers)
        assert plain.getresponse().status == 413


def test_a_full_queue_is_a_429_and_the_rest_are_answered(site, owner, chain, served, root):
    stages = [stage for front in fronts(site).values() for stage in stages_of(front)]
    with ThreadPoolExecutor(80) as pool, contextlib.ExitStack() as stack:
        for stage in stages:
            stage.suspend()
            stack.callback(stage.resume)
        asked = [pool.submit(infer, root, "chain", number) for number in range(75)]
        wait_for(lambda: sum(each.done() for each in asked) == 5)
    answers = [each.result() for each in asked]
    assert [a.headers["Retry-After"] for a in answers if a.status_code == 429] == ["1"] * 5
    for number, answer in enumerate(answers):
        if answer.status_code != 429:
            assert_right(answer, chain[0], number)


def test_a_client_that_leaves_frees_its_conversation(owner, served, root):
    before = figures(owner, served[1])["requests"]["abandoned"]
    with contextlib.closing(events(root, "tiny", "a", 8000)) as reply:
        next(reply)
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", root.base_url.port)) as plain:
        wait_for(lambda: not figures(owner, served[1])["running"])
        body = '{"model": "tiny", "prompt": "a", "max_tokens": 8000}'
        plain.request("POST", "/v1/completions", body, owner.authorization)
        wait_for(lambda: figures(owner, served[1])["running"])
    wait_for(lambda: not figures(owner, served[1])["running"])
    assert figures(owner, served[1])["requests"]["abandoned"] == before + 2


def test_a_revoked_token_ends_its_stream(site, owner, served):
    token = owner.create("tokens/", name="brief")
    with root_of(Client(site.url, token["secret"])) as root:
        reply = events(root, "tiny", "a", 8000)
        next(reply)
        owner.delete(f"tokens/{token['id']}/")
        assert [*reply][-1]["error"]["code"] == "invalid_api_key"
        assert infer(root, "chain").status_code == 401


@pytest.mark.slow
def test_a_benchmark_is_told_of_requests_beside_it(owner, chain, root):
    params = {"seconds": 1, "baselines": "unsplit"}
    job = owner.start("benchmark", owner.job(chain[1])["model"], params)
    while not owner.job(job)["finished_at"]:
        infer(root, "chain")
        time.sleep(0.2)
    notices = [event["message"] for event in owner.events(job) if event["type"] == "notice"]
    assert sum("A deployment on this worker" in notice for notice in notices) == 1


def test_double_clicks_make_one_and_each_way_of_ending_it_leaves_nothing(site, tmp_path):
    admin = Session(site, "admin")
    user = Account(admin, "server")
    client, others = Session(site, user.name).api_client(), set(fronts(site))
    source, job = chain_partition(client, tmp_path)
    with ThreadPoolExecutor(4) as pool:
        clicks = [{"job": job, "name": "own"}] * 4
        answers = list(pool.map(lambda new: client.post("deployments/", json=new), clicks))
    assert sorted(answer.status_code for answer in answers) == [201, 409, 409, 409]
    (pk,) = (each["id"] for each in client.get("deployments/").json()["results"])

    @contextlib.contextmanager
    def ended():
        assert_right(infer(root, "own"), source)  # it waits for the start
        (front,) = (process for port, process in fronts(site).items() if port not in others)
        processes = [front, *front.children(recursive=True)]
        (folder,) = site.data.glob(f"tmp/deployment-{pk}-*")
        yield
        wait_for(lambda: all_gone(processes) and not folder.exists())

    with root_of(client) as root:
        with ended():
            page = admin.get(f"/admin/deployments/deployment/{pk}/change/").text
            assert user.name in page
            assert "token&quot;" not in page
            admin.submit("/admin/deployments/deployment/", action="stop", _selected_action=pk)
        assert "is stopped. Start it" in infer(root, "own").json()["error"]
        assert root.get("/v2/models/own/ready").status_code == 503
        assert client.get(f"deployments/{pk}/figures/").status_code == 409
        for _ in range(2):
            assert client.post(f"deployments/{pk}/start/").json()["state"] == "starting"
        with ended():
            user.set_rights()
        user.set_rights(is_active="on")
        in_state(client, pk, "stopped")
        client.post(f"deployments/{pk}/start/")
        with ended():
            assert "1 deployment" in admin.get(f"{user.page}/delete/").text
            assert client.delete(f"deployments/{pk}/").status_code == 204
        assert infer(root, "own").status_code == 404


@pytest.mark.slow
def test_a_server_that_has_taken_a_fronts_port_gets_no_request(site, owner, chain, root, tmp_path):
    _, other = split_chain(tmp_path, w=-noise(4, 4))
    others = set(fronts(site))
    with deployed(owner, chain[1], "moved"), ThreadPoolExecutor() as pool:
        ((port, front),) = (each for each in fronts(site).items() if each[0] not in others)
        with contextlib.ExitStack() as stack:
            stack.enter_context(frozen_worker(site))
            front.kill()
            wait_for(lambda: all_gone([front]))
            with partitioner.serve(other, name="moved", port=port) as successor:
                asked = pool.submit(infer, root, "moved")
                assert root.get("/v2/models/moved/ready").status_code == 503
                stack.close()
                assert_right(asked.result(), chain[0])
                assert not any(successor.status()["requests"].values())
