import numpy as np
import pytest
from numpy import inf, nan

from ricci.cli.comparison import compare


@pytest.mark.parametrize(
    ("actual", "expected", "mismatches"),
    [
        ([nan, inf, -inf, 1], [nan, inf, -inf, 1], 0),
        ([nan, 1], [1, nan], 2),
        ([inf, inf, 1e300, nan], [-inf, 1, inf, inf], 4),
        ([1.00001, 2], [1, 2], 0),
        ([1.001, 2], [1, 2], 1),
        ([1e-6, 1, 1], [1e-9, 1, 1], 0),  # terms that cancelled
        ([1e30, 1, 1, 2], [1e30, 1, 1, 1], 1),  # an outlier excuses nothing
        ([2e-20, 2e-20], [1e-20, 1e-20], 2),  # nor does a small scale
        ([0, 0.01], [0, 0], 1),
        ([1.7e308], [-1.7e308], 1),
        ([], [], 0),
        (1, 2, 1),
    ],
)
def test_floats(actual, expected, mismatches):
    comparison = compare("y", np.array(actual, float), np.array(expected, float), 1e-4)
    assert comparison.mismatches == mismatches
    assert np.isfinite([comparison.absolute_error, comparison.relative_error]).all()


def test_integers_are_exact_beyond_float64():
    comparison = compare("y", np.array([[5, 2**60]]), np.array([[5, 2**60 + 1]]), 0.5)
    assert comparison.first_mismatch == f"y[0, 1] = {2**60}, expected {2**60 + 1}"
