"""Holds a shader's floats to IEEE's rules, which no shading language can demand of a driver.

A driver may simplify as with real numbers, so `(x + c) - c` is only safe if the sum passes through the zero
that it cannot see. It may assume that there is no NaN, so a NaN is told by its bits. It may divide roughly.
"""

import math

from ricci.ir import kernel, ops
from ricci.ir.dtypes import BOOL, FLOAT32, UINT32
from ricci.ir.expr import Expr, Rewriter, node
from ricci.ir.prims import COMPARISONS, Prim
from ricci.targets.legalize.constants import HIDDEN_ZERO

_ARITHMETIC = (Prim.ADD, Prim.SUB, Prim.MUL, Prim.DIV, Prim.FMA)
_WAYS = (Prim.BIT_XOR, Prim.ADD, Prim.BIT_OR)  # through the zero; they differ, so that equal operands do too
_NATIVE = {
    **dict.fromkeys((Prim.MAX, Prim.QUICK_MAX), Prim.NUMBER_MAX),
    **dict.fromkeys((Prim.MIN, Prim.QUICK_MIN), Prim.NUMBER_MIN),
}
_KEEP_ZERO = (Prim.CAST, Prim.NEG, Prim.ABS)
_INFINITY, _SIGN = 0x7F800000, 0x80000000
_LEAST_NORMAL = 2.0**-126


def _bits(value: Expr) -> Expr:
    return ops.bitcast(value, UINT32)


def _hidden(value: Expr, way: Prim = Prim.BIT_XOR) -> Expr:
    return ops.bitcast(ops.apply(way, _bits(value), HIDDEN_ZERO), FLOAT32)


def _is_nan(value: Expr) -> Expr:
    return (_bits(value) & (_SIGN - 1)) > _INFINITY


def _parted(value: Expr) -> tuple[Expr, Expr]:
    """A witness, which is NaN just if the value is, and a number that equals the value otherwise."""
    if value.op is Prim.WHERE:
        condition, witness, number = value.args
        if number.op in _NATIVE.values() and condition is _is_nan(witness):
            return witness, number
    return value, value


def _witness(a: Expr, b: Expr) -> Expr:
    """Of either. Magnitudes are added, since opposite infinities would make a NaN."""
    unknown = [_parted(x)[0] for x in dict.fromkeys((a, b)) if not x.is_const or math.isnan(x.attr)] or [a]
    return unknown[0] if len(unknown) == 1 else abs(unknown[0]) + abs(unknown[1])


def _extreme(expr: Expr) -> Expr:
    """A tree of these is tested once, at its root."""
    witness, numbers = _witness(*expr.args), tuple(_parted(x)[1] for x in expr.args)
    return ops.where(_is_nan(witness), witness, node(_NATIVE[expr.op], FLOAT32, numbers))


EXTREMES = dict.fromkeys(_NATIVE, _extreme)


def _comparison(expr: Expr) -> Expr:
    """NVIDIA's driver turns a plain one, with the choice that it makes, into a `min` that drops a NaN."""
    (a, b), is_unordered = expr.args, _is_nan(_witness(*expr.args))
    if expr.op is Prim.NE:
        return is_unordered if a is b else is_unordered | ~node(Prim.EQ, BOOL, expr.args)
    return expr & ~is_unordered


def _fma(*operands: Expr) -> Expr:
    return node(Prim.FMA, FLOAT32, operands)


def _fma_is_fused() -> Expr:
    """The square has one digit more than a float holds."""
    root, rounded_square = (ops.const(number, FLOAT32) for number in (1 + 2.0**-12, -1 - 2.0**-11))
    return _bits(_fma(_hidden(root), _hidden(root, Prim.ADD), _hidden(rounded_square))) > 0


def _refined(quotient: Expr) -> Expr:
    """One step of Newton's makes `x / x` 1. It would spoil a right quotient where `fma` rounds twice."""
    a, b = quotient.args
    if b.is_const and (abs(math.frexp(b.attr)[0]) == 0.5 or abs(b.attr) < _LEAST_NORMAL):
        return quotient
    rest = _fma(quotient, ops.bitcast(_bits(b) ^ (HIDDEN_ZERO | _SIGN), FLOAT32), a)
    better = _fma(rest, node(Prim.DIV, FLOAT32, (ops.const(1, FLOAT32), b)), quotient)
    # Only a finite number other than zero is below the bound: the shift drops the sign, and zero wraps round.
    bound = ops.where(_fma_is_fused(), ops.const((_INFINITY << 1) - 1, UINT32), 0)
    return ops.where((_bits(better) << 1) - 1 < bound, better, quotient)


def with_strict_floats(body: kernel.Body) -> kernel.Body:
    def rule(old: Expr, new: Expr) -> Expr:
        if new.op in COMPARISONS and new.args[0].dtype is FLOAT32:
            return _comparison(new)
        if new.dtype is not FLOAT32 or new.op not in _ARITHMETIC:
            return new
        args = (_hidden(arg, way) if _tempts(new, arg) else arg for arg, way in zip(new.args, _WAYS))
        strict = node(new.op, FLOAT32, tuple(args))
        return _refined(strict) if new.op is Prim.DIV else strict

    return kernel.map_exprs(body, Rewriter(rule))


def _tempts(expr: Expr, operand: Expr) -> bool:
    """Whether the algebra of real numbers has a rule for it here: in `x * s - max(x * s)`, or in `x * 0`."""
    if operand.is_const:
        return bool(operand.attr == 0)
    if expr.op is not Prim.ADD and _may_fold_to_zero(operand):
        return True
    if expr.op is Prim.FMA is operand.op and not set(operand.args[:2]).isdisjoint(expr.args[:2]):
        return True  # a common factor
    divides_itself = expr.op is Prim.DIV and expr.args[0] is expr.args[1]
    return expr.op is Prim.SUB or divides_itself or operand.op in (Prim.NEG, Prim.SQRT)


def _may_fold_to_zero(value: Expr, depth: int = 4) -> bool:
    """A driver may decide a choice that Ricci could not, such as whether a read is padding."""
    if value.is_const:
        return bool(value.attr == 0)
    sources = value.args[1:] if value.op is Prim.WHERE else value.args if value.op in _KEEP_ZERO else ()
    return depth > 0 and any(_may_fold_to_zero(source, depth - 1) for source in sources)
