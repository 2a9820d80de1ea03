"""A new model's files: fetched, unpacked and converted once, and kept as every job reads them."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

from django.db import transaction

from partitioner import limits as model_limits
from partitioner.errors import StagecutError
from partitioner.execution import hub
from partitioner.formats import hub_names
from partitioner.formats.archives import files_in
from partitioner.formats.base import Source
from partitioner.formats.checkpoints import layout
from partitioner.formats.detect import require_kind
from partitioner.formats.parts import model_files
from partitioner.formats.sidecars import SIDECAR_NAMES
from partitioner.progress import Progress
from partitioner.spec import Options
from partitioner.wording import byte_size
from webapp import storage
from webapp.accounts import limits
from webapp.jobs.lifecycle import is_mendable
from webapp.jobs.submitting import take_turn
from webapp.library import paths, server_files
from webapp.library.models import Model, Part, Upload
from worker import linking
from worker.context import Context

# What is kept beside a model, and may change while the model stays the same.
_NEVER_READ = (".md", ".pdf", ".html", ".py", ".ipynb", ".sh", ".log", ".csv", ".png", ".jpg")


@dataclass
class _Files:
    """`made` are those that lie in the job's folder, by their paths."""

    parts: list[Part]
    made: dict[str, Path] = field(default_factory=dict)

    @classmethod
    def made_in(cls, folder: Path) -> "_Files":
        made = {paths.clean(str(file.relative_to(folder))): file for file in files_in(folder)}
        return cls([Part(path=path, size=file.stat().st_size) for path, file in made.items()], made)


@contextmanager
def gathered(context: Context, options: Options) -> Iterator[Source]:
    """The files are kept once the model has been read. Until then, a failure spares uploads."""
    record, progress = context.record, context.progress
    earlier = list(record.parts.select_related("upload"))
    files, is_fetched = _Files(earlier), bool(record.hub and not earlier)
    if is_fetched:
        with progress.span(0, 0.4):
            within_limit = partial(limits.require_storage, record.owner_id)
            fetched = hub.fetch(hub_names.parse(record.hub), progress, context.folder, within_limit)
        record.hub, record.hub_notes = str(fetched.name), list(fetched.notes)
        files = _Files.made_in(fetched.folder)
    elif not earlier:
        files = _Files(_parts_on_server(record.server_path))
    linking.require_unchanged(files.parts, progress)
    path = fetched.folder if is_fetched else linking.linked(files.parts, context.folder)
    with progress.span(0.4 * is_fetched, 0.7):
        source = context.source(options, path)
    if folder := _made_folder(source):
        linking.require_untouched(files.parts)
        files = _Files.made_in(folder)
    try:
        with progress.span(0.7, 0.85):
            yield source
    except StagecutError as error:
        if is_mendable(error):
            _keep(context, files, earlier)
        raise
    with progress.span(0.85, 1):
        _keep(context, files, earlier)


def _made_folder(source: Source) -> Path | None:
    found = source.found
    assert found is not None
    if found.converted:
        return found.folders[-1]
    # A .keras file is a zip too, and stays as Keras wrote it.
    is_zipped = source.path.is_file() and found.folders and found.path != found.folders[0]
    return found.folders[0] if is_zipped else None


def _sidecars(model: Path) -> Iterator[Path]:
    """Any folder may hold a labels.txt, so a file's neighbours count only in a checkpoint."""
    near = [model.parent, *[model.parent.parent] * (model.parent.name == "onnx")]
    near = list(filter(server_files.is_inside, near))
    if any((folder / layout.CONFIG).is_file() for folder in near):
        yield from filter(Path.is_file, (f / name for f in near for name in SIDECAR_NAMES))


def _parts_on_server(text: str) -> list[Part]:
    path = server_files.find(text)
    found: Iterable[Path]
    if path.is_dir():
        files_there = server_files.files_under(path)
        read = (file for file in files_there if file.suffix.lower() not in _NEVER_READ)
        found = islice(read, model_limits.MAX_ARCHIVE_ENTRIES + 1)
    else:
        require_kind(path, path.name)
        found = map(server_files.require_offered, [*model_files(path), *_sidecars(path)])
    files = sorted(set(found))
    if not files:
        raise StagecutError("unsupported_file", f"The folder '{path}' is empty. Choose another.")
    paths.require_count(len(files))
    folder = os.path.commonpath([file.parent for file in files])
    return [
        Part(
            path=paths.clean(str(file.relative_to(folder))),
            size=file.stat().st_size,
            location=str(file.resolve()),
            stamp=linking.stamp_of(file),
        )
        for file in files
    ]


def _keep(context: Context, files: _Files, earlier: list[Part]) -> None:
    record, progress = context.record, context.progress
    moving = files.made | {part.path: part.file for part in files.parts if part.upload}
    new = [part for part in files.parts if not (part.sha256 or part.seen_sha256)]
    if not new:
        return
    on_read = _counting(progress, sum(part.size for part in new))
    for part in new:
        if part.location:
            part.seen_sha256 = linking.digest_there(part, on_read)
        else:
            part.sha256 = storage.digest_to_keep(moving[part.path], on_read)
    linking.require_untouched(files.parts)

    def link_in() -> None:
        for part in files.parts:
            if part.path in moving:
                storage.link_in(moving[part.path], part.sha256)

    with transaction.atomic():
        take_turn(record.owner_id)
        # This holds the job's row, and raises if another attempt has taken over.
        progress.update(1, "Storing the files")
        row = Model.objects.filter(pk=record.pk)
        if not row.update(hub=record.hub, hub_notes=record.hub_notes):
            raise StagecutError("model_deleted", "The job's model was deleted. Import it again.")
        if record.parts.filter(pk__in=[part.pk for part in earlier]).count() < len(earlier):
            detail = "The model was given other files meanwhile, which its next import reads."
            raise StagecutError("model_changed", detail)
        # Before the uploads' files go.
        transaction.on_commit(link_in)
        record.parts.filter(pk__in=[part.pk for part in earlier]).delete()
        Upload.objects.filter(pk__in=[part.upload_id for part in earlier if part.upload]).delete()
        for part in files.parts:
            part.pk, part.model, part.upload = None, record, None
        Part.objects.bulk_create(files.parts)
        if files.made:
            limits.require_storage(record.owner_id)
        link_in()


def _counting(progress: Progress, total: int) -> Callable[[int], None]:
    done = 0

    def count(size: int) -> None:
        nonlocal done
        before, done = done, done + size
        progress.check()
        if 20 * done // max(total, 1) > 20 * before // max(total, 1) and total > 50 * size:
            progress.update(done / total, f"Hashing: {byte_size(done)} of {byte_size(total)}")

    return count
