"""How far a stage's tensor is from the unsplit model's, relative to that tensor's own scale."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from partitioner import targets
from partitioner.graph.graph import Graph
from partitioner.plan.wiring import WiredStage

FLOAT32_TOLERANCE = 1e-4
# A model that computes in 16 bits rounds differently wherever a runtime fuses two ops.
_COARSER_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2}
# Quantisation may move single values far, so this one is for the root mean square of the error.
INT8_TOLERANCE = 0.25


def stage_tolerances(graph: Graph, stages: Iterable[WiredStage]) -> list[float]:
    """A stage is held to the coarsest precision of the model, of itself, or of a stage before."""
    tolerance = max(
        _COARSER_TOLERANCES.get(t.dtype, FLOAT32_TOLERANCE) for t in graph.tensors.values()
    )
    tolerances = []
    for stage in stages:
        precision = targets.get(stage.target).precision
        own = INT8_TOLERANCE if precision == "int8" else _COARSER_TOLERANCES.get(precision, 0.0)
        tolerance = max(tolerance, own, _COARSER_TOLERANCES["float16"] * bool(stage.halved))
        tolerances.append(tolerance)
    return tolerances


def compare(expected: Any, actual: Any, tolerance: float) -> dict[str, Any]:
    """Integers, booleans and text must be equal. Errors are None where there is no measure."""
    mismatch = {"passed": False, "max_abs_error": None, "relative_error": None, "scale": None}
    if expected.shape != actual.shape:
        return {**mismatch, "problem": f"has the shape {actual.shape}, not {expected.shape}"}
    if expected.dtype.kind in "SU":
        if not np.array_equal(expected, actual):
            return {**mismatch, "problem": "holds other text"}
        return {"passed": True, "max_abs_error": 0.0, "relative_error": 0.0, "scale": 0.0}
    exact = expected.dtype.kind in "biu"
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    finite = np.isfinite(expected)
    if expected.size and not finite.any():
        return {**mismatch, "problem": "is not finite in the unsplit model, so nothing is proven"}
    same_gaps = np.array_equal(expected[~finite], actual[~finite], equal_nan=not exact)
    if not same_gaps or not np.isfinite(actual[finite]).all():
        return {**mismatch, "problem": "has infinite or NaN values in other places"}
    wanted, found = expected[finite].astype(wide), actual[finite].astype(wide)
    error = float(np.abs(found - wanted).max(initial=0))
    scale = float(np.abs(wanted).max(initial=0))
    relative = error / scale if scale else float(error > 0)
    if tolerance == INT8_TOLERANCE and scale:
        exact, relative = False, float(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))
    passed = bool(np.array_equal(expected, actual)) if exact else relative <= tolerance
    result = {"passed": passed, "max_abs_error": error, "relative_error": relative, "scale": scale}
    return result if passed else {**result, "problem": f"is off by {relative:.2g} of its scale"}


def worst(comparisons: Iterable[dict[str, Any]]) -> dict[str, Any]:
    return max(comparisons, key=lambda c: (not c["passed"], c["relative_error"] or 0.0))
