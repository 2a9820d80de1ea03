"""A bundle behind its endpoints. The front runs in this process, and each stage in a child."""

import contextlib
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from partitioner.errors import StagecutError
from partitioner.execution.bundle.manifest import Manifest
from partitioner.execution.processes.task import CLUSTER, Task
from partitioner.execution.processes.watchdog import hang_seconds
from partitioner.execution.serving.keeper import Keeper
from partitioner.execution.serving.placing import place_stages
from partitioner.execution.serving.stages import ServedStage, serve_here, serve_there
from partitioner.progress import Progress
from partitioner.runtime.generation.generator import planned_load
from partitioner.runtime.serving.protocol import bundle_id
from partitioner.runtime.serving.remote import Remote
from partitioner.runtime.serving.settings import Settings

if TYPE_CHECKING:
    from partitioner.runtime.serving.front import Trial

_POLL_SECONDS = 0.05


class Service:
    """It answers at `url` from the start, and is a context manager. Its model has the `name`.

    A stage that ends is started again. Requests wait for it a while, and then fail.
    """

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        name: str,
        settings: Settings,
        trial: "Trial",
        *,
        context: int | None = None,
        streams: int | None = None,
        modules: Sequence[str] = (),
        here: bool = False,
    ) -> None:
        # Starlette and uvicorn would slow the start of every command.
        from partitioner.runtime.serving.front import Front
        from partitioner.runtime.serving.server import Server

        self.name, self.generates = name, "generation" in manifest
        self._keepers: list[Keeper] = []
        if "generation" in manifest:
            context, streams = planned_load(manifest["generation"], context, streams)
        places, lanes = place_stages(manifest, streams, here)
        with contextlib.ExitStack() as stack:
            server = stack.enter_context(contextlib.closing(Server(settings, bundle_id(manifest))))
            self.url, self.warning = server.url, server.warning
            stack.callback(self._end_stages)
            remotes = []
            for index, place in enumerate(places):
                machine = place.machine
                remotes.append(remote := Remote(manifest, index, machine=machine.machine_name))
                stack.callback(remote.link.close)
                stage = ServedStage(
                    folder, manifest, index, place.threads, context, streams, modules
                )
                if machine.is_remote:
                    task = Task(serve_there, stage).using(CLUSTER)
                    self._keepers.append(Keeper(remote.link, task))
                    continue
                task = Task(serve_here, stage, hang_seconds())
                task = task.using(manifest["stages"][index]["engine"])
                self._keepers.append(Keeper(remote.link, task, place.cores, machine.memory_limit))
            self._front = Front(
                folder, name, remotes, settings, context=context, streams=streams, lanes=lanes
            )
            routes = self._front.routes(trial)
            thread = threading.Thread(target=server.run, args=[routes], daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(server.stop)
            stack.callback(self._front.close)
            self._stack = stack.pop_all()

    @property
    def problem(self) -> str | None:
        """Why it is not ready just now."""
        return self._front.problem

    @property
    def failure(self) -> StagecutError | None:
        """Why it will not become ready."""
        return next(filter(None, (keeper.failure for keeper in self._keepers)), None)

    @property
    def pids(self) -> list[int | None]:
        """Of the stages' processes on this machine."""
        return [keeper.pid for keeper in self._keepers]

    def status(self) -> dict[str, Any]:
        """Its figures, as /stagecut/status has them."""
        return self._front.status()

    def wait_until_ready(self, progress: Progress) -> None:
        told = None
        while problem := self.problem:
            if self.failure:
                raise self.failure
            if problem != told:
                progress.update(0.5, told := problem)
            progress.check()
            time.sleep(_POLL_SECONDS)

    def _end_stages(self) -> None:
        for keeper in self._keepers:
            keeper.stop()
        for keeper in self._keepers:
            keeper.join()

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
