"""Work on another machine, from a child process here. Ending the child ends that work."""

import contextlib
import json
import re
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from partitioner.errors import StagecutError
from partitioner.execution.bundle.manifest import MANIFEST_NAME, machine_of
from partitioner.execution.bundle.standalone import SCRIPT_NAME
from partitioner.execution.machines.host import Host
from partitioner.execution.processes.watchdog import hang_seconds
from partitioner.execution.serving.stages import INNER_REQUEST_MB, ServedStage
from partitioner.plan.machine import Machine
from partitioner.progress import Progress
from partitioner.runtime.serving.link import Peer
from partitioner.runtime.serving.settings import TOKEN_VARIABLE
from partitioner.targets.availability import require_on_machine

_CERTIFICATE, _KEY = "certificate.pem", "key.pem"
_POLL_SECONDS = 0.1


def host_of(progress: Progress, machine: Machine) -> contextlib.closing[Host]:
    """For a `resource`, the child's task must be `using(CLUSTER)`."""
    return contextlib.closing(Host(progress, machine))


@dataclass(frozen=True)
class Hosted:
    host: Host
    label: str
    peer: Peer

    def check(self) -> None:
        """Raises once the machine or the server is gone."""
        self.host.output(self.label)


@contextlib.contextmanager
def served_on(progress: Progress, stage: ServedStage) -> Iterator[Hosted]:
    """The stage's server, on the machine that its target names."""
    from partitioner.execution.machines.certificates import self_signed

    entry, label = stage.manifest["stages"][stage.index], f"Stage {stage.index + 1}"
    machine = machine_of(entry)
    require_on_machine(machine, entry["target"])
    digests = {entry["file"]: entry["sha256"], **entry["companions"]}
    files = {name: stage.folder / name for name in digests}
    files |= {_sent_as(name): Path(name) for name in stage.modules if name.endswith(".py")}
    with host_of(progress, machine) as host:
        identity, token = self_signed([host.address]), secrets.token_urlsafe()
        texts = {_CERTIFICATE: identity.certificate, _KEY: identity.key}
        folder = host.send(files, digests, {MANIFEST_NAME: json.dumps(stage.manifest), **texts})
        progress.update(1, f"Loading stage {stage.index + 1} on {host.label}")
        command = _command(stage, host.address)
        host.start(folder, command, environment={TOKEN_VARIABLE: token}, work=str(stage.folder))
        deadline = time.monotonic() + hang_seconds()
        while not (url := re.search(r" at (https://\S+)\n", host.output(label))):
            if time.monotonic() > deadline:
                raise StagecutError(
                    "process_hung",
                    f"{label} on {host.label} has not loaded in {hang_seconds():g} seconds. If it "
                    "is only slow, raise STAGECUT_HANG_SECONDS.",
                )
            progress.check()
            time.sleep(_POLL_SECONDS)
        yield Hosted(host, label, Peer(url[1], token, identity.certificate))


def _sent_as(module: str) -> str:
    """A file goes along. A module that is given by its name must be installed there."""
    return f"modules/{Path(module).name}" if module.endswith(".py") else module


def _command(stage: ServedStage, address: str) -> list[str]:
    options = {
        "serve": stage.index + 1,
        "host": address,
        "port": 0,
        "certificate": _CERTIFICATE,
        "key": _KEY,
        "max-request-mb": INNER_REQUEST_MB,
        "threads": stage.threads,
        "context": stage.context,
        "streams": stage.streams,
    }
    given = [f"--{name}={value}" for name, value in options.items() if value is not None]
    return [SCRIPT_NAME, *given, *(f"--import={_sent_as(name)}" for name in stage.modules)]
