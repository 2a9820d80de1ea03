"""Split a model between a small device and a server, benchmark it, and download the stages.

STAGECUT_URL=http://127.0.0.1:8000 TOKEN=... python benchmark.py model.h5
"""

import os
import sys
import time
from pathlib import Path

import requests

session = requests.Session()
session.headers["Authorization"] = f"Bearer {os.environ['TOKEN']}"


def call(method, path, **options):
    answer = session.request(method, f"{os.environ['STAGECUT_URL']}/api/v1/{path}", **options)
    if not answer.ok:
        sys.exit(answer.json()["detail"])
    return answer.json()


def finished(job_id):
    while not (job := call("GET", f"jobs/{job_id}/"))["finished_at"]:
        time.sleep(0.5)
    if job["state"] != "succeeded":
        sys.exit(job["error"]["detail"] if job["error"] else "The job was cancelled.")
    return job


def run(kind, plan, **params):
    body = {"kind": kind, "plan": plan["id"], "params": params}
    return finished(call("POST", "jobs/", json=body)["id"])


with Path(sys.argv[1]).open("rb") as file:
    model = call("POST", "models/", files={"file": file})
finished(model["job"])

whole = call("POST", "plans/", json={"model": model["id"], "cuts": []})
proposal = run("autosplit", whole, targets=["litert,slowdown=8", "tf,link=wifi"])
plan = call("POST", "plans/", json={"model": model["id"], "stages": proposal["result"]["stages"]})

result = run("benchmark", plan, seconds=1, baselines="unsplit")["result"]
print(f"{result['throughput']:.0f} samples/s ({result['basis']}). {result['summary']}")
Path("stages.zip").write_bytes(session.get(run("partition", plan)["artifacts"][0]["url"]).content)
