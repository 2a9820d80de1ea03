"""A zip of image folders, one folder for each class."""

import base64
import io
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from partitioner.errors import summarise
from partitioner.formats.archives import members
from partitioner.progress import Progress
from partitioner.training.data.table import Column, Table, bad_data, survey
from partitioner.wording import plural

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
_HELD_OUT = ("test", "val", "valid", "validation")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_PREVIEWS = 12

ImageShape = tuple[int, int, int]


def read_images(
    archive: zipfile.ZipFile, name: str, folder: Path, shape: ImageShape | None, progress: Progress
) -> Table:
    """Decode to `shape`. Without one, only describe the set, as an upload's preview does."""
    files = dict(sorted(members(archive, name).items()))
    paths = [path for path in files if path.suffix.lower() in _SUFFIXES]
    classes = sorted({path.parent.name for path in paths})
    if len(classes) < 2 or "" in classes:
        raise bad_data(
            f"'{name}' does not hold images in a folder for each class. Lay it out as "
            "cats/1.jpg, dogs/1.jpg, or give a CSV or .npz file."
        )
    held_out = [path for path in paths if path.parent.parent.name.lower() in _HELD_OUT]
    parts = {"": sorted(set(paths) - set(held_out)), "_val": held_out}
    parts = {key: part for key, part in parts.items() if part} if parts[""] else {"": paths}

    def opened(path: PurePosixPath) -> Any:
        try:
            image = Image.open(io.BytesIO(archive.read(files[path])), formats=_FORMATS)
            return _eight_bit(ImageOps.exif_transpose(image))
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            cause = "it is not an image" if "identify" in str(error) else summarise(error, 100)
            raise bad_data(f"'{path}' in '{name}' cannot be read: {cause}. Remove it.") from None

    columns = []
    for suffix, part in parts.items():
        labels = folder / f"y{suffix}.npy"
        np.save(labels, np.searchsorted(classes, [path.parent.name for path in part]))
        size = shape or (*opened(part[0]).size[::-1], 3)
        column = Column(f"x{suffix}", f"x{suffix}.npy", (len(part), *size), "uint8", 0, 255)
        columns += [column, survey(f"y{suffix}", labels)]
        if shape:
            with (folder / column.file).open("wb") as file:
                header = {"descr": "|u1", "fortran_order": False, "shape": column.shape}
                np.lib.format.write_array_header_1_0(file, header)
                for path in part:
                    progress.check()
                    image = opened(path).convert(_MODES[shape[2]])
                    file.write(image.resize(shape[1::-1], Image.Resampling.BILINEAR).tobytes())
    notes = [f"Images are resized to {shape[0]} x {shape[1]}."] if shape else []
    if len(files) > len(paths):
        notes.append(f"Left out as no image: {plural(len(files) - len(paths), 'file')}.")
    sampled = paths[:: -(-len(paths) // _PREVIEWS)]
    preview = [{"label": path.parent.name, "url": _thumbnail(opened(path))} for path in sampled]
    return Table("images", tuple(columns), tuple(classes), tuple(notes), {"images": preview})


def _eight_bit(image: Any) -> Any:
    """Pillow would clip 16-bit greys to white."""
    if not image.mode.startswith("I"):
        return image
    return Image.fromarray((np.asarray(image) >> 8).astype("uint8"))


def _thumbnail(image: Any) -> str:
    packed = io.BytesIO()
    ImageOps.contain(image.convert("RGB"), (64, 64)).save(packed, "JPEG")
    return "data:image/jpeg;base64," + base64.b64encode(packed.getvalue()).decode()
