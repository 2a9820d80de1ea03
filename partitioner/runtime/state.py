"""State that a bundle keeps between calls, such as that of a model which hears a stream."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from .arrays import Feeds

_Entry = Mapping[str, Any]


def without_state(manifest: _Entry, side: str) -> list[Any]:
    """Those of the manifest's "inputs" or "outputs" that a caller deals with."""
    state = {entry[end] for entry in manifest.get("state", ()) for end in ("input", "output")}
    return [port for port in manifest[side] if port["id"] not in state]


def ports_given(manifest: _Entry, arrays: Any) -> Sequence[_Entry]:
    """A caller either feeds all of the state, or leaves it to the stages."""
    ports, free = manifest["inputs"], without_state(manifest, "inputs")
    names = ["arr_0"] if isinstance(arrays, np.ndarray) else list(arrays)
    has_state = any(port["name"] in names for port in ports if port not in free)
    is_named = all(port["name"] in names for port in free)
    return ports if has_state or (len(names) >= len(ports) and not is_named) else free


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
