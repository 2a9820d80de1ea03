"""Failures that a user can cause and fix."""

import re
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


def require_version(what: str, found: object, ours: int, remedy: str = "Upgrade Stagecut") -> None:
    if found != ours:
        detail = f"The {what} has version {found!r}, and this Stagecut reads version {ours}."
        raise StagecutError("unsupported_version", f"{detail} {remedy}.")


def summarise(error: BaseException, most: int = 400) -> str:
    """A framework's exception as one short line, without colours or argument dumps."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    text = text.split("Arguments received by")[0].rsplit("Exception encountered:", 1)[-1]
    text = " ".join(text.split()) or type(error).__name__
    return text if len(text) <= most else text[:most] + "…"


def is_disk_full(error: BaseException) -> bool:
    """HDF5, TensorFlow and SQLite each say so in an exception of their own."""
    said = ("No space left on device", "database or disk is full", "Disk quota exceeded")
    return any(words in str(error) for words in said)


def disk_full(path: object = None) -> StagecutError:
    unwritten = f", so '{path}' was not written" if path else ""
    return StagecutError(
        "disk_full", f"The disk is full{unwritten}. Free some space and try again."
    )


def is_out_of_memory(error: BaseException) -> bool:
    """ONNX Runtime only says so in words."""
    said = ("std::bad_alloc", "Failed to allocate memory", "Cannot allocate memory")
    is_typed = isinstance(error, MemoryError) or type(error).__name__ == "ResourceExhaustedError"
    return is_typed or any(words in str(error) for words in said)
