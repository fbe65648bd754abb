"""Gathers and scatters. An index that is out of range raises, as it does in eager mode."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from ricci.errors import UnsupportedError
from ricci.ir import monoids, ops
from ricci.ir.dtypes import BOOL, INT32, INT64, smallest_int
from ricci.ir.expr import Expr
from ricci.pytorch.backend.arrays import Array, Number, Shape, broadcast, unravel
from ricci.pytorch.backend.context import Context, Update, subscript
from ricci.pytorch.backend.lowerings.pointwise import multiply
from ricci.pytorch.backend.lowerings.reductions import number
from ricci.pytorch.backend.lowerings.scans import scanned
from ricci.pytorch.backend.lowerings.table import aten, lowers
from ricci.pytorch.backend.lowerings.views import at

_OUT_OF_RANGE = "an index is out of range"
_COMBINING = {
    **dict.fromkeys(("sum", "add", "mean"), monoids.SUM),
    **dict.fromkeys(("prod", "multiply"), monoids.PRODUCT),
    "amax": monoids.MAX,
    "amin": monoids.MIN,
}

# From a point of the gather's result, or of the scatter's source: the indices, and whether they are in range.
Place = Callable[..., tuple[Sequence[Expr], Expr]]


def gathered(c: Context, x: Array, shape: Shape, place: Place) -> Array:
    if ops.product(shape) is ops.ZERO:
        return Array.full(shape, x.dtype, 0)
    if x.count is ops.ZERO:
        raise UnsupportedError("it indexes an empty tensor")

    def read(*i: Expr) -> Expr:
        indices, is_inside = place(*i)
        return c.checked(x[indices], is_inside, _OUT_OF_RANGE)

    return Array.of(shape, x.dtype, read)


def scattered(
    c: Context, x: Array, source: Array, place: Place, monoid: monoids.Plain | None = None
) -> Array:
    if source.count is ops.ZERO:
        return x
    if x.count is ops.ZERO:
        raise UnsupportedError("it indexes an empty tensor")
    if monoid and (x.dtype.kind == "bool" or torch.are_deterministic_algorithms_enabled()):
        raise UnsupportedError("it accumulates truth values, or must be deterministic")

    def update(*i: Expr) -> Update:
        indices, is_inside = place(*i)
        return Update(indices, source[i], c.checked(is_inside, is_inside, _OUT_OF_RANGE))

    return c.scatter(x, source.shape, update, monoid)


def _along(x: Array, d: int, index: Callable[[Sequence[Expr]], Expr]) -> Place:
    """Only one index is looked up. A tensor of rank 0 counts as one of one element."""

    def place(*i: Expr) -> tuple[Sequence[Expr], Expr]:
        found, is_inside = subscript(index(i), x.shape[d] if x.rank else ops.ONE)
        return at(i or [found], d, found) if x.rank else (), is_inside

    return place


def _listed(x: Array, d: int, index: Array) -> Place:
    return _along(x, d, lambda i: index.exact([i[d] if i else 0][: index.rank]))


def _elementwise(x: Array, d: int, index: Array) -> Place:
    return _along(x, d, index.exact)


@lowers(aten.embedding)
def _embedding(c: Context, table: Array, index: Array, *_: Any) -> Array:
    def place(*i: Expr) -> tuple[Sequence[Expr], Expr]:
        row, is_inside = subscript(index.exact(i[:-1]), table.shape[0])
        return (row, i[-1]), is_inside

    return gathered(c, table, c.shape, place)


@lowers(aten.embedding_dense_backward)
def _embedding_backward(
    c: Context, gradient: Array, index: Array, _: Any, padding: Number, scales: bool
) -> Array:
    if scales or torch.are_deterministic_algorithms_enabled():
        raise UnsupportedError("it scales by frequency, or must be deterministic")

    def update(*i: Expr) -> Update:
        row, is_inside = subscript(index.exact(i[:-1]), c.shape[0])
        return Update((row, i[-1]), gradient[i], is_inside & ops.unequal(row, padding))

    return c.scatter(Array.full(c.shape, c.dtype.computed, 0), gradient.shape, update, monoids.SUM)


@lowers(aten.index_select.default)
def _index_select(c: Context, x: Array, d: int, index: Array) -> Array:
    return gathered(c, x, c.shape, _listed(x, d, index))


@lowers(aten.gather.default)
def _gather(c: Context, x: Array, d: int, index: Array, **_: Any) -> Array:
    return gathered(c, x, c.shape, _elementwise(x, d, index))


class _Advanced:
    """NumPy's indexing by arrays: they broadcast, and come first unless they stand side by side."""

    def __init__(self, x: Array, indices: Sequence[Array | None]) -> None:
        self.x, self.given = x, {d: index for d, index in enumerate(indices) if index is not None}
        if not self.given or any(index.dtype.bits == 8 for index in self.given.values()):
            raise UnsupportedError("it indexes by a mask")
        self.common = broadcast(*(index.shape for index in self.given.values()))
        self.first = min(self.given) if max(self.given) - min(self.given) < len(self.given) else 0
        others = [size for d, size in enumerate(x.shape) if d not in self.given]
        self.shape = (*others[: self.first], *self.common, *others[self.first :])

    def place(self, *i: Expr) -> tuple[Sequence[Expr], Expr]:
        end = self.first + len(self.common)
        others, found = iter(i[: self.first] + i[end:]), {}
        for d, index in self.given.items():
            found[d] = subscript(index.exact(i[end - index.rank : end]), self.x.shape[d], wraps=True)
        indices = [found[d][0] if d in found else next(others) for d in range(self.x.rank)]
        return indices, ops.all_of(is_inside for _, is_inside in found.values())


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor)
def _index(c: Context, x: Array, indices: Sequence[Array | None]) -> Array:
    return gathered(c, x, c.shape, _Advanced(x, indices).place)


@lowers(aten.index_put.default, aten._unsafe_index_put)
def _index_put(
    c: Context, x: Array, indices: Sequence[Any], source: Array, accumulate: bool = False
) -> Array:
    mask, source = indices[-1], source.to(c.dtype)
    is_masked = mask is not None and mask.dtype.kind == "bool" and all(i is None for i in indices[:-1])
    if is_masked and source.count is ops.ONE and not accumulate:
        within, value = slice(len(indices) - 1, len(indices) - 1 + mask.rank), source.reshaped(())[()]
        return c.map(lambda *i: ops.where(mask[i[within]], value, x[i]))
    advanced = _Advanced(x, indices)
    source = source.reshaped(source.shape[max(0, source.rank - len(advanced.shape)) :])
    return scattered(
        c, x, source.expanded(advanced.shape), advanced.place, monoids.SUM if accumulate else None
    )


def _like_slices(x: Array, d: int, index: Array, source: Array) -> Array:
    return source.reshaped(at(x.shape or [ops.ONE], d, index.count))


@lowers(aten.index_copy.default)
def _index_copy(c: Context, x: Array, d: int, index: Array, source: Array) -> Array:
    return scattered(c, x, _like_slices(x, d, index, source), _listed(x, d, index))


@lowers(aten.index_add.default)
def _index_add(c: Context, x: Array, d: int, index: Array, source: Array, *, alpha: Number = 1) -> Array:
    scaled = Array.of(source.shape, c.dtype, lambda *i: multiply(source[i], number(alpha, c.dtype)))
    return scattered(c, x, _like_slices(x, d, index, scaled), _listed(x, d, index), monoids.SUM)


def _combined(
    c: Context, x: Array, source: Array, place: Place, reduce: str | None, include_self: bool = True
) -> Array:
    if reduce is None or source.count is ops.ZERO:
        return scattered(c, x, source, place)
    monoid = _COMBINING[reduce]

    def onto(old: Array, terms: Array) -> Array:
        if not include_self:  # in a copy, since the terms may be the old values
            units = Array.full(terms.shape, old.dtype, monoid.identity([old.dtype.computed])[0])
            old = scattered(c, c.store(old), units, place)
        return scattered(c, old, terms, place, monoid)

    if reduce != "mean":
        return onto(x, source)
    counts, sums = onto(Array.full(x.shape, INT32, 1), Array.full(source.shape, INT32, 1)), onto(x, source)
    divide = Expr.__truediv__ if x.dtype.is_float else Expr.__floordiv__
    working = c.dtype.computed if x.dtype.is_float else INT64
    return c.map(lambda *i: divide(ops.cast(sums[i], working), ops.cast(counts[i], working)))


@lowers(aten.index_reduce.default)
def _index_reduce(
    c: Context, x: Array, d: int, index: Array, source: Array, *args: Any, **named: Any
) -> Array:
    return _combined(c, x, _like_slices(x, d, index, source), _listed(x, d, index), *args, **named)


@lowers(aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce)
@lowers(aten.scatter_reduce.two)
def _scatter(
    c: Context, x: Array, d: int, index: Array, source: Any, reduce: str | None = None, **named: Any
) -> Array:
    if index.count is ops.ZERO:
        return x
    if isinstance(source, Array):
        part = source.view(index.shape, lambda *i: (*i, 0)[: source.rank])
    else:
        part = Array.full(index.shape, c.dtype, source)
    return _combined(c, x, part, _elementwise(x, d, index), reduce, **named)


lowers(aten.scatter_add.default)(partial(_scatter, reduce="sum"))


@lowers(aten.replication_pad1d_backward, aten.replication_pad2d_backward, aten.replication_pad3d_backward)
def _replication_backward(c: Context, gradient: Array, x: Array, amounts: Sequence[Number]) -> Array:
    before = [*amounts[::2], *[0] * x.rank][: x.rank][::-1]

    def place(*i: Expr) -> tuple[Sequence[Expr], Expr]:
        return [ops.minimum(ops.maximum(j - b, 0), n - 1) for j, b, n in zip(i, before, x.shape)], ops.TRUE

    return scattered(c, Array.full(c.shape, c.dtype, 0), gradient, place, monoids.SUM)


# Operators that see a tensor as one row.


def _flat(x: Array, index: Array) -> Place:
    def place(*i: Expr) -> tuple[Sequence[Expr], Expr]:
        found, is_inside = subscript(index.exact(i), x.count, wraps=True)
        return unravel(found, x.shape), is_inside

    return place


@lowers(aten.take)
def _take(c: Context, x: Array, index: Array) -> Array:
    return gathered(c, x, c.shape, _flat(x, index))


@lowers(aten.put)
def _put(c: Context, x: Array, index: Array, source: Array, accumulate: bool = False) -> Array:
    if index.count is ops.ZERO:
        return x
    return scattered(c, x, source.reshaped(index.shape), _flat(x, index), monoids.SUM if accumulate else None)


def _ranks(c: Context, mask: Array, shape: Shape, row: Array) -> tuple[Array, Place]:
    """The mask in that shape, and for the n-th point that it holds, the n-th element of `row`."""
    if ops.ZERO in (*shape, *row.shape):
        raise UnsupportedError("a tensor is empty")
    chosen = mask.to(BOOL).expanded(shape)
    flat = chosen.reshaped([chosen.count]).to(smallest_int(0, chosen.count.high))
    counts = Array(flat.shape, flat.dtype, *scanned(c, monoids.SUM, flat, 0, flat.value)).reshaped(shape)

    def place(*i: Expr) -> tuple[Sequence[Expr], Expr]:
        found, is_inside = subscript(counts[i] - 1, row.count)
        return unravel(found, row.shape), is_inside

    return chosen, place


@lowers(aten.masked_scatter)
def _masked_scatter(c: Context, x: Array, mask: Array, source: Array) -> Array:
    chosen, place = _ranks(c, mask, c.shape, source)
    taken, others = gathered(c, source, c.shape, place), x.expanded(c.shape)
    return c.map(lambda *i: ops.where(chosen[i], taken[i], others[i]))


@lowers(aten.masked_scatter_backward)
def _masked_scatter_backward(c: Context, gradient: Array, mask: Array, _: Any) -> Array:
    zeros = Array.full(c.shape, c.dtype, 0)
    chosen, place = _ranks(c, mask, gradient.shape, zeros)

    def update(*i: Expr) -> Update:
        indices, is_inside = place(*i)
        return Update(indices, gradient[i], chosen[i] & is_inside)

    return c.scatter(zeros, gradient.shape, update)
