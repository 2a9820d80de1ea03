"""How far back a language model attends, by its configuration."""

from typing import Any

from partitioner.formats.generation_files import context_of

# Each stage holds a table with a row for each position.
MOST_CONTEXT = 131_072


def windows(config: Any) -> list[int | None]:
    """For each block, the number of latest tokens that it sees. None is all of them."""
    if kinds := getattr(config, "attention_layers", None):  # GPT-Neo
        return [config.window_size if kind == "local" else None for kind in kinds]
    window = getattr(config, "sliding_window", None) or None
    kinds = getattr(config, "layer_types", None) or ["sliding_attention"] * config.num_hidden_layers
    return [window if kind == "sliding_attention" else None for kind in kinds]


def stated_context(config: Any) -> int | None:
    return context_of(config.to_dict())


def limits(config: Any) -> dict[int, str]:
    """Lengths past which no conversion follows transformers, each with the reason."""
    found = {MOST_CONTEXT: "to keep its tables of positions small"}
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        found[rope["original_max_position_embeddings"]] = (
            "since beyond that it encodes all positions anew, which caches cannot follow"
        )
    if chunk := getattr(config, "attention_chunk_size", None):
        found[chunk] = "since beyond that it attends in chunks"
    return found
