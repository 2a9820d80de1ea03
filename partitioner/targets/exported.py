"""What an exporter hands back."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Exported:
    """A stage file, the engine that runs it, and what that engine needs to know.

    `companions` are further files beside it. `report` is what a compiler said of the stage.
    """

    path: Path
    engine: str
    options: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    companions: tuple[Path, ...] = ()
    report: dict[str, Any] | None = None
