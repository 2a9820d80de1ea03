"""Every error is an object with a stable `code` and a `detail` that says what to do."""

import logging
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.core.exceptions import RequestDataTooBig, TooManyFieldsSent, TooManyFilesSent
from django.db import IntegrityError
from django.http import Http404, HttpRequest, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from rest_framework import exceptions
from rest_framework.response import Response
from rest_framework.views import exception_handler

from partitioner.errors import StagecutError, disk_full, is_disk_full

logger = logging.getLogger(__name__)

_STATUSES = {
    **dict.fromkeys(("model_not_ready", "no_checkpoint", "key_reused", "wrong_state"), 409),
    **dict.fromkeys(("plan_changed", "model_changed", "changed_elsewhere"), 409),
    "wrong_offset": 409,
    "name_taken": 409,
    "unsupported_protocol": 412,
    "storage_limit": 413,
    "upload_busy": 423,
    "queue_limit": 429,
    "deployment_limit": 429,
    "disk_full": 507,
}
_DETAILS = {
    "not_authenticated": "Sign in, or send the header 'Authorization: Bearer TOKEN'. The account "
    "page and `stagecut token` make tokens.",
    "not_found": "This was not found. It was deleted, is no longer shared with you, or has "
    "another id.",
}
_BOUND = re.compile(r"Ensure this value is (less|greater) than or equal to (-?[\d.e+]+)\.")
# From here on, a bound is only what a database's column holds.
_COLUMN_BOUND = 2**31 - 1
_NOT_NUMBERS = {
    "A valid integer is required.": "must be a whole number.",
    "A valid number is required.": "must be a number.",
}


def handle_exception(error: Exception, context: dict[str, Any]) -> Response | None:
    if is_disk_full(error):
        error = disk_full()
    if isinstance(error, IntegrityError):
        logger.warning("A request lost a race with another", exc_info=error)
        detail = "Another request changed or deleted what this one needs. Check, and try again."
        error = StagecutError("wrong_state", detail)
    if isinstance(error, StagecutError):
        return Response(error.to_dict(), status=_STATUSES.get(error.code, 400))
    if isinstance(error, RequestDataTooBig | TooManyFieldsSent | RecursionError | OverflowError):
        detail = "The request is too large or nests too deeply. Send files as multipart uploads."
        return Response({"code": "limit_exceeded", "detail": detail}, status=400)
    if isinstance(error, TooManyFilesSent):
        most = settings.DATA_UPLOAD_MAX_NUMBER_FILES
        detail = f"One request takes {most} files. Send a zip, or each file to uploads/."
        return Response({"code": "limit_exceeded", "detail": detail}, status=400)
    if isinstance(error, Http404):
        error = exceptions.NotFound()
    response = exception_handler(error, context)
    if response is None:
        return None
    if isinstance(error, exceptions.ValidationError):
        response.data = invalid_request(error)
    else:
        code = response.data["detail"].code
        response.data = {"code": code, "detail": _DETAILS.get(code, response.data["detail"])}
    return response


def invalid_request(error: exceptions.ValidationError) -> dict[str, Any]:
    detail = " ".join(_sentences(error.detail, ()))
    return {"code": "invalid_request", "detail": detail, "fields": error.detail}


def _sentences(detail: Any, path: tuple[str, ...]) -> Iterator[str]:
    if isinstance(detail, dict):
        for key, value in detail.items():
            # A list's index is no name, and an option is known without its `params`.
            is_name = key not in ("non_field_errors", "params") and not str(key).isdecimal()
            yield from _sentences(value, (key, *path) if is_name else path)
    elif isinstance(detail, list):
        for item in detail:
            yield from _sentences(item, path)
    elif path:
        detail = _plainly(detail)
        subject = " in ".join(f"`{key}`" for key in path)
        yield f"{subject} {detail}" if detail[:1].islower() else f"{subject}: {detail}"
    else:
        yield str(detail)


def _plainly(message: str) -> str:
    """DRF's words for a number out of range, as Stagecut's own options put it."""
    if found := _BOUND.fullmatch(message):
        bound = Decimal(found[2])
        if abs(bound) >= _COLUMN_BOUND:
            return f"is too {'large' if found[1] == 'less' else 'small'}."
        return f"must be {bound.normalize():,f} or {'less' if found[1] == 'less' else 'more'}."
    return _NOT_NUMBERS.get(message, message)


@csrf_exempt
def unknown_route(_: HttpRequest) -> JsonResponse:
    detail = "There is no such route. Routes end in a slash, and /api/docs/ lists them."
    return JsonResponse({"code": "not_found", "detail": detail}, status=404)
