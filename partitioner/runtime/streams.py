"""Requests that leave a model's state out: the frames of a stream, or a language model's texts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .arrays import Feeds
from .feeding import Feeder, Ports, Request, count_rows, fixed_batch
from .inputs import input_keys, input_notes, match_inputs
from .state import ports_given, tokens_port, without_state


def feeder_for(
    manifest: Mapping[str, Any], note: Callable[[str], None], tokenizer: str | None
) -> Feeder:
    most = manifest["tokenizer"]["max_length"] if tokenizer else None
    if "generation" in manifest:
        return _Prompts([tokens_port(manifest)], note, tokenizer, most, manifest)
    if manifest.get("state"):
        return _Frames(without_state(manifest, "inputs"), note, tokenizer, most, manifest)
    return Feeder(manifest["inputs"], note, tokenizer, most)


def frames_of(ports: Ports, arrays: Any) -> list[Feeds]:
    """Each call's inputs. One that has no rows, such as a sampling rate, goes into every call."""
    arrays = {"arr_0": arrays} if isinstance(arrays, np.ndarray) else arrays
    keys = input_keys(ports, arrays)
    pairs = list(zip(ports, keys, strict=True))
    parts = {key: _parted(port, np.asarray(arrays[key])) for port, key in pairs}
    counts = {key: len(frames) for key, frames in parts.items() if frames is not None}
    if len(set(counts.values())) > 1 or 0 in counts.values():
        raise ValueError(
            f"Rows are the frames of a stream, and the arrays have {counts}. Give each of them as "
            "many frames, one or more."
        )
    whole = {key: arrays[key] for key in keys if key not in counts}
    return [
        match_inputs(ports, whole | {k: rows[n] for k, rows in parts.items() if rows is not None})
        for n in range(max(counts.values(), default=1))
    ]


def _parted(port: Mapping[str, Any], array: Any) -> Sequence[Any] | None:
    """Frames lie along the batch's axis, or along one more in front."""
    shape, axis = port["shape"], port.get("batch_axis")
    if shape is not None and array.ndim == len(shape) + 1:
        return list(array)
    if not array.ndim or (shape is not None and array.ndim != len(shape)):
        return None
    if axis is not None:
        return [array.take([n], axis) for n in range(array.shape[axis])]
    size = shape[0] if shape else None
    if not size or len(array) % size or array.shape == (size,):
        return None
    return [array[start : start + size] for start in range(0, len(array), size)]


@dataclass(frozen=True)
class _Frames(Feeder):
    manifest: Mapping[str, Any] = field(default_factory=dict)

    def arrays(self, arrays: Any) -> Request:
        if (ports := ports_given(self.manifest, arrays)) != self.ports:
            return Feeder(ports, self.note).arrays(arrays)
        frames = frames_of(ports, arrays)
        for note in input_notes(ports, arrays):
            self.note(note)
        size = count_rows(ports, frames[0])
        names = [f"frame {n // size + 1}" for n in range(len(frames) * size)]
        self._explain(len(frames))
        return Request(names, lambda rows: frames[rows[0] // size], size, True, are_arrays=True)

    def _request(
        self,
        names: Sequence[str],
        take: Callable[[Sequence[int]], Feeds],
        labels: Sequence[str] = (),
    ) -> Request:
        size = fixed_batch(self.ports) or 1
        self._explain(-(-len(names) // size))
        return Request(names, take, size, True, labels)

    def _explain(self, frames: int) -> None:
        held = [p["name"] for p in self.manifest["inputs"] if p not in self.ports]
        carried = f", and is carried through the {frames:,} frames as one stream" * (frames > 1)
        self.note(f"The state {held[:5]} is not given, so it starts at zero{carried}.")


@dataclass(frozen=True)
class _Prompts(Feeder):
    """Its one port takes the tokens. The pipeline derives the other inputs from them."""

    manifest: Mapping[str, Any] = field(default_factory=dict)

    def arrays(self, arrays: Any) -> Request:
        ports = ports_given(self.manifest, arrays)
        request = Feeder(ports, self.note).arrays(arrays)
        if len(ports) < len(self.manifest["inputs"]):
            self._explain()
        return request

    def text_feeds(self, texts: Sequence[str], length: int | None) -> Feeds:
        if self.tokenizer is None or not texts or not all(text.strip() for text in texts):
            return super().text_feeds(texts, length)
        from .tokens import tokenize_prompts

        (port,) = self.ports
        tokens = tokenize_prompts(self.tokenizer, texts, self.note).astype(port["dtype"])
        if port["shape"][1] not in (None, tokens.shape[1]):
            raise ValueError("The model takes one token at a time. Give the text to `generate`.")
        return {port["id"]: tokens}

    def _request(
        self,
        names: Sequence[str],
        take: Callable[[Sequence[int]], Feeds],
        labels: Sequence[str] = (),
    ) -> Request:
        self._explain()
        # Not every decoder takes a batch.
        return replace(super()._request(names, take, labels), batch_size=1)

    def _explain(self) -> None:
        self.note("These are each position's logits, from empty caches. For a reply, use generate.")
