"""Images in a folder for each class, decoded to one size."""

import base64
import io
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps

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
from partitioner.errors import summarise
from partitioner.progress import Progress

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_PREVIEWS = 12
_NEARLY_WHITE = 240

# How to open each file of a zip or a folder.
Files = Mapping[PurePosixPath, Callable[[], IO[bytes]]]


def is_image(path: PurePosixPath) -> bool:
    return path.suffix.lower() in _SUFFIXES


def read_images(
    files: Files, sorting: Sorting, file: DataFile, folder: Path, needs: Needs, progress: Progress
) -> Table:
    decoder, shape, classes = _Decoder(files, file.name), needs.image_shape, sorting.classes
    arrays = []
    for suffix, labels in (("", sorting.training), ("_val", sorting.validation)):
        paths = _spread(list(labels), needs.most_images or len(labels))
        if not paths:
            continue
        size = shape or (*reversed(decoder.open(paths[0]).size), 3)
        arrays.append(
            StoredArray(f"x{suffix}", f"x{suffix}.npy", (len(paths), *size), "uint8", 0, 255)
        )
        if shape:
            with (folder / arrays[-1].file).open("wb") as out:
                write_npy_header(out, "|u1", arrays[-1].shape)
                for path in paths:
                    progress.check()
                    out.write(decoder.pixels(path, shape))
        if classes:
            numbers = [labels[path] for path in paths]
            arrays.append(store_array(f"y{suffix}", numbers, folder / f"y{suffix}.npy"))
    preview = [
        Thumbnail(label=classes[sorting.training[p]] if classes else "", url=decoder.thumbnail(p))
        for p in _spread(list(sorting.training), _PREVIEWS)
    ]
    notes = list(sorting.notes)
    if shape:
        notes.append(f"Images are resized to {shape[0]} x {shape[1]}.")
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
    def __init__(self, files: Files, name: str) -> None:
        self._files, self._name = files, name
        self.met_transparency = False
        self.opened: set[PurePosixPath] = set()
        self.blackened: set[PurePosixPath] = set()

    def open(self, path: PurePosixPath) -> Any:
        try:
            with self._files[path]() as packed:
                image = Image.open(io.BytesIO(packed.read()), formats=_FORMATS)
            self.opened.add(path)
            if image.mode.startswith("I") and 0 < np.asarray(image).max() < 256:
                self.blackened.add(path)
            return _eight_bit(ImageOps.exif_transpose(image))
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            cause = "it is not an image" if "identify" in str(error) else summarise(error, 100)
            raise bad_data(
                f"'{path}' in '{self._name}' cannot be read: {cause}. Remove it."
            ) from None

    def pixels(self, path: PurePosixPath, shape: ImageShape) -> bytes:
        height, width, channels = shape
        image = self.open(path) if channels == 4 else self._opaque(path)
        resized = image.convert(_MODES[channels]).resize((width, height), Image.Resampling.BILINEAR)
        return bytes(resized.tobytes())

    def thumbnail(self, path: PurePosixPath) -> str:
        image, packed = self._opaque(path).convert("RGB"), io.BytesIO()
        image.thumbnail((64, 64))
        image.save(packed, "JPEG")
        return "data:image/jpeg;base64," + base64.b64encode(packed.getvalue()).decode()

    def _opaque(self, path: PurePosixPath) -> Any:
        """Dropping the alpha channel would show the colour beneath it, which is mostly black."""
        image = self.open(path)
        if not image.has_transparency_data:
            return image
        coloured = image.convert("RGBA")
        # Some programs leave the alpha channel at zero in a picture that is meant to be seen.
        if coloured.getchannel("A").getextrema() in ((255, 255), (0, 0)):
            return image
        self.met_transparency = True
        on_white = _laid_on("white", coloured)
        is_blank = np.asarray(on_white).min() >= _NEARLY_WHITE
        return _laid_on("black", coloured) if is_blank else on_white


def _laid_on(colour: str, image: Any) -> Any:
    return Image.alpha_composite(Image.new("RGBA", image.size, colour), image)


def _eight_bit(image: Any) -> Any:
    """Pillow would clip 16-bit greys to white, and round greys from 0 to 1 down to black."""
    if image.mode.startswith("I"):
        return Image.fromarray((np.asarray(image) >> 8).astype("uint8"))
    if image.mode == "F" and image.getextrema()[1] <= 1:
        return image.point(lambda value: value * 255).convert("L")
    return image
