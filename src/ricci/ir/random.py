"""Random numbers from Philox4x32-10 (Salmon et al., SC 2011).

A value is a function of a seed, a stream and a position. So every schedule and target gives the same
bits, and a value may be computed again in place of being stored. Streams are independent of each other.
"""

import math

from ricci.ir import ops
from ricci.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, UINT32, UINT64, DType
from ricci.ir.expr import Expr, node
from ricci.ir.prims import Prim

_DIGITS = {BFLOAT16: 8, FLOAT16: 11, FLOAT32: 24, FLOAT64: 53}
_SINE_TERMS = {FLOAT32: 7, FLOAT64: 11}  # of Taylor's series, for full precision up to pi / 2


def bits(seed: Expr, stream: int, position: Expr, draw: int = 0) -> Expr:
    """A uint32. `seed` is an int64, and `position` an index. A value that needs more bits draws again."""
    return node(Prim.PHILOX, UINT32, (seed, position), (stream, draw))


def wide_bits(seed: Expr, stream: int, position: Expr, draw: int = 0) -> Expr:
    """A uint64, from this draw and the next."""
    high, low = (ops.cast(bits(seed, stream, position, draw + i), UINT64) for i in range(2))
    return high << 32 | low


def uniform(seed: Expr, stream: int, position: Expr, dtype: DType, draw: int = 0) -> Expr:
    """In [0, 1). It has no more digits than the type holds, so it cannot round up to 1."""
    source, signed = (wide_bits, INT64) if dtype is FLOAT64 else (bits, INT32)
    digits = _DIGITS[dtype]
    # Many machines convert only signed integers.
    whole = ops.bitcast(source(seed, stream, position, draw) >> signed.bits - digits, signed)
    return ops.cast(ops.cast(whole, dtype.computed) * 2.0**-digits, dtype)


def normal(seed: Expr, stream: int, position: Expr, dtype: DType) -> Expr:
    """Of mean 0 and variance 1, by Box and Muller's method. Half a turn gives every value of the sine."""
    u, v = (uniform(seed, stream, position, dtype.computed, draw) for draw in (0, 2))
    radius = ops.apply(Prim.SQRT, -2 * ops.apply(Prim.LOG, 1 - u))
    return ops.cast(radius * _small_sine((v - 0.5) * math.pi), dtype)


def _small_sine(angle: Expr) -> Expr:
    """The library's sine has no vector form, and spends its time on large angles."""
    total = ops.const(1, angle.dtype)
    for n in range(2 * _SINE_TERMS[angle.dtype] - 1, 1, -2):
        total = 1 + total * (angle * angle) * (-1 / (n * (n - 1)))
    return angle * total
