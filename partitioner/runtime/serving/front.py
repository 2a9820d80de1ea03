"""A whole bundle as one model, over stages that each have a server. It loads no engine."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ..arrays import Feeds
from ..engines import engine_class
from ..generation.generator import Generator, generation_of
from ..generation.template import MOST_CHARACTERS
from ..inputs import match_inputs
from ..pipeline import Pipeline
from ..state import Carried, ports_given
from .chat import chat_routes
from .desk import Desk
from .inference import inference_routes
from .meter import Meter
from .protocol import TRY_PATH
from .remote import Remote
from .settings import Settings

# For each stage: one on its way there, one being computed, and one on its way back.
_REQUESTS_A_STAGE = 3
# JSON may spell a character in twelve bytes.
_MOST_CHAT_BYTES = 12 * MOST_CHARACTERS + 10**5

Run = Callable[[Feeds, Carried], Feeds]
# Answers a query and a body in words, with `time_ms`. The runtime itself reads few kinds of file.
Trial = Callable[[Run, Mapping[str, str], bytes], dict[str, Any]]


class Front:
    """`lanes` is how many of a language model's stages can work at a time."""

    def __init__(
        self,
        folder: Path,
        name: str,
        remotes: Sequence[Remote],
        settings: Settings,
        *,
        context: int | None = None,
        streams: int | None = None,
        lanes: int = 1,
    ) -> None:
        self.folder, self.name, self._remotes, self.meter = folder, name, remotes, Meter()
        for remote in remotes:
            remote.on_call = self.meter.add_call
        by_index = dict(enumerate(remotes))
        self._pipeline = Pipeline(folder, engine_class, remotes=by_index)
        self.manifest = manifest = self._pipeline.manifest
        self.inputs: Mapping[str, Any] = {port["name"]: port for port in manifest["inputs"]}
        self.outputs: Mapping[str, Any] = {port["name"]: port for port in manifest["outputs"]}
        self._generator: Generator | None = None
        if "generation" in manifest:
            self._generator = Generator(folder, context, streams, remotes=by_index, lanes=lanes)
        most_bytes = settings.max_request_mb * 10**6
        self.desk = Desk(_REQUESTS_A_STAGE * len(remotes), settings.queue, most_bytes)
        self._trial_desk = Desk(1, settings.queue, most_bytes)
        talking = self._generator.streams if self._generator else 1
        self._chat_desk = Desk(talking, settings.queue, min(most_bytes, _MOST_CHAT_BYTES))

    @property
    def problem(self) -> str | None:
        return " ".join(filter(None, (remote.link.problem for remote in self._remotes))) or None

    def infer(self, _: Mapping[str, Any], inputs: Feeds) -> tuple[dict[str, Any], Feeds]:
        feeds = match_inputs(ports_given(self.manifest, inputs), inputs)
        return {}, self.run(feeds, Carried(self.manifest))

    def run(self, feeds: Feeds, state: Carried) -> Feeds:
        """As a `Pipeline` does. Each request has a `state` of its own."""
        return self._pipeline.run(feeds, state)

    def _generating(self) -> Generator:
        generation_of(self.manifest)
        assert self._generator is not None
        return self._generator

    def status(self) -> dict[str, Any]:
        desks = self.desk, self._chat_desk, self._trial_desk
        figures = self.meter.stage_figures(len(self._remotes))
        stages = zip(self._remotes, self.manifest["stages"], figures, strict=True)
        return {
            "name": self.name,
            "problem": self.problem,
            "running": sum(desk.taken - desk.waiting for desk in desks),
            "waiting": sum(desk.waiting for desk in desks),
            **self.meter.figures(),
            "stages": [
                {
                    "target": entry["target"],
                    "machine": (entry["custom"] or {}).get("machine_name"),
                    "problem": remote.link.problem,
                    "losses": remote.link.breaks,
                    **own,
                }
                for remote, entry, own in stages
            ],
        }

    def routes(self, trial: Trial) -> list[Route]:
        async def try_it(request: Request) -> Response:
            work = partial(trial, self.run, request.query_params)
            try:
                said = await self._trial_desk.run(request, work)
            except Exception as error:
                self.meter.end(time.monotonic(), error)
                raise
            # Reading a file takes far longer than many a model, and is no part of its latency.
            self.meter.end(time.monotonic() - said["time_ms"] / 1e3)
            return JSONResponse(said)

        return [
            *inference_routes(self, self.desk, self.meter),
            *chat_routes(self, self._generating, self._chat_desk, self.meter),
            Route(TRY_PATH, try_it, methods=["POST"]),
        ]

    def close(self) -> None:
        """The links first, so that nothing waits for a stage."""
        for remote in self._remotes:
            remote.link.close()
        if self._generator:
            self._generator.close()
