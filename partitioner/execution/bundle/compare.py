"""How far a stage's tensor is from the unsplit model's, relative to that tensor's own scale."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NotRequired

import numpy as np
from typing_extensions import TypedDict

from partitioner.graph.graph import Graph
from partitioner.plan import runtimes
from partitioner.plan.wiring import WiredStage

FLOAT32_TOLERANCE = 1e-4
# A model that computes in 16 bits rounds differently wherever a runtime fuses two ops.
_COARSER_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2}
# Quantisation may move single values far, so these are for the root mean square of the error.
# 4 bits put 8% of error into each product, which a whole network adds up to about 0.2. Zeros are
# off by 1, and unrelated values by 1.4.
INT8_TOLERANCE, INT4_TOLERANCE = 0.25, 0.5
# A transfer rounds once, by at most 1/254 of a block's largest value. Over 256 values, the most
# that share a scale, that is up to 0.037 of their root mean square. The rest is for later stages.
INT8_TRANSFER_TOLERANCE = 0.1
_SENDING_TOLERANCES = {"float16": _COARSER_TOLERANCES["float16"], "int8": INT8_TRANSFER_TOLERANCE}
_QUANTISED_TOLERANCES = {"int8": INT8_TOLERANCE, "int4": INT4_TOLERANCE}
# Values around a large mean, as logits may be, are within those limits of any constant near it.
_LEAST_CORRELATION = 0.5
# Fewer values, or a smaller spread against their size, may correlate poorly by rounding alone.
_FEWEST_CORRELATED, _LEAST_SPREAD = 16, 0.05
LARGEST, ROOT_MEAN_SQUARE = "largest", "root mean square"
OTHER_GAPS = "has infinite or NaN values in other places"
_BLOCK = 2**18

# From a block of the unsplit model's values, and the same of a stage's.
_Values = Callable[[Any, Any], Any]


class Comparison(TypedDict):
    """`relative_error` is the figure that a tolerance limits, and `measure` names it.

    Errors are None where there is no measure. The shares are those of the unsplit model's values.
    """

    passed: bool
    problem: NotRequired[str]
    max_abs_error: float | None
    relative_error: float | None
    scale: float | None
    # The first release stored none of these.
    measure: NotRequired[str]
    largest_relative_error: NotRequired[float | None]
    values: NotRequired[int]
    finite_share: NotRequired[float]
    nan_share: NotRequired[float]
    # For 16 bits, whose `measure` is the largest error.
    root_mean_square_error: NotRequired[float]


def model_tolerance(graph: Graph) -> float:
    return max(_COARSER_TOLERANCES.get(t.dtype, FLOAT32_TOLERANCE) for t in graph.tensors.values())


def stage_tolerances(graph: Graph, stages: Iterable[WiredStage]) -> list[float]:
    """A stage is held to the coarsest precision of the model, of itself, or of a stage before."""
    tolerance, tolerances = model_tolerance(graph), []
    for stage in stages:
        precision = runtimes.get(stage.runtime).precision
        computing = (_COARSER_TOLERANCES | _QUANTISED_TOLERANCES).get(precision, 0)
        sending = max((_SENDING_TOLERANCES[each] for each in stage.codings.values()), default=0)
        tolerance = max(tolerance, computing, sending)
        tolerances.append(tolerance)
    return tolerances


def measure_for(tolerance: float) -> str:
    is_quantised = tolerance in (INT8_TRANSFER_TOLERANCE, *_QUANTISED_TOLERANCES.values())
    return ROOT_MEAN_SQUARE if is_quantised else LARGEST


def compare(expected: Any, actual: Any, tolerance: float, is_real: bool = False) -> Comparison:
    """A tensor without a finite value proves nothing, unless real samples give it infinities."""
    is_float = expected.dtype.kind in "fc" and expected.size > 0
    result: Comparison = {
        "passed": False,
        "measure": measure_for(tolerance),
        "values": int(expected.size),
        "finite_share": float(np.isfinite(expected).mean()) if is_float else 1.0,
        "nan_share": float(np.isnan(expected).mean()) if is_float else 0.0,
        "max_abs_error": None,
        "relative_error": None,
        "largest_relative_error": None,
        "scale": None,
    }
    problem = _record_errors(result, expected, actual, tolerance)
    if result["nan_share"] == 1 or (result["finite_share"] == 0 and not is_real):
        problem = "is not finite in the unsplit model, so nothing is proven"
    return {**result, "problem": problem} if problem else {**result, "passed": True}


def _record_errors(result: Comparison, expected: Any, actual: Any, tolerance: float) -> str | None:
    """Gives the problem, if there is one. Integers, booleans and text must be equal."""
    if expected.shape != actual.shape:
        return f"has the shape {actual.shape}, not {expected.shape}"
    if expected.dtype.kind in "SU":
        if not np.array_equal(expected, actual):
            return "holds other text"
        result["max_abs_error"] = result["relative_error"] = result["scale"] = 0.0
        return None
    exact = expected.dtype.kind in "biu"
    finite = np.isfinite(expected)
    same_gaps = np.array_equal(expected[~finite], actual[~finite], equal_nan=not exact)
    if not same_gaps or not np.array_equal(finite, np.isfinite(actual)):
        return OTHER_GAPS
    pair = _Pair(expected.ravel(), actual.ravel())
    error = result["max_abs_error"] = pair.largest(lambda wanted, found: found - wanted)
    scale = result["scale"] = pair.largest(lambda wanted, _: wanted)
    relative = result["largest_relative_error"] = error / scale if scale else float(error > 0)
    problem = f"is off by {relative:.2g} of its largest value"
    if tolerance > FLOAT32_TOLERANCE and scale:
        overall = pair.norm(lambda wanted, found: found - wanted) / pair.norm(lambda w, _: w)
        if measure_for(tolerance) == ROOT_MEAN_SQUARE:
            exact, relative = False, overall
            problem = f"has an error whose root mean square is {relative:.2g} of its own"
        else:
            result["root_mean_square_error"] = overall
    result["relative_error"] = relative
    passed = np.array_equal(expected, actual) if exact else relative <= tolerance
    if passed and measure_for(tolerance) == ROOT_MEAN_SQUARE and _is_unrelated(pair):
        return "has the right size, but does not rise and fall with the unsplit model's values"
    return None if passed else problem


@dataclass(frozen=True)
class _Pair:
    """Two flat arrays. Their finite values are widened a block at a time, as logits are many."""

    expected: Any
    actual: Any

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        wide = np.complex128 if self.expected.dtype.kind == "c" else np.float64
        for start in range(0, len(self.expected), _BLOCK):
            wanted, found = (x[start : start + _BLOCK] for x in (self.expected, self.actual))
            finite = np.isfinite(wanted)
            yield wanted[finite].astype(wide), found[finite].astype(wide)

    def largest(self, of: _Values) -> float:
        return max((float(np.abs(of(*block)).max(initial=0)) for block in self), default=0.0)

    def total(self, of: _Values) -> Any:
        return sum(np.sum(of(*block)) for block in self)

    def norm(self, of: _Values) -> float:
        return math.sqrt(self.total(lambda *block: np.abs(of(*block)) ** 2))


def _is_unrelated(pair: _Pair) -> bool:
    if (count := pair.total(lambda wanted, _: wanted.size)) < _FEWEST_CORRELATED:
        return False
    centre = pair.total(lambda wanted, _: wanted) / count
    own_centre = pair.total(lambda _, found: found) / count
    spread = pair.norm(lambda wanted, _: wanted - centre)
    if spread <= _LEAST_SPREAD * pair.norm(lambda wanted, _: wanted):
        return False
    shared = pair.total(lambda wanted, found: (wanted - centre).conj() * (found - own_centre))
    least = _LEAST_CORRELATION * spread * pair.norm(lambda _, found: found - own_centre)
    return bool(shared.real <= least)


def root_mean_square_error(comparison: Comparison) -> float:
    """As a share of the tensor's own. In float32, the largest error stands in for it."""
    return comparison.get("root_mean_square_error", comparison["relative_error"] or 0.0)


def worst(compared: Iterable[Comparison]) -> Comparison:
    """Of one tensor's comparisons. Each figure is the worst in any of them."""
    comparisons = list(compared)
    result = max(comparisons, key=lambda c: (not c["passed"], c["relative_error"] or 0.0)).copy()
    for figure in ("max_abs_error", "largest_relative_error", "scale", "nan_share"):
        if result[figure] is not None:
            result[figure] = max(each[figure] or 0.0 for each in comparisons)
    if "root_mean_square_error" in result:
        result["root_mean_square_error"] = max(map(root_mean_square_error, comparisons))
    result["values"] = max(each["values"] for each in comparisons)
    result["finite_share"] = min(each["finite_share"] for each in comparisons)
    return result
