"""How a model is fed and what it answers. None of this changes the tensors that it takes."""

from collections.abc import Sequence
from typing import Annotated, Literal, NotRequired, cast

from pydantic import Field
from typing_extensions import TypedDict

PROCESSING_VERSION = 1
MOST_PIXELS_A_SIDE = 16384

_Side = Annotated[int, Field(ge=1, le=MOST_PIXELS_A_SIDE)]
_Finite = Annotated[float, Field(allow_inf_nan=False)]
Resize = Literal["stretch", "crop"]


class PictureSettings(TypedDict, total=False):
    """A picture is stretched, or resized by its shorter side and cropped, to `size`.

    With `crop_share` it is made larger first, and that share of it is kept. Pixels from 0 to 255
    become (pixel - mean) / std. Without `std`, their scaling is not known.
    """

    size: Annotated[list[_Side], Field(min_length=2, max_length=2)]
    resize: Resize
    crop_share: Annotated[float, Field(ge=0.1, le=1)]
    filter: Literal["nearest", "lanczos", "bilinear", "bicubic"]
    mean: Annotated[list[_Finite], Field(min_length=1, max_length=4)]
    std: Annotated[list[Annotated[_Finite, Field(gt=0)]], Field(min_length=1, max_length=4)]
    bgr: bool
    standardise: bool


class PictureInput(PictureSettings):
    """`input` counts from 0, as names may change when a model is saved."""

    input: Annotated[int, Field(ge=0)]


class TokenizerFacts(TypedDict):
    vocabulary: int
    max_length: Annotated[int, Field(ge=1)] | None


class GenerationSettings(TypedDict, total=False):
    """`context` is the most tokens that it attends to. A template may use `special_tokens`."""

    context: Annotated[int, Field(ge=2)]
    stop_tokens: list[Annotated[int, Field(ge=0)]]
    chat_template: str
    special_tokens: dict[str, str]


class Processing(TypedDict, total=False):
    """`columns` feed the first input, and `classes` name the values of the first output."""

    pictures: list[PictureInput]
    columns: list[str]
    label_column: str
    classes: list[str]
    tokenizer: TokenizerFacts
    generation: GenerationSettings


class StoredProcessing(Processing):
    version: NotRequired[int]


_IMAGENET_MEAN = [123.675, 116.28, 103.53]
# The usual ways to scale pixels, by the name that a user gives.
SCALINGS: dict[str, PictureSettings] = {
    "raw": {"mean": [0.0], "std": [1.0]},
    "unit": {"mean": [0.0], "std": [255.0]},
    "signed": {"mean": [127.5], "std": [127.5]},
    "imagenet": {"mean": _IMAGENET_MEAN, "std": [58.395, 57.12, 57.375]},
    "caffe": {"mean": [103.939, 116.779, 123.68], "std": [1.0], "bgr": True},
    "standardised": {"mean": [0.0], "std": [255.0], "standardise": True},
}
SCALING_KEYS = ("mean", "std", "bgr", "standardise")


def picture_settings(processing: Processing, position: int) -> PictureSettings:
    for picture in processing.get("pictures", ()):
        if picture["input"] == position:
            return cast(PictureSettings, {k: v for k, v in picture.items() if k != "input"})
    return {}


def with_picture(processing: Processing, position: int, settings: PictureSettings) -> Processing:
    """`settings` go over those that it has. A new scaling replaces all of the earlier one."""
    replaced = SCALING_KEYS if "std" in settings else ()
    kept = {k: v for k, v in picture_settings(processing, position).items() if k not in replaced}
    entry = cast(PictureInput, {"input": position, **kept, **settings})
    others: Sequence[PictureInput] = processing.get("pictures", ())
    pictures = [*(each for each in others if each["input"] != position), entry]
    return {**processing, "pictures": sorted(pictures, key=lambda each: each["input"])}


def without_scaling(processing: Processing, position: int) -> Processing:
    pictures = [
        {k: v for k, v in each.items() if k not in SCALING_KEYS or each["input"] != position}
        for each in processing.get("pictures", ())
    ]
    return {**processing, "pictures": cast(list[PictureInput], pictures)}
