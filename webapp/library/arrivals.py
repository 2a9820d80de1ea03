"""The files that a request gives to a model."""

import contextlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from django.core.files.uploadedfile import TemporaryUploadedFile

from partitioner import limits as model_limits
from partitioner.errors import StagecutError
from partitioner.formats.checkpoints import layout
from partitioner.formats.detect import require_kind
from webapp import storage
from webapp.accounts import limits
from webapp.api.owned import Values
from webapp.library import paths, uploads
from webapp.library.models import Model, Part, Upload
from webapp.library.reading import is_being_read

Arrival = tuple[str, TemporaryUploadedFile | Upload]


def given(values: Values) -> list[Arrival]:
    """Each with its path."""
    files, sent = values.get("file", []), values.get("uploads", [])
    if len(names := values.get("paths", [file.name for file in files])) != len(files):
        raise StagecutError("invalid_parameter", "Give one of `paths` for each `file`, or none.")
    for upload in sent:
        if upload.offset < upload.size:
            raise StagecutError(
                "wrong_state",
                f"Only {upload.offset:,} of the {upload.size:,} bytes of '{upload.path}' have "
                "arrived. Send the rest first.",
            )
    found = [*zip(map(paths.clean, names), files, strict=True), *((u.path, u) for u in sent)]
    paths.require_one_folder([path for path, _ in found])
    return found


def require_model(arrivals: Sequence[Arrival], name: str) -> None:
    """A lone file that is plainly no model is refused at once, before anything is stored."""
    model_limits.check_model_size(name, sum(_size(file) for _, file in arrivals))
    if len(arrivals) == 1:
        ((path, file),) = arrivals
        require_kind(_on_disk(file), path)


def loose_name(arrivals: Sequence[Arrival]) -> str:
    """Every checkpoint calls its weights alike, so it goes by what its settings say it is."""
    main = paths.main_file([path for path, _ in arrivals])
    config = dict(arrivals).get(layout.CONFIG)
    if config is not None and main.match(f"model*{layout.SUFFIX}"):
        # The import says what is wrong with the file.
        with contextlib.suppress(StagecutError):
            match layout.read_json(_on_disk(config), main.name):
                case {"architectures": [str(name), *_]} | {"model_type": str(name)}:
                    return name if name.isprintable() and name.strip() else main.name
    return main.name


def require_awaited(model: Model) -> None:
    if "files_needed" not in model.facts:
        raise StagecutError(
            "wrong_state", f"'{model.name}' is missing no file. Import these as a new model."
        )
    if is_being_read(model):
        raise StagecutError(
            "wrong_state", f"'{model.name}' has been given files already. Wait for its import job."
        )


def beside_model(model: Model, arrivals: Sequence[Arrival]) -> list[Arrival]:
    """A model names its other files from its own folder."""
    require_awaited(model)
    own = list(model.parts.values_list("path", flat=True))
    main, sent = paths.main_file(own), [PurePosixPath(path) for path, _ in arrivals]
    # Where the model itself comes again, its folder is the one that it had before.
    folder = next((path.parent for path in sent if path.name == main.name), main.parent)
    inner = (path.relative_to(folder) if path.is_relative_to(folder) else path for path in sent)
    placed = [
        (paths.clean(str(main.parent / path)), file)
        for path, (_, file) in zip(inner, arrivals, strict=True)
    ]
    paths.require_one_folder([path for path, _ in placed])
    paths.require_one_folder(sorted({*own, *(path for path, _ in placed)}))
    return placed


def as_parts(owner_id: int | None, arrivals: Sequence[Arrival]) -> list[Part]:
    """An upload counts against the limit already, and its import stores it: hashing takes long."""
    limits.require_storage(
        owner_id, sum(_size(f) for _, f in arrivals if not isinstance(f, Upload))
    )
    return [
        Part(path=path, size=file.size, upload=file)
        if isinstance(file, Upload)
        else Part(path=path, size=_size(file), sha256=storage.store(file))
        for path, file in arrivals
    ]


def give(model: Model, parts: Sequence[Part]) -> None:
    """Within the owner's turn. Each goes over an earlier one at its path."""
    for part in parts:
        if part.upload:
            uploads.require_unused(part.upload)
        part.pk, part.model = None, model
    model.parts.filter(path__in=[part.path for part in parts]).delete()
    Part.objects.bulk_create(parts)


def _on_disk(file: TemporaryUploadedFile | Upload) -> Path:
    return file.file if isinstance(file, Upload) else Path(file.temporary_file_path())


def _size(file: Any) -> int:
    return int(file.size)
