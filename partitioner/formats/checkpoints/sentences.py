"""What sentence-transformers adds to an encoder: pooling, and normalising."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

MODULES = "modules.json"
# From the last hidden state and the attention mask.
Pool = Callable[[Any, Any], Any]

_OLD_NAMES = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}
_POOLS: dict[str, Pool] = {
    "cls": lambda states, _: states[:, 0],
    "mean": lambda states, mask: (states * mask).sum(1) / mask.sum(1).clamp(min=1e-9),
    "max": lambda states, mask: states.masked_fill(mask == 0, -1e9).amax(1),
}


def is_pooled(folder: Path) -> bool:
    """A reranker lists its modules too, and keeps its head."""
    return (folder / MODULES).exists() and '.Pooling"' in (folder / MODULES).read_text()


def read_pooling(folder: Path) -> Pool:
    """Raises a ValueError for any step that it would get wrong."""
    try:
        modules = json.loads((folder / MODULES).read_text())
        steps = [module["type"].rpartition(".")[2] for module in modules]
        (path,) = folder.glob("*_Pooling/config.json")
    except (KeyError, TypeError, AttributeError, ValueError):
        raise ValueError(f"its {MODULES} or the settings of its pooling are incomplete") from None
    config = json.loads(path.read_text())
    old = [k.removeprefix("pooling_mode_") for k, on in config.items() if on and "_mode_" in k]
    mode = "+".join(_OLD_NAMES.get(name, name) for name in old) or str(config.get("pooling_mode"))
    if steps not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise ValueError(f"Stagecut does not build the steps {', '.join(steps)}")
    if mode not in _POOLS:
        raise ValueError(f"Stagecut does not build the pooling '{mode}'")

    def pool(states: Any, mask: Any) -> Any:
        pooled = _POOLS[mode](states, mask.unsqueeze(-1).to(states.dtype))
        return torch.nn.functional.normalize(pooled, dim=1) if "Normalize" in steps else pooled

    return pool


def most_tokens(folder: Path) -> int | None:
    stated = _setting(folder, "max_seq_length")
    return stated if isinstance(stated, int) and stated > 0 else None


def lowers_case(folder: Path) -> bool:
    return _setting(folder, "do_lower_case") is True


def _setting(folder: Path, key: str) -> Any:
    path = folder / "sentence_bert_config.json"
    return json.loads(path.read_text()).get(key) if path.exists() else None
