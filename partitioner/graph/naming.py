"""Names that are unique, and that frameworks accept."""

import re

# What tells a cache's two ends apart, under the names that exporters give them.
_END_WORDS = {"past", "present", "cache", "in", "out", "input", "output", "new", "next", "updated"}


class NamePool:
    """Hands out each wanted name once, and numbers the repeats."""

    def __init__(self, separator: str = "_") -> None:
        self._separator = separator
        self._repeats: dict[str, int] = {}

    def take(self, wanted: str) -> str:
        name = wanted
        while name in self._repeats:
            self._repeats[wanted] += 1
            name = f"{wanted}{self._separator}{self._repeats[wanted]}"
        self._repeats[name] = 1
        return name


def plain_op(op: str) -> str:
    """`tf.nn.bias_add`, `BiasAdd` and `BIAS_ADD` are all `biasadd`."""
    return op.rsplit(".", 1)[-1].replace("_", "").lower()


def keras_name(text: str) -> str:
    """A name that Keras, HDF5 and TensorFlow's name scopes all accept."""
    plain = "".join(c if c.isascii() and (c.isalnum() or c in "_.-") else "_" for c in text)
    return plain if plain[:1].isalnum() else f"x{plain}"


def is_cache_name(name: str) -> bool:
    return re.search("past|present|cache", name.lower()) is not None


def cache_words(name: str) -> tuple[str, ...]:
    """What the names of a cache's input and output have in common. Numbers keep their order."""
    text = re.sub("key_?values", "", name.lower())
    words = sorted(word for word in re.findall("[a-z]+", text) if word not in _END_WORDS)
    return (*words, *re.findall(r"\d+", text))
