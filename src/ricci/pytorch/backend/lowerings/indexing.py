"""Gathers and scatters. An index that is out of range raises, as it does in eager mode."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from ricci.errors import UnsupportedError
from ricci.ir import monoids, ops
from ricci.ir.expr import Expr
from ricci.pytorch.backend.arrays import Array, Number, Shape
from ricci.pytorch.backend.context import Context, Update, subscript
from ricci.pytorch.backend.lowerings.pointwise import multiply
from ricci.pytorch.backend.lowerings.reductions import number
from ricci.pytorch.backend.lowerings.table import aten, lowers
from ricci.pytorch.backend.lowerings.views import at

_OUT_OF_RANGE = "an index is out of range"
_COMBINING = {"sum": monoids.SUM, "add": monoids.SUM, "amax": monoids.MAX, "amin": monoids.MIN}

# From a point of the gather's result, or of the scatter's source: the indices, and whether they are in range.
Place = Callable[..., tuple[Sequence[Expr], Expr]]


def gathered(c: Context, x: Array, shape: Shape, place: Place) -> Array:
    if x.count is ops.ZERO and ops.product(shape) is not ops.ZERO:
        raise UnsupportedError("it indexes an empty tensor")

    def read(*i: Expr) -> Expr:
        indices, is_inside = place(*i)
        return c.checked(x[indices], is_inside, _OUT_OF_RANGE)

    return Array.of(shape, x.dtype, read)


def scattered(
    c: Context, x: Array, source: Array, place: Place, monoid: monoids.Plain | None = None
) -> Array:
    if x.count is ops.ZERO and source.count is not ops.ZERO:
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
        rank = max(index.rank for index in self.given.values())
        padded = [(ops.ONE,) * (rank - index.rank) + index.shape for index in self.given.values()]
        self.common = tuple(next((n for n in sizes if n is not ops.ONE), ops.ONE) for sizes in zip(*padded))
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


@lowers(aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce)
def _scatter(c: Context, x: Array, d: int, index: Array, source: Any, *, reduce: str | None = None) -> Array:
    if reduce is not None and reduce not in _COMBINING:
        raise UnsupportedError(f"it combines by {reduce}")
    if index.count is ops.ZERO:
        return x
    if isinstance(source, Array):
        part = source.view(index.shape, lambda *i: (*i, 0)[: source.rank])
    else:
        part = Array.full(index.shape, c.dtype, source)
    return scattered(c, x, part, _elementwise(x, d, index), _COMBINING.get(reduce or ""))


lowers(aten.scatter_add.default)(partial(_scatter, reduce="sum"))


@lowers(aten.scatter_reduce.two)
def _scatter_reduce(
    c: Context, x: Array, d: int, index: Array, source: Array, reduce: str, *, include_self: bool = True
) -> Array:
    if not include_self:
        raise UnsupportedError("it leaves out the old values")
    return _scatter(c, x, d, index, source, reduce=reduce)
