"""Ricci's own float32 functions are within 4 ulp, with and without fused multiply-add."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pytest

import ricci
from tests.support.toolchains import require_target

_EXACT: dict[str, Callable[[Any], Any]] = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log1p", "tanh")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan")},
    "erf": lambda x: np.fromiter(map(math.erf, x.tolist()), np.float64),
}
_SPECIAL = [0.0, 1.0, np.inf, np.nan, 2.0**-149, 2.0**-126, 2.0**-25, 2.0**-24, 3.4028235e38]
# Where a function overflows, underflows or changes formula.
_EDGES = [88.72284, 87.33655, 103.97208, 126, 128, 149, 150, 17.32868, 0.625, 2 / 3, 4 / 3, 0.34657, 4, 10]
_EDGES += [np.pi / 4, np.pi / 2, np.pi, 2**20]


@cache
def _inputs() -> Any:
    everywhere = np.arange(0, 2**31, 4099)
    moderate = np.arange(0x3C000000, 0x43200000, 127)  # 2^-7 to 160, where the errors are largest
    marks = np.array(_SPECIAL + _EDGES, np.float32).view(np.int32).astype(np.int64)
    near = np.abs(marks[:, None] + np.arange(-300, 301)).ravel()
    magnitudes = np.concatenate([everywhere, moderate, near]).astype(np.uint32).view(np.float32)
    return np.concatenate([magnitudes, -magnitudes])


def _assert_within_4_ulp(got: Any, function: Callable[..., Any], *inputs: Any) -> None:
    with np.errstate(all="ignore"):
        exact = function(*(x.astype(np.float64) for x in inputs))
        rounded = exact.astype(np.float32)
        special = ~np.isfinite(rounded) | (exact == 0)
        ulp = np.ldexp(1.0, np.maximum(np.frexp(exact)[1] - 24, -149))
        errors = np.where(special, 0, np.abs(got - exact) / ulp)
    np.testing.assert_array_equal(got[special], rounded[special])
    assert errors.max() <= 4, [x[errors.argmax()] for x in inputs]
    assert (np.signbit(got) == np.signbit(rounded))[~np.isnan(rounded)].all()


@pytest.fixture(params=["x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64"])
def level(request):
    return require_target(f"cpu:{request.param}")


@pytest.mark.parametrize("function", _EXACT)
def test_within_4_ulp(function, level):
    x = _inputs()
    _assert_within_4_ulp(ricci.op(f"y[N] = {function}(x[N])", target=level)(x), _EXACT[function], x)


@pytest.mark.parametrize("function", ["exp", "sin", "tanh"])
def test_a_float64_neighbour_changes_no_bit(function, level):
    x = np.random.default_rng(0).normal(size=999).astype(np.float32)
    alone = ricci.op(f"y[N] = {function}(x[N])", target=level)(x)
    beside = ricci.op(f"y[N] = {function}(x[N]) + zero[N]", target=level)(x, np.zeros(len(x)))
    np.testing.assert_array_equal(beside, alone)


@pytest.mark.parametrize("value", ["exp(V)", "V * 0.1 + 0.3"])
def test_float64_after_a_float32_sum_rounds_as_it_does_alone(value, level):
    x = (np.random.default_rng(0).integers(-99, 99, (5, 999)) / 64).astype(np.float32)
    last = "y[N] = " + value.replace("V", "s[N].cast(`float64`)")
    fused = ricci.op(f"s[N] +=! x[K, N]; {last}", target=level)(x)
    np.testing.assert_array_equal(fused, ricci.op(last, target=level)(x.sum(0)))


def test_atan2_within_4_ulp(level):
    random, marks = np.random.default_rng(0), np.array(_SPECIAL, np.float32)
    pairs = np.reshape(np.meshgrid(*[np.concatenate([marks, -marks])] * 2), (2, -1))
    y, x = np.concatenate([pairs, random.choice(_inputs(), (2, 2**21))], axis=1)
    _assert_within_4_ulp(ricci.op("z[N] = atan2(y[N], x[N])", target=level)(y, x), np.arctan2, y, x)


@pytest.mark.parametrize("function", ["sin", "cos", "tan"])
def test_angles_that_nearly_cancel_beside_huge_ones(function, level):
    x = (np.arange(2**20) * (np.pi / 2)).astype(np.float32)
    x[::101] *= 1e20
    got = ricci.op(f"y[N] = {function}(x[N])", target=level)(x)
    _assert_within_4_ulp(got, _EXACT[function], x)
    alone = ricci.op(f"y[] = {function}(x[])", target=level)
    np.testing.assert_array_equal([alone(x[i, ...]) for i in range(200)], got[:200])
