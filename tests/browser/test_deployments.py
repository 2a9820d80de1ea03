"""Shipping and serving a partition, as people do."""

import contextlib
import json
import shutil
import subprocess

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser.helpers import button
from tests.browser.test_pages import AXE
from tests.clients import PYTHON, without_proxies
from tests.support.models import noise
from tests.support.onnx_models import onnx_file, runtime_outputs
from tests.support.pictures import picture
from tests.support.shipped import port_before, run_as_shown
from tests.support.site import give_up
from tests.support.talking import expected, partitioned, rendered

COLOURS = """
g (float[N, 3, 4, 4] x) => (float[N, 3] y) {
    a = Flatten(x)
    b = MatMul(a, w)
    c = Add(b, bias)
    y = Softmax(c)
}"""


@pytest.fixture(scope="module")
def colours(owner, tmp_path_factory):
    """The file and the partition of a model whose classes are a picture's channels."""
    weights = {"w": np.eye(3, dtype="float32").repeat(16, axis=0), "bias": noise(3)}
    source = onnx_file(tmp_path_factory.mktemp("colours"), COLOURS, **weights)
    files = {"file": ("My <b>colours.onnx", source.read_bytes())}
    model = owner.create("models/", files=files)
    owner.finished(model["job"])
    job = owner.finished(owner.start("partition", model["id"], cuts=["a", "b"]))
    yield source, job
    owner.delete(f"jobs/{job['id']}/")


@contextlib.contextmanager
def served(page, site, owner, job, name=None):
    """Gives its path in the API, once its page says that it is ready."""
    page.goto(f"{site.url}/jobs/{job['id']}/")
    button(page, "Serve").dblclick()
    if name:
        page.get_by_label("Name").fill(name)
    expect(page.get_by_label("Name")).not_to_have_value("")
    button(page.get_by_role("dialog"), "Serve").dblclick()
    page.wait_for_url("**/deployments/*/")
    path = page.url.removeprefix(f"{site.url}/")
    try:
        expect(page.locator("h1 + [role=status]")).to_have_text("Ready")
        yield path
    finally:
        owner.delete(path)


def run_snippet(page, owner, client):
    if not PYTHON.exists():
        give_up("The clients are not installed. Run: make clients")
    button(page, client).click()
    expect(button(page, client)).to_have_attribute("aria-pressed", "true")
    code = page.locator(".calling pre").last.inner_text()
    token = owner.authorization["Authorization"].split()[1]
    command = ["sh" if client == "curl" else PYTHON, "-c", code]
    done = subprocess.run(
        command, capture_output=True, text=True, env={**without_proxies(), "TOKEN": token}
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_accessible(page, name):
    """In both schemes, and on a phone too."""
    if not AXE.exists():
        give_up("axe-core comes with `npm ci`.")
    page.evaluate(AXE.read_text())
    for scheme, width in (("dark", 390), ("light", 1280)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 720})
        page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
        found = page.evaluate("axe.run()")["violations"]
        serious = [v for v in found if v["impact"] in ("serious", "critical")]
        assert [(name, v["id"], v["nodes"][0]["html"]) for v in serious] == []


def test_the_shown_commands_run_the_downloads(page, site, colours, tmp_path):
    source, job = colours
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(f"{site.url}/jobs/{job['id']}/")
    page.get_by_text("Run it on several computers").click()
    page.get_by_label("Address of machine 2").fill("a; b")
    expect(page.get_by_role("alert")).to_contain_text("'a; b' is not an address")
    expect(page.locator(".shipping pre")).to_have_count(0)
    for number in (2, 3):
        page.get_by_label(f"Address of machine {number}").fill("127.0.0.1")
    page.get_by_label("Ports after").fill(str(port := port_before(3)))
    page.get_by_label("Token").fill("-it's$&`x`")
    page.reload()
    page.get_by_text("Run it on several computers").click()
    expect(page.locator(".shipping pre").last).to_contain_text(f"3=http://127.0.0.1:{port + 3}")
    folders, commands = [tmp_path / f"{number}" for number in (1, 2, 3)], []
    for folder in folders:
        machine = page.get_by_role("region", name=f"Machine {folder.name}")
        with page.expect_download() as download:
            machine.get_by_role("link").click()
        shutil.unpack_archive(download.value.path(), folder, "zip")
        commands.append(machine.locator("pre").all_inner_texts())
    button(page, "Copy command 2 of machine 1").click()
    expect(page.get_by_text("Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == commands[0][1]
    run_as_shown(folders, commands)
    (x,) = np.load(folders[0] / "sample_inputs.npz").values()
    found = np.load(folders[0] / "out.npz")["y"]
    np.testing.assert_allclose(found, runtime_outputs(source, x=x)[0], rtol=1e-5)
    assert_accessible(page, "shipping")


def test_a_deployment_is_tried_called_stopped_and_deleted(page, site, owner, colours):
    source, job = colours
    page.get_by_role("link", name="Deployments").click()
    expect(page.get_by_text("Nothing is served yet.")).to_be_visible()
    assert_accessible(page, "empty")
    with served(page, site, owner, job):
        name = page.locator("h1").inner_text()
        assert name == "my-b-colours"
        (wanted,) = runtime_outputs(source, x=np.zeros((1, 3, 4, 4), "float32"))
        (output,) = json.loads(run_snippet(page, owner, "curl"))["outputs"]
        np.testing.assert_allclose(output["data"], wanted[0], rtol=1e-5)
        printed = run_snippet(page, owner, "tritonclient").removeprefix("y").strip(" []\n")
        np.testing.assert_allclose(np.float32(printed.split()), wanted[0], rtol=1e-5)

        chooser = page.get_by_label("Choose a file")
        chooser.set_input_files({"name": "a.txt", "mimeType": "text/plain", "buffer": b"1,2,3"})
        expect(page.get_by_role("alert")).to_contain_text("has 2 columns")
        chooser.set_input_files({"name": "b.png", "mimeType": "", "buffer": picture("blue")})
        expect(page.locator(".answer .headline")).to_have_text("The split model answers “2”.")
        expect(page.get_by_role("img", name="b.png")).to_be_visible()
        expect(page.locator(".stats")).to_contain_text("with 3 answered, 1 refused")
        expect(page.get_by_role("region", name="Stages").get_by_text("%")).to_have_count(3)
        assert_accessible(page, "deployment")
        button(page, "Send the bundle's sample").dblclick()
        expect(page.locator(".stats")).to_contain_text("with 4 answered")

        header, row = ",".join(f"p{n}" for n in range(48)), ",".join("0" * 16 + "9" * 16 + "0" * 16)
        page.get_by_label("Label column").fill("kind")
        page.get_by_label("Columns to ignore").fill("id, day")
        table = f"kind,id,day,{header}\n1,7,3,{row}\n".encode()
        chooser.set_input_files({"name": "t.csv", "mimeType": "text/csv", "buffer": table})
        expect(page.get_by_text("Left out: the ignored columns 'id', 'day'.")).to_be_visible()

        other = page.context.new_page()
        other.goto(f"{site.url}/jobs/{job['id']}/")
        expect(other.get_by_role("link", name=name, exact=True)).to_be_visible()
        button(other, "Serve").click()
        expect(other.get_by_label("Name")).to_have_value(f"{name}-2")
        other.get_by_label("Name").fill(name)
        other.get_by_label("Name").press("Enter")
        expect(other.get_by_role("alert")).to_contain_text("Choose another name")
        assert_accessible(other, "serve")
        other.goto(f"{site.url}/deployments/")
        button(other, f"Stop {name}").dblclick()
        expect(page.get_by_text("It is stopped")).to_be_visible()
        expect(page.locator(".stats")).to_have_count(0)
        assert_accessible(other, "list")
        button(page, f"Start {name}").click()
        expect(other.locator(".badge")).to_have_text("Ready")

        page.evaluate("Object.defineProperty(document, 'hidden', {value: 1, configurable: true})")
        button(other, f"Delete {name}").click()
        expect(other.get_by_text("Looking for")).to_have_count(0)
        page.wait_for_timeout(1500)
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        button(other.get_by_role("dialog"), "Delete").click()
        expect(other.get_by_text("Nothing is served yet.")).to_be_visible()
        page.wait_for_timeout(1500)
        assert asked == []
        page.evaluate("delete document.hidden; dispatchEvent(new Event('visibilitychange'))")
        expect(page.locator("h1")).to_have_text("This deployment was deleted")


def test_a_served_language_model_streams_and_stops(page, site, owner, talker):
    with partitioned(site, owner, talker[0]) as job, served(page, site, owner, job, "tiny"):
        wanted = expected(talker[0], rendered("Why is the sky blue?"), 64)[1]
        (choice,) = json.loads(run_snippet(page, owner, "curl"))["choices"]
        assert choice["message"]["content"] == wanted
        assert run_snippet(page, owner, "openai").splitlines() == wanted.splitlines()
        assert run_snippet(page, owner, "tritonclient").startswith("logits [[[")

        box, replies = page.locator(".composer textarea"), page.locator(".reply")
        page.get_by_text("Settings", exact=True).click()
        page.get_by_label("Most tokens").fill("12")
        page.get_by_label("System message").fill("Be brief")
        said = ["<b>One</b>"]
        for _ in range(2):
            box.fill(said[-1])
            box.press("Enter")
            said += [expected(talker[0], rendered(*said, system="Be brief"), 12)[1], "Two"]
            expect(page.locator(".figures")).to_have_count(len(said) // 2)
            expect(replies).to_have_text(said[1::2])
        box.fill("a" * 9000)
        box.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("the context holds 8,192")
        expect(box).to_have_value("a" * 9000)

        page.get_by_label("Most tokens").fill("8000")
        box.fill("Go")
        box.press("Enter")
        expect(replies.nth(2)).not_to_be_empty()
        page.reload()
        expect(replies.nth(2)).not_to_be_empty()
        button(page, "Stop").click()
        expect(page.locator(".figures").last).to_contain_text("Stopped")
        expect(page.locator(".stats")).to_contain_text("2 abandoned")
        expect(page.locator(".stats")).to_contain_text("0 being answered")
        expect(page.locator(".connection")).to_have_count(0)
        assert_accessible(page, "chat")


@pytest.mark.slow
def test_the_page_outlasts_a_restart_of_the_server(page, site, owner, colours):
    # A tab of its own, since a failed request is an error in the console.
    tab = page.context.new_page()
    with served(tab, site, owner, colours[1]):
        page.close()
        site.__exit__()
        try:
            expect(tab.locator(".connection")).to_be_visible()
            expect(tab.locator(".stats")).to_have_count(0)
        finally:
            site.heal()
        expect(tab.get_by_role("region", name="Stages").get_by_text("Ready")).to_have_count(3)
        button(tab, "Send the bundle's sample").click()
        expect(tab.locator(".stats")).to_contain_text("with 1 answered")
