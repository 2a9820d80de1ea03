"""Files, stored under the SHA-256 of their content. A name is only ever a whole file's."""

import contextlib
import os
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Any

from asgiref.sync import sync_to_async
from django.conf import settings
from django.core.files import File
from django.core.files.storage import default_storage
from django.core.files.uploadhandler import TemporaryFileUploadHandler
from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header
from rest_framework.exceptions import NotFound

from partitioner.files import digest_of, link_or_copy

_CHUNK_BYTES = 1 << 20


class UploadHandler(TemporaryFileUploadHandler):
    """Django would leave the part that it had written to a full disk until Python collects it."""

    def receive_data_chunk(self, raw_data: bytes, start: int) -> None:
        try:
            self.file.write(raw_data)
            self.file.flush()
        except OSError:
            with contextlib.suppress(OSError):
                self.file.close()
            raise


def _name(digest: str) -> str:
    return f"{digest[:2]}/{digest}"


def path_of(digest: str) -> Path:
    return Path(default_storage.path(_name(digest)))


def size_of(*digests: str) -> int:
    return sum(path_of(digest).stat().st_size for digest in digests if digest)


def checkpoint_folder(job_id: int) -> Path:
    return Path(settings.DATA_DIR) / "checkpoints" / f"job-{job_id}"


def scratch_folder(job_id: int) -> Path:
    return Path(settings.DATA_DIR) / "tmp" / f"job-{job_id}"


def serving_folder(deployment_id: int, attempt: int) -> Path:
    return Path(settings.DATA_DIR) / "tmp" / f"deployment-{deployment_id}-{attempt}"


def serving_folders() -> list[Path]:
    return list(Path(settings.DATA_DIR).glob("tmp/deployment-*"))


def upload_folder() -> Path:
    return Path(settings.DATA_DIR) / "uploads"


def store(file: "File[Any]") -> str:
    """Keep the file, and return its digest. One that came with a request is moved."""
    aside = f"incoming/{uuid.uuid4().hex}"
    try:
        default_storage.save(aside, file)
        return adopt(Path(default_storage.path(aside)))
    finally:
        default_storage.delete(aside)


def digest_to_keep(path: Path, on_read: Callable[[int], None] | None = None) -> str:
    """The slow half of `adopt`, which also waits until the file is safe on disk."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
    return digest_of([path], on_read)


def link_in(path: Path, digest: str) -> None:
    """The file stays where it is too, so nothing is lost if its row is never committed.

    An equal file that is stored already stays untouched, since jobs may be reading it. It may go
    with its last row before the new one is committed, so call this again afterwards.
    """
    target = path_of(digest)
    if target.exists() and target.stat().st_size == path.stat().st_size:
        return
    aside = Path(default_storage.path(f"incoming/{uuid.uuid4().hex}"))
    for folder in (target.parent, aside.parent):
        folder.mkdir(parents=True, exist_ok=True)
    try:
        link_or_copy(path, aside)
        aside.chmod(settings.FILE_UPLOAD_PERMISSIONS)
        # Pruning spares a young file that no row names yet.
        aside.touch()
        with aside.open("rb") as file:
            os.fsync(file.fileno())
        aside.replace(target)
    finally:
        aside.unlink(missing_ok=True)


def adopt(path: Path, on_read: Callable[[int], None] | None = None) -> str:
    """Move a plain file of the data folder into the store, and return its digest."""
    digest = digest_to_keep(path, on_read)
    link_in(path, digest)
    path.unlink()
    return digest


def store_path(path: Path) -> str:
    with path.open("rb") as file:
        return store(File(file))


def send(
    digests: Sequence[str], content_type: str, download_name: str | None = None
) -> StreamingHttpResponse:
    """The files as one. Under ASGI, Django would read a FileResponse into memory whole."""
    paths = list(map(path_of, digests))
    if not all(map(Path.exists, paths)):
        raise NotFound("The file is missing from the data folder. Run the job again.", "file_gone")

    async def chunks() -> AsyncIterator[bytes]:
        for path in paths:
            with path.open("rb") as file:
                read = sync_to_async(file.read, thread_sensitive=False)
                while chunk := await read(_CHUNK_BYTES):
                    yield chunk

    response = StreamingHttpResponse(chunks(), content_type=content_type)
    response["Content-Length"] = size_of(*digests)
    response["Cache-Control"] = "private, no-cache"
    if download_name:
        response["Content-Disposition"] = content_disposition_header(True, download_name) or ""
    return response
