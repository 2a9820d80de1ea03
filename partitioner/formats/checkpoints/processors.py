"""A checkpoint's tokenizer and picture settings, in the files that Stagecut reads."""

import json
import os
from pathlib import Path
from typing import Any

import transformers
from PIL import Image
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from partitioner.formats import checkpoint_configs
from partitioner.formats.checkpoints import layout, sentences
from partitioner.formats.sidecars import TOKENIZER_NAME

PICTURES_NAME = "preprocessor_config.json"
_SAFE = {"trust_remote_code": False, "local_files_only": True}


def write_tokenizer(staged: Path, config: Any, out: Path) -> None:
    """As transformers builds it, which a tokenizer.json alone does not always say."""
    if not any((staged / name).exists() for name in layout.VOCABULARIES):
        return
    tokenizer = transformers.AutoTokenizer.from_pretrained(os.fspath(staged), **_SAFE)
    backend = tokenizer.backend_tokenizer
    backend.encode("A test \N{SNOWMAN}")  # an empty vocabulary fails only when it is used
    stated = checkpoint_configs.most_tokens({"model_max_length": tokenizer.model_max_length})
    most = sentences.most_tokens(staged) or stated
    if (positions := getattr(config, "max_position_embeddings", None) or 0) > 0:
        most = min(most or positions, positions)
    # A file keeps the lengths of the last call before it was saved.
    backend.no_truncation()
    if most:
        backend.enable_truncation(most)
    backend.no_padding()
    if token := tokenizer.pad_token or tokenizer.eos_token:
        number = tokenizer.convert_tokens_to_ids(token)
        backend.enable_padding(direction=tokenizer.padding_side, pad_id=number, pad_token=token)
    (out / TOKENIZER_NAME).write_text(backend.to_str(), encoding="utf-8")


def write_pictures(staged: Path, out: Path) -> tuple[int, ...] | None:
    """With its class's defaults filled in. Returns the height and width that it gives."""
    if not (staged / PICTURES_NAME).exists():
        return None
    processor = AutoImageProcessor.from_pretrained(os.fspath(staged), backend="pil", **_SAFE)
    settings = json.loads(processor.to_json_string())
    (out / PICTURES_NAME).write_text(json.dumps(settings, indent=2))
    pixels = processor(Image.new("RGB", (64, 64)), return_tensors="np")["pixel_values"]
    return tuple(pixels.shape[-2:])
