"""The root's /v2 and /v1. They come before Django, which would cost each request a thread."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.db import Error as DatabaseError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import Message, Receive, Scope, Send

from partitioner.runtime.serving.protocol import read_object
from partitioner.runtime.serving.refusals import refusal
from webapp.deployments.callers import Caller, Credentials
from webapp.deployments.directory import Directory, Entry
from webapp.deployments.relay import Relay
from webapp.deployments.room import MOST_BYTES, Room

logger = logging.getLogger(__name__)

_VERSION = "1"
# It is parsed here, so it has the limit of the API's JSON.
_MOST_CHAT_BYTES = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
_READING = ("GET", "HEAD", "OPTIONS")


@dataclass(frozen=True)
class _Call:
    request: Request
    caller: Caller
    send: Send

    @property
    def path(self) -> str:
        return str(self.request.scope["path"])


# It gives JSON, or else has answered by itself.
_View = Callable[[_Call], Awaitable[Any]]


@dataclass(frozen=True)
class _Endpoint:
    directory: Directory
    view: _View

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller = await self.directory.caller(Credentials.of(scope))
        if (said := await self.view(_Call(Request(scope, receive), caller, send))) is not None:
            await JSONResponse(said)(scope, receive, send)


class Gateway:
    """Whatever is not for a deployment goes to the `site`."""

    def __init__(self, site: Callable[..., Awaitable[None]]) -> None:
        self._site, self._directory, self._room = site, Directory(), Room()
        routes = [
            # A load balancer has no token. It asks about this server, and not about any model.
            Route("/v2/health/live", JSONResponse({"live": True}), methods=["GET"]),
            Route("/v2/health/ready", JSONResponse({"ready": True}), methods=["GET"]),
            self._route("GET", "/v2", self._server),
            self._route("GET", "/v2/models", self._models),
            self._route("POST", "/v2/repository/index", self._models),
            self._route("GET", "/v1/models", self._chat_models),
            self._route("GET", "/v1/models/{name}", self._chat_model),
            self._route("POST", "/v1/chat/completions", self._complete),
            self._route("POST", "/v1/completions", self._complete),
        ]
        for path in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
            routes.append(self._route("GET", path, self._pass_on))
            routes.append(self._route("GET", f"{path}/ready", self._ready))
            routes.append(self._route("POST", f"{path}/infer", self._infer))
        self._router = Router(routes, redirect_slashes=False, default=_unknown)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_served = scope["path"].startswith(("/v1/", "/v2/")) or scope["path"] == "/v2"
        # The site redirects to HTTPS, or says which proxy it does not trust.
        if not is_served or (settings.SECURE_SSL_REDIRECT and scope["scheme"] != "https"):
            is_reading = scope["method"] in _READING
            return await self._site(scope, receive, send if is_reading else self._forgetting(send))
        try:
            # With an `app`, the router raises for a wrong method, and does not answer in text.
            return await self._router({**scope, "app": self}, receive, send)
        except ClientDisconnect:
            answer = Response(status_code=499)
        except HTTPException as error:
            answer = refusal(scope["path"], error.status_code, error.detail)
            answer.headers.update(error.headers or {})
        except DatabaseError:
            logger.exception("The database failed")
            answer = refusal(scope["path"], 503, "The server cannot reach its database. Try again.")
        await answer(scope, receive, send)

    def _forgetting(self, send: Send) -> Send:
        """Whoever has revoked a token or deleted a deployment here finds it so at once."""

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._directory.forget()
            await send(message)

        return sending

    def _route(self, method: str, path: str, view: _View) -> Route:
        return Route(path, _Endpoint(self._directory, view), methods=[method])

    async def _server(self, _: _Call) -> Any:
        return {"name": "stagecut", "version": _VERSION, "extensions": ["binary_tensor_data"]}

    async def _models(self, call: _Call) -> Any:
        entries = await self._directory.entries(call.caller, afresh=True)
        return [
            {"name": name, "version": _VERSION, "state": "UNAVAILABLE" if e.problem else "READY"}
            for name, e in entries.items()
        ]

    async def _chat_models(self, call: _Call) -> Any:
        entries = await self._directory.entries(call.caller, afresh=True)
        return {"object": "list", "data": list(map(_described, entries.values()))}

    async def _chat_model(self, call: _Call) -> Any:
        return _described(await self._named(call))

    async def _ready(self, call: _Call) -> None:
        await self._relay(call, await self._named(call)).run(call.path, b"", patience=0)

    async def _pass_on(self, call: _Call) -> None:
        await self._relay(call, await self._named(call)).run(call.path, b"")

    async def _infer(self, call: _Call) -> None:
        _require_writer(call.caller)
        relay = self._relay(call, await self._named(call))
        async with self._room.body(call.caller.user_id, call.request, MOST_BYTES) as body:
            await relay.run(call.path, body)

    async def _complete(self, call: _Call) -> None:
        _require_writer(call.caller)
        if call.request.headers.get("Content-Encoding", "identity") != "identity":
            raise HTTPException(415, "Send the request without a Content-Encoding.")
        async with self._room.body(call.caller.user_id, call.request, _MOST_CHAT_BYTES) as body:
            entry = await self._directory.entry(call.caller, _model_in(body))
            await self._relay(call, entry).run(call.path, body)

    async def _named(self, call: _Call) -> Entry:
        if call.request.path_params.get("version", _VERSION) != _VERSION:
            raise HTTPException(404, f"A deployment has only version {_VERSION}.")
        return await self._directory.entry(call.caller, call.request.path_params["name"])

    def _relay(self, call: _Call, entry: Entry) -> Relay:
        return Relay(self._directory, call.request, call.caller, entry, call.send)


def _require_writer(caller: Caller) -> None:
    if caller.read_only:
        raise HTTPException(403, "This token can only read. Make another on the account page.")


def _model_in(body: bytes) -> str:
    try:
        name = read_object(body).get("model")
    except ValueError as error:
        raise HTTPException(400, str(error)) from None
    if not isinstance(name, str):
        raise HTTPException(400, "`model` must be the name of a deployment. /v1/models lists them.")
    return name


def _described(entry: Entry) -> dict[str, Any]:
    return {"id": entry.name, "object": "model", "created": entry.created, "owned_by": "stagecut"}


async def _unknown(scope: Scope, *_: Any) -> None:
    raise HTTPException(404, f"There is no {scope['path']} here. /v2/models lists the models.")
