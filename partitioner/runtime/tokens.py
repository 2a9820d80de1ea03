"""Text as the inputs of a model that has a tokenizer."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from .arrays import Feeds
from .inputs import holds_lengths

# What an input holds, by a word in its name.
_ROLES = {"mask": "mask", "type": "types", "segment": "types", "position": "positions"}


def tokenize(
    ports: Sequence[Mapping[str, Any]],
    tokenizer: str,
    texts: Sequence[str],
    length: int | None,
    most: int | None,
    note: Callable[[str], None],
) -> Feeds:
    """All are padded or cut to `length`, or else to the longest, which is at `most` that long."""
    roles = _roles(ports)
    (main,) = (port for port in ports if roles[port["id"]] == "ids")
    length = _fixed_length(main) or length
    encoder = Tokenizer.from_str(tokenizer)
    own = encoder.padding or {}
    encoder.no_padding()
    encoder.no_truncation()
    lengths = [len(each) for each in encoder.encode_batch(list(texts))]
    length = length or min(max(lengths), most or max(lengths))
    if too_long := sum(found > length for found in lengths):
        note(f"{too_long} of {len(texts)} texts are cut to {length} tokens.")
    is_told = _fixed_length(main) or {"mask", "lengths"} & set(roles.values())
    if min(lengths) < length and not is_told:
        note(f"Shorter texts are padded to {length} tokens, and no input tells the model so.")
    if length < (framing := encoder.num_special_tokens_to_add(False)):
        raise ValueError(
            f"The tokenizer adds {framing} tokens, so {length} are too few for a text."
        )
    encoder.enable_padding(**{**own, "length": length, "pad_to_multiple_of": None})
    encoder.enable_truncation(length)
    encoded = encoder.encode_batch(list(texts))
    mask = np.array([each.attention_mask for each in encoded])
    values = {
        "ids": np.array([each.ids for each in encoded]),
        "types": np.array([each.type_ids for each in encoded]),
        "mask": mask,
        "positions": np.maximum(mask.cumsum(axis=1) - 1, 0),
        "lengths": mask.sum(axis=1),
    }
    feeds = {}
    for port in ports:
        array = values[roles[port["id"]]].astype(port["dtype"])
        feeds[port["id"]] = np.ascontiguousarray(array.T) if port.get("batch_axis") == 1 else array
    return feeds


def tokenize_prompts(tokenizer: str, texts: Sequence[str], note: Callable[[str], None]) -> Any:
    """Padded at their ends, which no earlier position of a decoder sees."""
    encoder = Tokenizer.from_str(tokenizer)
    encoder.no_padding()
    encoder.no_truncation()
    tokens = [each.ids for each in encoder.encode_batch(list(texts))]
    lengths = [len(each) for each in tokens]
    if len(set(lengths)) > 1:
        note(f"The texts have {min(lengths)} to {max(lengths)} tokens, and are padded at the end.")
    return np.array([np.pad(each, (0, max(lengths) - len(each))) for each in tokens])


def _fixed_length(port: Mapping[str, Any]) -> int | None:
    size: int | None = port["shape"][0 if port.get("batch_axis") == 1 else 1]
    return size


def _roles(ports: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    roles, others = {}, []
    for port in ports:
        name, shape = port.get("signature_name", port["name"]).lower(), port["shape"] or ()
        if holds_lengths(name, port["dtype"], shape):
            roles[port["id"]] = "lengths"
        elif len(shape) == 2:
            roles[port["id"]] = next((_ROLES[word] for word in _ROLES if word in name), "ids")
        else:
            others.append(port["name"])
    ids = [port["name"] for port in ports if roles.get(port["id"]) == "ids"]
    if others or len(ids) != 1:
        unknown = others or ids or [port["name"] for port in ports]
        raise ValueError(
            f"Text fills one input of tokens, and its mask, types, positions and lengths. It "
            f"cannot be told what goes into {unknown[:5]}. Give arrays in an .npz file."
        )
    return roles
