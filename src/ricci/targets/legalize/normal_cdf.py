"""`1 + erf(x)` and `1 + tanh(x)`, as in GELU. The sums keep only absolute accuracy, which is cheaper."""

import math

from ricci.ir import kernel, ops
from ricci.ir.dtypes import FLOAT32
from ricci.ir.expr import Expr, Rewriter
from ricci.ir.prims import Prim
from ricci.targets.legalize.elementary import horner

# log2(erfc(x)) / x, for the least absolute error in erfc. It falls for ever, so x needs no bound.
_LOG2_ERFC = (
    -1.6279086,
    -0.9184164,
    -0.14848162,
    0.028253682,
    -7.746311e-4,
    -1.4894407e-3,
    4.4550732e-4,
    -4.5358556e-5,
)
_HALF, _ONE = ops.const(0.5, FLOAT32), ops.const(1, FLOAT32)


def shorten_normal_cdf(body: kernel.Body) -> kernel.Body:
    if not any(expr.op in (Prim.ERF, Prim.TANH) for expr in kernel.nodes(body)):
        return body
    arguments: dict[Expr, Expr] = {}  # of the sums that have been rewritten

    def rule(old: Expr, new: Expr) -> Expr:
        if (erf := _beside(new, Prim.ADD, _ONE)) is not None and erf.op is Prim.ERF:
            arguments[whole := _cdf(erf.args[0], halved=False)] = erf.args[0]
            return whole
        if (tanh := _beside(new, Prim.ADD, _ONE)) is not None and tanh.op is Prim.TANH:
            power = ops.apply(Prim.QUICK_EXP2, tanh.args[0] * (-2 / math.log(2)))
            return ops.apply(Prim.QUICK_RECIPROCAL, power * 0.5 + 0.5)
        if new.op is Prim.MUL:
            for whole, other in (new.args, new.args[::-1]):
                rest = _ONE if other is _HALF else _beside(other, Prim.MUL, _HALF)
                if whole in arguments and rest is not None:
                    return rest * _cdf(arguments[whole], halved=True)
        return new

    return kernel.map_exprs(body, Rewriter(rule))


def _beside(expr: Expr, op: Prim, constant: Expr) -> Expr | None:
    return expr.args[expr.args[0] is constant] if expr.op is op and constant in expr.args else None


def _cdf(x: Expr, halved: bool) -> Expr:
    """A constant factor of x joins the coefficients, and a half joins the exponent."""
    scale = 1.0
    if x.op is Prim.MUL and x.args[1].is_const and 0.1 < x.args[1].attr < 10:
        x, scale = x.args[0], x.args[1].attr
    exponent = abs(x) * horner(abs(x), [c * scale**power for power, c in enumerate(_LOG2_ERFC, 1)])
    tail = ops.apply(Prim.QUICK_EXP2, exponent + -1 if halved else exponent)
    return ops.where(x < 0, tail, (1 if halved else 2) - tail)
