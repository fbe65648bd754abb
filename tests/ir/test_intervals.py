"""Bounds hold, and simplification keeps values, for integers that wrap."""

from typing import Any

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ricci.ir import meaning, ops
from ricci.ir.dtypes import BOOL, FLOAT32, INT8, INT32, UINT8, DType
from ricci.ir.expr import Expr, Symbol, node
from ricci.ir.interpreter import evaluate
from ricci.ir.prims import COMPARISONS, Prim

_ARITHMETIC = (Prim.ADD, Prim.SUB, Prim.MUL, Prim.FLOORDIV, Prim.MOD, Prim.MIN, Prim.MAX)
_BITWISE = (Prim.BIT_AND, Prim.BIT_OR, Prim.BIT_XOR, Prim.SHL, Prim.SHR)


@st.composite
def _operand(draw: st.DrawFn, name: str, dtype: DType) -> tuple[Expr, Any]:
    ends = st.integers(*dtype.limits) | st.integers(max(-2, dtype.limits[0]), 9)
    low, high = sorted([draw(ends), draw(ends)])
    symbol = node(Prim.VALUE, dtype, (), Symbol(name, low, high))
    return ops.const(low, dtype) if low == high else symbol, np.arange(low, high + 1).astype(dtype.numpy)


@pytest.mark.parametrize("op", [*_ARITHMETIC, *_BITWISE, *sorted(COMPARISONS)])
@given(st.sampled_from([INT8, UINT8]), st.sampled_from([INT8, UINT8, INT32]), st.data())
def test_bounds_hold_for_every_pair(op: Prim, dtype: DType, via: DType, data: st.DataObject) -> None:
    (a, left), (b, right) = (data.draw(_operand(name, dtype)) for name in "ab")
    with np.errstate(all="ignore"):
        exact = meaning.compute(op, BOOL if op in COMPARISONS else dtype, None, [left[:, None], right])
    result = ops.apply(op, a, b)
    recast = ops.cast(ops.cast(result, via), INT32), exact.astype(via.numpy).astype(np.int32)
    for expr, expected in [(result, exact), recast]:
        assert expr.low <= int(expected.min()) and int(expected.max()) <= expr.high
        assert (evaluate([expr], {a: left[:, None], b: right})[0] == expected).all()


def test_a_mask_and_a_remainder_bound_any_value() -> None:
    x = ops.symbol(Prim.VALUE, "x", INT32)
    assert [(e.low, e.high) for e in (x & 15, x % 7, x >> 28)] == [(0, 15), (0, 6), (-8, 7)]


def test_float_rules_keep_nan_infinity_and_minus_zero() -> None:
    x, values = ops.symbol(Prim.VALUE, "x", FLOAT32), np.array([np.inf, np.nan, -0.0, -3], np.float32)
    rules = [lambda v: v * 0, lambda v: v - v, lambda v: v + 0, lambda v: v * 1, lambda v: v / v]
    for rule in rules:
        with np.errstate(all="ignore"):
            assert str(evaluate([rule(x)], {x: values})[0]) == str(rule(values))
