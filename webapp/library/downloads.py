"""A model's files as one download, which can be imported again."""

import re
import zipfile
from collections.abc import AsyncIterator, Iterator, Mapping
from pathlib import Path, PurePosixPath

from asgiref.sync import sync_to_async
from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header
from rest_framework.exceptions import NotFound, PermissionDenied

from partitioner.formats.detect import format_of, kind_of
from partitioner.formats.sidecars import TOKENIZER_NAME
from webapp import storage
from webapp.api.downloads import safe_stem
from webapp.library.models import Model

_CHUNK_BYTES = 1 << 20
_PLAIN_FILE = 0o100644 << 16
_ENDING = re.compile(r"\.(onnx|keras|h5|hdf5|tflite|pb|json|zip)$", re.IGNORECASE)
_ON_WEIGHTS = """\
In Stagecut, this model has the weights of the separate weights file. If the model's own file holds
weights too, they are not the ones that were used. Give the weights file with --weights.
"""


def send_model(model: Model) -> StreamingHttpResponse:
    """A lone file as it is, and several as a zip of their folder."""
    if model.server_path:
        # The operator has offered its folder for importing, and it may hold anything.
        raise PermissionDenied(
            f"'{model.name}' is from the server's own folders, whose files are not handed out. "
            f"Ask an administrator for '{model.server_path}'.",
            "server_file",
        )
    model.require_ready()
    stem = safe_stem(_ENDING.sub("", model.name), "model")
    try:
        digests = _digests(model)
        sizes = {path: storage.size_of(digest) for path, digest in digests.items()}
    except FileNotFoundError:
        detail = "A file of the model is missing from the data folder. Import the model again."
        raise NotFound(detail, "file_gone") from None
    if len(digests) == 1:
        (digest,) = digests.values()
        return storage.send([digest], "application/octet-stream", stem + _ending(digest))

    entries = {}
    for path, digest in digests.items():
        entry = zipfile.ZipInfo(f"{stem}/{path}", model.created_at.timetuple()[:6])
        # The size decides whether the entry needs zip64.
        entry.file_size, entry.external_attr = sizes[path], _PLAIN_FILE
        entries[entry] = storage.path_of(digest)
    notes = {f"{stem}/ABOUT-THE-WEIGHTS.txt": _ON_WEIGHTS} if model.weights else {}
    headers = {
        "Cache-Control": "private, no-cache",
        "Content-Disposition": content_disposition_header(True, f"{stem}.zip") or "",
    }
    chunks = _in_threads(_zipped(entries, notes))
    return StreamingHttpResponse(chunks, content_type="application/zip", headers=headers)


def _digests(model: Model) -> dict[str, str]:
    """By their paths. Weights and a tokenizer that were given later take the place of its own."""
    digests = {part.path: part.sha256 for part in model.parts.all()}
    if model.file:
        digests = {f"model{_ending(model.file)}": model.file}
    if model.weights:
        digests[f"weights{_ending(model.weights)}"] = model.weights
    if model.tokenizer and "tokenizer" in model.options:
        own = [path for path in digests if PurePosixPath(path).name.lower() == TOKENIZER_NAME]
        digests |= dict.fromkeys(own or [TOKENIZER_NAME], model.tokenizer)
    return digests


def _ending(digest: str) -> str:
    """By the file's content, since other programs go by its name."""
    path = storage.path_of(digest)
    if found := format_of(path):
        return ".json" if kind_of(path) == "json" else next(iter(found.suffixes), "")
    if not zipfile.is_zipfile(path):
        return ""
    with zipfile.ZipFile(path) as archive:
        return ".keras" if "model.weights.h5" in archive.namelist() else ".zip"


class _Pipe:
    """Holds what a zip has written until it is taken. It cannot seek, so the zip never does."""

    def __init__(self) -> None:
        self._written: list[bytes] = []

    def write(self, data: bytes, /) -> int:
        self._written.append(data)
        return len(data)

    def take(self) -> bytes:
        written, self._written = self._written, []
        return b"".join(written)

    def flush(self) -> None: ...

    def close(self) -> None: ...


def _zipped(entries: Mapping[zipfile.ZipInfo, Path], notes: Mapping[str, str]) -> Iterator[bytes]:
    """Not compressed, as weights hardly shrink."""
    with zipfile.ZipFile(pipe := _Pipe(), "w") as archive:
        for name, text in notes.items():
            archive.writestr(name, text)
        for entry, path in entries.items():
            with path.open("rb") as file, archive.open(entry, "w") as member:
                while chunk := file.read(_CHUNK_BYTES):
                    member.write(chunk)
                    yield pipe.take()
    yield pipe.take()


async def _in_threads(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    take = sync_to_async(lambda: next(chunks, b""), thread_sensitive=False)
    while chunk := await take():
        yield chunk
