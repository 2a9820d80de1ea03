"""How far a stage's tensor is from the unsplit model's, relative to that tensor's own scale."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from partitioner.graph.graph import Graph
from partitioner.plan import runtimes
from partitioner.plan.wiring import WiredStage

FLOAT32_TOLERANCE = 1e-4
# A model that computes in 16 bits rounds differently wherever a runtime fuses two ops.
_COARSER_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2}
# Quantisation may move single values far, so this one is for the root mean square of the error.
INT8_TOLERANCE = 0.25
LARGEST, ROOT_MEAN_SQUARE = "largest", "root mean square"


def stage_tolerances(graph: Graph, stages: Iterable[WiredStage]) -> list[float]:
    """A stage is held to the coarsest precision of the model, of itself, or of a stage before."""
    tolerance = max(
        _COARSER_TOLERANCES.get(t.dtype, FLOAT32_TOLERANCE) for t in graph.tensors.values()
    )
    tolerances = []
    for stage in stages:
        precision = runtimes.get(stage.runtime).precision
        own = INT8_TOLERANCE if precision == "int8" else _COARSER_TOLERANCES.get(precision, 0.0)
        tolerance = max(tolerance, own, _COARSER_TOLERANCES["float16"] * bool(stage.halved))
        tolerances.append(tolerance)
    return tolerances


def measure_for(tolerance: float) -> str:
    return ROOT_MEAN_SQUARE if tolerance == INT8_TOLERANCE else LARGEST


def compare(expected: Any, actual: Any, tolerance: float, is_real: bool = False) -> dict[str, Any]:
    """`relative_error` is the figure that `tolerance` limits, and `measure` names it.

    Errors are None where there is no measure. The shares are those of the unsplit model's values.
    A tensor without a finite value proves nothing, unless real samples give it infinities.
    """
    is_float = expected.dtype.kind in "fc" and expected.size > 0
    result: dict[str, Any] = {
        "measure": measure_for(tolerance),
        "values": int(expected.size),
        "finite_share": float(np.isfinite(expected).mean()) if is_float else 1.0,
        "nan_share": float(np.isnan(expected).mean()) if is_float else 0.0,
        **dict.fromkeys(("max_abs_error", "relative_error", "largest_relative_error", "scale")),
        **_difference(expected, actual, tolerance),
    }
    if result["nan_share"] == 1 or (result["finite_share"] == 0 and not is_real):
        result["problem"] = "is not finite in the unsplit model, so nothing is proven"
    return {"passed": "problem" not in result, **result}


def _difference(expected: Any, actual: Any, tolerance: float) -> dict[str, Any]:
    """Integers, booleans and text must be equal."""
    if expected.shape != actual.shape:
        return {"problem": f"has the shape {actual.shape}, not {expected.shape}"}
    if expected.dtype.kind in "SU":
        if not np.array_equal(expected, actual):
            return {"problem": "holds other text"}
        return {"max_abs_error": 0.0, "relative_error": 0.0, "scale": 0.0}
    exact = expected.dtype.kind in "biu"
    finite = np.isfinite(expected)
    same_gaps = np.array_equal(expected[~finite], actual[~finite], equal_nan=not exact)
    if not same_gaps or not np.isfinite(actual[finite]).all():
        return {"problem": "has infinite or NaN values in other places"}
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    wanted, found = expected[finite].astype(wide), actual[finite].astype(wide)
    error = float(np.abs(found - wanted).max(initial=0))
    scale = float(np.abs(wanted).max(initial=0))
    relative = largest = error / scale if scale else float(error > 0)
    problem = f"is off by {largest:.2g} of its largest value"
    if measure_for(tolerance) == ROOT_MEAN_SQUARE and scale:
        exact, relative = False, float(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))
        problem = f"has an error whose root mean square is {relative:.2g} of its own"
    figures = {
        "max_abs_error": error,
        "relative_error": relative,
        "largest_relative_error": largest,
        "scale": scale,
    }
    passed = np.array_equal(expected, actual) if exact else relative <= tolerance
    return figures if passed else {**figures, "problem": problem}


def worst(comparisons: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """Of one tensor's comparisons. Each figure is the worst in any of them."""
    every = list(comparisons)
    chosen = max(every, key=lambda c: (not c["passed"], c["relative_error"] or 0.0))
    errors = {
        figure: max(own[figure] or 0.0 for own in every)
        for figure in ("max_abs_error", "largest_relative_error", "scale", "nan_share", "values")
        if chosen[figure] is not None
    }
    return {**chosen, **errors, "finite_share": min(own["finite_share"] for own in every)}
