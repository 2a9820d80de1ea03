"""One Ray driver on the lab's own computer, which tries several things and prints what came."""

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

from partitioner.errors import StagecutError
from partitioner.execution.bundle.manifest import sha256_of
from partitioner.execution.executors import executor_for
from partitioner.execution.executors.base import Process
from partitioner.execution.machines.hosting import host_of, served_on
from partitioner.execution.processes.task import Task
from partitioner.execution.serving.stages import ServedStage
from partitioner.plan.machine import Machine
from partitioner.progress import Progress

MACHINE = Machine(machine_name="big", memory_limit=1)


class Messages(Progress):
    said = ()

    def emit(self, kind, data):
        self.said += (data["message"],) if kind == "progress" else ()


def refusal(work, *arguments):
    try:
        work(*arguments)
    except StagecutError as error:
        return f"{error.code}: {error.detail}"


def needing_stagecut():
    with executor_for([MACHINE], Progress()) as executor:
        executor.run([Process("Stage 1", Task(print), resource="machine:big")])


def serve_once(folder, manifest):
    with served_on(Progress(), ServedStage(folder, manifest, 0)) as hosted:
        hosted.check()


def failed_loads(folder):
    """Of a file that has rotted in the machine's cache, and is no model once sent again."""
    manifest = json.loads((folder / "manifest.json").read_text())
    stage = manifest["stages"][0]
    (folder / stage["file"]).write_bytes(b"no model")
    stage |= {"sha256": sha256_of(folder / stage["file"]), "custom": asdict(MACHINE)}
    with host_of(Progress(), MACHINE) as host:
        kept = Path(host.send({"file": folder / stage["file"]}), "file")
        kept.chmod(0o600)
        kept.write_bytes(b"no mould")
    return [refusal(serve_once, folder, manifest) for _ in range(2)]


def main(folder):
    programs = {
        "doubling": "import json; print('noise'); print(2 * json.loads(input()))",
        "growing": "import time; a = b'a' * 6 * 10**8; time.sleep(40)",
        "lacking": "import tensorflow",
    }
    files = {"weights": folder / "weights", "empty": folder / "empty"}
    files["weights"].write_bytes(os.urandom(9 * 2**20))
    files["empty"].touch()
    texts, found = {f"stagecut_runtime/{name}.py": text for name, text in programs.items()}, {}
    with host_of(first := Messages(), MACHINE) as host:
        there = host.send(files, texts=texts)
        found["is_whole"] = Path(there, "weights").read_bytes() == files["weights"].read_bytes()
        found["doubling"] = host.run(there, "doubling", 21)
        found |= {name: refusal(host.run, there, name, None) for name in ("growing", "lacking")}
        found["changed"] = refusal(host.send, files, {"empty": "0" * 64})
    with host_of(second := Messages(), MACHINE) as host:
        host.send(files)
    found |= {"first": first.said, "second": second.said, "training": refusal(needing_stagecut)}
    print(json.dumps({**found, "loads": failed_loads(folder / "bundle")}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
