"""Pictures of one colour."""

import io

from PIL import Image


def picture(colour, mode="RGB", size=(5, 4)):
    Image.new(mode, size, colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()
