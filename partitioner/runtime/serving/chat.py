"""OpenAI's routes for completions, over a bundle that generates."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator, Callable, Mapping
from functools import partial
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from ..generation.generator import Generator
from ..generation.reply import Reply
from .chat_requests import Completion, read_completion
from .desk import Desk, outcome
from .inference import Model, require_model
from .link import UnavailableError
from .meter import Meter
from .protocol import read_object
from .refusals import error_body, explained

# Proxies would hold the pieces back.
_STREAM_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


class _Exchange:
    """One request and its reply. A thread runs `talk`, and the event loop reads `pieces`."""

    def __init__(self, model: Model, generator: Generator, meter: Meter, is_chat: bool) -> None:
        self._model, self._generator, self._meter, self._is_chat = model, generator, meter, is_chat
        self._loop, self.pieces = asyncio.get_running_loop(), asyncio.Queue[str | None]()
        self._reply: Reply | None = None
        self._is_gone = False
        identity = f"{'chatcmpl' if is_chat else 'cmpl'}-{secrets.token_hex(12)}"
        self._head = {"id": identity, "created": int(time.time()), "model": model.name}

    def talk(self, body: bytes) -> dict[str, Any]:
        message = read_object(body)
        require_model(message.get("model", self._model.name), self._model.name)
        self.asked: Completion = read_completion(message, self._is_chat, self._generator.context)
        self._reply = reply = self._generator.generate(self.asked.prompt, **self.asked.options)
        if self._is_gone:
            reply.cancel()
        counted = 0
        try:
            for piece in reply:
                self._meter.add_tokens(-counted + (counted := reply.token_count))
                if self.asked.is_streamed:
                    self._loop.call_soon_threadsafe(self.pieces.put_nowait, piece)
        except RuntimeError as error:
            raise (UnavailableError(str(error)) if self._model.problem else error) from None
        self._meter.add_tokens(reply.token_count - counted)
        if self._is_gone:
            raise ClientDisconnect
        return reply.result()

    def abandon(self) -> None:
        self._is_gone = True
        if self._reply:
            self._reply.cancel()

    def whole(self, result: Mapping[str, Any]) -> dict[str, Any]:
        message = {"role": "assistant", "content": result["text"]}
        said = {"message": message} if self._is_chat else {"text": result["text"]}
        kind = "chat.completion" if self._is_chat else "text_completion"
        choices = [_choice(said, result)]
        return {**self._head, "object": kind, "choices": choices, "usage": _usage(result)}

    async def events(
        self, piece: str | None, work: "asyncio.Future[dict[str, Any]]"
    ) -> AsyncIterator[str]:
        kind = "chat.completion.chunk" if self._is_chat else "text_completion"
        head = {**self._head, "object": kind}

        def said(text: str) -> dict[str, Any]:
            return {"delta": {"content": text} if text else {}} if self._is_chat else {"text": text}

        if self._is_chat:
            opening = {"delta": {"role": "assistant", "content": ""}}
            yield _event({**head, "choices": [_choice(opening)]})
        while piece is not None:
            yield _event({**head, "choices": [_choice(said(piece))]})
            piece = await self.pieces.get()
        if error := work.exception():
            yield _event(error_body("/v1/", *explained(error)))
            return
        yield _event({**head, "choices": [_choice(said(""), work.result())]})
        if self.asked.streams_usage:
            yield _event({**head, "choices": [], "usage": _usage(work.result())})
        yield "data: [DONE]\n\n"


def _event(data: Mapping[str, Any]) -> str:
    return f"data: {json.dumps(data)}\n\n"


def _choice(said: Mapping[str, Any], result: Mapping[str, Any] | None = None) -> dict[str, Any]:
    end = result and ("stop" if result["finish_reason"] == "stop" else "length")
    return {"index": 0, **said, "logprobs": None, "finish_reason": end}


def _usage(result: Mapping[str, Any]) -> dict[str, Any]:
    """It never says how many tokens were in a cache: they may be those of another's prompt."""
    prompt, new = result["prompt_tokens"], len(result["tokens"])
    return {"prompt_tokens": prompt, "completion_tokens": new, "total_tokens": prompt + new}


def chat_routes(
    model: Model, generator: Callable[[], Generator], desk: Desk, meter: Meter
) -> list[Route]:
    """`generator` raises a ValueError for a model that does not generate."""
    entry = {
        "id": model.name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "stagecut",
    }

    async def listing(_: Request) -> Response:
        return JSONResponse({"object": "list", "data": [entry]})

    async def described(request: Request) -> Response:
        require_model(request.path_params["name"], model.name)
        return JSONResponse(entry)

    async def complete(is_chat: bool, request: Request) -> Response:
        started = time.monotonic()
        try:
            exchange = _Exchange(model, generator(), meter, is_chat)
            work = await desk.start(request, exchange.talk, exchange.abandon)
        except Exception as error:
            meter.end(started, error)
            raise

        def end(_: object) -> None:
            meter.end(started, ClientDisconnect() if work.cancelled() else work.exception())
            exchange.pieces.put_nowait(None)

        work.add_done_callback(end)
        # Until there is some text, a failure can still have a status of its own.
        if (first := await exchange.pieces.get()) is None:
            result = await outcome(work)
            if not exchange.asked.is_streamed:
                return JSONResponse(exchange.whole(result))
        events = exchange.events(first, work)
        return StreamingResponse(events, headers=_STREAM_HEADERS, media_type="text/event-stream")

    return [
        Route("/v1/models", listing),
        Route("/v1/models/{name}", described),
        Route("/v1/chat/completions", partial(complete, True), methods=["POST"]),
        Route("/v1/completions", partial(complete, False), methods=["POST"]),
    ]
