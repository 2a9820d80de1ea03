"""Images in a folder for each class, decoded to one size."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from partitioner.data.file import DataFile
from partitioner.data.image_folders import Sorting, describe_files
from partitioner.data.table import (
    ImageShape,
    Needs,
    StoredArray,
    Table,
    Thumbnail,
    bad_data,
    contents_of,
    store_array,
    write_npy_header,
)
from partitioner.progress import Progress
from partitioner.runtime.feeding import Files
from partitioner.runtime.pictures import Picture

_PREVIEWS, _PREVIEW_SIDE = 24, 96


def read_images(
    files: Files, sorting: Sorting, file: DataFile, folder: Path, needs: Needs, progress: Progress
) -> Table:
    decoder, shape, classes = _Decoder(files, file.name), needs.image_shape, sorting.classes
    arrays = []
    for suffix, labels in (("", sorting.training), ("_val", sorting.validation)):
        paths = _spread(list(labels), needs.most_images or len(labels))
        if not paths:
            continue
        if shape and not shape[0]:
            shape = (*decoder.open(paths[0]).modest_size, shape[2])
        size = shape or (*reversed(decoder.open(paths[0]).image.size), 3)
        arrays.append(
            StoredArray(f"x{suffix}", f"x{suffix}.npy", (len(paths), *size), "uint8", 0, 255)
        )
        if shape:
            with (folder / arrays[-1].file).open("wb") as out:
                write_npy_header(out, "|u1", arrays[-1].shape)
                for path in paths:
                    progress.check()
                    out.write(decoder.pixels(path, shape, needs.resizing))
        if classes:
            numbers = [labels[path] for path in paths]
            arrays.append(store_array(f"y{suffix}", numbers, folder / f"y{suffix}.npy"))
    preview = [
        Thumbnail(label=classes[sorting.training[p]] if classes else "", url=decoder.thumbnail(p))
        for p in _spread(list(sorting.training), _PREVIEWS)
    ]
    notes = list(sorting.notes)
    if shape:
        is_cropped = needs.resizing.get("resize") == "crop" or "crop_share" in needs.resizing
        how = "resized and cropped" if is_cropped else "resized"
        notes.append(f"Images are {how} to {shape[0]} x {shape[1]}.")
    if decoder.met_transparency and not (shape and shape[2] == 4):
        notes.append("Transparent images are laid on white, or on black if they are all white.")
    if decoder.blackened:
        deep = describe_files(sorted(decoder.blackened), "image", "of 16 or 32 bits")
        dark = f"All values are below 256 in {deep}, and so are black in 8 bits."
        if decoder.blackened == decoder.opened:
            raise bad_data(f"{dark} Save them with 8 bits, or give the values in an .npz file.")
        notes.append(dark)
    sizes = np.bincount(list(sorting.training.values())).tolist()
    contents = contents_of(len(sorting.training), validation_rows=len(sorting.validation))
    contents |= {"classes": dict(zip(classes, sizes, strict=False)), "left_out": sorting.left_out}
    return Table(
        "images", tuple(arrays), tuple(classes), tuple(notes), {"images": preview}, contents
    )


def _spread(paths: list[PurePosixPath], most: int) -> list[PurePosixPath]:
    count = min(most, len(paths))
    return [paths[n * len(paths) // count] for n in range(count)]


class _Decoder:
    """Remembers what it met, for the notes."""

    def __init__(self, files: Files, name: str) -> None:
        self._files, self._name = files, name
        self.met_transparency = False
        self.opened: set[PurePosixPath] = set()
        self.blackened: set[PurePosixPath] = set()

    def open(self, path: PurePosixPath) -> Picture:
        try:
            with self._files[path]() as packed:
                picture = Picture(packed.read())
        except (OSError, ValueError) as error:
            place = "" if str(path) == self._name else f" in '{self._name}'"
            raise bad_data(f"'{path}'{place} cannot be read: {error}. Remove it.") from None
        self.opened.add(path)
        if picture.is_blackened:
            self.blackened.add(path)
        self.met_transparency |= picture.is_transparent
        return picture

    def pixels(self, path: PurePosixPath, shape: ImageShape, resizing: Mapping[str, Any]) -> bytes:
        return bytes(self.open(path).pixels(shape, resizing).tobytes())

    def thumbnail(self, path: PurePosixPath) -> str:
        image, packed = self.open(path).opaque().convert("RGB"), io.BytesIO()
        image.thumbnail((_PREVIEW_SIDE, _PREVIEW_SIDE))
        image.save(packed, "JPEG")
        return "data:image/jpeg;base64," + base64.b64encode(packed.getvalue()).decode()
