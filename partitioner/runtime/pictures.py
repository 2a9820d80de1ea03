"""Decodes and resizes pictures. Training and bundles share this, so both see the same pixels."""

import io
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image, ImageOps

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_NEARLY_WHITE = 240
# For a model that takes any size: a phone's photograph would fill the memory.
_LONGEST_OWN_SIDE = 1024
_MOST_RESIZED_PIXELS = 2048**2


class Picture:
    """A file's picture, upright and in 8 bits. One that cannot be read raises a ValueError."""

    def __init__(self, content: bytes) -> None:
        try:
            image = Image.open(io.BytesIO(content), formats=FORMATS)
            self.is_blackened = image.mode.startswith("I") and 0 < np.asarray(image).max() < 256
            self.image = _eight_bit(ImageOps.exif_transpose(image))
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            cause = "it is not an image" if "identify" in str(error) else str(error)[:100]
            raise ValueError(cause) from None

    @property
    def modest_size(self) -> tuple[int, int]:
        """Its own height and width, or less if it is very large."""
        width, height = self.image.size
        shrink = min(1, _LONGEST_OWN_SIDE / max(width, height))
        return max(1, round(height * shrink)), max(1, round(width * shrink))

    @cached_property
    def is_transparent(self) -> bool:
        if not self.image.has_transparency_data:
            return False
        # Some programs leave the alpha channel at zero in a picture that is meant to be seen.
        extremes = self.image.convert("RGBA").getchannel("A").getextrema()
        return extremes not in ((255, 255), (0, 0))

    def opaque(self) -> Any:
        """Dropping the alpha channel would show the colour beneath it, which is mostly black."""
        if not self.is_transparent:
            return self.image
        coloured = self.image.convert("RGBA")
        on_white = _laid_on("white", coloured)
        is_blank = np.asarray(on_white).min() >= _NEARLY_WHITE
        return _laid_on("black", coloured) if is_blank else on_white

    def pixels(self, shape: tuple[int, int, int], settings: Mapping[str, Any]) -> Any:
        """An array of this height, width and channels."""
        height, width, channels = shape
        image = (self.image if channels == 4 else self.opaque()).convert(_MODES[channels])
        outer = [round(side / settings.get("crop_share", 1)) for side in (width, height)]
        if settings.get("resize") == "crop":
            outer = _covering(image.size, outer)
        resample = Image.Resampling[settings.get("filter", "bilinear").upper()]
        left, top = (outer[0] - width) // 2, (outer[1] - height) // 2
        kept = left, top, left + width, top + height
        if outer[0] * outer[1] <= _MOST_RESIZED_PIXELS:
            return np.asarray(image.resize(outer, resample).crop(kept)).reshape(shape)
        # A long thin picture would fill the memory. Resizing just a part rounds a little otherwise.
        box = np.multiply(kept, image.size * 2) / (outer * 2)
        return np.asarray(image.resize((width, height), resample, tuple(box))).reshape(shape)


def _covering(size: tuple[int, int], least: list[int]) -> list[int]:
    """The smallest size with the same proportions that is at least `least` in both directions."""
    if size[0] * least[1] >= size[1] * least[0]:
        return [size[0] * least[1] // size[1], least[1]]
    return [least[0], size[1] * least[0] // size[0]]


def _laid_on(colour: str, image: Any) -> Any:
    return Image.alpha_composite(Image.new("RGBA", image.size, colour), image)


def _eight_bit(image: Any) -> Any:
    """Pillow would clip 16-bit greys to white, and round greys from 0 to 1 down to black."""
    if image.mode.startswith("I"):
        return Image.fromarray((np.asarray(image) >> 8).astype("uint8"))
    if image.mode == "F" and image.getextrema()[1] <= 1:
        return image.point(lambda value: value * 255).convert("L")
    return image
