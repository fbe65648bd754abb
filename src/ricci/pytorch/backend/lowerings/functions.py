"""Functions of a maths library, and activations, that are short formulas of the IR's own functions."""

import math
from functools import partial

from ricci.errors import UnsupportedError
from ricci.ir import ops
from ricci.ir.dtypes import BOOL, FLOAT64, SIGNED
from ricci.ir.expr import Expr
from ricci.ir.prims import Prim
from ricci.pytorch.backend.arrays import Array, Number
from ricci.pytorch.backend.context import Context
from ricci.pytorch.backend.lowerings.pointwise import (
    Formula,
    clamp,
    element,
    exp,
    expm1,
    function,
    log,
    log1p,
    maximum,
    minimum,
    pointwise,
    sqrt,
)
from ricci.pytorch.backend.lowerings.table import Kind, aten, lowers

atan2 = function(Prim.ATAN2)
_HUGE = 2.0**28  # beyond it, 1 is nothing beside a square, even in float64
_ONE_SIDED = 20  # beyond it, exp(-x) is nothing beside exp(x)


def _has_sign_bit(x: Expr) -> Expr:
    if x.dtype is BOOL:
        return ops.FALSE
    return (ops.bitcast(x, SIGNED[x.dtype.bits]) if x.dtype.is_float else x) < 0


@pointwise(aten.copysign)
def _copy_sign(magnitude: Expr, sign: Expr) -> Expr:
    return ops.where(_has_sign_bit(sign), -abs(magnitude), abs(magnitude))


lowers(aten.signbit, kind=Kind.POINTWISE)(lambda c, x: Array(x.shape, BOOL, _has_sign_bit(x.value)))
pointwise(aten.angle)(lambda x: ops.where(ops.is_nan(x), x, ops.cast(x < 0, x.dtype) * math.pi))

pointwise(aten.atan)(lambda x: atan2(x, 1))
pointwise(aten.asin)(lambda x: atan2(x, sqrt((1 - x) * (1 + x))))
pointwise(aten.acos)(lambda x: atan2(sqrt((1 - x) * (1 + x)), x))


@pointwise(aten.cosh)
def _cosh(x: Expr) -> Expr:
    root = exp(0.5 * abs(x))  # exp(x) overflows before half of it does
    return 0.5 * root * root + 0.5 / (root * root)


@pointwise(aten.sinh)
def _sinh(x: Expr) -> Expr:
    rise = expm1(abs(x))
    return _copy_sign(ops.where(abs(x) < _ONE_SIDED, 0.5 * (rise + rise / (rise + 1)), _cosh(x)), x)


def _log_of_either(x: Expr, less_one: Expr) -> Expr:
    """log(2 x) where x is huge, else log(1 + less_one)."""
    return log1p(ops.where(x > _HUGE, x, less_one)) + ops.cast(x > _HUGE, x.dtype) * math.log(2)


pointwise(aten.asinh)(lambda x: _copy_sign(_log_of_either(abs(x), abs(x) + x * x / (1 + sqrt(1 + x * x))), x))
pointwise(aten.acosh)(lambda x: _log_of_either(x, x - 1 + sqrt(x - 1) * sqrt(x + 1)))
pointwise(aten.atanh)(lambda x: _copy_sign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x))


@lowers(aten.log10, kind=Kind.POINTWISE)
def _log10(c: Context, operand: Array) -> Array:
    """With digits to spare, so that a power of ten gives a whole number."""
    x = element(c, operand, c.dtype)
    if x.dtype is c.widest_float:
        raise UnsupportedError(f"in {x.dtype}, a power of ten would not give a whole number")
    return c.map(lambda *_: ops.cast(log(ops.cast(x, FLOAT64)) * (1 / math.log(10)), x.dtype))


@pointwise(aten.hypot)
def _hypotenuse(a: Expr, b: Expr) -> Expr:
    longer, shorter = ops.maximum(abs(a), abs(b)), ops.minimum(abs(a), abs(b))
    ratio = ops.where(longer > 0, shorter / longer, 0)
    return ops.where(ops.is_inf(a) | ops.is_inf(b), math.inf, longer * sqrt(1 + ratio * ratio))


def _ignoring_nan(extreme: Formula, a: Expr, b: Expr) -> Expr:
    return ops.where(ops.is_nan(a), b, ops.where(ops.is_nan(b), a, extreme(a, b)))


pointwise(aten.fmax)(partial(_ignoring_nan, maximum))
pointwise(aten.fmin)(partial(_ignoring_nan, minimum))


@lowers(aten.round.decimals, kind=Kind.POINTWISE)
def _round(c: Context, x: Array, *, decimals: int) -> Array:
    if not x.dtype.is_float:
        raise UnsupportedError("it rounds integers")
    value, scale, nearest = x.rounded.value, 10.0 ** abs(decimals), function(Prim.RINT)
    return c.map(
        lambda *_: nearest(value / scale) * scale if decimals < 0 else nearest(value * scale) / scale
    )


pointwise(aten.hardtanh)(lambda x, low=-1, high=1: clamp(x, low, high))
pointwise(aten.leaky_relu)(lambda x, slope=0.01: ops.where(x > 0, x, x * slope))


@pointwise(aten.elu)
def _elu(x: Expr, alpha: Number = 1, scale: Number = 1, input_scale: Number = 1) -> Expr:
    return ops.where(x > 0, x, expm1(x * input_scale) * alpha) * scale
