"""Small data sets, written and read back."""

import io
import zipfile

import numpy as np
import openpyxl
from PIL import Image

from partitioner import DataFile
from partitioner.data.reading import read_file
from partitioner.data.table import Needs
from partitioner.progress import Progress


def encoded(image, kind="PNG", **options):
    packed = io.BytesIO()
    image.save(packed, kind, **options)
    return packed.getvalue()


def picture(colour):
    """A PNG file of one grey or colour."""
    return encoded(Image.new("L" if isinstance(colour, int) else "RGB", (4, 4), colour))


def workbook(**sheets):
    book, packed = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(packed)
    return packed.getvalue()


def write_zip(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def write_folder(path, files):
    for name, content in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content)
    return path


def read_back(path, image_shape=(1, 1, 1), **options):
    """The table, and its arrays by name."""
    folder = path.with_name("unpacked")
    folder.mkdir(exist_ok=True)
    table = read_file(DataFile(path, **options), folder, Needs(image_shape), Progress())
    return table, {array.name: np.load(folder / array.file) for array in table.arrays}


COLOURS = {"cherry": (200, 40, 40), "lime": (40, 200, 40), "plum": (60, 40, 200)}


def photograph(colour, seed):
    """A noisy JPEG of one colour, in a size of its own."""
    random = np.random.default_rng(seed)
    pixels = random.normal(colour, 30, (*random.integers(20, 40, 2), 3)).clip(0, 255)
    return encoded(Image.fromarray(pixels.astype("uint8")), "JPEG")


def fruit(training=12, validation=4):
    """Files by name. One validation picture of each class has the wrong colour."""
    files, names = {}, list(COLOURS)
    for number, name in enumerate(names):
        for n in range(training + validation):
            colour = COLOURS[names[number - 1] if n == training else name]
            part = "train" if n < training else "val"
            files[f"{part}/{name}/{n}.jpg"] = photograph(colour, [number, n])
    return files
