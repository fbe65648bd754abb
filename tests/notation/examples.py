"""Small arrays, and comparisons that heed the type as well as the values."""

from typing import Any

import numpy as np


def f32(*values: Any) -> np.ndarray:
    return np.array(values, np.float32)


def i32(*values: Any) -> np.ndarray:
    return np.array(values, np.int32)


def whole(*shape: int, dtype: Any = np.float32, seed: int = 0) -> np.ndarray:
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(dtype)


def same(actual: Any, expected: Any) -> None:
    np.testing.assert_array_equal(actual, expected, strict=True)


def close(actual: Any, expected: Any, tolerance: float = 1e-5) -> None:
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
