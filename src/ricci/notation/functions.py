"""What each operator and function means, in terms of the IR's primitives."""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

from ricci.ir import ops
from ricci.ir.dtypes import BOOL, FLOAT64, INDEX, INT8, INT32, INT64, UNSIGNED
from ricci.ir.expr import Expr
from ricci.ir.prims import Prim
from ricci.notation.values import UNTYPED, Refusal, Value, common_type, literal, meet

_CAST_IT = "Cast it: ``a.cast(`int32`)``."


def arithmetic(op: Prim, *values: Value) -> Value:
    operands = meet(values, floats=op is Prim.DIV)
    return operands.result(ops.apply(op, *operands.exprs))


def compare(op: Prim, a: Value, b: Value) -> Expr:
    dtype = common_type([a, b])
    # A literal is rounded as the other operand was, or no float16 would equal 0.1.
    sides = [side.cast(dtype) if side.weak and dtype.is_narrow else side for side in (a, b)]
    return ops.apply(op, *meet(sides).exprs)


def truth(value: Value) -> Expr:
    """An operand of `&`, `|` or `~`."""
    if value.weak or value.dtype not in (BOOL, INT8):
        cure = (
            "For bits, use `bitwise_and`, `bitwise_or`, `bitwise_xor` or `bitwise_not`. Bracket comparisons."
        )
        raise Refusal(f"`&`, `|` and `~` are logical, and take bool or int8, not {value.dtype}", cure)
    return value.condition()


def logical(result: Expr, *operands: Value) -> Value:
    return Value(result, BOOL).cast(INT8 if any(value.dtype is INT8 for value in operands) else BOOL)


def choose(condition: Expr, chosen: Value, other: Value) -> Value:
    operands = meet([chosen, other], bools=True)
    sides = [ops.cast(e, operands.dtype.computed) if e.dtype.is_float else e for e in operands.exprs]
    is_open = operands.weak and any(UNTYPED in side.free for side in sides)
    return Value(ops.where(condition, *sides), operands.dtype, is_open, is_formula=operands.is_formula)


def _are_counting_literals(value: Value, count: Value) -> bool:
    """Their power or shift is found exactly, so that one too large is refused instead of wrapping."""
    return all(v.weak and v.is_exact and v.expr.is_const for v in (value, count)) and count.expr.attr >= 0


def shift(op: Prim, value: Value, amount: Value) -> Value:
    if op is Prim.SHL and _are_counting_literals(value, amount):
        return literal(value.expr.attr << min(amount.expr.attr, 64))
    if value.dtype.kind == "uint" and value.dtype.bits > 8 and amount.dtype.is_integer:
        amount = amount.cast(value.dtype)  # so that the shift stays unsigned, as `unsigned_cast` asked
    operands = meet([value, amount])
    shifted, places = operands.exprs
    if places.dtype is INDEX and places.is_const and 0 <= places.attr < 31:
        scaling = Prim.MUL if op is Prim.SHL else Prim.FLOORDIV
        return operands.result(ops.apply(scaling, shifted, ops.const(1 << places.attr)))
    return _bitwise(op, None, value, amount)


def _bitwise(op: Prim, on_bools: Callable[..., Expr] | None, *values: Value) -> Value:
    operands = meet(values, bools=on_bools is not None, exactly=False)
    if operands.dtype.is_float:
        raise Refusal(f"bit operations take integers, not {operands.dtype}", _CAST_IT)
    if on_bools and operands.dtype is BOOL:
        return Value(on_bools(*operands.exprs), BOOL)
    return operands.result(ops.apply(op, *operands.exprs))


def power(base: Value, exponent: Value) -> Value:
    if _are_counting_literals(base, exponent):
        return literal(base.expr.attr ** min(exponent.expr.attr, 64 + exponent.expr.attr % 2))
    known = exponent.expr.attr if exponent.expr.is_const else None
    floats = base.weak and exponent.weak and known is not None and known < 0
    operands = meet([base, exponent], floats=floats, exactly=known in ops.UNROLLED_POWERS)
    return operands.result(ops.power(*operands.exprs))


def unsigned(value: Value) -> Value:
    if not value.dtype.is_integer:
        raise Refusal(f"`unsigned_cast` takes an integer, not {value.dtype}", _CAST_IT)
    return value.cast(UNSIGNED[value.dtype.bits])


def _real(formula: Callable[..., Expr], *values: Value) -> Value:
    operands = meet(values, floats=True)
    return operands.result(formula(*operands.exprs))


def _extreme(op: Prim, *values: Value) -> Value:
    operands = meet(values, bools=True)
    if operands.dtype is BOOL:
        op = Prim.OR if op is Prim.MAX else Prim.AND
    return operands.result(reduce(partial(ops.apply, op), operands.exprs))


def _rounded(op: Prim, value: Value) -> Value:
    return arithmetic(op, value) if value.dtype.is_float else value


def _rounded_to_integer(op: Prim, value: Value) -> Value:
    dtype = INT64 if value.dtype in (FLOAT64, INT64) else INT32
    if value.is_formula:
        return Value(ops.cast(value.expr, INDEX), dtype, is_formula=True)
    return _rounded(op, value).cast(dtype)


def _sign(value: Value) -> Value:
    operands = meet([value])
    return operands.result(ops.sign(*operands.exprs))


class Function(NamedTuple):
    apply: Callable[..., Value]
    operands: int = 1
    variadic: bool = False


_REAL = ["exp", "exp2", "expm1", "log", "log2", "log1p", "sqrt", "rsqrt", "sin", "cos", "tan", "tanh", "erf"]
FUNCTIONS = {
    **{name: Function(partial(_real, partial(ops.apply, Prim(name)))) for name in _REAL},
    "atan2": Function(partial(_real, partial(ops.apply, Prim.ATAN2)), 2),
    "normcdf": Function(partial(_real, lambda x: 0.5 * (1 + ops.apply(Prim.ERF, x * 0.5**0.5)))),
    "sigmoid": Function(partial(_real, lambda x: 1 / (1 + ops.apply(Prim.EXP, -x)))),
    "pow": Function(power, 2),
    "abs": Function(partial(arithmetic, Prim.ABS)),
    "sign": Function(_sign),
    "max": Function(partial(_extreme, Prim.MAX), 2, variadic=True),
    "min": Function(partial(_extreme, Prim.MIN), 2, variadic=True),
    "clamp": Function(lambda x, low, high: _extreme(Prim.MIN, _extreme(Prim.MAX, x, low), high), 3),
    "round": Function(partial(_rounded, Prim.RINT)),
    "rfloor": Function(partial(_rounded, Prim.FLOOR)),
    "rceil": Function(partial(_rounded, Prim.CEIL)),
    "floor": Function(partial(_rounded_to_integer, Prim.FLOOR)),
    "ceil": Function(partial(_rounded_to_integer, Prim.CEIL)),
    "remainder": Function(lambda x: arithmetic(Prim.SUB, x, _rounded(Prim.FLOOR, x))),
    "isnan": Function(lambda x: Value(ops.is_nan(x.expr), BOOL)),
    "isinf": Function(lambda x: Value(ops.is_inf(x.expr), BOOL)),
    "bitwise_and": Function(partial(_bitwise, Prim.BIT_AND, lambda a, b: a & b), 2),
    "bitwise_or": Function(partial(_bitwise, Prim.BIT_OR, lambda a, b: a | b), 2),
    "bitwise_xor": Function(partial(_bitwise, Prim.BIT_XOR, lambda a, b: ops.where(a, ~b, b)), 2),
    "bitwise_not": Function(partial(_bitwise, Prim.BIT_NOT, lambda a: ~a)),
}
