"""Elementwise operators, each as a formula on operands that are in the type of the computation."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from ricci.errors import DivisionError, UnsupportedError
from ricci.ir import ops
from ricci.ir.dtypes import BOOL, INDEX, TENSOR_TYPES, DType
from ricci.ir.expr import Expr
from ricci.ir.prims import Prim
from ricci.pytorch.backend.arrays import Array, Number, converted
from ricci.pytorch.backend.context import Context
from ricci.pytorch.backend.lowerings.table import Kind, aten, lowers, prims

Formula = Callable[..., Expr]


def element(c: Context, operand: Array | Number, dtype: DType, rounds: bool = False) -> Expr:
    """The operand at a point of the result, for computing in `dtype`. An exact integer stays exact."""
    if isinstance(operand, complex):
        raise UnsupportedError("a number is complex")
    if isinstance(operand, Array):
        value = (operand.rounded if rounds else operand).expanded(c.shape).value
    elif isinstance(operand, Expr):
        value = operand
    else:
        is_exact = dtype.is_integer and not isinstance(operand, float) and dtype.holds(operand, operand)
        value = ops.const(operand, INDEX if is_exact else dtype.computed)
    return converted(value, dtype if rounds else dtype.computed)


def elements(c: Context, *operands: Any, dtype: DType | None = None, rounds: bool = False) -> list[Expr]:
    """In one type. Other arguments, such as None or a mode's name, pass through."""
    working = dtype or c.dtype
    values = [x if x is None or isinstance(x, str) else element(c, x, working, rounds) for x in operands]
    if all(value.dtype is INDEX for value in values if isinstance(value, Expr)):
        return values  # type: ignore[return-value]
    return [ops.cast(v, working.computed) if isinstance(v, Expr) else v for v in values]  # type: ignore[misc]


def pointwise(*operators: Any, rounds: bool = False, exact: bool = False) -> Callable[[Formula], Formula]:
    """With `rounds` the formula has steps. With `exact` it may take integers that never wrap."""

    def register(formula: Formula) -> Formula:
        @lowers(*operators, kind=Kind.POINTWISE)
        def lower(c: Context, *args: Any, **named: Any) -> Array:
            values = elements(c, *args, *named.values(), rounds=rounds)
            if not exact:
                values = [ops.cast(v, c.dtype.computed) if isinstance(v, Expr) else v for v in values]
            return c.map(lambda *_: formula(*values[: len(args)], **dict(zip(named, values[len(args) :]))))

        return formula

    return register


def function(op: Prim) -> Formula:
    return partial(ops.apply, op)


exp, expm1, log, log1p, sqrt, rsqrt, tanh, erf = map(
    function, (Prim.EXP, Prim.EXPM1, Prim.LOG, Prim.LOG1P, Prim.SQRT, Prim.RSQRT, Prim.TANH, Prim.ERF)
)

for _name in ["exp", "exp2", "expm1", "log", "log2", "log1p", "sqrt", "rsqrt", "sin", "cos", "tan", "tanh"]:
    pointwise(getattr(aten, _name))(function(Prim(_name)))
pointwise(aten.erf)(erf)
pointwise(aten.atan2)(function(Prim.ATAN2))
pointwise(aten.neg, exact=True)(Expr.__neg__)
pointwise(aten.reciprocal)(lambda x: 1 / x)


# Arithmetic.


@pointwise(aten.mul, exact=True)
def multiply(a: Expr, b: Expr) -> Expr:
    return a & b if a.dtype is BOOL else a * b


@pointwise(aten.add, exact=True)
def add(a: Expr, b: Expr, alpha: Expr | None = None) -> Expr:
    b = b if alpha is None else multiply(b, alpha)
    return a | b if a.dtype is BOOL else a + b


@pointwise(aten.sub, exact=True)
def subtract(a: Expr, b: Expr, alpha: Expr | None = None) -> Expr:
    return a - (b if alpha is None else b * alpha)


pointwise(aten.rsub, exact=True)(lambda a, b, alpha=None: subtract(b, a, alpha))
pointwise(aten.abs)(lambda x: x if x.dtype.kind in ("bool", "uint") else abs(x))


@pointwise(aten.maximum, aten.clamp_min, exact=True)
def maximum(a: Expr, b: Expr) -> Expr:
    return a | b if a.dtype is BOOL else ops.maximum(a, b)


@pointwise(aten.minimum, aten.clamp_max, exact=True)
def minimum(a: Expr, b: Expr) -> Expr:
    return a & b if a.dtype is BOOL else ops.minimum(a, b)


@pointwise(aten.clamp, exact=True)
def clamp(x: Expr, low: Expr | None = None, high: Expr | None = None) -> Expr:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def _nonzero_divisor(c: Context, result: Expr, divisor: Expr) -> Expr:
    if divisor.dtype.is_float:
        return result
    return c.checked(result, ops.unequal(divisor, 0), "an integer is divided by zero", DivisionError)


@lowers(aten.div, aten.true_divide, kind=Kind.POINTWISE)
def _divide(c: Context, x: Any, y: Any, *, rounding_mode: str | None = None) -> Array:
    a, b = elements(c, x, y, rounds=rounding_mode is not None)
    if rounding_mode is None:
        return c.map(lambda *_: a / b)
    if rounding_mode == "floor":
        quotient = a // b
    else:
        quotient = truncate(a / b) if a.dtype.is_float else (a - _truncated_remainder(a, b)) // b
    return c.map(lambda *_: _nonzero_divisor(c, quotient, b))


lowers(aten.floor_divide, kind=Kind.POINTWISE)(partial(_divide, rounding_mode="floor"))


def _truncated_remainder(a: Expr, b: Expr) -> Expr:
    if a.dtype.is_float:
        return ops.apply(Prim.REM, a, b)
    rest = a % b
    return ops.where(ops.unequal(rest, 0) & ops.where(a < 0, b > 0, b < 0), rest - b, rest)


def _remainder(formula: Formula, c: Context, x: Any, y: Any) -> Array:
    a, b = elements(c, x, y, rounds=True)
    return c.map(lambda *_: _nonzero_divisor(c, formula(a, b), b))


lowers(aten.remainder, kind=Kind.POINTWISE)(partial(_remainder, Expr.__mod__))
lowers(aten.fmod, kind=Kind.POINTWISE)(partial(_remainder, _truncated_remainder))


@pointwise(aten.pow)
def power(x: Expr, y: Expr) -> Expr:
    return x | ~y if x.dtype is BOOL else ops.power(x, y)


# Steps.


def _stepped(op: Prim, x: Expr) -> Expr:
    return ops.apply(op, x) if x.dtype.is_float else x


for _operator, _op in ((aten.floor, Prim.FLOOR), (aten.ceil, Prim.CEIL), (aten.round.default, Prim.RINT)):
    pointwise(_operator, rounds=True)(partial(_stepped, _op))


@pointwise(aten.trunc, rounds=True)
def truncate(x: Expr) -> Expr:
    return ops.where(x < 0, _stepped(Prim.CEIL, x), _stepped(Prim.FLOOR, x))


@pointwise(aten.sign, aten.sgn, rounds=True)
def sign(x: Expr) -> Expr:
    return x if x.dtype is BOOL else ops.sign(x)


# Comparisons and logic.


def common_type(c: Context) -> DType:
    """In which the first two arguments are compared."""
    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
    _, common = elementwise_dtypes(*c.given[:2], type_promotion_kind=kind)
    return TENSOR_TYPES["uint8" if common is torch.bool else str(common).removeprefix("torch.")]


def _compare(formula: Formula, c: Context, x: Any, y: Any) -> Array:
    return c.map(lambda *_: formula(*elements(c, x, y, dtype=common_type(c), rounds=True)))


for _name in ("lt", "le", "gt", "ge"):
    lowers(getattr(aten, _name), kind=Kind.POINTWISE)(partial(_compare, getattr(Expr, f"__{_name}__")))
lowers(aten.eq, kind=Kind.POINTWISE)(partial(_compare, ops.equal))
lowers(aten.ne, kind=Kind.POINTWISE)(partial(_compare, ops.unequal))


@pointwise(aten.bitwise_xor, aten.logical_xor, rounds=True)
def _exclusive_or(a: Expr, b: Expr) -> Expr:
    return ops.where(a, ~b, b) if a.dtype is BOOL else a ^ b


pointwise(aten.bitwise_and, aten.logical_and, rounds=True)(Expr.__and__)
pointwise(aten.bitwise_or, aten.logical_or, rounds=True)(Expr.__or__)
pointwise(aten.bitwise_not, aten.logical_not, rounds=True)(Expr.__invert__)
pointwise(aten.bitwise_left_shift, aten.__lshift__)(Expr.__lshift__)
pointwise(aten.bitwise_right_shift, aten.__rshift__)(Expr.__rshift__)
lowers(aten.isnan, kind=Kind.POINTWISE)(lambda c, x: Array(x.shape, BOOL, ops.is_nan(x.value)))
lowers(aten.isinf, kind=Kind.POINTWISE)(lambda c, x: Array(x.shape, BOOL, ops.is_inf(x.rounded.value)))


@lowers(aten.where.self, kind=Kind.POINTWISE)
def _where(c: Context, condition: Array, chosen: Any, other: Any) -> Array:
    return c.map(lambda *_: ops.where(element(c, condition, BOOL), *elements(c, chosen, other)))


lowers(aten.masked_fill, kind=Kind.POINTWISE)(lambda c, x, mask, value: _where(c, mask, value, x))


# Copies and conversions.


@lowers(aten.clone, aten.lift_fresh_copy, aten._to_copy, prims.convert_element_type, kind=Kind.POINTWISE)
def _convert(c: Context, x: Array, *_: Any, **__: Any) -> Array:
    return x.to(c.dtype)


@lowers(aten.copy.default, aten.copy_.default, kind=Kind.POINTWISE)
def _copy(c: Context, _: Array, source: Array, non_blocking: bool = False) -> Array:
    return source.to(c.dtype).expanded(c.shape)


# Activations.


@pointwise(aten.sigmoid)
def sigmoid(x: Expr) -> Expr:
    return ops.apply(Prim.QUICK_RECIPROCAL, 1 + exp(-x))


pointwise(aten.relu)(lambda x: ops.maximum(x, 0))
pointwise(aten.silu)(lambda x: x * sigmoid(x))
pointwise(aten.sigmoid_backward)(lambda gradient, y: gradient * (1 - y) * y)
pointwise(aten.tanh_backward)(lambda gradient, y: gradient * (1 - y * y))
pointwise(aten.silu_backward)(lambda gradient, x: gradient * sigmoid(x) * (1 + x * (1 - sigmoid(x))))

_CUBIC, _TANH_SCALE = 0.044715, math.sqrt(2 / math.pi)


def _normal_cdf(x: Expr, approximate: str) -> Expr:
    if approximate == "tanh":
        return sigmoid(x * (2 * _TANH_SCALE + 2 * _TANH_SCALE * _CUBIC * (x * x)))
    return 0.5 * (1 + erf(x * 0.5**0.5))


@pointwise(aten.gelu)
def _gelu(x: Expr, *, approximate: str = "none") -> Expr:
    return x * _normal_cdf(x, approximate)


@pointwise(aten.gelu_backward)
def _gelu_backward(gradient: Expr, x: Expr, *, approximate: str = "none") -> Expr:
    cdf = _normal_cdf(x, approximate)
    if approximate == "tanh":
        return gradient * (cdf + x * cdf * (1 - cdf) * (2 * _TANH_SCALE + 6 * _TANH_SCALE * _CUBIC * (x * x)))
    return gradient * (cdf + x * exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi)))
