"""The TLS endpoint that machines talk to. The site may listen on loopback, and in plain HTTP."""

import socket
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import uvicorn
from django.db import DatabaseError, connection
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from partitioner.plan.joined import Joined
from webapp.accounts.models import digest_of
from webapp.machines import lines
from webapp.machines.models import Machine
from worker.machines import reports, script
from worker.machines.head import Head
from worker.machines.joining.link import MOST_BYTES

T = TypeVar("T")
_MOST_REPORT_BYTES = 2**16
# So much that nothing ever queues for it.
_RESOURCE_AMOUNT = 10_000


class Gate:
    """Its keeper sets `head` while one is ready."""

    def __init__(self, ip: str, port: int) -> None:
        self.head: Head | None = None
        routes = [
            Route("/join", self._join),
            Route("/report", self._report, methods=["POST"]),
            Route("/admission", self._admission, methods=["POST"]),
            Route("/ping", _ping),
            Route("/bytes/{size:int}", _give_bytes),
            Route("/bytes", _take_bytes, methods=["POST"]),
        ]
        handlers = dict.fromkeys((ClientDisconnect, DatabaseError), _try_again)
        config = uvicorn.Config(
            Starlette(routes=routes, exception_handlers=handlers),
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=30,
            timeout_graceful_shutdown=1,
            ssl_certfile=lines.identity_file(),
        )
        config.load()
        script.edition()
        listener = socket.create_server((ip, port))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)
        self._thread.start()

    def close(self) -> None:
        # An idle machine would not answer the end of its TLS session in time.
        self._server.should_exit = self._server.force_exit = True
        self._thread.join()

    async def _join(self, request: Request) -> Response:
        try:
            machine = await _caller(request)
        except HTTPException as refusal:
            # The line executes whatever it gets.
            return PlainTextResponse(f"raise SystemExit({refusal.detail!a})", refusal.status_code)
        return PlainTextResponse(script.for_machine(machine.name))

    async def _report(self, request: Request) -> Response:
        digest, body = (await _caller(request)).digest, b""
        async for chunk in request.stream():
            if len(body := body + chunk) > _MOST_REPORT_BYTES:
                raise HTTPException(413, "The report is too long.")
        try:
            report = reports.Report.model_validate_json(body)
        except ValidationError as error:
            raise HTTPException(400, f"The dashboard cannot read this report: {error}") from None
        machine = await _queried(lambda: reports.record(digest, _ip(request), report))
        head = self.head
        answer = {
            "edition": script.edition(),
            "head": head and head.id,
            "node": machine.node,
            "is_alive": bool(head and machine.node in head.nodes),
            "measure": machine.is_measuring,
        }
        return JSONResponse(answer)

    async def _admission(self, request: Request) -> Response:
        # Before the secret is checked, so that one just revoked cannot have the next head's keys.
        head, machine = self.head, await _caller(request)
        if not head:
            raise HTTPException(503, "Ray's head is starting")
        head.admitted.add(machine.digest)
        admission = {
            "head": head.id,
            "address": head.address,
            "ip": _ip(request),
            "resources": {Joined(machine.name).resource: _RESOURCE_AMOUNT},
            "credentials": head.credentials(_ip(request)),
        }
        return JSONResponse(admission)


async def _queried(work: Callable[[], T]) -> T:
    def closing() -> T:
        try:
            return work()
        finally:
            connection.close()

    return await run_in_threadpool(closing)


async def _caller(request: Request) -> Machine:
    digest = digest_of(request.headers.get("Authorization", "").removeprefix("Bearer "))
    if not (machine := await _queried(Machine.objects.filter(digest=digest).first)):
        raise HTTPException(401, reports.REMOVED)
    return machine


def _ip(request: Request) -> str:
    assert request.client is not None
    return request.client.host


async def _ping(_: Request) -> Response:
    """Open to all, since looking up a secret would count as latency."""
    return Response()


async def _give_bytes(request: Request) -> Response:
    await _caller(request)
    size, block = min(request.path_params["size"], MOST_BYTES), bytes(2**18)

    async def blocks() -> Any:
        for sent in range(0, size, len(block)):
            yield block[: size - sent]

    return StreamingResponse(blocks(), headers={"Content-Length": str(size)})


async def _take_bytes(request: Request) -> Response:
    await _caller(request)
    async for _ in request.stream():
        pass
    return Response()


async def _try_again(_: Request, __: Exception) -> Response:
    return PlainTextResponse("its database is busy", 503)
