"""Stored files, and what was cached from them, go when the last row that names them does."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from django.apps import apps
from django.conf import settings
from django.db import transaction
from django.db.models import Q
from django.db.models.signals import post_delete, pre_delete

from partitioner.execution.reuse import upkeep
from partitioner.formats.base import Holder
from webapp import storage

FILE_FIELDS = {
    "library.Model": ("file", "weights", "tokenizer", "graph_file"),
    "library.Part": ("sha256",),
    "library.Dataset": ("file",),
    "jobs.Job": ("new_weights",),
    "jobs.Artifact": ("sha256",),
    "jobs.Segment": ("sha256",),
}


def release(digests: Iterable[str]) -> None:
    for digest in filter(None, digests):
        named = (
            apps.get_model(label).objects.filter(Q(*((f, digest) for f in fields), _connector="OR"))
            for label, fields in FILE_FIELDS.items()
        )
        if not any(rows.exists() for rows in named):
            storage.path_of(digest).unlink(missing_ok=True)


@contextmanager
def released_on_failure(digests: Iterable[str]) -> Iterator[None]:
    """For files that are stored before the rows that are to name them."""
    try:
        yield
    except Exception:
        release(digests)
        raise


def _release_files_of(instance: Any, **_: Any) -> None:
    digests = [getattr(instance, field) for field in FILE_FIELDS[instance._meta.label]]
    transaction.on_commit(lambda: release(digests))


def _remove_checkpoints(instance: Any, **_: Any) -> None:
    """A job can only be resumed while both it and its model exist."""
    jobs = [instance] if instance._meta.label == "jobs.Job" else instance.jobs.all()
    for job in jobs:
        folder = storage.checkpoint_folder(job.pk)
        transaction.on_commit(partial(shutil.rmtree, folder, ignore_errors=True))


def _remove_upload(instance: Any, **_: Any) -> None:
    transaction.on_commit(partial(instance.file.unlink, missing_ok=True))


def _forget_model(instance: Any, **_: Any) -> None:
    transaction.on_commit(partial(upkeep.forget, Holder(instance.owner_id, instance.pk)))


def _forget_samples(instance: Any, **_: Any) -> None:
    transaction.on_commit(partial(upkeep.forget_samples, instance.owner_id))


def _forget_account(instance: Any, **_: Any) -> None:
    transaction.on_commit(partial(upkeep.forget_account, instance.pk))


def connect() -> None:
    post_delete.connect(_forget_model, sender="library.Model")
    post_delete.connect(_forget_samples, sender="library.Dataset")
    post_delete.connect(_forget_account, sender=settings.AUTH_USER_MODEL)
    post_delete.connect(_remove_upload, sender="library.Upload")
    for label in ("jobs.Job", "library.Model"):
        pre_delete.connect(_remove_checkpoints, sender=label)
    for label in FILE_FIELDS:
        post_delete.connect(_release_files_of, sender=label)
