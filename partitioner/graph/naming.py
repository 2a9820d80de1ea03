"""Unique names."""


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
