"""The site under load, with its embedded database and broker."""

import asyncio
import json
import re
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from websockets.asyncio.client import connect

from benchmarks.goals import at_least, at_most
from benchmarks.site import Site, running_site

SOCKETS, EVENTS_A_SECOND, EVENTS = 200, 50, 500
JOBS, CLIENTS = 200, 10


def _socket(site: Site, job_id: int) -> Any:
    headers = {"Authorization": site.api.headers["Authorization"]}
    url = f"{site.url.replace('http', 'ws')}/ws/jobs/{job_id}/"
    return connect(url, additional_headers=headers, proxy=None)


async def _sockets(site: Site) -> None:
    async def delays(socket: Any) -> list[float]:
        events = [(time.monotonic(), json.loads(text)) async for text in socket]
        return [at - event["sent"] for at, event in events if "sent" in event]

    with site.inside("emit_events", EVENTS, EVENTS_A_SECOND) as source:
        assert source.stdout is not None
        job_id = int(source.stdout.readline())
        sockets = [await _socket(site, job_id) for _ in range(SOCKETS)]
        print(file=source.stdin, flush=True)
        seen = np.concatenate(await asyncio.gather(*map(delays, sockets)))
    at_most(f"Events lost over {SOCKETS} sockets", SOCKETS * EVENTS - len(seen), 0)
    at_most("p99 of their delay, ms", 1e3 * float(np.percentile(seen, 99)), 250)


async def _first(site: Site, job_id: int, wanted: str) -> None:
    async with _socket(site, job_id) as socket:
        async for text in socket:
            if json.loads(text)["type"] == wanted:
                return


def _reactions(site: Site, plan: int) -> None:
    first: list[float] = []
    cancelled: list[float] = []
    killed: list[float] = []
    for number in range(6):
        began, params = time.monotonic(), {"seconds": 300, "baselines": "unsplit"}
        job_id = site.post("jobs/", kind="benchmark", plan=plan, params=params)["id"]
        asyncio.run(_first(site, job_id, "progress"))
        first.append(time.monotonic() - began)
        asyncio.run(_first(site, job_id, "metric"))
        began = time.monotonic()
        if number % 2:
            max(psutil.Process(site.pid).children(recursive=True), key=lambda p: p.pid).kill()
        else:
            site.post(f"jobs/{job_id}/cancel/")
        site.finished(job_id)
        (killed if number % 2 else cancelled).append(time.monotonic() - began)
    typical = f"median {statistics.median(first):.2f}"
    at_most("Longest from submitting to the worker's first progress, s", max(first), 1.5, typical)
    at_most("Longest to cancel, s", max(cancelled), 2)
    at_most("Longest from killing a process to the failed job, s", max(killed), 5)


def _many_jobs(site: Site, plan: int) -> None:
    began = time.monotonic()
    with ThreadPoolExecutor(CLIENTS) as pool:
        jobs = list(
            pool.map(lambda _: site.post("jobs/", kind="partition", plan=plan), range(JOBS))
        )
    once = 0
    for job in jobs:
        state = site.finished(job["id"])["state"]
        kinds = [
            event["type"] for event in site.api.get(f"jobs/{job['id']}/events/").json()["results"]
        ]
        once += (state, kinds.count("started"), kinds.count("finished")) == ("succeeded", 1, 1)
    took = f"in {time.monotonic() - began:.0f} s"
    at_least(f"Jobs from {CLIENTS} clients that finished exactly once", once, JOBS, took)


def _upload(site: Site) -> None:
    path = site.folder / "large.npy"
    np.lib.format.open_memmap(path, "w+", "float32", (250_000, 1000)).flush()
    with path.open("rb") as file:
        site.api.post("datasets/", files={"file": file}).raise_for_status()
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{site.pid}/status").read_text())
    at_most("The web process's peak memory after a 1 GB upload, MB", int(peak) * 1024 / 1e6, 300)


def main() -> None:
    with running_site() as site:
        model = site.post("models/", zoo="sequential")
        site.finished(model["job"])
        plan = site.post("plans/", model=model["id"], cuts=["dense1"])["id"]
        _upload(site)
        asyncio.run(_sockets(site))
        _reactions(site, plan)
        _many_jobs(site, plan)
        few, many = json.loads(site.inside("count_queries", [300, 10_000]).communicate()[0])
        at_most(
            "Queries of three lists at 10,000 jobs / at 300", many / few, 1, f"{many} and {few}"
        )
