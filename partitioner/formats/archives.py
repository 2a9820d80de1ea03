"""Zip files as people make them, unpacked within limits."""

import lzma
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path, PurePath, PurePosixPath

from partitioner import limits
from partitioner.errors import StagecutError
from partitioner.formats.base import damaged, unsafe

ZIP_FAULTS = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, NotImplementedError),
    *(NotADirectoryError, IsADirectoryError, FileExistsError, OverflowError),
)


def is_clutter(path: PurePath) -> bool:
    """Files that an operating system adds to a folder."""
    name = path.name.lower()
    return (
        "__macosx" in (part.lower() for part in path.parts)
        or name.startswith("._")
        or name in (".ds_store", "thumbs.db", "desktop.ini")
    )


def members(archive: zipfile.ZipFile, name: str) -> dict[PurePosixPath, zipfile.ZipInfo]:
    """The archive's real files by clean relative path."""
    found = {}
    for info in archive.infolist():
        clean = info.filename.replace("\\", "/")
        path = PurePosixPath(clean.lstrip("/"))
        if ".." in path.parts:
            raise unsafe(name, f"its entry '{info.filename}' points outside the archive")
        if info.flag_bits & 1:
            raise StagecutError(
                "unsupported_file", f"'{name}' is protected by a password. Zip it without one."
            )
        if path.parts and not clean.endswith("/") and not is_clutter(path):
            found[path] = info
    return found


def check_expansion(archive: zipfile.ZipFile, packed_bytes: int, name: str, most: int) -> None:
    expanded = sum(info.file_size for info in archive.infolist())
    limits.check_expanded_size(name, expanded, packed_bytes, most)


def unpack(path: Path, name: str, within: Path | None) -> Path:
    """Unpack into a new folder. Without `within`, it goes with this process's scratch folder."""
    folder = Path(tempfile.mkdtemp(dir=within))
    try:
        with zipfile.ZipFile(path) as archive:
            count = len(archive.infolist())
            if count > limits.MAX_ARCHIVE_ENTRIES:
                raise limits.too_large(
                    f"'{name}' holds", count, limits.MAX_ARCHIVE_ENTRIES, "files"
                )
            check_expansion(archive, path.stat().st_size, name, limits.most_model_bytes())
            expanded = sum(info.file_size for info in archive.infolist())
            limits.require_space(folder, expanded, f"Unpacking '{name}'")
            for relative, info in members(archive, name).items():
                target = folder / relative
                target.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(info) as packed, target.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked, 1 << 20)
    except ZIP_FAULTS as error:
        raise damaged(name, "a zip archive or .keras file", error) from None
    except OSError as error:
        if error.errno not in (None, 22, 36):  # bad data, a bad offset, a name too long
            raise
        raise damaged(name, "a zip archive or .keras file", error) from None
    return folder


def files_in(folder: Path) -> list[Path]:
    files = filter(Path.is_file, sorted(folder.rglob("*")))
    return [path for path in files if not is_clutter(path.relative_to(folder))]


def child_named(folder: Path, name: str) -> Path | None:
    """The entry of `folder` with this name, in any mix of capitals."""
    if (folder / name).exists():
        return folder / name
    if not folder.is_dir():
        return None
    return next((p for p in sorted(folder.iterdir()) if p.name.lower() == name.lower()), None)
