"""Serve a bundle over HTTP: tensors by the Open Inference Protocol, and chat as OpenAI does."""

import re
from pathlib import Path
from typing import Annotated

from typing_extensions import TypedDict

from partitioner.errors import StagecutError
from partitioner.execution.bundle.manifest import Manifest, machine_of, read_manifest
from partitioner.execution.serving.service import Service
from partitioner.operations import open_bundle
from partitioner.plan.machine import NAME_PATTERN
from partitioner.progress import Progress
from partitioner.runtime.serving.settings import (
    DEFAULT_QUEUE,
    DEFAULT_REQUEST_MB,
    LOOPBACK,
    TOKEN_VARIABLE,
    Settings,
)
from partitioner.spec import Flag, invalid, option


class Spec(open_bundle.Spec):
    """Serve a bundle, for tensors and for chat, until Ctrl-C."""

    name: Annotated[
        str | None, option("Name", "What clients call the model. Without it, the folder's name.")
    ] = None
    host: Annotated[str, option("Host", "0.0.0.0 lets other computers in.")] = LOOPBACK
    port: Annotated[int, option("Port", "0 takes any free one.", ge=0, le=65535)] = 8100
    token: Annotated[
        str | None, option("Token", f"What clients must send. It is safer in {TOKEN_VARIABLE}.")
    ] = None
    certificate: Annotated[
        Path | None, option("Certificate", "In PEM, for TLS."), Flag(metavar="FILE")
    ] = None
    key: Annotated[Path | None, option("Key", "The certificate's key."), Flag(metavar="FILE")] = (
        None
    )
    queue: Annotated[
        int, option("Queue", "How many requests may wait. Further ones get 429.", ge=0)
    ] = DEFAULT_QUEUE
    max_request_mb: Annotated[int, option("Largest request", "In MB.", ge=1)] = DEFAULT_REQUEST_MB
    here: Annotated[
        bool, option("All here", "Run all stages on this computer, whatever machines they name.")
    ] = False


class Result(TypedDict):
    name: str
    url: str


def check_name(name: str) -> None:
    """It becomes part of an address."""
    if not re.fullmatch(NAME_PATTERN, name):
        raise invalid(
            "`name` takes up to 63 ASCII letters, digits and . _ -, and starts with a letter "
            "or digit."
        )


def start(spec: Spec) -> Service:
    """It listens at once, while its stages load."""
    from partitioner.data.trying import Trying  # Starlette would slow the start of every command

    folder, progress = Path(spec.bundle).expanduser().absolute(), spec.progress or Progress()
    usual = re.sub(r"[^A-Za-z0-9._-]+", "-", folder.resolve().name).strip("._-")[:63] or "model"
    check_name(name := usual if spec.name is None else spec.name)
    progress.update(0, "Checking the stages' files")
    manifest = read_manifest(folder)
    spec.check_load(manifest)
    _note_emulation(manifest, progress)
    try:
        settings = Settings(
            spec.host,
            spec.port,
            spec.token,
            spec.certificate,
            spec.key,
            spec.queue,
            spec.max_request_mb,
        )
        return Service(
            folder,
            manifest,
            name,
            settings,
            Trying(folder, manifest, spec.max_request_mb * 10**6).answer,
            context=spec.context,
            streams=spec.streams,
            modules=spec.modules,
            here=spec.here,
        )
    except ValueError as error:
        raise invalid(str(error)) from None


def _note_emulation(manifest: Manifest, progress: Progress) -> None:
    if any(machine_of(stage).is_emulated for stage in manifest["stages"]):
        progress.notice(
            "The plan describes links or slower devices. Their stages run on this computer, at its "
            "own speed."
        )


def run(spec: Spec) -> Service:
    """Serve a bundle until the result is closed. It is a context manager, with a `url`.

    It speaks the Open Inference Protocol under /v2, and OpenAI's completions under /v1.
    """
    try:
        service = start(spec)
    except StagecutError as error:
        if error.code == "unknown_machine":
            raise StagecutError(error.code, f"{error} `here` runs all stages here.") from None
        raise
    try:
        service.wait_until_ready(spec.progress or Progress())
    except BaseException:
        service.close()
        raise
    return service
