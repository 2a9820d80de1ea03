import numpy as np
import pytest

from partitioner.execution.bundle.compare import INT4_TOLERANCE, INT8_TOLERANCE, compare


@pytest.mark.parametrize(
    ("expected", "actual", "passed"),
    [
        ([1e6, 0.0], [1e6, 50.0], True),
        ([1e-9, 0.0], [2e-9, 0.0], False),
        ([0.0, 0.0], [0.0, 1e-30], False),
        ([1.0, -np.inf], [1.0, -np.inf], True),
        ([1.0, 2.0], [1.0, np.nan], False),
        ([np.nan], [np.nan], False),
        ([10**6], [10**6 + 1], False),
        ([True, False], [True, True], False),
        ([1.0, 1.0], [1.0], False),
    ],
)
def test_errors_count_against_the_tensors_own_scale(expected, actual, passed):
    assert compare(np.array(expected), np.array(actual), 1e-4)["passed"] is passed


@pytest.mark.parametrize("tolerance", [INT8_TOLERANCE, INT4_TOLERANCE])
def test_a_large_mean_hides_no_broken_quantised_stage(tolerance):
    signal, other = np.random.default_rng(0).normal(size=(2, 4, 100))
    assert compare(signal - 10, signal - 10 + 0.5 * other, tolerance)["passed"]
    for broken in (other - 10, np.full_like(signal, -10)):
        result = compare(signal - 10, broken, tolerance)
        assert result["relative_error"] < tolerance
        assert "does not rise and fall" in result["problem"]


def test_a_tensor_of_many_blocks_is_compared_whole():
    expected = np.random.default_rng(0).normal(size=700_000).astype("float32")
    actual = expected + np.linspace(0, 0.1, expected.size, dtype="float32")
    expected[5] = actual[5] = np.inf
    wanted, found = (np.delete(values, 5).astype(float) for values in (expected, actual))
    result = compare(expected, actual, INT8_TOLERANCE)
    assert result["max_abs_error"] == np.abs(found - wanted).max()
    rms = np.linalg.norm(found - wanted) / np.linalg.norm(wanted)
    assert result["relative_error"] == pytest.approx(rms, rel=1e-12)
