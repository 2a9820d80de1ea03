"""One stage, as a model of the Open Inference Protocol."""

import contextlib
import json
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ..arrays import Feeds
from ..cores import available_cores
from ..engines import engine_class
from ..generation.generator import planned_load
from ..generation.stage import Stage
from ..generation.steps import Step
from ..memory import peak_bytes
from ..pipeline import call_stage
from ..transfer import for_wire, received
from . import protocol
from .conversations import Conversations
from .desk import Desk
from .inference import answer_to, inference_routes
from .meter import Meter
from .refusals import explained
from .settings import Settings
from .shortcut import open_shortcut

# One request is unpacked, one computed and one packed.
_AT_ONCE = 3
HANG_SECONDS = 900.0


class StageService:
    """A request with `rows` is a step of generation. Any other leaves nothing behind."""

    def __init__(
        self,
        folder: Path,
        manifest: Mapping[str, Any],
        index: int,
        *,
        threads: int | None = None,
        context: int | None = None,
        streams: int | None = None,
        modules: Sequence[str] = (),
        hang_seconds: float = HANG_SECONDS,
    ) -> None:
        self._manifest, self._entry = manifest, manifest["stages"][index]
        self.name, entry = protocol.stage_name(index), self._entry
        self.inputs: Mapping[str, Any] = {k: manifest["tensors"][k] for k in entry["inputs"]}
        self.outputs: Mapping[str, Any] = {k: manifest["tensors"][k] for k in entry["outputs"]}
        self._threads, self._hang_seconds = threads or len(available_cores()), hang_seconds
        self._turn, self._meter = threading.Lock(), Meter()
        self._computing_since: float | None = None
        self._stage: Stage | None = None
        open_engine = engine_class(entry["engine"], modules)
        self._idle_bytes = peak_bytes()  # only now, since the engine's framework counts as idle
        self._conversations = Conversations(0, 0)
        if "generation" in manifest:
            load = planned_load(manifest["generation"], context, streams)
            self._stage = Stage.load(folder, manifest, index, *load, self._threads)
            self._engine, self._conversations = self._stage.engine, Conversations(*load)
        else:
            self._engine = open_engine(folder / entry["file"], entry["options"], self._threads)

    @property
    def problem(self) -> str | None:
        since = self._computing_since
        if since is not None and time.monotonic() - since > self._hang_seconds:
            return f"One call has taken over {self._hang_seconds:g} seconds. Start it again."
        return None

    def infer(self, parameters: Mapping[str, Any], inputs: Feeds) -> tuple[dict[str, Any], Feeds]:
        """With `as_planned`, outputs travel as the plan says. They have the same values without."""
        arrived, said = time.perf_counter(), dict[str, Any]()
        inputs = {key: received(value, self.inputs[key]["dtype"]) for key, value in inputs.items()}
        with self._computing(said):
            if "rows" in parameters:
                outputs = self._step(parameters, inputs, said)
            elif missing := [key for key in self.inputs if key not in inputs]:
                raise ValueError(f"The inputs {missing[:20]} are missing. Give all of the stage's.")
            else:
                made = call_stage(self._engine, self._entry, self._manifest["tensors"], inputs)
                # Copies, since an engine may use its buffers again.
                outputs = {key: np.array(value) for key, value in made.items()}
        said["held_seconds"] = time.perf_counter() - arrived
        if parameters.get("as_planned"):
            return said, for_wire(self._manifest, outputs)
        del said["computed_at"]  # this computer's clock is only of use to Stagecut
        return said, {key: received(v, self.outputs[key]["dtype"]) for key, v in outputs.items()}

    @contextlib.contextmanager
    def _computing(self, said: dict[str, Any]) -> Iterator[None]:
        with self._turn:
            self._computing_since = started = time.monotonic()
            try:
                yield
            finally:
                self._computing_since = None
            said["computed_at"] = time.monotonic()
            said["compute_seconds"] = said["computed_at"] - started

    def _step(self, parameters: Mapping[str, Any], inputs: Feeds, said: dict[str, Any]) -> Feeds:
        if self._stage is None:
            raise ValueError("This is not a language model with caches, so it takes no `rows`.")
        step = Step(self._conversations.admit(parameters), inputs)
        self._stage.compute(step)
        said["tokens"] = json.dumps([row.token for row in step.rows])
        return {key: value for key, value in step.tensors.items() if key in self.outputs}

    def status(self) -> dict[str, Any]:
        peak = peak_bytes()
        return {
            "name": self.name,
            "pid": os.getpid(),
            "cores": available_cores(),
            "threads": self._threads,
            "conversations": len(self._conversations),
            "peak_memory_bytes": peak,
            "memory_above_idle_bytes": peak - self._idle_bytes,
            **self._meter.figures(),
        }

    def open_shortcut(self, token: str) -> int:
        """For a front on this computer, which bounds the calls itself. Gives the port."""
        return open_shortcut(partial(answer_to, self), explained, token)

    def routes(self, settings: Settings) -> list[Route]:
        def release(client: str) -> None:
            with self._turn:
                self._conversations.release(client)

        async def leave(request: Request) -> Response:
            await run_in_threadpool(release, request.path_params["client"])
            return Response(status_code=204)

        desk = Desk(_AT_ONCE, settings.queue, settings.max_request_mb * 10**6)
        leaving = Route(protocol.CONVERSATIONS_PATH + "/{client}", leave, methods=["DELETE"])
        return [*inference_routes(self, desk, self._meter), leaving]
