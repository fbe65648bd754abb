"""Every narrow float widens exactly, and float32 rounds to the nearest one, ties to even."""

from typing import Any

import numpy as np
import pytest

import ricci
from ricci.ir.dtypes import TENSOR_TYPES
from tests.support.toolchains import COMPILED_TARGETS, require_target

# The oldest x86 converts with integer arithmetic, and the newer ones have instructions.
pytestmark = pytest.mark.parametrize("name", ["cpu:x86-64", "cpu:x86-64-v3", *COMPILED_TARGETS])


def _every(dtype: str) -> Any:
    bits = TENSOR_TYPES[dtype].bits
    return np.arange(2**bits).astype(f"uint{bits}").view(TENSOR_TYPES[dtype].numpy)


def _assert_same(got: Any, source: Any) -> None:
    with np.errstate(all="ignore"):
        wide, expected = got.astype(np.float32), source.astype(got.dtype).astype(np.float32)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(~np.isnan(wide), numbers)
    np.testing.assert_array_equal(wide[numbers].view(np.uint32), expected[numbers].view(np.uint32))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_widening(dtype: str, name: str) -> None:
    x = _every(dtype)
    _assert_same(ricci.op("y[N] = x[N].cast(`float32`)", target=require_target(name))(x), x)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrowing(dtype: str, name: str) -> None:
    """At every value, every tie between two, and the float32 neighbours of both."""
    with np.errstate(all="ignore"):
        values = _every(dtype).astype(np.float32)
        ties = np.append(values[:-1] + np.diff(values) / 2, np.float32([65520, -65520]))
    marks = np.concatenate([values.view(np.uint32), ties.view(np.uint32), np.arange(0, 2**32, 2**15)])
    x = (marks[:, None] + np.arange(-1, 2)).astype(np.uint32).view(np.float32).ravel()
    result = ricci.op(f"y[N] = x[N].cast(`{dtype}`)", target=require_target(name))(x)
    assert result.dtype == TENSOR_TYPES[dtype].numpy
    _assert_same(result, x)
