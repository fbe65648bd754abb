"""Pools of any rank. Their gradients gather from the windows that hold an element, and so need no atomics."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ricci.errors import UnsupportedError
from ricci.ir import monoids, ops
from ricci.ir.dtypes import INDEX, INT32
from ricci.ir.expr import Expr
from ricci.pytorch.backend.arrays import Array, axes_of, ravel, unravel
from ricci.pytorch.backend.context import Context
from ricci.pytorch.backend.lowerings.table import aten, lowers
from ricci.pytorch.backend.lowerings.views import padded
from ricci.pytorch.backend.lowerings.windows import Slide, slides


def _slides(
    rank: int, size: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, *_: Any
) -> list[Slide]:
    return slides(size, rank, stride or size, padding, dilation)


def _sources(windows: Sequence[Slide], i: Sequence[Expr]) -> list[Expr]:
    """`i` is a point of the result, and then a tap."""
    rank = len(windows)
    return [*i[: -2 * rank], *map(Slide.source, windows, i[-2 * rank : -rank], i[-rank:])]


def _gathered(c: Context, windows: Sequence[Slide], pooled: Array, share: Callable[..., Expr]) -> Array:
    """Sums `share(point of the pool, element)` over the windows that hold each element."""
    rank = len(windows)

    def term(*i: Expr) -> Expr:
        element = i[-2 * rank : -rank]
        positions, _, exist = zip(*map(Slide.reader, windows, element, i[-rank:]))
        inside = [bound for p, n in zip(positions, pooled.shape[-rank:]) for bound in (p >= 0, p < n)]
        return ops.where(ops.all_of([*exist, *inside]), share([*i[: -2 * rank], *positions], element), 0)

    return c.fold(monoids.SUM, c.shape, [window.overlaps for window in windows], term)


def _max_pool(rank: int, c: Context, x: Array, *settings: Any) -> list[Array]:
    windows = _slides(rank, *settings)
    sizes = tuple(window.size for window in windows)
    shape, over = c.shape + sizes, range(x.rank, x.rank + rank)
    i = axes_of(shape)
    value = Array(shape, x.dtype, padded(x.rounded, _sources(windows, i), x.dtype.limits[0]))
    _, tap = c.reduce(monoids.ARGMAX, [value, Array(shape, INT32, ravel(i[-rank:], sizes))], over)

    def place(*i: Expr) -> Expr:
        """Where all are -inf the first tap wins, which may be padding."""
        sources = _sources(windows, [*i, *unravel(ops.cast(tap[i], INDEX), sizes)])[-rank:]
        inside = [ops.maximum(s, s % window.dilation) for s, window in zip(sources, windows)]
        return ravel(inside, x.shape[-rank:])

    assert c.results[1]
    return [c.reduce(monoids.MAX, [value], over)[0], Array.of(c.shape, c.results[1].dtype, place)]


def _max_pool_backward(rank: int, c: Context, gradient: Array, x: Array, *args: Any) -> Array:
    def share(point: Sequence[Expr], element: Sequence[Expr]) -> Expr:
        winner = args[-1][point]
        return ops.where(
            ops.equal(winner, ops.cast(ravel(element, x.shape[-rank:]), winner.dtype)), gradient[point], 0
        )

    return _gathered(c, _slides(rank, *args[:-1]), gradient, share)


def _divisor(
    x: Array, windows: Sequence[Slide], point: Sequence[Expr], counts_padding: bool, given: Any
) -> Expr:
    lengths = []
    for window, position, size in zip(windows, point[-len(windows) :], x.shape[-len(windows) :]):
        start, margin = window.source(position, ops.ZERO), window.padding if counts_padding else 0
        lengths.append(ops.minimum(start + window.size, size + margin) - ops.maximum(start, -margin))
    return ops.cast(ops.product(lengths) if given is None else ops.lift(given), x.dtype.computed)


def _average_pool(
    rank: int, c: Context, x: Array, size: Any, stride: Any = (), padding: Any = 0, *options: Any
) -> Array:
    counts_padding, given = [*options, *[False, True, None][len(options) :]][1:]
    windows = _slides(rank, size, stride, padding)
    sums = c.fold(monoids.SUM, c.shape, [w.size for w in windows], lambda *i: padded(x, _sources(windows, i)))
    if not x.dtype.is_float:
        raise UnsupportedError("it averages integers")
    return c.map(lambda *i: sums[i] / _divisor(x, windows, i, bool(counts_padding), given))


def _average_pool_backward(rank: int, c: Context, gradient: Array, x: Array, *args: Any) -> Array:
    windows = _slides(rank, *args[:3])
    return _gathered(c, windows, gradient, lambda at, _: gradient[at] / _divisor(x, windows, at, *args[4:]))


for _rank in (2, 3):
    lowers(getattr(aten, f"max_pool{_rank}d_with_indices").default)(partial(_max_pool, _rank))
    lowers(getattr(aten, f"max_pool{_rank}d_with_indices_backward").default)(
        partial(_max_pool_backward, _rank)
    )
    lowers(getattr(aten, f"avg_pool{_rank}d").default)(partial(_average_pool, _rank))
    lowers(getattr(aten, f"avg_pool{_rank}d_backward").default)(partial(_average_pool_backward, _rank))
