"""Pictures, rows and text as a model's inputs, in the way that its ports describe."""

import io
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np

from .arrays import Feeds, as_dtype
from .inputs import input_notes, match_inputs, prepared
from .layout import example_size, picture_layout
from .scaling import Scaling, are_pixels

Ports = Sequence[Mapping[str, Any]]
# How to open each file of a zip or a folder.
Files = Mapping[PurePosixPath, Callable[[], IO[bytes]]]

_BATCH_SIZE = 32
_PICTURE_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm"),
)


def is_picture_name(path: PurePosixPath) -> bool:
    return path.suffix.lower() in _PICTURE_SUFFIXES


def as_files(paths: Mapping[str, Path]) -> Files:
    """Files on disk, under these names."""
    return {PurePosixPath(name): partial(io.FileIO, path) for name, path in paths.items()}


def fixed_batch(ports: Ports) -> int | None:
    """The batch size that the model insists on, or None where it takes any."""
    if any(_batch_axis(port) is not None for port in ports):
        return None
    leading = {port["shape"][0] for port in ports if len(port["shape"] or ()) > 1}
    return (leading.pop() or 1) if len(leading) == 1 else 1


def _batch_axis(port: Mapping[str, Any]) -> int | None:
    """The first release's manifests do not say."""
    is_leading = port["shape"] is None or list(port["shape"][:1]) == [None]
    axis: int | None = port.get("batch_axis", 0 if is_leading else None)
    return axis


def take_rows(ports: Ports, feeds: Feeds, rows: Sequence[int]) -> Feeds:
    """An input without a batch stays whole, unless the model fixes the batch of all."""
    fallback = None if fixed_batch(ports) is None else 0
    taken = {}
    for port in ports:
        array, axis = feeds[port["id"]], _batch_axis(port)
        axis = fallback if axis is None else axis
        is_whole = axis is None or not array.size
        taken[port["id"]] = array if is_whole else array.take(rows, axis, mode="wrap")
    return taken


def count_rows(ports: Ports, feeds: Feeds) -> int:
    axes = {port["id"]: _batch_axis(port) for port in ports}
    counts = [
        feeds[key].shape[axis]
        for key, axis in axes.items()
        if axis is not None and axis < feeds[key].ndim
    ]
    return max(counts) if counts else fixed_batch(ports) or 1


@dataclass(frozen=True)
class Request:
    """Samples to answer. `take` gives the inputs of some, by their numbers.

    `batch_size` is None for arrays that are fed whole. `labels` are the right answers, as far as
    the samples say.
    """

    names: Sequence[str]
    take: Callable[[Sequence[int]], Feeds]
    batch_size: int | None = None
    must_fill: bool = False
    labels: Sequence[str] = ()
    are_arrays: bool = False

    def batches(self) -> Iterator[tuple[Feeds, int, int]]:
        """Each with its size, and how many of its rows count. Others were added to fill it."""
        if self.batch_size is None:
            yield self.take(()), len(self.names), len(self.names)
            return
        for start in range(0, len(self.names), self.batch_size):
            rows = np.arange(start, min(start + self.batch_size, len(self.names)))
            size = self.batch_size if self.must_fill else len(rows)
            yield self.take(np.resize(rows, size).tolist()), size, len(rows)


@dataclass(frozen=True)
class Feeder:
    """`tokenizer` is the text of a tokenizer.json. Bad samples raise a ValueError."""

    ports: Ports
    note: Callable[[str], None]
    tokenizer: str | None = None
    most_tokens: int | None = None

    @property
    def takes_text(self) -> bool:
        return bool(self.tokenizer) or [port["dtype"] for port in self.ports] == ["string"]

    def arrays(self, arrays: Any) -> Request:
        feeds = match_inputs(self.ports, arrays)
        for note in input_notes(self.ports, arrays):
            self.note(note)
        names = [f"sample {n + 1}" for n in range(count_rows(self.ports, feeds))]
        return Request(names, lambda _: feeds, are_arrays=True)

    def pictures(self, files: Files) -> Request:
        """A picture's label is the name of its folder."""
        from .pictures import Picture

        port, paths = self._only_input("A picture"), list(files)
        layout, settings = picture_layout(port), port.get("picture", {})
        if layout is None or port["dtype"] == "string":
            raise ValueError(
                f"The model takes no pictures: '{port['name']}' has the shape {port['shape']}. "
                f"Give {'text' if self.takes_text else 'a CSV file, or arrays in an .npz file'}."
            )

        def decode(path: PurePosixPath) -> Picture:
            try:
                with files[path]() as file:
                    return Picture(file.read())
            except (OSError, ValueError) as error:
                raise ValueError(f"'{path}' cannot be read: {error}. Remove it.") from None

        size = layout.size or settings.get("size")
        if size is None:
            size = example_size(port, layout) or decode(paths[0]).modest_size
            self.note(
                f"The model takes any size, and pictures are resized to {size[0]} x {size[1]}. "
                "For another size, split it with that, or give arrays."
            )
        scaling = self._scaling(port)

        def take(rows: Sequence[int]) -> Feeds:
            shape = size[0], size[1], layout.channels
            pixels = np.stack([decode(paths[row]).pixels(shape, settings) for row in rows])
            values = scaling(pixels, port["dtype"])
            if layout.channel_axis is None:
                return {port["id"]: values[..., 0]}
            return {port["id"]: np.ascontiguousarray(np.moveaxis(values, -1, layout.channel_axis))}

        return self._request([str(path) for path in paths], take, [p.parent.name for p in paths])

    def rows(self, values: Any, labels: Sequence[str] = ()) -> Request:
        port = self._only_input("A table")
        sizes = [size or -1 for size in (port["shape"] or [None, None])[1:]]
        width, wanted = values.shape[1], abs(math.prod(sizes))
        if sizes.count(-1) > 1 or (width % wanted if -1 in sizes else width != wanted):
            raise ValueError(
                f"The table has {width} columns of features, and '{port['name']}' takes the shape "
                f"{port['shape']}. Give a row with all of a sample's values, and no others."
            )
        values = values.reshape(len(values), *sizes)
        is_raw, dtype = Scaling.recorded(port) is not None and are_pixels(values), port["dtype"]
        if not is_raw and "int" in dtype and not np.array_equal(as_dtype(values, dtype), values):
            raise ValueError(f"'{port['name']}' takes {dtype}, which cannot hold these values.")
        fed, names = prepared(port, values, is_raw), [f"row {n + 1}" for n in range(len(values))]
        return self._request(names, lambda rows: {port["id"]: fed[list(rows)]}, labels)

    def texts(self, texts: Sequence[str], length: int | None = None) -> Request:
        feeds = self.text_feeds(texts, length)
        return self._request(texts, lambda rows: take_rows(self.ports, feeds, rows))

    def text_feeds(self, texts: Sequence[str], length: int | None) -> Feeds:
        if not self.takes_text:
            raise ValueError(
                "The model has no tokenizer, so it takes no text. Give its tokenizer.json when "
                "you load it, or give arrays in an .npz file."
            )
        if not texts or not all(text.strip() for text in texts):
            raise ValueError("There is no text. Give a sentence, or a file with one on each line.")
        if self.tokenizer is None:
            rank = len(self.ports[0]["shape"] or [None])
            return {self.ports[0]["id"]: np.array(texts, object).reshape(-1, *[1] * (rank - 1))}
        from .tokens import tokenize

        return tokenize(self.ports, self.tokenizer, texts, length, self.most_tokens, self.note)

    def _scaling(self, port: Mapping[str, Any]) -> Scaling:
        if recorded := Scaling.recorded(port):
            return recorded
        if port["dtype"] == "int8" and "quantisation" not in port:
            raise ValueError(f"'{port['name']}' takes int8. Quantise the pixels, and give arrays.")
        assumed = Scaling.assumed(port)
        if assumed != Scaling():
            self.note(
                f"The model does not say how it scales pixels, so they are {assumed}. If that is "
                "wrong, set its scaling and split it again."
            )
        return assumed

    def _only_input(self, what: str) -> Mapping[str, Any]:
        if len(self.ports) != 1:
            remedy = "text" if self.takes_text else "an .npz file with an array for each"
            raise ValueError(
                f"{what} feeds one input, and the model has {len(self.ports)}. Give {remedy}."
            )
        return self.ports[0]

    def _request(
        self,
        names: Sequence[str],
        take: Callable[[Sequence[int]], Feeds],
        labels: Sequence[str] = (),
    ) -> Request:
        fixed = fixed_batch(self.ports)
        return Request(names, take, fixed or _BATCH_SIZE, fixed is not None, labels)
