"""A zip or a folder: the images or the one table that it holds."""

import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from partitioner.data.file import DataFile
from partitioner.data.image_folders import Sorting, describe_files, sort_images
from partitioner.data.table import Needs, bad_data, choose_sheet
from partitioner.formats.archives import is_clutter, members
from partitioner.runtime.feeding import Files, is_picture_name

# The second kind counts only where there is none of the first: it is often a read-me.
_TABLE_SUFFIXES = ((".csv", ".tsv", ".xlsx", ".npz"), (".txt", ".data", ".dat"))
_MOST_FILES, _MOST_DEPTH = 2_000_000, 100
# A table may come with a chart or two. More images are the data, and the table is about them.
_MOST_FIGURES = 2


def files_in_zip(archive: zipfile.ZipFile, name: str) -> Files:
    return {path: partial(archive.open, info) for path, info in members(archive, name).items()}


def files_in_folder(root: Path) -> Files:
    files: dict[PurePosixPath, Callable[[], Any]] = {}
    for path in _walk(root, ()):
        relative = PurePosixPath(path.relative_to(root))
        if not is_clutter(relative):
            files[relative] = partial(path.open, "rb")
        if len(files) > _MOST_FILES:
            raise bad_data(
                f"'{root}' holds more than {_MOST_FILES:,} files. Give a smaller folder."
            )
    return files


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Follows links, but not in circles. A broken link is listed, to fail if it is needed."""
    if (real := folder.resolve()) in above:
        return
    for path in folder.iterdir():
        if path.is_dir():
            yield from _walk(path, (*above, real))
        elif path.is_file() or not path.exists():
            yield path


def find_data(files: Files, file: DataFile, needs: Needs) -> Sorting | PurePosixPath:
    """The images with their classes, or else the file of a table."""
    if any(len(path.parts) > _MOST_DEPTH for path in files):
        raise bad_data(f"'{file.name}' has folders more than {_MOST_DEPTH} deep. Flatten them.")
    hidden = [path for path in sorted(files) if any(part.startswith(".") for part in path.parts)]
    visible = sorted(files.keys() - hidden)
    images = [path for path in visible if is_picture_name(path)]
    sorting = Sorting() if file.label_type == "none" else sort_images(images, file)
    tables = _tables_among(visible)
    are_figures = not sorting.classes and len(images) <= _MOST_FIGURES
    if tables and (file.sheet or are_figures):
        names = [str(path) for path in tables]
        return tables[0] if len(tables) == 1 else PurePosixPath(choose_sheet(file, names, "table"))
    if not sorting.classes:
        if not images or (needs.labels and file.label_type != "none"):
            hint = ' Images without classes can only be verified with (`label_type="none"`).'
            raise bad_data(
                f"'{file.name}' does not hold images in a folder for each class, or a table. Lay "
                "it out as cats/1.jpg, dogs/1.jpg, or give a CSV, .xlsx or .npz file."
                + (hint if images else "")
            )
        sorting = Sorting(training=dict.fromkeys(images, 0))
    if hidden:
        sorting.left_out.append(describe_files(hidden, "file", "with a hidden name or folder"))
    if others := [path for path in visible if not is_picture_name(path)]:
        sorting.left_out.append(describe_files(others, "file", "of no known image format"))
    return sorting


def _tables_among(paths: list[PurePosixPath]) -> list[PurePosixPath]:
    # Excel keeps a lock file beside an open workbook.
    paths = [path for path in paths if not path.name.startswith("~$")]
    found = ([p for p in paths if p.suffix.lower() in suffixes] for suffixes in _TABLE_SUFFIXES)
    return next(filter(None, found), [])
