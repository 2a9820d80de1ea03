"""What the configuration files of a transformers checkpoint say about its processing."""

from collections.abc import Mapping
from typing import Any

from partitioner.graph.processing import PictureInput, Processing

_Config = Mapping[str, Any]
# By Pillow's numbers.
_FILTERS: dict[int, Any] = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
# From this size on, ConvNeXt's processor stretches and does not crop.
_UNCROPPED_SIZE = 384
# A tokenizer without a limit states an absurd one.
_MOST_STATED_TOKENS = 10**8


def classes(config: _Config) -> Processing:
    names = {int(number): str(name) for number, name in config.get("id2label", {}).items()}
    if all(name == f"LABEL_{number}" for number, name in names.items()):
        return {}
    return {"classes": [names.get(number, str(number)) for number in range(len(names))]}


def most_tokens(config: _Config) -> int | None:
    stated = config.get("model_max_length")
    return int(stated) if stated and stated < _MOST_STATED_TOKENS else None


def pictures(config: _Config) -> Processing:
    """Sound has a preprocessor too, which says none of this."""
    if not config.keys() & {"image_mean", "size", "image_processor_type"}:
        return {}
    factor = config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1
    normalises = config.get("do_normalize", True) and "image_mean" in config
    mean, std = (config["image_mean"], config["image_std"]) if normalises else (0, 1)
    if config.get("include_top"):  # EfficientNet divides a second time
        std = [value**2 for value in _listed(std)]
    settings: PictureInput = {
        "input": 0,
        "mean": [value / factor for value in _listed(mean)],
        "std": [value / factor for value in _listed(std)],
        "filter": _FILTERS[config.get("resample", 2)],
    }
    if config.get("do_flip_channel_order"):
        settings["bgr"] = True
    size = config.get("size") if config.get("do_resize", True) else None
    crop = config.get("crop_size") if config.get("do_center_crop") else None
    shortest = size.get("shortest_edge") if isinstance(size, Mapping) else size
    is_edge = isinstance(size, Mapping) and "shortest_edge" in size
    if shortest and config.get("crop_pct") and shortest < _UNCROPPED_SIZE:
        share = shortest / int(shortest / config["crop_pct"])
        settings |= {"size": [shortest, shortest], "resize": "crop", "crop_share": share}
    elif size and crop:
        is_edge |= "CLIP" in str(config.get("feature_extractor_type"))
        kept = _height_and_width(crop)
        if shortest and "Levit" in str(config.get("image_processor_type")):
            shortest = int(shortest * 256 / 224)
        settings |= {"size": kept, "resize": "crop" if is_edge else "stretch"}
        settings["crop_share"] = kept[0] / (shortest or size["height"])
    elif size and (config.get("crop_pct") or not is_edge) and "max_size" not in config:
        settings |= {"size": _height_and_width(shortest or size), "resize": "stretch"}
    return {"pictures": [settings]}


def _listed(value: Any) -> list[float]:
    return value if isinstance(value, list) else [value]


def _height_and_width(size: Any) -> list[int]:
    return [size["height"], size["width"]] if isinstance(size, Mapping) else [size, size]
