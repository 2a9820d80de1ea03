"""A checkpoint's tokenizer and picture settings, in the files that Stagecut reads."""

import io
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from PIL import Image
from tokenizers import normalizers
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from partitioner.formats import checkpoint_configs
from partitioner.formats.checkpoints import layout, sentences
from partitioner.formats.generation_files import TOKENS_NAME
from partitioner.formats.sidecars import TOKENIZER_NAME
from partitioner.runtime.pictures import Picture
from partitioner.runtime.scaling import Scaling

PICTURES_NAME = "preprocessor_config.json"
# Rounding a size otherwise moves a crop by up to a pixel.
_GREY_LEVELS = 2.5
_SAFE = {"trust_remote_code": False, "local_files_only": True}


def write_tokenizer(staged: Path, model: Any, out: Path) -> None:
    """As transformers builds it, which a tokenizer.json alone does not always say."""
    if not any((staged / name).exists() for name in layout.VOCABULARIES):
        return
    tokenizer = transformers.AutoTokenizer.from_pretrained(os.fspath(staged), **_SAFE)
    backend = tokenizer.backend_tokenizer
    backend.encode("A test \N{SNOWMAN}")  # an empty vocabulary fails only when it is used
    stated = checkpoint_configs.most_tokens({"model_max_length": tokenizer.model_max_length})
    most = sentences.most_tokens(staged) or stated
    if (positions := _positions(model)) > 0:
        most = min(most or positions, positions)
    if sentences.lowers_case(staged):
        steps = filter(None, (normalizers.Lowercase(), backend.normalizer))
        backend.normalizer = normalizers.Sequence(list(steps))
    # A file keeps the lengths of the last call before it was saved.
    backend.no_truncation()
    if most:
        backend.enable_truncation(most)
    backend.no_padding()
    if token := tokenizer.pad_token or tokenizer.eos_token:
        number = tokenizer.convert_tokens_to_ids(token)
        backend.enable_padding(direction=tokenizer.padding_side, pad_id=number, pad_token=token)
    (out / TOKENIZER_NAME).write_text(backend.to_str(), encoding="utf-8")
    if model.can_generate():
        # Its class has defaults for the tokens that a template names.
        named = {**tokenizer.special_tokens_map, "chat_template": tokenizer.chat_template}
        (out / TOKENS_NAME).write_text(json.dumps(named, indent=2))


def _positions(model: Any) -> int:
    """RoBERTa's begin after the number of its padding."""
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    count: int = getattr(model.config, "max_position_embeddings", None) or 0
    return count if padding is None else count - padding - 1


def write_pictures(staged: Path, out: Path, notes: list[str]) -> tuple[int, ...] | None:
    """With its class's defaults filled in. Returns the height and width that it gives."""
    if not (staged / PICTURES_NAME).exists():
        return None
    processor = AutoImageProcessor.from_pretrained(os.fspath(staged), backend="pil", **_SAFE)
    settings = json.loads(processor.to_json_string())
    settings["do_normalize"] = bool(getattr(processor, "do_normalize", False))
    if _is_followed(processor, settings):
        (out / PICTURES_NAME).write_text(json.dumps(settings, indent=2))
    else:
        notes.append(
            f"Stagecut cannot prepare pictures as its {type(processor).__name__} does. Give "
            "arrays that transformers has prepared, or state the scaling yourself."
        )
    return tuple(_prepared(processor, Image.new("RGB", (64, 64))).shape[-2:])


def _prepared(processor: Any, image: Any) -> Any:
    return processor(image, return_tensors="np")["pixel_values"]


def _is_followed(processor: Any, settings: Mapping[str, Any]) -> bool:
    """On a picture whose channels rise in three directions, so that any other crop shows."""
    rows, columns = np.indices((300, 400))
    ramps = np.dstack([rows * 0.85, columns * 0.63, 255 - (rows + columns) * 0.36])
    image, content = Image.fromarray(ramps.astype("uint8")), io.BytesIO()
    image.save(content, "PNG")
    expected = _prepared(processor, image)
    (ours,) = checkpoint_configs.pictures(settings)["pictures"]
    height, width = ours.get("size") or expected.shape[-2:]
    scaling = Scaling.recorded({"picture": ours}) or Scaling()
    pixels = Picture(content.getvalue()).pixels((height, width, 3), ours)
    found = scaling(pixels[None], "float32").transpose(0, 3, 1, 2)
    allowed = _GREY_LEVELS / min(scaling.std)
    return bool(found.shape == expected.shape and np.abs(found - expected).max() <= allowed)
