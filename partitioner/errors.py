"""Failures that a user can cause and mend."""

import difflib
import re
from collections.abc import Iterable, Sequence
from typing import Any


class StagecutError(Exception):
    """An expected failure: `code` is stable, `detail` gives the cause and the remedy."""

    def __init__(self, code: str, detail: str, data: dict[str, Any] | None = None) -> None:
        super().__init__(code, detail, data)
        self.code = code
        self.detail = detail
        self.data = data or {}

    def __str__(self) -> str:
        return self.detail

    def to_dict(self) -> dict[str, Any]:
        return {"code": self.code, "detail": self.detail, "data": self.data}


def name_some(names: Sequence[str], most: int = 5) -> str:
    """Quote the first few names and count the rest."""
    shown = ", ".join(f"'{name}'" for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence offering the nearest known names, or nothing."""
    nearest = difflib.get_close_matches(name, list(known), n=3)
    return f" Did you mean {name_some(nearest)}?" if nearest else ""


def summarise(error: BaseException, most: int = 400) -> str:
    """A framework's exception as one short line, without colours or argument dumps."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    text = text.split("Arguments received by")[0].rsplit("Exception encountered:", 1)[-1]
    text = " ".join(text.split()) or type(error).__name__
    return text if len(text) <= most else text[:most] + "…"
