"""float32 functions as branch-free polynomials, for machines whose library has no vector forms.

The coefficients are minimax fits of the relative error, lowest degree first. Each function is within
4 ulp for every input, with or without fused multiply-add.
"""

import math
from collections.abc import Callable, Sequence

from ricci.ir import ops
from ricci.ir.dtypes import FLOAT32, INT32, UINT32
from ricci.ir.expr import Expr
from ricci.ir.prims import Prim
from ricci.targets.legalize.arithmetic import with_sign_of

_LN2 = math.log(2)
_LN2_HIGH = 0.693359375  # few enough digits that its product with an exponent is exact
_LN2_LOW = _LN2 - _LN2_HIGH
# Adding this rounds to an integer n, and leaves n + 254 in the low bits: two exponent biases.
_ROUNDER = 1.5 * 2**23 + 254

_EXP = (0.49999997, 0.16666543, 0.0416672, 0.00836658, 0.001388251)  # (exp(r) - 1 - r) / r^2, |r| < ln(2) / 2
# (log(1 + f) - f) / f^2, |f| < 1/3
_LOG = (
    -0.5,
    0.3333321,
    -0.24999717,
    0.20010747,
    -0.16682306,
    0.14001161,
    -0.12167156,
    0.14004758,
    -0.12948957,
)
_TANH = (-0.33333284, 0.13331491, -0.053743497, 0.020650586, -0.0057170447)  # (tanh(x) / x - 1) / x^2, in x^2
# erf(x) / x, in x^2, below 1
_ERF = (1.1283791, -0.37612626, 0.112836, -0.026854444, 0.0051895357, -0.0008020842, 7.889123e-05)
_ERFC = (
    -1.1284755,
    -0.6358464,
    -0.10509667,
    0.022786088,
    -0.0031831178,
    0.00021018217,
)  # log(erfc(x)) / x, 1 to 4
_ARCTANGENT = [(-1) ** k / (2 * k + 1) for k in range(1, 10)]  # Taylor's, in x^2


def horner(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = ops.const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = coefficient + total * x
    return total


def is_finite(x: Expr) -> Expr:
    return ops.bitcast(x, UINT32) & 0x7FFFFFFF < 0x7F800000


def sign_bit(x: Expr) -> Expr:
    return ops.bitcast(x, INT32) < 0


def at_most(x: Expr, bound: float) -> Expr:
    return ops.apply(Prim.QUICK_MIN, bound, x)


def clamp(x: Expr, low: float, high: float) -> Expr:
    return at_most(ops.apply(Prim.QUICK_MAX, low, x), high)


def _reduce(x: Expr) -> tuple[Expr, Expr]:
    """The rounded form of n, and r, with x = n ln(2) + r."""
    rounded = _ROUNDER + x * (1 / _LN2)
    n = rounded - _ROUNDER
    return rounded, (x + n * -_LN2_HIGH) + n * -_LN2_LOW


def _scaled(value: Expr, rounded: Expr) -> Expr:
    """value * 2^n, in two steps, so that the result may overflow or be subnormal."""
    bits = ops.bitcast(rounded, INT32)
    half = bits >> 1 << 23
    return value * ops.bitcast(half, FLOAT32) * ops.bitcast((bits << 23) - half, FLOAT32)


def _exp(x: Expr) -> Expr:
    rounded, r = _reduce(clamp(x, -104, 89))
    return _scaled(horner(r, (1, 1, *_EXP)), rounded)


def _moderate_exp(x: Expr) -> Expr:
    """For |x| < 87."""
    rounded, r = _reduce(x)
    return horner(r, (1, 1, *_EXP)) * ops.bitcast(ops.bitcast(rounded, INT32) - 127 << 23, FLOAT32)


def _exp2(x: Expr) -> Expr:
    x = clamp(x, -151, 129)
    rounded = x + _ROUNDER
    return _scaled(horner((x - (rounded - _ROUNDER)) * _LN2, (1, 1, *_EXP)), rounded)


def _expm1(x: Expr) -> Expr:
    rounded, r = _reduce(clamp(x, -20, 89))
    fraction = r + r * r * horner(r, _EXP)
    half = ops.bitcast(ops.bitcast(rounded, INT32) - 128 << 23, FLOAT32)  # 2^n itself may overflow
    return ops.where(abs(x) < 2.0**-25, x, ((half - 0.5) + half * fraction) * 2)


def power_of_two(n: Expr, fraction: Expr) -> Expr:
    """2^(n + fraction), for a whole n."""
    return _scaled(horner(fraction * _LN2, (1, 1, *_EXP)), n + _ROUNDER)


def exponent_and_fraction(x: Expr, lowest: float) -> tuple[Expr, Expr]:
    """n and m, with x = 2^n m and m between `lowest` and twice that."""
    subnormal = x < 2.0**-126
    bits = ops.bitcast(ops.where(subnormal, x * 2.0**23, x), INT32)
    exponent = bits - ops.bitcast(ops.const(lowest, FLOAT32), INT32) >> 23
    n = ops.cast(exponent - ops.where(subnormal, ops.const(23, INT32), 0), FLOAT32)
    return n, ops.bitcast(bits - (exponent << 23), FLOAT32)


def _logarithm(x: Expr, join: Callable[[Expr, Expr], Expr]) -> Expr:
    """`join` gets n and log(m), with x = 2^n m and m between 2/3 and 4/3."""
    n, m = exponent_and_fraction(x, 2 / 3)
    f = m - 1
    special = ops.where(ops.equal(x, 0), -math.inf, ops.where(x < 0, math.nan, x))
    return ops.where((x > 0) & (x < math.inf), join(n, f + f * f * horner(f, _LOG)), special)


def _log(x: Expr) -> Expr:
    return _logarithm(x, lambda n, rest: (rest + n * _LN2_LOW) + n * _LN2_HIGH)


def _log1p(x: Expr) -> Expr:
    u = x + 1
    lost = ops.where((u > 0) & (u < math.inf), (x - (u - 1)) / u, 0)  # what rounding took from the sum
    return ops.where(ops.equal(u, 1), x, _log(u) + lost)


def _tanh(x: Expr) -> Expr:
    a = at_most(abs(x), 10)
    near = a + a * (a * a) * horner(a * a, _TANH)
    return with_sign_of(ops.where(a < 0.625, near, 1 - 2 / (_moderate_exp(a + a) + 1)), x)


def _erf(x: Expr) -> Expr:
    a = at_most(abs(x), 4)
    return with_sign_of(ops.where(a < 1, a * horner(a * a, _ERF), 1 - _moderate_exp(a * horner(a, _ERFC))), x)


def _atan2(y: Expr, x: Expr) -> Expr:
    is_steep = abs(y) > abs(x)
    less, more = ops.where(is_steep, abs(x), abs(y)), ops.where(is_steep, abs(y), abs(x))
    scale = ops.where(more > 2.0**100, ops.const(2.0**-32, FLOAT32), 1)  # a divisor has a limit
    ratio = ops.where(ops.equal(less, 0), 0, ops.where(is_finite(less), less * scale / (more * scale), 1))
    is_far = ratio > math.tan(math.pi / 8)
    t = ops.where(is_far, (ratio - 1) / (ratio + 1), ratio)
    angle = t + t * (t * t) * horner(t * t, _ARCTANGENT)
    angle = ops.where(is_far, angle + math.pi / 4, angle)
    angle = ops.where(is_steep, math.pi / 2 - angle, angle)
    angle = with_sign_of(ops.where(sign_bit(x), math.pi - angle, angle), y)
    return ops.where(ops.is_nan(x) | ops.is_nan(y), math.nan, angle)


FUNCTIONS: dict[Prim, Callable[..., Expr]] = {
    Prim.EXP: _exp,
    Prim.EXP2: _exp2,
    Prim.EXPM1: _expm1,
    Prim.LOG: _log,
    Prim.LOG2: lambda x: _logarithm(x, lambda n, rest: n + rest * (1 / _LN2)),
    Prim.LOG1P: _log1p,
    Prim.TANH: _tanh,
    Prim.ERF: _erf,
    Prim.ATAN2: _atan2,
}
