"""What the API asks of a deployment's front. Answers and refusals get the API's shape."""

import asyncio
import json
from collections.abc import AsyncIterator
from typing import Any

from asgiref.sync import async_to_sync
from django.db import connection
from django.http import HttpRequest
from rest_framework.request import Request
from rest_framework.response import Response

from partitioner.errors import StagecutError
from partitioner.runtime.serving.protocol import STATUS_PATH, TRY_PATH
from partitioner.runtime.serving.settings import DEFAULT_REQUEST_MB
from webapp.deployments.fronts import BREAKS, AbsentError, Front
from webapp.deployments.models import ACTIVE, Deployment

_FIGURES_SECONDS, _TRIAL_SECONDS = 5, 300
_CHUNK_BYTES = 1 << 20
# Any other is the deployment's own trouble, and none of the server's.
_REFUSALS = {400: "invalid_input", 413: "limit_exceeded", 429: "queue_limit"}


def figures(deployment: Deployment) -> Response:
    return _ask(deployment, _FIGURES_SECONDS, "GET", STATUS_PATH, {}, None)


def trial(deployment: Deployment, request: Request) -> Response:
    if int(request.META.get("CONTENT_LENGTH") or 0) > DEFAULT_REQUEST_MB * 10**6:
        detail = f"A request may have {DEFAULT_REQUEST_MB} MB. Send less at a time."
        raise StagecutError("limit_exceeded", detail)
    path = f"{TRY_PATH}?{request.query_params.urlencode()}"
    headers = {"Content-Type": request.content_type} if request.content_type else {}
    return _ask(deployment, _TRIAL_SECONDS, "POST", path, headers, _chunks(request._request))


async def _chunks(request: HttpRequest) -> AsyncIterator[bytes]:
    """Django has spooled the body, and it stays out of memory."""
    while chunk := await asyncio.to_thread(request.read, _CHUNK_BYTES):
        yield chunk


def _ask(deployment: Deployment, seconds: float, *request: Any) -> Response:
    if not (deployment.front and deployment.has_worker):
        remedy = "Try again once it is ready" if deployment.state in ACTIVE else "Start it first"
        detail = f"The deployment's state is {deployment.state_now}. {remedy}."
        raise StagecutError("wrong_state", detail)
    connection.close()
    try:
        status, body = async_to_sync(_fetch)(Front(**deployment.front), seconds, *request)
    except (AbsentError, ValueError, *BREAKS):
        detail = "The deployment does not answer just now. Try again once it is ready."
        raise StagecutError("wrong_state", detail) from None
    if status != 200:
        raise StagecutError(_REFUSALS.get(status, "wrong_state"), body["error"])
    return Response(body)


async def _fetch(front: Front, seconds: float, *request: Any) -> tuple[int, Any]:
    async with asyncio.timeout(seconds), await front.open(*request) as response:
        return response.status, json.loads(await response.read())
