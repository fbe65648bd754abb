"""Running sums, products and extremes along one of a tensor's dimensions."""

from functools import partial
from typing import Any

from ricci.ir import monoids, ops
from ricci.ir.dtypes import BOOL, INT32, smallest_int
from ricci.ir.expr import Expr
from ricci.pytorch.backend.arrays import Array, axes_of
from ricci.pytorch.backend.context import Context
from ricci.pytorch.backend.lowerings.pointwise import log
from ricci.pytorch.backend.lowerings.reductions import values_of
from ricci.pytorch.backend.lowerings.table import aten, lowers


def scanned(c: Context, monoid: monoids.Monoid, x: Array, dim: int, *terms: Expr) -> list[Expr]:
    """The terms and the results are in the axes of `x`."""
    if x.rank == 0 or x.shape[dim] is ops.ONE:
        return list(terms)
    return [part.value for part in c.scan(monoid, [Array(x.shape, t.dtype, t) for t in terms], dim)]


def _plain(monoid: monoids.Plain, c: Context, x: Array, dim: int, **_: Any) -> Array:
    (running,) = scanned(c, monoid, x, dim, values_of(x.to(c.dtype)))
    return c.map(lambda *_: running)


lowers(aten.cumsum.default)(partial(_plain, monoids.SUM))
lowers(aten.cumprod.default)(partial(_plain, monoids.PRODUCT))


def _extreme(monoid: monoids.Select, c: Context, x: Array, dim: int) -> list[Array]:
    """PyTorch takes the last of equals, and the monoid the lowest position. So positions count down."""
    place = axes_of(x.shape)[dim] if x.rank else ops.ZERO
    value = values_of(x.rounded, INT32 if x.dtype is BOOL else None)
    best, negated = scanned(c, monoid, x, dim, value, ops.cast(-place, smallest_int(-place.high, 0)))
    return [Array(x.shape, part.dtype, part) for part in (best, -negated)]


lowers(aten.cummax.default)(partial(_extreme, monoids.ARGMAX))
lowers(aten.cummin.default)(partial(_extreme, monoids.ARGMIN))


@lowers(aten.logcumsumexp.default, aten._logcumsumexp.default)
def _logcumsumexp(c: Context, x: Array, dim: int) -> Array:
    peak, sum_ = scanned(c, monoids.EXP_SUM, x, dim, values_of(x), ops.const(1, x.dtype.computed))
    return c.map(lambda *_: ops.where(ops.is_inf(peak), peak, peak + log(sum_)))
