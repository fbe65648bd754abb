"""Typed values: how the notation's types map onto the IR's, and how operands meet."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from ricci.ir import dtypes, ops
from ricci.ir.dtypes import BOOL, FLOAT32, FLOAT64, INDEX, INT8, DType
from ricci.ir.expr import Expr
from ricci.ir.prims import Prim

# Stands for a recurrence's own elements while its type is sought. It stays weak even through a choice.
UNTYPED = ops.symbol(Prim.SCALAR, "an earlier element", dtypes.INT32)


class Refusal(Exception):
    """An operation does not suit its operands. Whoever knows the place in the text turns it into an error."""

    def __init__(self, problem: str, cure: str = "") -> None:
        self.problem, self.cure = problem, cure


@dataclass(frozen=True)
class Value:
    """`dtype` is the type that the user sees. `expr` may be in a wider one.

    Narrow floats are computed in float32, weak floats in float64, and integers that come from axes,
    sizes and literals stay exact for as long as they provably fit, so that their ranges can be analysed.
    What fits depends on which sizes are variable, so no type and no result may depend on exactness.
    """

    expr: Expr
    dtype: DType
    weak: bool = False
    is_from_integers: bool = False  # whether it is float32 only since integers had no float to follow
    is_formula: bool = False  # an integer made of axes, sizes, literals and scalars, with no cast

    @property
    def is_exact(self) -> bool:
        return self.expr.dtype is INDEX

    def as_type(self, dtype: DType) -> Expr:
        """Converted for computing in `dtype`, which rounds nothing to a narrow float."""
        return ops.cast(self.expr, dtype.computed)

    def cast(self, dtype: DType) -> "Value":
        holders = (dtype, dtypes.INT64)  # a kernel keeps an exact value in int64, even if it is a uint64
        if (
            self.is_exact
            and dtype.is_integer
            and all(t.holds(self.expr.low, self.expr.high) for t in holders)
        ):
            return Value(self.expr, dtype)
        return Value(ops.cast(ops.cast(self.expr, dtype), dtype.computed), dtype)

    def condition(self) -> Expr:
        if self.dtype.is_float:
            raise Refusal(f"a condition is bool or an integer, not {self.dtype}", "Compare it: `a != 0`.")
        return ops.cast(self.expr, BOOL)


def literal(number: float) -> Value:
    if isinstance(number, bool):
        return Value(ops.const(number, BOOL), BOOL)
    if isinstance(number, float):
        return Value(ops.const(number, FLOAT64), FLOAT32, weak=True)
    if not dtypes.INT64.holds(number, number):
        raise Refusal("this integer does not fit int64", "Write it as a float.")
    return exact(ops.const(number), weak=True)


def exact(expr: Expr, weak: bool = False) -> Value:
    return Value(expr, dtypes.smallest_int(expr.low, expr.high), weak, is_formula=True)


def scalar(symbol: Expr, declared: DType | None) -> Value:
    """A number that the caller passes; weak unless it was declared."""
    dtype = declared or (FLOAT32 if symbol.dtype.is_float else symbol.dtype)
    expr = ops.cast(symbol, INDEX if dtype.is_integer else dtype.computed if declared else symbol.dtype)
    return Value(expr, dtype, weak=not declared and dtype is not BOOL, is_formula=dtype.is_integer)


def common_type(values: Sequence[Value]) -> DType:
    strong = [value.dtype for value in values if not value.weak]
    dtype = reduce(dtypes.promote, strong or [value.dtype for value in values])
    for value in values:
        if value.weak and value.dtype.is_float and not dtype.is_float:
            dtype = FLOAT32
        elif value.weak and dtype is BOOL:
            dtype = INT8 if INT8.holds(value.expr.low, value.expr.high) else value.dtype
        elif value.weak and all(other.is_formula for other in values) and dtype is dtypes.INT32:
            dtype = value.dtype  # an axis beside a literal that needs int64
    return dtype


@dataclass(frozen=True)
class Operands:
    """Values brought to one type."""

    exprs: tuple[Expr, ...]
    dtype: DType
    weak: bool
    is_from_integers: bool = False
    is_formula: bool = False

    def result(self, expr: Expr) -> Value:
        if self.weak and expr.is_const:
            return literal(expr.attr)
        return Value(expr, self.dtype, self.weak, self.is_from_integers, self.is_formula)


def meet(
    values: Sequence[Value], *, floats: bool = False, bools: bool = False, exactly: bool = True
) -> Operands:
    """With `floats` integers become float32; without `bools` bool counts as int8."""
    dtype, weak = common_type(values), all(value.weak for value in values)
    if floats and not dtype.is_float:
        dtype = FLOAT32
    elif dtype is BOOL and not bools:
        dtype = INT8
    is_formula = dtype.is_integer and all(value.is_formula for value in values)
    # Among formulas nothing wraps before the result. Beside any other value, it takes that one's type first.
    fits = dtype.is_integer and all(dtype.holds(v.expr.low, v.expr.high) for v in values if v.is_exact)
    if exactly and (all(value.is_exact for value in values) if fits else is_formula):
        return Operands(tuple(ops.cast(v.expr, INDEX) for v in values), dtype, weak, is_formula=is_formula)
    is_wide = weak or (is_formula and not fits)
    working = dtype if not is_wide else FLOAT64 if dtype.is_float else dtypes.INT64
    is_from_integers = working is FLOAT32 and all(
        v.weak or v.is_from_integers or not v.dtype.is_float for v in values
    )
    return Operands(
        tuple(value.as_type(working) for value in values), dtype, weak, is_from_integers, is_formula
    )
