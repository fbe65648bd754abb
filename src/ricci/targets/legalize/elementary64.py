"""float64 functions as branch-free series, in the manner of `elementary`. Each is within 4 ulp."""

import math
from collections.abc import Callable

from ricci.ir import ops
from ricci.ir.dtypes import FLOAT64, UINT64
from ricci.ir.expr import Expr
from ricci.ir.prims import Prim
from ricci.targets.legalize.arithmetic import with_sign_of
from ricci.targets.legalize.elementary import at_most, clamp, horner

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # the first has 32 digits
_ROUNDER = 1.5 * 2**52 + 2046  # leaves n and two exponent biases in the low bits
_EXP = [1 / math.factorial(k) for k in range(2, 14)]  # (exp(r) - 1 - r) / r^2
_ATANH = [2 / k for k in range(3, 25, 2)]  # (2 atanh(s) - 2 s) / s^3, in s^2
_TWO_THIRDS = 0x3FE5555555555555


def _reduce(x: Expr) -> tuple[Expr, Expr]:
    """The bits that hold n, and exp(r) - 1, with x = n ln(2) + r."""
    rounded = _ROUNDER + x * (1 / math.log(2))
    n = rounded - _ROUNDER
    r = (x + n * -_LN2_HIGH) + n * -_LN2_LOW
    return ops.bitcast(rounded, UINT64), r + r * r * horner(r, _EXP)


def _exp(x: Expr) -> Expr:
    bits, fraction = _reduce(clamp(x, -746, 710))
    half = bits >> 1 << 52
    return (fraction + 1) * ops.bitcast(half, FLOAT64) * ops.bitcast((bits << 52) - half, FLOAT64)


def _tanh(x: Expr) -> Expr:
    bits, fraction = _reduce(2 * at_most(abs(x), 20))
    scale = ops.bitcast(bits - 1023 << 52, FLOAT64)
    grown = (scale - 1) + scale * fraction  # exp(2 |x|) - 1
    return with_sign_of(grown / (grown + 2), x)


def _log(x: Expr) -> Expr:
    subnormal = x < 2.0**-1022
    bits = ops.bitcast(ops.where(subnormal, x * 2.0**52, x), UINT64)
    biased = bits + ((1024 << 52) - _TWO_THIRDS) >> 52
    f = ops.bitcast(bits - (biased - 1024 << 52), FLOAT64) - 1
    # Few vector units convert 64-bit integers, so the exponent goes into the low bits of 2^52.
    n = ops.bitcast(biased | 1075 << 52, FLOAT64) - ops.where(
        subnormal, ops.const(2**52 + 1076, FLOAT64), 2**52 + 1024
    )
    s = f / (f + 2)
    rest = f - s * (f - s * s * horner(s * s, _ATANH))
    special = ops.where(ops.equal(x, 0), -math.inf, ops.where(x < 0, math.nan, x))
    return ops.where((x > 0) & (x < math.inf), (rest + n * _LN2_LOW) + n * _LN2_HIGH, special)


FUNCTIONS: dict[Prim, Callable[[Expr], Expr]] = {Prim.EXP: _exp, Prim.LOG: _log, Prim.TANH: _tanh}
