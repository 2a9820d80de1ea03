"""transformers' own class for a checkpoint."""

from collections.abc import Mapping
from typing import Any

import transformers


def architecture(config: Mapping[str, Any]) -> str | None:
    named = config.get("architectures")
    return str(named[0]) if named and isinstance(named, list) else None


def is_known(config: Mapping[str, Any]) -> bool:
    named = architecture(config) or "AutoModel"
    return config["model_type"] in transformers.CONFIG_MAPPING and named in dir(transformers)


def class_of(config: Mapping[str, Any], with_head: bool) -> Any:
    """None if transformers has none. It is the bare model if the checkpoint names no task."""
    if not is_known(config):
        return None
    named = architecture(config)
    if not named or ("For" in named and not with_head):
        return transformers.AutoModel
    found = getattr(transformers, named)
    is_model = isinstance(found, type) and issubclass(found, transformers.PreTrainedModel)
    return found if is_model else None
