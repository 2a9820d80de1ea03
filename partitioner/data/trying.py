"""A served bundle's answer in words to a picture, a table, text or arrays, for "Try it"."""

import math
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from typing_extensions import TypedDict

from partitioner import limits
from partitioner.data.file import DataFile, given_options
from partitioner.data.requests import opened_request
from partitioner.data.samples import read_arrays
from partitioner.errors import StagecutError
from partitioner.execution.bundle.manifest import SAMPLE_NAME
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import Task
from partitioner.progress import Progress
from partitioner.runtime.answers import (
    DEFAULT_TOP,
    accuracy,
    answer,
    describe_outputs,
    rank_classes,
)
from partitioner.runtime.arrays import Feeds, save_arrays
from partitioner.runtime.feeding import Request
from partitioner.runtime.pipeline import feeder_of
from partitioner.runtime.state import Carried, without_state
from partitioner.wording import byte_size

if TYPE_CHECKING:
    from partitioner.runtime.serving.front import Run

MOST_SAMPLES = 100
_READING_SECONDS, _READING_BYTES = 120, 2 * limits.GIB
_TOO_LARGE = ("limit_exceeded", "out_of_memory", "timed_out")


class _Read(TypedDict):
    """A `Request`, whose batches lie in files that have their numbers."""

    names: list[str]
    batch_size: int | None
    must_fill: bool
    labels: list[str]
    are_arrays: bool
    notes: list[str]


@dataclass(frozen=True)
class Trying:
    """A child reads the samples, so that no file stalls or ends the server. As tensors, they may
    take `most_bytes`."""

    folder: Path
    manifest: Mapping[str, Any]
    most_bytes: int

    def answer(self, run: "Run", query: Mapping[str, str], body: bytes) -> dict[str, Any]:
        """The query's `as` says what the body is: a `file` with its `filename` and reading
        options, one `text`, or nothing, for the bundle's own `sample`."""
        top = query.get("top", str(DEFAULT_TOP))
        if not top.isdecimal() or int(top) < 1:
            raise ValueError("`top` must be a whole number, 1 or more.")
        if "generation" in self.manifest and "tokenizer" in self.manifest:
            raise ValueError("This is a language model. Talk to it at /v1/chat/completions.")
        with tempfile.TemporaryDirectory(prefix="stagecut-") as scratch:
            try:
                given = self._given(query, body, Path(scratch))
                task = Task(
                    _read, self.folder, self.manifest, given, Path(scratch), self.most_bytes
                )
                read = call(
                    Progress(),
                    "Reading the samples",
                    task,
                    memory_bytes=_READING_BYTES,
                    seconds=_READING_SECONDS,
                )
            except StagecutError as error:
                raise HTTPException(413 if error.code in _TOO_LARGE else 400, str(error)) from None
            request = _request_of(read, Path(scratch))
        return {**self._answered(run, request, int(top)), "notes": read["notes"]}

    def _given(self, query: Mapping[str, str], body: bytes, scratch: Path) -> Any:
        match query.get("as", "file"):
            case "sample" if (self.folder / SAMPLE_NAME).exists():
                return self.folder / SAMPLE_NAME
            case "sample":
                raise ValueError("This bundle has no sample of its own. Give one.")
            case "text":
                return [body.decode(errors="replace")]
            case "file" if not body:
                raise ValueError("The file is empty. Send it as the request's body.")
            case "file":
                (path := scratch / "upload").write_bytes(body)
                options = given_options(query)
                if isinstance(query, QueryParams):
                    options["ignore_columns"] = list(filter(None, query.getlist("ignore_columns")))
                return DataFile(path, name=query.get("filename") or "upload", **options)
        raise ValueError("`as` must be file, text or sample.")

    def _answered(self, run: "Run", request: Request, top: int) -> dict[str, Any]:
        state, started = Carried(self.manifest), time.perf_counter()
        outputs = answer(request, lambda feeds: run(feeds, state), self.manifest["outputs"])
        said: dict[str, Any] = {
            "time_ms": 1e3 * (time.perf_counter() - started),
            "samples": list(request.names[:MOST_SAMPLES]),
            "outputs": describe_outputs(outputs),
        }
        port = without_state(self.manifest, "outputs")[0]
        ranking = rank_classes(port, outputs[port["name"]], request, top)
        # Scores that are no numbers name no class, and the outputs then show why.
        if ranking and all(math.isfinite(score) for best in ranking for _, score in best):
            said["predictions"] = [
                [{"label": label, "score": score} for label, score in best]
                for best in ranking[:MOST_SAMPLES]
            ]
            if (right := accuracy(port, ranking, request.labels)) is not None:
                said["accuracy"] = right
        return said


def _read(
    progress: Progress,
    folder: Path,
    manifest: Mapping[str, Any],
    given: Any,
    scratch: Path,
    most_bytes: int,
) -> _Read:
    notes, size = list[str](), 0
    feeder = feeder_of(folder, manifest, notes.append)
    classes = without_state(manifest, "outputs")[0].get("classes", ())
    with opened_request(given, feeder, classes, progress, MOST_SAMPLES) as request:
        for number, (feeds, _, _) in enumerate(request.batches()):
            if (size := size + sum(array.nbytes for array in feeds.values())) > most_bytes:
                detail = f"As tensors, the samples are over {byte_size(most_bytes)}. Send fewer."
                raise StagecutError("limit_exceeded", detail)
            save_arrays(scratch / f"{number}.npz", feeds)
    if (count := len(request.names)) > MOST_SAMPLES:  # arrays are one batch
        notes.append(f"Only the first {MOST_SAMPLES} of {count:,} samples are listed.")
    return {
        "names": list(request.names),
        "batch_size": request.batch_size,
        "must_fill": request.must_fill,
        "labels": list(request.labels),
        "are_arrays": request.are_arrays,
        "notes": list(dict.fromkeys(notes)),
    }


def _request_of(read: _Read, scratch: Path) -> Request:
    names, size = read["names"], read["batch_size"]
    count = math.ceil(len(names) / size) if size else 1
    batches = [read_arrays(scratch / f"{number}.npz") for number in range(count)]

    def take(rows: Sequence[int]) -> Feeds:
        return batches[rows[0] // size if size else 0]

    return Request(names, take, size, read["must_fill"], read["labels"], read["are_arrays"])
