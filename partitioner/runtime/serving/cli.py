"""What running across computers adds to the command line of a bundle's run.py."""

import argparse
import contextlib
import hashlib
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..options import at_least
from .link import Peer
from .protocol import bundle_id
from .remote import Remote
from .settings import (
    DEFAULT_QUEUE,
    DEFAULT_REQUEST_MB,
    LOOPBACK,
    TOKEN_VARIABLE,
    Settings,
    check_token,
)

# A stage's port is this and its number, so several can share a computer.
FIRST_PORT = 8100
_LISTENING = ("host", "certificate", "key", "queue", "max_request_mb")


def add_options(parser: argparse.ArgumentParser, generates: bool) -> None:
    add = parser.add_argument_group("several computers", "Stages count from 1.").add_argument
    add("--remote", action="append", default=[], metavar="STAGE=URL", help="a stage's server")
    add("--ca", type=Path, metavar="FILE", help="a certificate to trust for https:// servers")
    token = os.environ.get(TOKEN_VARIABLE)
    add("--token", default=token, help=f"the servers' secret; safer in {TOKEN_VARIABLE}")
    add("--serve", type=at_least(1), metavar="STAGE", help="run just this stage, for others")
    add = parser.add_argument_group("with --serve").add_argument
    add("--host", default=LOOPBACK, help="0.0.0.0 lets other computers in")
    add("--port", type=at_least(0), metavar="N", help=f"{FIRST_PORT} plus the stage's number")
    add("--certificate", type=Path, metavar="FILE", help="in PEM, for TLS")
    add("--key", type=Path, metavar="FILE", help="the certificate's key")
    add("--queue", type=at_least(0), default=DEFAULT_QUEUE, metavar="N", help="how many may wait")
    add("--max-request-mb", type=at_least(1), default=DEFAULT_REQUEST_MB, metavar="N")
    add("--threads", type=at_least(1), metavar="N", help="all cores, unless told")
    if generates:
        add("--streams", type=at_least(1), metavar="N", help="how many conversations it holds")


def check_options(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    """A caller that ignored a --certificate would seem to use TLS."""
    for name in () if arguments.serve else (*_LISTENING, "port", "threads", "streams"):
        if getattr(arguments, name, None) != parser.get_default(name):
            flag = name.replace("_", "-")
            parser.error(f"--{flag} goes with --serve. A caller takes --remote, --token and --ca.")


def serve(folder: Path, manifest: Mapping[str, Any], arguments: argparse.Namespace) -> None:
    index = _index(manifest, arguments.serve)
    files = _files(folder, manifest, index, "Use that stage's download.")
    try:
        from .server import Server
        from .stage import StageService
    except ModuleNotFoundError as error:  # the first machine's requirements have no server
        raise ValueError(f"{error}. To serve, run: pip install starlette uvicorn") from None

    port = FIRST_PORT + arguments.serve if arguments.port is None else arguments.port
    listening = {name: getattr(arguments, name) for name in _LISTENING}
    settings = Settings(port=port, token=arguments.token, **listening)
    server = Server(settings, bundle_id(manifest))
    # Peers go by the manifest, so it must tell the truth.
    for path, digest in files.items():
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != digest:
                raise ValueError(f"{path.name} is damaged, or from another split. Copy it again.")
    loading = ("threads", "context", "streams", "modules")
    options = {name: value for name, value in vars(arguments).items() if name in loading}
    service = StageService(folder, manifest, index, **options)
    if server.warning:
        print("Warning:", server.warning, file=sys.stderr)
    print(f"Stage {index + 1} is the model '{service.name}' at {server.url}", flush=True)
    with contextlib.suppress(KeyboardInterrupt):
        server.run(service.routes(settings))


@contextlib.contextmanager
def connected(
    folder: Path, manifest: Mapping[str, Any], arguments: argparse.Namespace
) -> Iterator[dict[int, Remote]]:
    """The stages of --remote by index, once each has answered. The others must have their files."""
    urls = dict(_remote(manifest, text) for text in arguments.remote)
    if len(urls) < len(arguments.remote):
        raise ValueError("--remote names a stage twice. Give each one server.")
    for index in sorted(set(range(len(manifest["stages"]))) - urls.keys()):
        _files(folder, manifest, index, f"Copy it here, or give --remote {index + 1}=URL.")
    authority = arguments.ca.read_text("ascii") if arguments.ca else None
    with contextlib.ExitStack() as stack:
        remotes = {}
        for index, url in urls.items():
            check_token(arguments.token)
            remotes[index] = remote = stack.enter_context(
                contextlib.closing(Remote(manifest, index))
            )
            remote.link.connect(Peer(url, arguments.token, authority))
            if remote.link.problem:
                raise ValueError(remote.link.problem)
        yield remotes


def _remote(manifest: Mapping[str, Any], text: str) -> tuple[int, str]:
    number, _, url = text.partition("=")
    parts = urlsplit(url if "://" in url else f"http://{url}")
    is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    if not (number.isdecimal() and is_address) or parts.username or parts.query:
        raise ValueError(f"--remote '{text}' cannot be read. Write it like 2=http://HOST:8102.")
    return _index(manifest, int(number)), parts.geturl()


def _index(manifest: Mapping[str, Any], number: int) -> int:
    if not 1 <= number <= (count := len(manifest["stages"])):
        raise ValueError(f"There is no stage {number}. This bundle has stages 1 to {count}.")
    return number - 1


def _files(folder: Path, manifest: Mapping[str, Any], index: int, remedy: str) -> dict[Path, str]:
    """A stage's files with their digests, if they are all here."""
    stage = manifest["stages"][index]
    digests = {stage["file"]: stage["sha256"], **stage["companions"]}
    if missing := [name for name in digests if not (folder / name).exists()]:
        raise ValueError(f"Stage {index + 1} needs {missing[0]}, which is missing. {remedy}")
    return {folder / name: digest for name, digest in digests.items()}
