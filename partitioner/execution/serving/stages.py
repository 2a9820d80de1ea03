"""The child that stands for one served stage. It emits `serving` with its peer, and then stays."""

import secrets
import threading
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from partitioner.execution.bundle.inference import blaming
from partitioner.execution.bundle.manifest import Wiring
from partitioner.progress import Progress
from partitioner.runtime.serving.link import Peer
from partitioner.runtime.serving.protocol import bundle_id
from partitioner.runtime.serving.settings import Settings

# The front has a limit of its own, and what passes between stages may be many times a request.
INNER_REQUEST_MB = 8000


@dataclass(frozen=True)
class ServedStage:
    """Without `threads` it takes all of its machine's cores. `modules` define custom layers."""

    folder: Path
    manifest: Wiring
    index: int
    threads: int | None = None
    context: int | None = None
    streams: int | None = None
    modules: Sequence[str] = ()


def serve_here(progress: Progress, stage: ServedStage, hang_seconds: float) -> None:
    from partitioner.runtime.serving.server import Server
    from partitioner.runtime.serving.stage import StageService

    with blaming(stage.index, stage.manifest["stages"][stage.index]["target"]):
        service = StageService(**vars(stage), hang_seconds=hang_seconds)
    token = secrets.token_urlsafe()
    settings = Settings(token=token, max_request_mb=INNER_REQUEST_MB)
    server = Server(settings, bundle_id(stage.manifest))
    thread = threading.Thread(target=server.run, args=[service.routes(settings)], daemon=True)
    thread.start()
    progress.emit("serving", asdict(Peer(server.url, token, shortcut=service.open_shortcut(token))))
    while thread.is_alive():
        progress.check()
        time.sleep(1)


def serve_there(progress: Progress, stage: ServedStage) -> None:
    from partitioner.execution.machines.hosting import served_on

    with served_on(progress, stage) as hosted:
        progress.emit("serving", asdict(hosted.peer))
        while True:
            hosted.check()
            progress.check()
            time.sleep(0.5)
