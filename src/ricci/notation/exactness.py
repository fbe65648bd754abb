"""Tells the float32 arithmetic on integers that rounds nothing, and so deserves no warning."""

import math
from functools import lru_cache

from ricci.ir.expr import Expr
from ricci.ir.prims import Prim

_FINEST = 1024  # a literal with a larger denominator, such as 0.1, has been rounded already
_UNKNOWN = math.inf, 1.0


def is_exact_in_float32(number: Expr) -> bool:
    return math.prod(_grid(number)) <= 2**24


@lru_cache(1024)  # operands are shared
def _grid(number: Expr) -> tuple[float, float]:
    """A bound on its magnitude, and a power of two that makes it whole."""
    match number.op, number.args:
        case Prim.CONST, _ if math.isfinite(number.attr) and number.attr * _FINEST % 1 == 0:
            return abs(number.attr), number.attr.as_integer_ratio()[1]
        case Prim.CAST, (source,) if not source.dtype.is_float:
            return float(min(2**64, max(-source.low, source.high))), 1
        case Prim.NEG, (source,):
            return _grid(source)
        case Prim.DIV, (source, divisor) if divisor.is_const and math.frexp(abs(divisor.attr))[0] == 0.5:
            return _grid(source)[0] / abs(divisor.attr), _grid(source)[1] * abs(divisor.attr)
        case ((Prim.ADD | Prim.SUB | Prim.MUL), operands):
            (a, a_scale), (b, b_scale) = map(_grid, operands)
            return (a * b, a_scale * b_scale) if number.op is Prim.MUL else (a + b, max(a_scale, b_scale))
    return _UNKNOWN
