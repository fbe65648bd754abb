"""A graph's tensor as an expression of its indices. Views and elementwise operators only rewrite that."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeAlias

from ricci.ir import ops
from ricci.ir.division import divided, exact_quotient, long_division
from ricci.ir.dtypes import FLOAT32, INDEX, DType
from ricci.ir.expr import Expr, Rewriter, find, walk
from ricci.ir.prims import Prim
from ricci.ir.prover import of_sizes
from ricci.ir.tensor import Tensor, position

Shape: TypeAlias = tuple[Expr, ...]
Number: TypeAlias = Expr | int | float


@lru_cache(maxsize=4096)
def axes_of(shape: Shape) -> tuple[Expr, ...]:
    """They are numbered from the last, so that broadcasting changes no expression."""
    rank = len(shape)
    return tuple(ops.ZERO if n is ops.ONE else ops.axis(f"D{rank - 1 - d}", n) for d, n in enumerate(shape))


def _reindexed(exprs: Iterable[Expr], indices: dict[Expr, Expr]) -> list[Expr]:
    changes = {axis: new for axis, new in indices.items() if axis is not new and axis is not ops.ZERO}
    return list(map(Rewriter(lambda _, new: divided(new), changes), exprs) if changes else exprs)


def converted(value: Expr, dtype: DType) -> Expr:
    """As `dtype` would hold it, in the type that it is computed in."""
    if value.dtype is INDEX and dtype.is_integer and dtype.holds(value.low, value.high):
        return value
    return ops.cast(ops.cast(value, dtype), dtype.computed)


@dataclass(frozen=True)
class Array:
    """Narrow floats are float32 until they are stored. Integers are exact for as long as they fit."""

    shape: Shape
    dtype: DType
    value: Expr  # in terms of `axes_of(shape)`

    @staticmethod
    def of(shape: Iterable[Expr], dtype: DType, formula: Callable[..., Expr]) -> Array:
        """`formula` takes an index for each dimension."""
        shape = tuple(shape)
        value = formula(*axes_of(shape))
        return Array(shape, dtype, ops.cast(value, FLOAT32) if dtype.is_narrow else converted(value, dtype))

    @staticmethod
    def reading(tensor: Tensor) -> Array:
        return Array.of(tensor.shape, tensor.dtype, lambda *i: tensor.read(i))

    @staticmethod
    def full(shape: Iterable[Expr], dtype: DType, number: Number) -> Array:
        value = number if isinstance(number, Expr) else ops.const(number, dtype)
        return Array(tuple(shape), dtype, converted(value, dtype))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> Expr:
        return ops.product(self.shape)

    @cached_property
    def nodes(self) -> list[Expr]:
        return list(walk([self.value]))

    @cached_property
    def reads(self) -> list[Expr]:
        return [node for node in self.nodes if node.op is Prim.READ]

    @property
    def plain_read(self) -> Expr | None:
        """The read that it amounts to, if it computes nothing."""
        read = self.value.args[0] if self.dtype.is_narrow and self.value.op is Prim.CAST else self.value
        return read if read.op is Prim.READ and read.dtype is self.dtype else None

    def exact(self, indices: Iterable[Number]) -> Expr:
        """The element, which may be an exact integer."""
        pairs = zip(axes_of(self.shape), map(ops.lift, indices), strict=True)
        return _reindexed([self.value], dict(pairs))[0]

    def __getitem__(self, indices: Number | Iterable[Number]) -> Expr:
        listed = indices if isinstance(indices, Iterable) else [indices]
        return ops.cast(self.exact(listed), self.dtype.computed)

    def view(self, shape: Iterable[Expr], source: Callable[..., Iterable[Number]]) -> Array:
        """`source` takes the view's indices, and gives this array's."""
        shape = tuple(shape)
        return Array(shape, self.dtype, self.exact(source(*axes_of(shape))))

    def expanded(self, shape: Shape) -> Array:
        return self.view(shape, lambda *i: i[len(i) - self.rank :])

    def permuted(self, order: Sequence[int]) -> Array:
        return self.view((self.shape[d] for d in order), lambda *i: (i[p] for p in inverse(order)))

    def reshaped(self, shape: Iterable[Expr]) -> Array:
        shape = tuple(shape)
        if shape == self.shape:
            return self
        return self.view(shape, lambda *i: unravel(ravel(i, shape), self.shape))

    def to(self, dtype: DType) -> Array:
        """An explicit conversion, which rounds."""
        return self if dtype is self.dtype else Array(self.shape, dtype, converted(self.rounded.value, dtype))

    @property
    def rounded(self) -> Array:
        """For comparisons and other steps, which would make much of the digits that eager mode lacks."""
        return Array(self.shape, self.dtype, converted(self.value, self.dtype))

    @cached_property
    def window(self) -> Window | None:
        """Where it lies in a tensor, if strides can say so."""
        read = self.plain_read
        if read is not None and self.count is ops.ZERO:
            return Window(read.attr, self.shape, dense_strides(self.shape, range(self.rank)), ops.ZERO)
        if read is None or len(self.reads) > 1:
            return None
        offset = sum(map(Expr.__mul__, read.args, read.attr.strides), ops.ZERO)
        parts, (offset,) = refined(self.shape, [offset])
        strides = tuple(long_division(offset, part[-1])[0] if part else ops.ZERO for part in parts)
        start = offset - sum((position(part) * stride for part, stride in zip(parts, strides)), ops.ZERO)
        return (
            Window(read.attr, self.shape, strides, start) if all(map(of_sizes, (start, *strides))) else None
        )


class Window(NamedTuple):
    tensor: Tensor
    shape: Shape
    strides: Shape
    start: Expr

    def has_strides(self, strides: Shape) -> bool:
        return all(n is ops.ONE or own is other for n, own, other in zip(self.shape, self.strides, strides))

    @property
    def is_whole(self) -> bool:
        """Whether it holds each of the tensor's elements once."""
        read_once = all(n is ops.ONE or step is not ops.ZERO for n, step in zip(self.shape, self.strides))
        order = outermost_first(self.shape, self.strides)
        is_dense = self.has_strides(dense_strides(self.shape, order))
        is_alike = self.shape == self.tensor.shape and self.has_strides(self.tensor.strides)
        covers = self.start is ops.ZERO and ops.product(self.shape) is self.tensor.count
        return read_once and covers and (is_dense or is_alike)


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    padded = [(ops.ONE,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(next((n for n in sizes if n is not ops.ONE), ops.ONE) for sizes in zip(*padded))


def ravel(indices: Iterable[Expr], shape: Shape) -> Expr:
    number = ops.ZERO
    for i, size in zip(indices, shape):
        number = number * size + i
    return number


def unravel(number: Expr, shape: Shape) -> list[Expr]:
    indices = [ops.ZERO] * len(shape)
    stepped = [d for d, size in enumerate(shape) if size is not ops.ONE]
    for d in reversed(stepped):
        indices[d] = number if d == stepped[0] else divided(number % shape[d])
        number = divided(number // shape[d])
    return indices


def outermost_first(shape: Shape, strides: Shape) -> list[int]:
    return sorted(range(len(shape)), key=lambda d: -ops.hint(strides[d]))


def has_gaps(shape: Shape, strides: Shape) -> bool:
    """Or overlaps. It goes by hints, since PyTorch may write a product of sizes in another way."""
    dense = dense_strides(shape, outermost_first(shape, strides))
    differs = (n is not ops.ONE and ops.hint(a) != ops.hint(b) for n, a, b in zip(shape, strides, dense))
    return any(differs) and ops.hint(ops.product(shape)) > 0


def dense_strides(shape: Shape, order: Sequence[int]) -> Shape:
    return tuple(ops.product(shape[d] for d in order[place + 1 :]) for place in inverse(order))


def refined(shape: Shape, exprs: Sequence[Expr]) -> tuple[list[list[Expr]], list[Expr]]:
    """For each dimension, axes so fine that the expressions divide none; and the expressions in those.

    This undoes a reshape: the rows of a linear layer become batch and position again, so the statements
    before and after it run over the same axes, and can share a kernel.
    """
    parts, exprs = [[] if axis is ops.ZERO else [axis] for axis in axes_of(shape)], list(exprs)
    while found := _divided_axis(exprs):
        axis, outer, inner = found
        exprs = _reindexed(exprs, {axis: outer * ops.extent(inner) + inner})
        parts = [
            [new for old in part for new in ((outer, inner) if old is axis else (old,))] for part in parts
        ]
    return parts, exprs


def _divided_axis(exprs: Sequence[Expr]) -> tuple[Expr, Expr, Expr] | None:
    for division in find(exprs, Prim.FLOORDIV) or find(exprs, Prim.MOD):
        axis, size = division.args
        if axis.op is Prim.AXIS and size.low >= 1 and of_sizes(size):
            groups = exact_quotient(ops.extent(axis), size)
            if groups is not None and groups.high > 1:
                return axis, ops.axis(f"{axis.attr.name}a", groups), ops.axis(f"{axis.attr.name}b", size)
    return None
