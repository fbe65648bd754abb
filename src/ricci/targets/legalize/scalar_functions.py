"""The rest of C's float32 functions, for shading languages, whose own are too rough or missing.

Arguments are reduced in integers, or in halves of 12 digits, so none relies on a fused multiply-add.
"""

import math
from collections.abc import Callable

import numpy as np

from ricci.ir import ops
from ricci.ir.dtypes import FLOAT32, INT64, UINT32, UINT64
from ricci.ir.expr import Expr
from ricci.ir.prims import Prim
from ricci.targets.legalize import elementary
from ricci.targets.legalize.arithmetic import with_sign_of
from ricci.targets.legalize.elementary import horner, is_finite, sign_bit

_TWO_OVER_PI = 0xA2F9836E_4E441529_FC2757D1_F534DDC0_DB629599_3C439041_FE5163AB  # times 2^224
_SINE, _COSINE = ([(-1) ** k / math.factorial(2 * k + odd) for k in range(1, 6)] for odd in (1, 0))
_ATANH = [1 / (2 * k + 1) for k in range(1, 7)]
_UPPER_DIGITS = 0xFFFFF000


def _digits_and_exponent(x: Expr) -> tuple[Expr, Expr]:
    """Integers, with |x| = digits * 2^(exponent - 150)."""
    bits = ops.bitcast(x, UINT32) & 0x7FFFFFFF
    exponent = ops.where(bits < 2**23, 1, bits >> 23)
    return bits - (exponent - 1 << 23), exponent


def _quarter_turns(x: Expr) -> tuple[Expr, Expr]:
    """n and r, with |x| = n pi / 2 + r. Only 96 digits of 2 / pi matter, and the exponent picks them."""
    digits, exponent = _digits_and_exponent(x)
    dropped = 280 - exponent

    def word(number: int) -> Expr:
        chosen = ops.const(0, UINT32)
        for place in range(5):
            chosen = ops.where(ops.equal(dropped >> 5, place), _TWO_OVER_PI >> 32 * (place + number), chosen)
        return ops.cast(chosen, UINT64)

    shift, wide = ops.cast(dropped & 31, UINT64), ops.cast(digits, UINT64)
    low, middle, high = (wide * ((word(n) | word(n + 1) << 32) >> shift & 2**32 - 1) for n in range(3))
    turns = (high << 32) + middle + (low >> 32)  # with 62 digits behind the point
    rest = ops.cast(ops.cast(turns << 2, INT64), FLOAT32) * (math.pi / 2 / 2**64)
    is_small = abs(x) < math.pi / 4
    return ops.where(is_small, 0, ops.cast(turns + 2**61 >> 62, UINT32)), ops.where(is_small, abs(x), rest)


def _circular(x: Expr, further: int) -> Expr:
    """The sine of |x| and so many quarter turns."""
    turns, r = _quarter_turns(x)
    sine, cosine = r + r * (r * r) * horner(r * r, _SINE), 1 + r * r * horner(r * r, _COSINE)
    value = ops.where(ops.equal(turns + further & 1, 0), sine, cosine)
    return ops.where(is_finite(x), ops.where(ops.equal(turns + further & 2, 0), value, -value), math.nan)


def _sin(x: Expr) -> Expr:
    return ops.where(sign_bit(x), -_circular(x, 0), _circular(x, 0))


def _fmod(a: Expr, b: Expr) -> Expr:
    """Long division, eight digits a step."""
    (rest, larger), (divisor, exponent) = map(_digits_and_exponent, (a, b))
    divisor, left = ops.where(ops.equal(divisor, 0), 1, divisor), larger - exponent
    for _ in range(32):
        step = ops.minimum(left, 8)
        rest, left = ops.apply(Prim.REM, rest << (step & 15), divisor), left - step
    halves = (ops.bitcast(half + 52 << 23, FLOAT32) for half in (exponent >> 1, exponent + 1 >> 1))
    value = with_sign_of(ops.cast(rest, FLOAT32) * next(halves) * next(halves), a)
    is_defined = is_finite(a) & ~ops.is_nan(b) & ops.unequal(b, 0)
    return ops.where(is_defined, ops.where(abs(a) < abs(b), a, value), math.nan)


def _upper(x: Expr) -> Expr:
    """Its first 12 digits. A product of two such is exact."""
    return ops.bitcast(ops.bitcast(x, UINT32) & _UPPER_DIGITS, FLOAT32)


def _long_log2(x: Expr) -> tuple[Expr, Expr]:
    """Of a positive finite number: the first 12 digits, and the rest."""
    n, m = elementary.exponent_and_fraction(x, lowest=math.sqrt(0.5))
    f, d = m - 1, m + 1
    s, d_upper = f / d, _upper(d)
    s_upper = _upper(s)
    s_rest = ((f - s_upper * d_upper) - s_upper * (m - (d_upper - 1))) / d + s * (s * s) * horner(
        s * s, _ATANH
    )
    factor = 2 / math.log(2)
    factor_upper = float((np.float32(factor).view(np.uint32) & _UPPER_DIGITS).view(np.float32))
    main, rest = s_upper * factor_upper, s_upper * (factor - factor_upper) + s_rest * factor
    upper = _upper(n + (main + rest))
    return upper, rest - ((upper - n) - main)


def _pow(x: Expr, y: Expr) -> Expr:
    base = abs(x)
    upper, rest = _long_log2(base)
    is_regular = is_finite(x) & (base > 0)
    rough = y * ops.where(is_regular, upper + rest, ops.where(base > 0, base, -math.inf))
    n = ops.apply(Prim.RINT, elementary.clamp(rough, -160, 129))
    fraction = (_upper(y) * upper - n) + ((y - _upper(y)) * upper + y * rest)
    value = elementary.power_of_two(n, ops.where(abs(rough - n) < 1, fraction, 0))
    value = ops.where(ops.is_nan(x) | ops.is_nan(y), math.nan, ops.where(ops.equal(base, 1), 1, value))
    is_whole = ops.equal(ops.apply(Prim.FLOOR, y), y)
    is_odd = is_whole & ops.unequal(ops.apply(Prim.FLOOR, y * 0.5), y * 0.5)
    value = ops.where(
        is_odd, with_sign_of(value, x), ops.where((x < 0) & is_regular & ~is_whole, math.nan, value)
    )
    return ops.where(ops.equal(y, 0) | ops.equal(x, 1), 1, value)


FUNCTIONS: dict[Prim, Callable[..., Expr]] = {
    Prim.SIN: _sin,
    Prim.COS: lambda x: _circular(x, 1),
    Prim.TAN: lambda x: _sin(x) / _circular(x, 1),
    Prim.REM: _fmod,
    Prim.POW: _pow,
}
