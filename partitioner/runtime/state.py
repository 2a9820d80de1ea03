"""State that a bundle keeps between calls, such as that of a model which hears a stream."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from .arrays import Feeds
from .generation.steps import Row, model_inputs

_Entry = Mapping[str, Any]


def without_state(manifest: _Entry, side: str) -> list[Any]:
    """Those of the manifest's "inputs" or "outputs" that a caller deals with."""
    state = {entry[end] for entry in manifest.get("state", ()) for end in ("input", "output")}
    return [port for port in manifest[side] if port["id"] not in state]


def tokens_port(manifest: _Entry) -> _Entry:
    roles = manifest["generation"]["inputs"]
    ports: Sequence[_Entry] = manifest["inputs"]
    return next(port for port in ports if roles.get(port["id"]) == "tokens")


def ports_given(manifest: _Entry, arrays: Any) -> Sequence[_Entry]:
    """A caller either feeds all of the state, or leaves it to the stages.

    A language model then needs nothing but its tokens.
    """
    ports, free = manifest["inputs"], without_state(manifest, "inputs")
    names = ["arr_0"] if isinstance(arrays, np.ndarray) else list(arrays)
    has_state = any(port["name"] in names for port in ports if port not in free)
    is_named = all(port["name"] in names for port in free)
    if has_state or (len(names) >= len(ports) and not is_named):
        return list(ports)
    if "generation" not in manifest:
        return free
    if (tokens := tokens_port(manifest))["name"] in names:
        return [port for port in free if port["name"] in names]
    return [tokens] if len(names) == 1 else free


def zeros(entry: _Entry, dtype: str, rows: int, length: int = 0) -> Any:
    sizes = {entry["batch_axis"]: rows, entry["axis"]: length}
    return np.zeros([sizes.get(axis, size) for axis, size in enumerate(entry["shape"])], dtype)


class Carried:
    """A language model starts afresh at each call, since its generator has caches of its own."""

    def __init__(self, manifest: _Entry) -> None:
        self._manifest, self._entries = manifest, manifest.get("state", ())
        self._kept: Feeds = {}

    def reset(self) -> None:
        self._kept = {}

    def call(self, run: Callable[[Feeds], Feeds], feeds: Feeds) -> Feeds:
        """`run` takes all the inputs and gives all the outputs, by id."""
        kept = self.missing_from(feeds)
        values = run({**feeds, **kept})
        self.take(values, kept)
        return values

    def missing_from(self, feeds: Feeds) -> Feeds:
        rows, found = self._rows(feeds), {}
        for entry in self._entries:
            key, axis = entry["input"], entry["batch_axis"]
            if key in feeds:
                continue
            if key not in self._kept:
                found[key] = zeros(entry, self._manifest["tensors"][key]["dtype"], rows)
                continue
            found[key] = self._kept[key]
            if axis is not None and found[key].shape[axis] != rows:
                raise ValueError(
                    f"The state '{key}' is that of a batch of {found[key].shape[axis]}, not "
                    f"{rows}. Keep the batch size, or reset the state."
                )
        if found and "generation" in self._manifest:
            found |= {k: value for k, value in self._for_prompt(feeds).items() if k not in feeds}
        return found

    def _for_prompt(self, feeds: Feeds) -> Feeds:
        """What goes with these tokens, when nothing came before them."""
        generation, tokens = self._manifest["generation"], feeds[tokens_port(self._manifest)["id"]]
        length, most = tokens.shape[1], generation["most_context"]
        if not tokens.size or (most and length > most):
            limit = f"from 1 to {most:,}" if most else "1 or more"
            remedy = "Give fewer" if tokens.size else "Give some"
            raise ValueError(f"The model takes {limit} tokens, not {length:,}. {remedy}.")
        found = model_inputs(self._manifest, [Row(0, 0, row) for row in tokens.tolist()])
        keys = {role: key for key, role in generation["inputs"].items()}
        if keys.get("mask") not in feeds:
            return found
        mask = feeds[keys["mask"]]
        if generation["batching"] == "right" and (mask[:, 1:] > mask[:, :-1]).any():
            raise ValueError(
                "The model's fused attention takes only a length from the mask, so padding before "
                "a token would give wrong logits. Pad on the right."
            )
        if "positions" in keys:
            positions = np.maximum(mask.cumsum(axis=1) - 1, 0)
            found[keys["positions"]] = positions.astype(found[keys["positions"]].dtype)
        return found

    def take(self, values: Feeds, inputs: Collection[str]) -> None:
        """Move what follows these `inputs` out of a call's `values`."""
        taken = {e["input"]: values.pop(e["output"]) for e in self._entries if e["input"] in inputs}
        if "generation" not in self._manifest:
            # Copies, since an engine may use its buffers again.
            self._kept |= {key: np.array(value) for key, value in taken.items()}

    def _rows(self, feeds: Feeds) -> int:
        for port in self._manifest["inputs"] if self._entries else ():
            if port["id"] in feeds and port.get("batch_axis") is not None:
                return int(feeds[port["id"]].shape[port["batch_axis"]])
        return 1
