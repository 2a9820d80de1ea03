"""Checkpoints of transformers: a config.json with safetensors. They are converted to ONNX."""

import importlib.util

from partitioner.errors import StagecutError

# In place of a format's name, for as long as it is not converted.
CHECKPOINT = "checkpoint"
_PACKAGES = ("torch", "transformers", "onnxscript", "safetensors", "mobius")


def can_convert() -> bool:
    return all(map(importlib.util.find_spec, _PACKAGES))


def require_extra(name: str) -> None:
    if not can_convert():
        raise StagecutError(
            "extra_needed",
            f"Converting '{name}' from PyTorch takes the extra 'hub'. Start Stagecut with `make "
            'run WITH=hub`, or install it with `pip install "/path/to/stagecut[hub]"`.',
        )
