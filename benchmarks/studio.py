"""The studio in Chromium, beside Netron."""

import shutil
import socket
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, sync_playwright

from benchmarks.goals import at_most
from benchmarks.site import PASSWORD, running_site
from benchmarks.tools import environment
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import TENSORFLOW, Task
from partitioner.progress import Progress

# Netron disables eval, so a script that is there from the start reports the first drawn frame.
_REPORT_DRAWN = """{
  const look = () =>
    document.querySelector("[data-graph-ready], body.default .graph-node")
      ? requestAnimationFrame(() => console.log("drawn"))
      : requestAnimationFrame(look);
  look();
}"""
_RECORD = """() => {
  const log = (window.log = { frames: [], moves: [], answers: [] });
  let last;
  const tick = (now) => {
    if (last) log.frames.push(now - last);
    last = now;
    requestAnimationFrame(tick);
  };
  requestAnimationFrame(tick);
  const watch = (selector, into, read) => {
    const element = document.querySelector(selector);
    const changes = { attributes: true, subtree: true, characterData: true, childList: true };
    const note = () => into.push([performance.now(), read(element)]);
    new MutationObserver(note).observe(element, changes);
  };
  watch("[role=slider]", log.moves, (handle) => Number(handle.ariaValueNow));
  watch(".stage", log.answers, (card) => Number(card.dataset.nodes));
}"""


def write_models(_: Progress, folder: Path) -> None:
    import keras
    from onnx import TensorProto, helper, save

    keras.applications.NASNetLarge(weights=None).save(folder / "nasnet.keras")
    nodes = [
        helper.make_node(
            "Add", [f"t{n}", f"t{max(0, n - 2)}"], [f"t{n + 1}"], f"block{n // 10}_{n % 10}"
        )
        for n in range(10_000)
    ]
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 8])]
        for name in ("t0", "t10000")
    ]
    graph = helper.make_graph(nodes, "deep", ends[0], ends[1])
    save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9),
        folder / "deep.onnx",
    )


@contextmanager
def _netron(path: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        environment("netron", "netron") / "netron",
        "--host=127.0.0.1",
        f"--port={port}",
        path,
    ]
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            time.sleep(3)
            yield f"http://127.0.0.1:{port}/"
        finally:
            server.terminate()


def _seconds_to_draw(page: Page, url: str) -> float:
    page.goto("about:blank")
    began = time.monotonic()
    with page.expect_console_message(lambda message: message.text == "drawn", timeout=300_000):
        page.goto(url, wait_until="commit")
    return time.monotonic() - began


def _sweep(page: Page, x: float, y: float, right: float, down: float) -> None:
    page.mouse.move(x, y)
    page.mouse.down()
    for step in range(1, 121):
        page.mouse.move(x + right * step / 120, y + down * step / 120)
    page.mouse.up()
    page.wait_for_timeout(500)


def _drag(page: Page, name: str) -> None:
    page.locator(".track svg").click(position={"x": 300, "y": 30})
    page.wait_for_selector(".boundary summary .estimated")
    page.evaluate(_RECORD)
    box = page.get_by_role("slider").bounding_box()
    assert box is not None
    # Without Alt the split would stop only at blocks' ends, and ask for far fewer estimates.
    page.keyboard.down("Alt")
    _sweep(page, box["x"] + box["width"] / 2, box["y"] + 30, 700, 0)
    page.keyboard.up("Alt")
    log = page.evaluate("log")
    # From a move until the panel shows that position, or a later one.
    lags = [
        next(at for at, shown in log["answers"] if shown >= own) - then
        for then, own in log["moves"]
    ]
    frames = f"longest {max(log['frames']):.0f}, of {len(log['frames'])}"
    at_most(
        f"{name}, p95 of frames in a drag, ms", float(np.percentile(log["frames"], 95)), 33, frames
    )
    typical = f"median {statistics.median(lags):.0f}, of {len(lags)}"
    at_most(f"{name}, p95 of the estimate's lag, ms", float(np.percentile(lags, 95)), 100, typical)


def main() -> None:
    with running_site() as site, sync_playwright() as playwright:
        call(Progress(), "Building", Task(write_models, folder=site.folder).using(TENSORFLOW))
        nasnet, deep = (
            f"{site.url}/models/{site.imported(site.folder / n)}/"
            for n in ("nasnet.keras", "deep.onnx")
        )
        # No name resolves, so Netron's requests to the outside never leave.
        options = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        chromium = shutil.which("chromium-headless-shell") or shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=chromium, args=options)
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        page.goto(site.url)
        page.get_by_label("Username").fill("admin")
        page.get_by_label("Password").fill(PASSWORD)
        page.keyboard.press("Enter")
        page.wait_for_selector(".zoo")
        with _netron(site.folder / "nasnet.keras") as netron:
            # Otherwise it would wait for an answer on cookies.
            page.context.add_cookies(
                [{"name": "consent", "value": str(int(time.time() * 1e3)), "url": netron}]
            )
            page.add_init_script("try { localStorage.consent = Date.now() } catch {}")
            page.add_init_script(_REPORT_DRAWN)
            rounds = [[_seconds_to_draw(page, url) for url in (nasnet, netron)] for _ in range(3)]
        ours, theirs = np.median(rounds, axis=0)
        at_most(
            "NASNetLarge drawn, studio / Netron",
            ours / theirs,
            0.5,
            f"{ours:.2f} and {theirs:.2f} s",
        )
        _seconds_to_draw(page, nasnet)
        _drag(page, "NASNetLarge")
        opening = _seconds_to_draw(page, deep)
        print(f"         10,000 nodes open in {opening:.2f} s")
        _drag(page, "10,000 nodes")
        page.evaluate("log.frames = []")
        _sweep(page, 30, 600, 0, -330)
        at_most(
            "10,000 nodes, p95 of frames in a pan, ms",
            float(np.percentile(page.evaluate("log.frames"), 95)),
            33,
        )
