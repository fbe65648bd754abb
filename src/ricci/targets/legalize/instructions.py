"""Rewrites away whatever the instruction table lacks: by an expansion if there is one, else lane by lane."""

from collections.abc import Callable, Mapping

from ricci.errors import InternalError
from ricci.ir import kernel, ops
from ricci.ir.dtypes import FLOAT32, FLOAT64
from ricci.ir.expr import Expr, Rewriter, node
from ricci.ir.prims import Prim
from ricci.targets.dialect import Dialect
from ricci.targets.legalize import arithmetic, elementary, elementary64, scalar_functions
from ricci.targets.legalize.fields import field_as_float
from ricci.targets.legalize.lanes import extract, pack

POLYNOMIALS = {FLOAT32: elementary.FUNCTIONS, FLOAT64: elementary64.FUNCTIONS}
_TAKES_SCALARS = frozenset({Prim.PACK, Prim.SPLAT, Prim.LOAD_RUN})


def select_instructions(
    body: kernel.Body, dialect: Dialect, of_floats: Mapping[Prim, Callable[[Expr], Expr]] = {}
) -> kernel.Body:
    """The expansions `of_floats` take the place of the usual ones."""

    def rule(old: Expr, expr: Expr) -> Expr:
        if not expr.args:
            return expr
        if expr is not old and expr in select.done:
            return select.done[expr]
        if (total := arithmetic.total_form(expr)) is not None:
            return select(total)
        if not dialect.has_vectors and (converted := field_as_float(expr)) is not None:
            return converted
        if (fused := _multiply_add(expr)) is not None:
            if dialect.instruction(fused):
                return fused
            if fused.lanes > 1 and dialect.instruction(_in_lane(fused, 0)):
                return select(_lane_by_lane(fused))
        if dialect.instruction(expr):
            return expr
        expand = of_floats.get(expr.op, _expanded) if expr.dtype.is_float else _expanded
        return select(expand(expr))

    select = Rewriter(rule)
    body = kernel.map_exprs(body, select)
    if not dialect.has_vectors:
        return body
    return kernel.map_bodies(kernel.map_exprs(body, Rewriter(_broadcast)), _broadcast_values)


def _multiply_add(expr: Expr) -> Expr | None:
    """Only sums are fused. In `exp(x * s - max(x * s))`, the difference must see the rounded product.

    Lanes play no part, so that a value rounds alike in kernels that are vectorised along different axes.
    """
    if expr.op is Prim.ADD and expr.dtype.is_float:
        for addend, product in (expr.args, expr.args[::-1]):
            if product.op is Prim.MUL:
                return node(Prim.FMA, expr.dtype, (*product.args, addend))
    return None


def _expanded(expr: Expr) -> Expr:
    if function := POLYNOMIALS.get(expr.dtype, {}).get(expr.op):
        return function(*expr.args)
    if expr.op in arithmetic.EXPANSIONS and (expanded := arithmetic.EXPANSIONS[expr.op](expr)) is not None:
        return expanded
    if expr.lanes == 1 and expr.dtype is FLOAT32 and expr.op in scalar_functions.FUNCTIONS:
        return scalar_functions.FUNCTIONS[expr.op](*expr.args)
    if expr.lanes == 1:
        raise InternalError(f"the target cannot spell {expr.op} of {expr.dtype}")
    return _lane_by_lane(expr)


def _lane_by_lane(expr: Expr) -> Expr:
    return pack([_in_lane(expr, lane) for lane in range(expr.lanes)])


def _in_lane(expr: Expr, lane: int) -> Expr:
    return ops.rebuild(expr, tuple(extract(arg, lane) for arg in expr.args))


def _broadcast(old: Expr, new: Expr) -> Expr:
    if new.lanes == 1 or new.op in _TAKES_SCALARS:
        return new
    # One condition may choose between whole vectors, and one count may shift every lane.
    scalar = 0 if new.op is Prim.WHERE else 1 if new.op in (Prim.SHL, Prim.SHR) else None
    args = tuple(arg if i == scalar else ops.splat(arg, new.lanes) for i, arg in enumerate(new.args))
    return node(new.op, new.dtype, args, new.attr, new.lanes)


def _broadcast_values(run: kernel.Body) -> list[kernel.Step]:
    def targets(step: kernel.Step) -> tuple[Expr, ...]:
        return (
            step.registers
            if isinstance(step, kernel.Assign)
            else (step.symbol,)
            if isinstance(step, kernel.Let)
            else ()
        )

    return [
        kernel.with_operands(
            step, [ops.splat(v, t.lanes) for v, t in zip(kernel.operands(step), targets(step))]
        )
        if targets(step)
        else step
        for step in run
    ]
