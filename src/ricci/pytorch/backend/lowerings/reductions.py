"""Reductions over some of a tensor's dimensions."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from ricci.ir import monoids, ops
from ricci.ir.dtypes import BOOL, DType, smallest_int
from ricci.ir.expr import Expr
from ricci.pytorch.backend.arrays import Array, Number, Shape, axes_of, ravel
from ricci.pytorch.backend.context import Context
from ricci.pytorch.backend.lowerings.pointwise import exp, log, sqrt
from ricci.pytorch.backend.lowerings.table import Kind, aten, lowers

Dimensions = int | Sequence[int] | None


def dimensions(x: Array, given: Dimensions) -> list[int]:
    """None and the empty list mean all."""
    listed = [given] if isinstance(given, int) else given or range(x.rank)
    return sorted({d % x.rank for d in listed}) if x.rank else []


def count_of(x: Array, over: Sequence[int], dtype: DType | None = None) -> Expr:
    return ops.cast(ops.product(x.shape[d] for d in over), dtype or x.dtype.computed)


def _kept(shape: Shape, over: Sequence[int]) -> Shape:
    return tuple(ops.ONE if d in over else size for d, size in enumerate(shape))


def folded(
    c: Context, monoid: monoids.Monoid, shape: Shape, over: Sequence[int], *terms: Expr
) -> list[Array]:
    """The terms are in the axes of `shape`. The results keep its rank, so their values broadcast."""
    arrays = [Array(shape, term.dtype, term) for term in terms]
    return [part.reshaped(_kept(shape, over)) for part in c.reduce(monoid, arrays, over)]


def total(c: Context, shape: Shape, over: Sequence[int], term: Expr) -> Expr:
    return folded(c, monoids.SUM, shape, over, term)[0].value


def values_of(x: Array, dtype: DType | None = None) -> Expr:
    return ops.cast(x.value, (dtype or x.dtype).computed)


def result(c: Context, x: Array, over: Sequence[int], value: Expr, number: int = 0) -> Array:
    """One of the operator's results, from a value that ignores the reduced dimensions of `x`."""
    expected = c.results[number]
    assert expected
    return Array.of(_kept(x.shape, over), expected.dtype, lambda *_: value).reshaped(expected.shape)


def _plain(monoid: monoids.Plain, c: Context, x: Array, dim: Dimensions = None, *_: Any, **__: Any) -> Array:
    over = dimensions(x, dim)
    x = x.to(c.dtype) if not (x.dtype.is_float and c.dtype.is_float) or c.dtype.bits != x.dtype.bits else x
    return result(c, x, over, folded(c, monoid, x.shape, over, values_of(x))[0].value)


for _monoid, *_operators in (
    (monoids.SUM, aten.sum.default, aten.sum.dim_IntList),
    (monoids.PRODUCT, aten.prod.default, aten.prod.dim_int),
    (monoids.MAX, aten.amax, aten.max.default),
    (monoids.MIN, aten.amin, aten.min.default),
):
    lowers(*_operators, kind=Kind.REDUCTION)(partial(_plain, _monoid))


def _logical(monoid: monoids.Plain, c: Context, x: Array, dim: Dimensions = None, *_: Any) -> Array:
    over = [] if dim == [] else dimensions(x, dim)
    return result(c, x, over, folded(c, monoid, x.shape, over, x.to(BOOL).value)[0].value)


lowers(aten.any.default, aten.any.dim, aten.any.dims, kind=Kind.REDUCTION)(partial(_logical, monoids.ANY))
lowers(aten.all.default, aten.all.dim, aten.all.dims, kind=Kind.REDUCTION)(partial(_logical, monoids.ALL))


@lowers(aten.mean.default, aten.mean.dim, kind=Kind.REDUCTION)
def _mean(c: Context, x: Array, dim: Dimensions = None, *_: Any, **__: Any) -> Array:
    x, over = x.to(c.dtype), dimensions(x, dim)
    return result(c, x, over, total(c, x.shape, over, x.value) / count_of(x, over))


def _selected(monoid: monoids.Select, c: Context, x: Array, over: Sequence[int]) -> list[Expr]:
    extents, axes = tuple(x.shape[d] for d in over), axes_of(x.shape)
    place = ops.cast(ravel((axes[d] for d in over), extents), smallest_int(0, ops.product(extents).high))
    value = values_of(x.rounded, smallest_int(0, 1) if x.dtype is BOOL else None)
    return [part.value for part in folded(c, monoid, x.shape, over, value, place)]


def _position(monoid: monoids.Select, c: Context, x: Array, dim: Dimensions = None, *_: Any) -> Array:
    over = dimensions(x, dim)
    return result(c, x, over, _selected(monoid, c, x, over)[1])


def _value_and_position(monoid: monoids.Select, c: Context, x: Array, dim: int, *_: Any) -> list[Array]:
    over = dimensions(x, dim)
    return [result(c, x, over, part, i) for i, part in enumerate(_selected(monoid, c, x, over))]


lowers(aten.argmax, kind=Kind.REDUCTION)(partial(_position, monoids.ARGMAX))
lowers(aten.argmin, kind=Kind.REDUCTION)(partial(_position, monoids.ARGMIN))
lowers(aten.max.dim, kind=Kind.REDUCTION)(partial(_value_and_position, monoids.ARGMAX))
lowers(aten.min.dim, kind=Kind.REDUCTION)(partial(_value_and_position, monoids.ARGMIN))


def moments(c: Context, x: Array, over: Sequence[int]) -> tuple[Expr, Expr]:
    """The mean, and the sum of squared distances from it."""
    mean = total(c, x.shape, over, x.value) / count_of(x, over)
    return mean, total(c, x.shape, over, (x.value - mean) * (x.value - mean))


def _spread(
    is_root: bool, c: Context, x: Array, dim: Dimensions = None, *, correction: Any = None, **_: Any
) -> Array | list[Array]:
    over = dimensions(x, dim)
    mean, squares = moments(c, x, over)
    taken = Array.full((), x.dtype.computed, 1 if correction is None else correction).value
    variance = squares / ops.maximum(count_of(x, over) - taken, 0)
    spread = result(c, x, over, sqrt(variance) if is_root else variance)
    return spread if len(c.results) == 1 else [spread, result(c, x, over, mean, 1)]


lowers(aten.var.correction, aten.var_mean.correction, kind=Kind.REDUCTION)(partial(_spread, False))
lowers(aten.std.correction, aten.std_mean.correction, kind=Kind.REDUCTION)(partial(_spread, True))


# Softmax.


def _exponentials(c: Context, x: Array, dim: int, is_safe: bool = False) -> tuple[Expr, Expr]:
    """Each element less the largest, and the sum of their exponentials."""
    over = dimensions(x, dim)
    peak = folded(c, monoids.MAX, x.shape, over, x.value)[0].value
    shifted = x.value - (monoids.EXP_SUM.shift(peak) if is_safe else peak)
    return shifted, total(c, x.shape, over, exp(shifted))


@lowers(aten._softmax, kind=Kind.REDUCTION)
def _softmax(c: Context, x: Array, dim: int, _: bool) -> Array:
    shifted, sum_ = _exponentials(c, x, dim)
    return c.map(lambda *_: exp(shifted) / sum_)


@lowers(aten._safe_softmax, kind=Kind.REDUCTION)
def _safe_softmax(c: Context, x: Array, dim: int, *_: Any, **__: Any) -> Array:
    """A row of -inf alone gives zeros."""
    shifted, sum_ = _exponentials(c, x.to(c.dtype), dim, is_safe=True)
    return c.map(lambda *_: exp(shifted) * ops.where(ops.equal(sum_, 0), 0, 1 / sum_))


@lowers(aten._log_softmax, kind=Kind.REDUCTION)
def _log_softmax(c: Context, x: Array, dim: int, _: bool) -> Array:
    shifted, sum_ = _exponentials(c, x, dim)
    return c.map(lambda *_: shifted - log(sum_))


@lowers(aten.logsumexp.default, kind=Kind.REDUCTION)
def _logsumexp(c: Context, x: Array, dim: Dimensions, *_: Any) -> Array:
    over, value = dimensions(x, dim), values_of(x, c.dtype)
    peak, sum_ = (
        p.value for p in folded(c, monoids.EXP_SUM, x.shape, over, value, ops.const(1, value.dtype))
    )
    return result(c, x, over, ops.where(ops.equal(abs(peak), math.inf), peak, peak + log(sum_)))


@lowers(aten._softmax_backward_data, kind=Kind.REDUCTION)
def _softmax_backward(c: Context, gradient: Array, y: Array, dim: int, _: Any) -> Array:
    dot = total(c, y.shape, dimensions(y, dim), gradient.value * y.value)
    return c.map(lambda *_: y.value * (gradient.value - dot))


@lowers(aten._log_softmax_backward_data, kind=Kind.REDUCTION)
def _log_softmax_backward(c: Context, gradient: Array, y: Array, dim: int, _: Any) -> Array:
    sum_ = total(c, y.shape, dimensions(y, dim), gradient.value)
    return c.map(lambda *_: gradient.value - exp(y.value) * sum_)


def number(value: Number, dtype: DType) -> Expr:
    """A scalar argument, for computing in `dtype`."""
    return ops.cast(ops.lift(value, dtype.computed), dtype.computed)
