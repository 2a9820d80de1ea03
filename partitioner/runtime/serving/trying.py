"""Answers a picture, a table, text or arrays in words, for the dashboard's "Try it"."""

import io
import math
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
from starlette.exceptions import HTTPException
from starlette.requests import Request as Call
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ..answers import DEFAULT_TOP, accuracy, answer, describe_outputs, rank_classes
from ..arrays import Feeds
from ..feeding import Feeder, Files, Request, is_picture_name
from ..pipeline import feeder_of
from ..sources import is_picture, is_text_for, pictures_among, read_lines, read_request
from ..state import Carried, without_state
from .desk import Desk
from .meter import Meter

TRY_PATH = "/stagecut/try"
MOST_SAMPLES = 100
_SAMPLE_NAME = "sample_inputs.npz"
_MOST_MEMBERS, _MOST_ROWS = 10_000, 10**6
_MOST_PIXELS = 64 * 10**6
_MOST_TEXT_CHARACTERS, _MOST_TABLE_BYTES = 10**6, 32 * 10**6
# Of a damaged zip, or one that is encrypted or packed in a way that Python lacks.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError)


class Trying:
    """The query's `as` says what the body is: a `file` with its `filename`, one `text`, or
    nothing, for the bundle's own `sample`. A file may take `most_bytes` once it is unpacked."""

    def __init__(
        self,
        folder: Path,
        manifest: Mapping[str, Any],
        run: Callable[[Feeds, Carried], Feeds],
        most_bytes: int,
    ) -> None:
        self._folder, self._manifest, self._run, self._most = folder, manifest, run, most_bytes

    def route(self, desk: Desk, meter: Meter) -> Route:
        async def respond(call: Call) -> Response:
            with meter.request():
                return JSONResponse(await desk.run(call, partial(self.answer, call.query_params)))

        return Route(TRY_PATH, respond, methods=["POST"])

    def answer(self, query: Mapping[str, str], body: bytes) -> dict[str, Any]:
        top, notes = query.get("top", str(DEFAULT_TOP)), list[str]()
        if not top.isdecimal() or int(top) < 1:
            raise ValueError("`top` must be a whole number, 1 or more.")
        if "generation" in self._manifest and "tokenizer" in self._manifest:
            raise ValueError("This is a language model. Talk to it at /v1/chat/completions.")
        feeder = feeder_of(self._folder, self._manifest, notes.append)
        state = Carried(self._manifest)
        try:
            request = _first_of(self._request(feeder, query, body), feeder)
            started = time.perf_counter()
            outputs = answer(request, lambda fed: self._run(fed, state), self._manifest["outputs"])
        except _DAMAGE as error:
            raise ValueError(f"The file cannot be unpacked: {error}. Save it again.") from None
        seconds, port = time.perf_counter() - started, without_state(self._manifest, "outputs")[0]
        said: dict[str, Any] = {
            "samples": list(request.names[:MOST_SAMPLES]),
            "outputs": describe_outputs(outputs),
            "time_ms": 1e3 * seconds,
            "notes": list(dict.fromkeys(notes)),
        }
        ranking = rank_classes(port, outputs[port["name"]], request, int(top))
        # Scores that are no numbers name no class, and the outputs then show why.
        if ranking and all(math.isfinite(score) for best in ranking for _, score in best):
            said["predictions"] = [
                [{"label": label, "score": score} for label, score in best]
                for best in ranking[:MOST_SAMPLES]
            ]
            if (right := accuracy(port, ranking, request.labels)) is not None:
                said["accuracy"] = right
        return said

    def _request(self, feeder: Feeder, query: Mapping[str, str], body: bytes) -> Request:
        match query.get("as", "file"):
            case "sample" if (self._folder / _SAMPLE_NAME).exists():
                return feeder.arrays(dict(np.load(self._folder / _SAMPLE_NAME)))
            case "sample":
                raise ValueError("This bundle has no sample of its own. Give one.")
            case "text":
                return _texts(feeder, [body.decode()])
            case "file":
                return self._file(feeder, query.get("filename") or "the file", body)
        raise ValueError("`as` must be file, text or sample.")

    def _file(self, feeder: Feeder, name: str, body: bytes) -> Request:
        if body.startswith((b"PK\x03", b"PK\x05")):
            return self._zipped(feeder, name, zipfile.ZipFile(io.BytesIO(body)))
        if body.startswith(b"\x93NUMPY"):
            return feeder.arrays(_array(body, name))
        with tempfile.TemporaryDirectory(prefix="stagecut-") as folder:
            (path := Path(folder, "upload")).write_bytes(body)
            if is_picture(path):
                return feeder.pictures({PurePosixPath(name): partial(_picture, lambda: body)})
            _require_size(len(body), _MOST_TABLE_BYTES, f"'{name}'")
            lines, is_table = read_lines(path), name.lower().endswith((".csv", ".tsv"))
            if is_text_for(feeder, path, name):
                if is_table:
                    raise ValueError(f"The model takes text. Save '{name}' as .txt.")
                return _texts(feeder, lines)
            # A header, the samples, and one more, which shows that some are left out.
            path = path.with_suffix(".csv")
            path.write_text("\n".join(lines[: MOST_SAMPLES + 2]), "utf-8")
            return read_request(feeder, path)

    def _zipped(self, feeder: Feeder, name: str, archive: zipfile.ZipFile) -> Request:
        """A member never gives more than the size that it declares."""
        members = [info for info in archive.infolist() if not info.is_dir()]
        _require_size(sum(info.file_size for info in members), self._most, f"Unpacked, '{name}'")
        if len(members) > _MOST_MEMBERS:
            raise HTTPException(413, f"'{name}' has over {_MOST_MEMBERS:,} files. Send fewer.")
        plain = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if any(info.flag_bits & 1 or info.compress_type not in plain for info in members):
            raise ValueError(f"'{name}' is encrypted, or packed unusually. Save it as a plain zip.")

        def content(info: zipfile.ZipInfo) -> bytes:
            with archive.open(info) as member:
                return member.read(info.file_size)

        if members and all(info.filename.endswith(".npy") for info in members):
            return feeder.arrays({m.filename[:-4]: _array(content(m), name) for m in members})
        files: Files = {
            PurePosixPath(info.filename): partial(_picture, partial(content, info))
            for info in members
        }
        if "xl/workbook.xml" in archive.namelist() or not any(map(is_picture_name, files)):
            raise ValueError(f"'{name}' holds neither arrays nor pictures. Save a table as CSV.")
        return feeder.pictures(pictures_among(files, name, feeder))


def _require_size(size: int, most: int, what: str) -> None:
    if size > most:
        raise HTTPException(413, f"{what} is over {most / 1e6:,g} MB. Send less at a time.")


def _first_of(request: Request, feeder: Feeder) -> Request:
    if len(request.names) <= MOST_SAMPLES:
        return request
    if request.are_arrays:  # they are one batch, or one stream
        feeder.note(f"Only the first {MOST_SAMPLES} of {len(request.names):,} samples are listed.")
        return request
    feeder.note(f"Only the first {MOST_SAMPLES} samples are answered.")
    kept = slice(MOST_SAMPLES)
    return replace(request, names=request.names[kept], labels=request.labels[kept])


def _texts(feeder: Feeder, texts: list[str]) -> Request:
    texts = texts[: MOST_SAMPLES + 1]
    _require_size(sum(map(len, texts)), _MOST_TEXT_CHARACTERS, "The text")
    return feeder.texts(texts)


def _array(content: bytes, name: str) -> Any:
    """NumPy would set aside as much memory as the header asks for, before it reads any."""
    file, formats = io.BytesIO(content), np.lib.format
    is_first = formats.read_magic(file) == (1, 0)
    read_header = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError(f"'{name}' holds Python objects. Save arrays of numbers or of text.")
    if math.prod(shape) * max(1, dtype.itemsize) > len(content):
        raise ValueError(f"'{name}' has fewer values than its shape says. Save it again.")
    if shape and shape[0] > _MOST_ROWS:  # each gets a name, however little it holds
        raise HTTPException(413, f"An array may have {_MOST_ROWS:,} rows. Send fewer.")
    return np.load(io.BytesIO(content))


def _picture(read: Callable[[], bytes]) -> IO[bytes]:
    """Its header tells its size before it is decoded. Other faults show as it is."""
    from PIL import Image

    from ..pictures import FORMATS

    content = read()
    try:
        pixels = math.prod(Image.open(io.BytesIO(content), formats=FORMATS).size)
    except (OSError, SyntaxError, Image.DecompressionBombError):
        pixels = 0
    if pixels > _MOST_PIXELS:
        limit = f"{_MOST_PIXELS // 10**6} million pixels"
        raise HTTPException(413, f"A picture may have {limit}. Make it smaller.")
    return io.BytesIO(content)
