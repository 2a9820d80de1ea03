"""What an exporter hands back."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Exported:
    """A stage file, the engine that runs it, and what that engine needs to know."""

    path: Path
    engine: str
    options: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
