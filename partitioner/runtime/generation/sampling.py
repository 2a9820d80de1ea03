"""From one position's logits to a token."""

from typing import Any

import numpy as np


def choose(logits: Any, temperature: float, top_p: float, seed: int, position: int) -> int:
    """Greedy at a temperature of 0. The draw depends on the seed and the position alone."""
    best = int(logits.argmax())
    if not np.isfinite(logits[best]):
        raise RuntimeError("its logits are not finite")
    if not temperature:
        return best
    with np.errstate(over="ignore"):
        weights = np.exp((logits.astype("float64") - float(logits[best])) / temperature)
    shares = weights / weights.sum()
    # The rarer tokens together fall short of what top-p leaves out, and need no sorting.
    tokens = np.flatnonzero(shares >= min((1 - top_p) / len(shares), shares[best]))
    if top_p < 1:
        tokens = tokens[np.argsort(-shares[tokens], kind="stable")]
        # In the vocabulary's order again, which rounding cannot change.
        tokens = np.sort(tokens[: np.searchsorted(shares[tokens].cumsum(), top_p) + 1])
    bounds = shares[tokens].cumsum()
    drawn = np.random.default_rng([seed, position]).random() * bounds[-1]
    return int(tokens[min(np.searchsorted(bounds, drawn, "right"), len(tokens) - 1)])
