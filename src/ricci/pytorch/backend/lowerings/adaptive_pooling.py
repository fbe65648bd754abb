"""Pools whose windows divide the input as evenly as they can."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ricci.errors import UnsupportedError
from ricci.ir import monoids, ops
from ricci.ir.division import divided, exact_quotient
from ricci.ir.dtypes import smallest_int
from ricci.ir.expr import Expr
from ricci.pytorch.backend.arrays import Array, Shape, axes_of, ravel
from ricci.pytorch.backend.context import Context
from ricci.pytorch.backend.lowerings.table import aten, lowers


class _Cover(NamedTuple):
    """Windows along one dimension. With the two swapped, it gives the windows that hold an element."""

    elements: Expr
    windows: Expr

    def start(self, window: Expr) -> Expr:
        return divided(window * self.elements // self.windows)

    def length(self, window: Expr) -> Expr:
        if self.longest is exact_quotient(self.elements, self.windows):
            return self.longest
        return ops.ceil_divide((window + 1) * self.elements, self.windows) - self.start(window)

    @property
    def longest(self) -> Expr:
        even = exact_quotient(self.elements, self.windows)
        return ops.ceil_divide(self.elements - 1, self.windows) + 1 if even is None else even


def _covers(rank: int, elements: Shape, windows: Shape) -> list[_Cover]:
    if ops.ZERO in (*elements[-rank:], *windows[-rank:]):
        raise UnsupportedError("it pools nothing")
    return list(map(_Cover, elements[-rank:], windows[-rank:]))


def _summed(
    c: Context, covers: Sequence[_Cover], term: Callable[[list[Expr], Sequence[Expr]], Expr]
) -> Array:
    """`term` takes a point that a window covers, and the window's position."""
    rank = len(covers)

    def masked(*i: Expr) -> Expr:
        position, taps = i[-2 * rank : -rank], i[-rank:]
        point = [cover.start(p) + tap for cover, p, tap in zip(covers, position, taps)]
        exists = ops.all_of(tap < cover.length(p) for cover, p, tap in zip(covers, position, taps))
        return ops.where(exists, term([*i[: -2 * rank], *point], position), 0)

    return c.fold(monoids.SUM, c.shape, [cover.longest for cover in covers], masked)


def _area(c: Context, covers: Sequence[_Cover], point: Sequence[Expr]) -> Expr:
    return ops.cast(ops.product(map(_Cover.length, covers, point[-len(covers) :])), c.dtype.computed)


def _average(rank: int, c: Context, x: Array, _: Any) -> Array:
    if not x.dtype.is_float:
        raise UnsupportedError("it averages integers")
    covers = _covers(rank, x.shape, c.shape)
    sums = _summed(c, covers, lambda point, _: x[point])
    return c.map(lambda *i: sums[i] / _area(c, covers, i))


def _average_backward(rank: int, c: Context, gradient: Array, x: Array) -> Array:
    covers, holders = _covers(rank, x.shape, gradient.shape), _covers(rank, gradient.shape, x.shape)
    return _summed(c, holders, lambda point, _: gradient[point] / _area(c, covers, point))


def _largest(rank: int, c: Context, x: Array, _: Any) -> list[Array]:
    covers, plane = _covers(rank, x.shape, c.shape), x.shape[-rank:]
    shape = (*c.shape, *(cover.longest for cover in covers))
    i = axes_of(shape)
    # A short window repeats its last element, which changes neither the winner nor its place.
    point = [
        cover.start(p) + ops.minimum(tap, cover.length(p) - 1)
        for cover, p, tap in zip(covers, i[-2 * rank : -rank], i[-rank:])
    ]
    value = Array(shape, x.dtype, x.rounded[*i[: -2 * rank], *point])
    kind = smallest_int(0, ops.product(plane).high)
    place = Array(shape, kind, ravel(point, plane))
    best, winner = c.reduce(monoids.ARGMAX, [value, place], range(x.rank, len(shape)))

    def winner_at(*i: Expr) -> Expr:
        """Where all are -inf the monoid gives 0, and the window's first element is meant."""
        return ops.maximum(winner[i], ops.cast(ravel(map(_Cover.start, covers, i[-rank:]), plane), kind))

    return [best, Array.of(c.shape, kind, winner_at)]


def _largest_backward(rank: int, c: Context, gradient: Array, x: Array, winners: Array) -> Array:
    def share(point: Sequence[Expr], element: Sequence[Expr]) -> Expr:
        own = ops.cast(ravel(element, x.shape[-rank:]), winners.dtype)
        return ops.where(ops.equal(winners[point], own), gradient[point], 0)

    return _summed(c, _covers(rank, gradient.shape, x.shape), share)


for _rank in (2, 3):
    lowers(getattr(aten, f"_adaptive_avg_pool{_rank}d"))(partial(_average, _rank))
    lowers(getattr(aten, f"_adaptive_avg_pool{_rank}d_backward"))(partial(_average_backward, _rank))
    lowers(getattr(aten, f"adaptive_max_pool{_rank}d"))(partial(_largest, _rank))
    lowers(getattr(aten, f"adaptive_max_pool{_rank}d_backward"))(partial(_largest_backward, _rank))
