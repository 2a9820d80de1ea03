"""The child that is a deployment's front. It needs nothing of Django."""

import os
import secrets
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from partitioner.errors import StagecutError
from partitioner.execution.bundle.manifest import machine_of, parse_manifest
from partitioner.operations import serve
from partitioner.plan import joined
from partitioner.progress import Progress
from partitioner.runtime.serving.protocol import bundle_id
from partitioner.spec import Options

_POLL_SECONDS, _COUNTING_SECONDS = 0.1, 1.0


def run(progress: Progress, options: Options, address: str, environment: Mapping[str, str]) -> None:
    """Emits `listening` once, then `state` whenever that changes, and `busy` while it answers."""
    os.environ.update(environment)
    token, (authority, listening) = secrets.token_urlsafe(32), _listening(address)
    try:
        service = serve.start(serve.Spec(**options, **listening, port=0, token=token))
    except StagecutError as error:
        if address and "Cannot listen" in error.detail:
            detail = f"Its worker cannot listen on '{address}'. Correct STAGECUT_WORKER_ADDRESS."
            raise StagecutError("port_unavailable", detail) from None
        raise
    manifest = parse_manifest(options["bundle"])
    front = {"url": service.url, "token": token, "authority": authority}
    progress.emit("listening", {**front, "bundle": bundle_id(manifest)})
    machines = {machine_of(stage).machine_name for stage in manifest["stages"]}
    told, counts, counted_at = None, service.status()["requests"], time.monotonic()
    while not service.failure:
        problem = service.problem
        state = {"problem": problem, "offline": _offline(machines) if problem else []}
        if state != told:
            progress.emit("state", told := state)
        if time.monotonic() - counted_at > _COUNTING_SECONDS:
            status = service.status()
            if status["running"] or status["requests"] != counts:
                progress.emit("busy", {})
            counts, counted_at = status["requests"], time.monotonic()
        progress.check()
        time.sleep(_POLL_SECONDS)
    raise service.failure


def _listening(address: str) -> tuple[str | None, dict[str, Any]]:
    """The certificate, if any, and the options with which to listen."""
    if not address:
        return None, {}
    from partitioner.execution.machines.certificates import self_signed

    identity, folder = self_signed([address]), Path(tempfile.mkdtemp())
    (certificate := folder / "certificate.pem").write_text(identity.certificate)
    (key := folder / "key.pem").write_text(identity.key)
    return identity.certificate, {"host": address, "certificate": certificate, "key": key}


def _offline(machines: set[str | None]) -> list[str]:
    return [
        name for name, facts in joined.listed().items() if name in machines and not facts.is_online
    ]
