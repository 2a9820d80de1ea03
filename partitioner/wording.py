"""Pieces of sentences."""

import difflib
import json
from collections.abc import Iterable, Sequence
from decimal import Decimal


def plural(count: int, noun: str) -> str:
    ending = "" if count == 1 else "es" if noun.endswith(("ch", "s")) and noun != "epoch" else "s"
    return f"{count:,} {noun}{ending}"


def byte_size(count: int) -> str:
    """In binary units, as limits and disks are given."""
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count >= 2**power:
            return f"{round(count / 2**power, 2):g} {unit}"
    return plural(count, "byte")


def figure(value: float) -> str:
    """Three significant digits, and never an exponent."""
    return f"{Decimal(f'{value:.3g}'):,f}"


def decimal_size(count: float) -> str:
    """In decimal units, as tensors and a target's memory are given."""
    for size, unit in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if count >= size * 0.9995:
            return f"{figure(count / size)} {unit}"
    return f"{count:.0f} B"


def name_some(names: Sequence[str], most: int = 5, *, quoted: bool = True) -> str:
    """Quote the first few names and count the rest."""
    shown = ", ".join(f"'{name}'" if quoted else name for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence offering the nearest known names, or nothing."""
    nearest = difflib.get_close_matches(name, list(known), n=3)
    return f" Did you mean {name_some(nearest)}?" if nearest else ""


def setting(option: str, value: object) -> str:
    """Messages name an option as `key` or `key=value`. The command line rewrites that as its flag,
    and the browser as its label."""
    return f"`{option}={json.dumps(value, ensure_ascii=False)}`"
