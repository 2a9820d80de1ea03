"""Files that arrive in pieces. The length of the file on disk says how far each has come."""

import fcntl
import os
import shutil
from datetime import timedelta
from typing import IO

from django.conf import settings
from django.db import transaction
from django.http import Http404
from django.utils import timezone

from partitioner import limits as model_limits
from partitioner.errors import StagecutError
from webapp.accounts import limits
from webapp.jobs.submitting import take_turn
from webapp.library.models import Upload

_SMALL_BYTES = 1024**2


@transaction.atomic
def begin(owner_id: int | None, path: str, size: int, metadata: dict[str, str]) -> Upload:
    model_limits.check_model_size(path, size)
    take_turn(owner_id)
    own = Upload.objects.filter(owner=owner_id)
    if own.count() >= model_limits.MAX_ARCHIVE_ENTRIES:
        detail = "You have too many uploads. Import or discard some in the library."
        raise StagecutError("limit_exceeded", detail)
    limits.require_storage(owner_id, size)
    # Only the user's own, so that what another has abandoned keeps nobody out.
    awaited = sum(upload.size - upload.offset for upload in own.filter(size__gt=_SMALL_BYTES))
    purpose = f"'{path}', with your other uploads," if awaited else f"Uploading '{path}'"
    model_limits.require_space(settings.DATA_DIR, size + awaited, purpose)
    upload = Upload(owner_id=owner_id, path=path, size=size, metadata=metadata)
    upload.save()
    _opened(upload).close()
    return upload


def _opened(upload: Upload) -> IO[bytes]:
    """One whose file was left out of a backup starts afresh."""
    upload.file.parent.mkdir(mode=0o700, exist_ok=True)
    return upload.file.open("ab")


def append(upload: Upload, offset: int, piece: IO[bytes], length: int) -> None:
    with _opened(upload) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            detail = "Another request is writing to this upload. Ask for its offset, and go on."
            raise StagecutError("upload_busy", detail) from None
        if offset != (end := file.seek(0, os.SEEK_END)):
            detail = f"The upload has {end:,} bytes, not {offset:,}. Continue from there."
            raise StagecutError("wrong_offset", detail)
        if offset + length > upload.size:
            detail = f"That is more than the {upload.size:,} bytes that '{upload.path}' is to have."
            raise StagecutError("invalid_parameter", f"{detail} Begin a new upload.")
        shutil.copyfileobj(piece, file, 1 << 20)
        file.flush()
        # Else a power cut could leave the file longer than what it holds.
        os.fsync(file.fileno())
    upload.touched_at = timezone.now()
    if not Upload.objects.filter(pk=upload.pk).update(touched_at=upload.touched_at):
        upload.file.unlink(missing_ok=True)
        raise Http404
    # A model may take over a day, and its other files must last until this one has arrived.
    if "model" in upload.metadata:
        others = Upload.objects.filter(
            owner=upload.owner_id, metadata__model=upload.metadata["model"]
        )
        idle = others.filter(touched_at__lt=upload.touched_at - timedelta(minutes=10))
        idle.update(touched_at=upload.touched_at)


def require_unused(upload: Upload) -> None:
    if not Upload.objects.filter(pk=upload.pk, part=None).exists():
        raise StagecutError(
            "wrong_state", f"'{upload.path}' is being imported already. Find it in the library."
        )


def expire() -> None:
    idle = Upload.objects.filter(part=None, touched_at__lt=timezone.now() - Upload.LIFETIME)
    for owner in set(idle.values_list("owner", flat=True)):
        with transaction.atomic():
            take_turn(owner)
            idle.filter(owner=owner).delete()
