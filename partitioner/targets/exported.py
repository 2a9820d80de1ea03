"""What an exporter is given, and what it hands back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from typing_extensions import TypedDict

# An array for each input of a stage. Exporters take int8 ranges or a sample from it.
Batch = Sequence[NDArray[Any]]
# What an engine needs to know of a file. Each engine has keys of its own.
EngineOptions = dict[str, Any]


class CpuOperator(TypedDict):
    op: str
    tensor: str


class CompilerReport(TypedDict):
    """What an accelerator's compiler said of a stage."""

    basis: str
    hardware: str
    time_ms: float
    sram_bytes: int
    flash_bytes: int
    accelerated_segments: int
    cpu_operators: list[CpuOperator]


@dataclass(frozen=True)
class Exported:
    """A stage file, the engine that runs it, and what that engine needs to know.

    `companions` are further files beside it.
    """

    path: Path
    engine: str
    options: EngineOptions = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    companions: tuple[Path, ...] = ()
    report: CompilerReport | None = None
