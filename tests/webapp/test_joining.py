"""Machines that join by their real lines, and what they live through."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from partitioner.plan.profiles import own_processor
from tests.support.machines import HOME, SHARED
from tests.support.site import is_alive, wait_for
from worker.machines.joining.facts import RAY_BYTES

pytestmark = pytest.mark.slow

# Not through Ray's own client, which would try for minutes.
CALL_HEAD = """
import grpc, json, sys
for authority, key, certificate, token in json.load(sys.stdin):
    tls = grpc.ssl_channel_credentials(authority.encode(), key.encode(), certificate.encode())
    channel = grpc.secure_channel(sys.argv[1], tls)
    call = channel.unary_unary("/ray.rpc.NodeInfoGcsService/GetClusterId")
    try:
        print(call(b"", 30, [("authorization", f"Bearer {token}")]) and "OK")
    except grpc.RpcError as error:
        print(error.code().name)
"""


@pytest.fixture(autouse=True)
def _left_online(lab):
    yield
    for name in SHARED:
        lab.set_wire(name, "up")
        lab.rejoin(name)


def published(lab, name):
    return json.loads((lab.site.data / f"machines/{name}.json").read_text())


def ended(process):
    output = process.communicate(timeout=120)[0]
    assert process.returncode
    assert "Traceback" not in output
    return output


def joins(lab, name):
    return lab.machines[name].output.count("Joined as")


def until_rejoined(lab, before):
    for name, count in before.items():
        wait_for(lambda: joins(lab, name) > count, 240)  # noqa: B023
        lab.until(name, "online")


def named(processes, part):
    return [process for process in processes if process.name() == part]


def test_a_machine_shows_what_it_has(lab):
    small = lab.machine("small")
    assert small["cores"] <= len(os.sched_getaffinity(0))
    assert small["free_memory_bytes"] <= small["memory_bytes"] == 1.5e9 - RAY_BYTES
    assert {"onnxruntime", "onnxruntime-int8", "litert", "openvino"} <= set(small["runtimes"])
    assert not {"tf", "xla", "tensorrt", "auto"} & set(small["runtimes"])
    # Other work can only lower it.
    assert 0 < small["link"]["bandwidth_mbps"] < 1.1 * SHARED["small"][1]
    listed = {each["name"]: each for each in published(lab, "machines")["machines"]}["small"]
    assert (listed["is_online"], listed["processor"]) == (True, own_processor())
    assert listed["bandwidth_mbps"] == small["link"]["bandwidth_mbps"]
    assert "small: online, " in lab.run("machines", "list")
    secret = lab.machines["small"].line.split()[1].rpartition("/")[2]
    assert not any(secret in " ".join(each.cmdline()) for each in lab.processes("small"))


def test_a_link_is_measured_again(lab):
    def measured(mbps):
        lab.set_rate("small", mbps)
        assert lab.owner.post(f"machines/{lab.machines['small'].id}/measure/").status_code == 202
        wait_for(lambda: not lab.until("small", "online")["is_measuring"])
        return lab.machine("small")["link"]["bandwidth_mbps"]

    slow, usual = measured(5), measured(SHARED["small"][1])
    assert slow < 5.5 < usual


def test_a_line_that_cannot_join_says_why(lab):
    line = lab.machines["small"].line
    assert "runs here already" in ended(lab.on("small", line))
    assert "such as 3.5GB" in ended(lab.on("small", f"{line} --memory lots"))
    forged = line.replace(line.split("/")[1], "0" * 64)
    assert "Another server answers" in ended(lab.on("small", forged))
    assert "Cannot reach Stagecut" in ended(lab.on("small", line.replace(":7340/", ":7339/")))
    assert lab.machine("small")["state"] == "online"

    added = lab.owner.create("machines/", name="old")
    older = added["join"].replace("-c '", "-c 'import sys;sys.version_info=(3,8);")
    for tried, cause in ((older, "put python3.1"), (added["join"] + " --memory 99MB", "Ray alone")):
        assert cause in ended(lab.on("small", tried))
        shown = lab.owner.get(f"machines/{added['id']}/").json()
        assert (shown["state"], cause in shown["problem"]) == ("waiting", True)
    access = published(lab, "access")
    lab.owner.delete(f"machines/{added['id']}/")
    assert "no longer works" in ended(lab.on("small", added["join"]))
    assert published(lab, "access") == access  # it never had the keys


def test_machines_come_back_after_their_script_the_head_or_the_worker_is_killed(lab):
    small = lab.machines["small"]
    small.process.kill()
    small.process.wait(60)
    wait_for(lambda: not lab.processes("small"))
    lab.until("small", "offline")
    (link,) = small.folder.glob(".local/share/stagecut-machine/small-*/lock")
    left = link.with_name("ray").resolve()
    assert lab.machine("big")["state"] == "online"
    # 'small' stays away meanwhile, as each start of a node takes seconds.
    for kills_worker in (False, True):
        before = joins(lab, "big")
        (head,) = named(lab.processes(), "gcs_server")
        old = [head.parent(), *head.parent().children(recursive=True)]
        (lab.site.worker() if kills_worker else head).kill()
        until_rejoined(lab, {"big": before})
        wait_for(lambda: not any(map(is_alive, old)))  # noqa: B023
    lab.rejoin("small")
    assert not left.exists()


def test_a_machine_rejoins_when_its_network_returns(lab):
    before = joins(lab, "small")
    lab.set_wire("small", "down")
    lab.until("small", "offline")
    nodes = lab.site.data / "machines/ray/nodes.json"
    wait_for(lambda: "small/" not in nodes.read_text())
    lab.set_wire("small", "up")
    until_rejoined(lab, {"small": before})


def test_a_removed_machines_credentials_are_refused(lab):
    def credentials(folder, token):
        pems = (Path(folder, f"{name}.pem") for name in ("authority", "key", "certificate"))
        return [*(pem.read_text() for pem in pems), token]

    def of_head():
        given = published(lab, "access")["environment"]
        return credentials(Path(given["RAY_TLS_CA_CERT"]).parent, given["RAY_AUTH_TOKEN"])

    def answers(*tried):
        command = [*lab.at_home(), sys.executable, "-c", CALL_HEAD, f"{HOME}:7341"]
        options = {"env": lab.environment, "input": json.dumps(tried), "text": True}
        return subprocess.check_output(command, **options).split()

    # A second machine on the computer of the first.
    added = json.loads(lab.run("machines", "add", "guest", "--json"))
    guest = lab.on("big", added["join"])
    wait_for(lambda: lab.owner.get(f"machines/{added['id']}/").json()["state"] == "online", 240)
    (folder,) = lab.machines["big"].folder.glob(".local/share/stagecut-machine/guest-*/ray")
    old = credentials(folder, of_head()[3])
    assert answers(old) == ["OK"]

    before = {name: joins(lab, name) for name in SHARED}
    lab.run("machines", "remove", "guest")
    assert "no longer works" in ended(guest)
    until_rejoined(lab, before)
    assert len(named(lab.processes("big"), "raylet")) == 1
    assert not folder.exists()
    assert "guest" not in str(published(lab, "machines"))
    new = of_head()
    old_key, old_token = [new[0], *old[1:3], new[3]], [*new[:3], old[3]]
    expected = ["OK", "UNAVAILABLE", "UNAVAILABLE", "UNAUTHENTICATED"]
    assert answers(new, old, old_key, old_token) == expected
