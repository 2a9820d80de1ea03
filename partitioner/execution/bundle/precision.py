"""What was done with an allowed error: each stage's precision, and what that costs the outputs."""

from typing_extensions import TypedDict

from partitioner.execution.bundle.compare import root_mean_square_error
from partitioner.execution.bundle.verification import Verification


class StagePrecision(TypedDict):
    """`speedup` is measured, against the stage's fastest runtime in float32."""

    target: str
    precision: str
    speedup: float | None
    reason: str


class PrecisionTrial(TypedDict):
    """A plan that was tried. One that is no faster, or that fails, has no `error`."""

    targets: list[str]
    cuts: list[str]
    error: float | None
    reason: str
    kept: bool


class PrecisionChoice(TypedDict):
    """`error` is None for an exact plan. `basis` says on which inputs errors were measured, and
    `notes` what was left out."""

    max_error: float
    error: float | None
    basis: str
    stages: list[StagePrecision]
    trials: list[PrecisionTrial]
    notes: list[str]
    summary: str


def output_error(verification: Verification) -> float:
    """The root mean square of the worst output's error, as a share of that output's own."""
    outputs = (tensor for tensor in verification["tensors"] if tensor["role"] == "output")
    return max(map(root_mean_square_error, outputs), default=0.0)
