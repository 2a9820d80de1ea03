"""A client that never got its answer can ask again, without starting a second job."""

import hashlib
import json
from collections.abc import Callable

from django.db import IntegrityError
from rest_framework import serializers
from rest_framework.request import Request

from partitioner.errors import StagecutError
from webapp.jobs.models import Job


def submit_once(request: Request, submit: Callable[..., Job], subject: str = "") -> Job:
    """`subject` is what the route adds to the body."""
    key = request.headers.get("Idempotency-Key", "").strip()
    if not key:
        return submit()
    if len(key) > 200 or not key.isprintable():
        raise serializers.ValidationError("An Idempotency-Key has up to 200 printable characters.")
    body = subject + json.dumps(request.data, sort_keys=True, default=str)
    digest = hashlib.sha256(body.encode()).hexdigest()
    same = Job.objects.owned_by(request.user).filter(idempotency_key=key)
    try:
        job = same.first() or submit(idempotency_key=key, request_digest=digest)
    except IntegrityError:
        job = same.get()
    if job.request_digest != digest:
        raise StagecutError(
            "key_reused",
            f"This Idempotency-Key started job {job.pk} with another request. Use a new key.",
        )
    return job
