"""Operations that C leaves undefined, or defines otherwise, at the edges of each type."""

import itertools
import operator
import re
from typing import Any

import numpy as np
import pytest

import ricci
from tests.support.toolchains import has_float64

_SHARED = ["a + b", "a - b", "a * b", "-a", "abs(a)", "max(a, b)", "min(a, b)", "sign(a)", "a < b", "a != b"]
_OF_INTEGERS = [
    *(f"(a {op} b).when([b != 0], 0)" for op in ("//", "%")),
    *(f"a {op} {divisor}" for op in ("//", "%") for divisor in (1, 4, 7)),
    *("a << b", "a >> b", "a << 3", "a >> 7", "pow(a, b)", "bitwise_not(a)", "a.cast(`bool`)"),
    *(f"a.cast(`{dtype}`)" for dtype in ("int8", "uint8", "int64", "float32", "float64")),
]
_OF_FLOATS = ["a // b", "a % b", "a / b", "a <= b", "isnan(a)", "isinf(a)", "a.cast(`bool`)"]
_ROUNDINGS = ["rfloor(a)", "rceil(a)", "round(a)"]


def _edges(dtype: str) -> Any:
    if "float" in dtype:
        magnitudes = np.array([0, 0.25, 0.5, 1, 1.5, 2.5, 3, 7, 2**22 + 0.5, 2.0**40, np.inf, np.nan], dtype)
        return np.concatenate([magnitudes, -magnitudes])
    limits = np.iinfo(dtype)
    small = np.array([0, 1, 2, 3, 7, 8, 31, 32, 63, 64, -1, -2, -7]).astype(dtype)
    return np.concatenate([small, np.array([limits.min, limits.min + 1, limits.max - 1, limits.max], dtype)])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "int64", "float32", "float64"])
def test_every_pair_of_edge_values(dtype: str, compiled_target: str) -> None:
    forms = _SHARED + (_OF_FLOATS + _ROUNDINGS if "float" in dtype else _OF_INTEGERS)
    if not has_float64(compiled_target):
        forms = [form for form in forms if "float64" not in form]
        if dtype == "float64":
            pytest.skip("the target refuses float64")
    text = ";".join(f"y{i}[N] = {form}" for i, form in enumerate(forms))
    for name in "ab":
        text = re.sub(rf"\b{name}\b", f"{name}[N]", text)
    a, b = (grid.ravel() for grid in np.meshgrid(_edges(dtype), _edges(dtype)))
    got, expected = (
        ricci.op(text, outputs=[f"y{i}" for i in range(len(forms))], target=name)(a, b)
        for name in (compiled_target, "reference")
    )
    for form, actual, wanted in zip(forms, got, expected):
        if form == "a // b":  # a quotient too large to be exact may round either way
            np.testing.assert_allclose(actual, wanted, rtol=2e-7, err_msg=form)
        else:
            np.testing.assert_array_equal(actual, wanted, err_msg=form)
        if form in ("-a", "abs(a)", "a * b", "a + b", *_ROUNDINGS):
            assert (np.signbit(actual) == np.signbit(wanted))[wanted == 0].all(), form


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "float32", "float64"])
def test_a_constant_that_decides_the_result_fills_every_element(dtype):
    if "float" in dtype:
        forms = ["atan2({}, {})", "pow({}, {})", "max({}, {})", "{} % {}", "{} // {}", "{} * {}"]
        constants = ["nan", "inf", "0.0", "1.0"]
    else:
        forms, constants = ["pow({}, {})", "min({}, {})", "{} << {}", "{} >> {}", "{} * {}"], ["0", "1", "99"]
    sides = [pair for constant in constants for pair in itertools.permutations(["a[N]", constant])]
    bodies = [form.format(*pair) for form in forms for pair in sides]
    text = ";".join(f"y{i}[N] = {body}" for i, body in enumerate(bodies))
    names, a = [f"y{i}" for i in range(len(bodies))], _edges(dtype)[:-1]
    expected = ricci.op(text, outputs=names, target="reference")(a)
    got = ricci.op(text, outputs=names)(a, out=tuple(np.full_like(y, 77) for y in expected))
    for body, actual, wanted in zip(bodies, got, expected):
        np.testing.assert_allclose(actual, wanted, rtol=5e-7 * ("float" in dtype), err_msg=body)


def test_an_int64_scalar_compares_with_the_largest_constants(target: str) -> None:
    most = 2**63 - 1
    text = f"y[N] = x[N] + (n < {most}).cast(`int32`) + 2 * (n > -{most}).cast(`int32`)"
    op = ricci.op(text, ["x=int32[1]", "n=int64"], target=target)
    for n in (-most - 1, -most, -(2**40), 0, 2**40, most):
        assert op(np.zeros(1, np.int32), n)[0] == (n < most) + 2 * (n > -most)


def test_int64_scalars_compare_with_each_other_at_the_ends_of_their_range(target: str) -> None:
    relations = {"<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne, ">=": operator.ge}
    text = "y[N] = x[N]" + "".join(f" + ({2**i} if s {r} t else 0)" for i, r in enumerate(relations))
    op = ricci.op(text, ["x=int32[1]", "s=int64", "t=int64"], target=target)
    for s, t in itertools.product((-(2**63), 1 - 2**63, 0, 2**63 - 2, 2**63 - 1), repeat=2):
        expected = sum(holds(s, t) << i for i, holds in enumerate(relations.values()))
        assert op(np.zeros(1, np.int32), s, t)[0] == expected


def test_a_constant_divisor_may_have_no_reciprocal(target: str) -> None:
    quotient = ricci.op("y[N] = x[N] / 1e-39", target=target)(np.float32([1e-30]))[0]
    assert quotient == pytest.approx(1e9, rel=1e-5) or quotient == np.inf  # if subnormals are flushed


def test_padding_that_only_a_driver_can_foresee_keeps_nan(target: str) -> None:
    text = """
        p[B] = x[8 * B - 1].outside(0.0) where B in 2
        c[B] = ((0 < B) & (B * B < 1)).cast(`float32`) where B in 2
        y[B] = p[B] / zero[B]; z[B] = p[B] * large[B]; w[B] = c[B] * large[B]
    """
    op = ricci.op(text, outputs=["y", "z", "w"], target=target)
    results = op(x=np.ones(2, "f"), zero=np.zeros(2, "f"), large=np.full(2, np.inf, "f"))
    assert np.isnan(results).all()


def test_a_diagonal_read_beside_a_column_keeps_its_kernel(compiled_target: str) -> None:
    """gcc 12.2 addresses the diagonal from a base of zero, and must not drop the call for that."""
    text = """
        m[] min=! x[B, C];
        y[B, C] = max(max(min(a[B, C], b[B, C]), x[C, B]) + m[], 1) + m[] - (x[B, B] + c[B, C])
    """
    x, a, b, c = np.random.default_rng(0).integers(-3, 4, (4, 3, 3)).astype(np.float32)
    wanted = np.maximum(np.maximum(np.minimum(a, b), x.T) + x.min(), 1) + x.min() - (np.diag(x)[:, None] + c)
    np.testing.assert_array_equal(ricci.op(text, target=compiled_target)(x, a, b, c), wanted)


def test_masked_rows_of_float64_move_on_with_their_loop():
    """gcc 12.2 must not turn the lanes' loads into masked ones, whose addresses it gets wrong."""
    term = "clamp(t[B, E] + x[A, B, E], -3.0, 3.0)"
    text = f"""
        m[A, E] max=! {term}; s[A, E] +=! exp({term} - m[A, E])
        y[A, B, E] = exp({term} - m[A, E]) / s[A, E]
    """
    random = np.random.default_rng(0)
    t, x = random.normal(size=(8, 2)), random.integers(-3, 4, (31, 8, 2))
    powers = np.exp(np.clip(t + x, -3, 3))
    got = ricci.op(text, ["t=float64[8, E:2]", "x=int64[A:31, 8, E:2]"])(t, x)
    np.testing.assert_allclose(got, powers / powers.sum(1, keepdims=True), rtol=1e-12)


@pytest.mark.parametrize("dtype", ["int16", "int32", "int64"])
@pytest.mark.parametrize("is_unsigned", [False, True])
def test_a_long_chain_of_quotients(dtype, is_unsigned, compiled_target):
    cast = ".unsigned_cast()" * is_unsigned
    links = (f"v{k + 1}[N] = (v{k}[N]{cast} * 9 // 10).to(v0.dtype())" for k in range(20))
    x = np.random.default_rng(0).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, 50, dtype)
    expected = x.astype("u" * is_unsigned + dtype)
    for _ in range(20):
        expected = expected * 9 // 10
    np.testing.assert_array_equal(
        ricci.op(";".join(links), target=compiled_target)(x), expected.astype(dtype)
    )


def test_a_chain_of_quotients_through_a_recurrence(compiled_target):
    x = np.random.default_rng(0).integers(0, 2**20, (50, 32), np.int32)
    expected = x.copy()
    for t in range(1, 32):
        expected[:, t] += (expected[:, t - 1] & 65535) * 9 // 10
    text = "y[N, T] = x[N, T] + bitwise_and(y[N, T - 1].outside(0), 65535) * 9 // 10"
    np.testing.assert_array_equal(ricci.op(text, target=compiled_target)(x), expected)
