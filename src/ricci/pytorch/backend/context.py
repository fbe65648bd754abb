"""What a lowering works with: the shapes that PyTorch expects of it, and ways to add statements."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

from ricci.errors import Error, RangeError
from ricci.ir import monoids, ops
from ricci.ir.dtypes import INDEX, DType
from ricci.ir.expr import Expr
from ricci.ir.prims import Prim
from ricci.ir.prover import proves
from ricci.ir.tensor import Fault, Map, Reduce, Requirement, Scan, Statement, Tensor, Write, tensor_over
from ricci.pytorch.backend.arrays import Array, Shape, axes_of, outermost_first, refined, unravel


class Expected(NamedTuple):
    """A tensor as eager mode would make it."""

    shape: Shape
    dtype: DType
    strides: Shape

    @property
    def order(self) -> list[int]:
        return outermost_first(self.shape, self.strides)


@dataclass(frozen=True)
class Update:
    """What one point of a scatter does."""

    indices: Sequence[Expr]
    value: Expr
    guard: Expr = ops.TRUE


class Context:
    def __init__(
        self, may_overwrite: Callable[[Tensor], bool], seed: Callable[[], Expr], widest_float: DType
    ) -> None:
        self.widest_float = widest_float  # that the device has
        self.statements: list[Statement] = []
        self.depths: dict[Tensor, Expr] = {}  # the number of terms, for each result of a reduction
        self.products: set[Tensor] = set()  # those of them that a matrix product or its like made
        self.requirements: list[Requirement] = []  # on sizes; they are checked before the statements run
        self.seed = seed  # an int64 that is drawn from PyTorch's generator, once for each call
        self._may_overwrite, self._numbers = may_overwrite, count()
        # These describe the operator at hand.
        self.name, self.operator = "", ""
        self.given: Sequence[Any] = ()  # its arguments, as fake tensors and numbers
        self.results: Sequence[Expected | None] = ()

    @property
    def result(self) -> Expected:
        return next(filter(None, self.results))

    @property
    def shape(self) -> Shape:
        return self.result.shape

    @property
    def dtype(self) -> DType:
        return self.result.dtype

    def map(self, formula: Callable[..., Expr]) -> Array:
        """The operator's result, from a formula for one element."""
        return Array.of(self.shape, self.dtype, formula)

    def fresh_number(self) -> int:
        return next(self._numbers)

    def tensor(self, dtype: DType, axes: Iterable[Expr]) -> Tensor:
        return tensor_over(f"{self.name}.{self.fresh_number()}", dtype, axes)

    def store(self, array: Array, order: Sequence[int] | None = None, pinned: bool = True) -> Array:
        """The array, read from a new tensor whose dimensions lie in `order`."""
        order = self._order(array.shape) if order is None else order
        parts, (value,) = refined(array.shape, [ops.cast(array.value, array.dtype)])
        axes = tuple(axis for d in order for axis in parts[d])
        result = self.tensor(array.dtype, axes)
        self.statements.append(Map((result,), axes, (value,), pinned, origins=(self.name,)))
        return _reading(result, array.shape, parts, order)

    def reduce(
        self,
        monoid: monoids.Monoid,
        terms: Sequence[Array],
        dimensions: Iterable[int],
        precision: DType | None = None,
    ) -> list[Array]:
        """An array without those dimensions for each part of the state, in the type it is computed in."""
        shape, reduced = terms[0].shape, sorted(dimensions)
        parts, values = refined(shape, [ops.cast(term.value, term.dtype.computed) for term in terms])
        kept = [d for d in range(len(shape)) if d not in reduced]
        rows, left = tuple(shape[d] for d in kept), [parts[d] for d in kept]
        order = self._order(rows)
        axes = tuple(axis for d in order for axis in left[d])
        columns = tuple(axis for d in reduced for axis in parts[d])
        results = tuple(self.tensor(value.dtype, axes) for value in values)
        self.statements.append(
            Reduce(results, axes, tuple(values), columns, monoid, precision, origins=(self.name,))
        )
        self.depths |= dict.fromkeys(results, ops.product(shape[d] for d in reduced))
        return [_reading(result, rows, left, order) for result in results]

    def scan(self, monoid: monoids.Monoid, terms: Sequence[Array], dimension: int) -> list[Array]:
        """An array for each part of the state. The dimension has more than one point."""
        shape = terms[0].shape
        parts, order = [[] if axis is ops.ZERO else [axis] for axis in axes_of(shape)], self._order(shape)
        axes, values = tuple(axis for d in order for axis in parts[d]), tuple(term.value for term in terms)
        results = tuple(self.tensor(value.dtype, axes) for value in values)
        self.statements.append(Scan(results, axes, values, parts[dimension][0], monoid, origins=(self.name,)))
        return [_reading(result, shape, parts, order) for result in results]

    def fold(
        self,
        monoid: monoids.Monoid,
        shape: Sequence[Expr],
        over: Sequence[Expr],
        term: Callable[..., Expr],
        precision: DType | None = None,
    ) -> Array:
        """`term` takes the indices within `shape`, then those within `over`."""
        domain = (*shape, *over)
        value = term(*axes_of(domain))
        terms = [Array(domain, value.dtype, value)]
        return self.reduce(monoid, terms, range(len(shape), len(domain)), precision)[0]

    def product(
        self, shape: Sequence[Expr], over: Sequence[Expr], term: Callable[..., Expr], precision: DType | None
    ) -> Array:
        """A sum that is worth a kernel of its own, which maps of its result can then join."""
        if ops.product(over) is ops.ONE:
            value = term(*axes_of(tuple(shape)), *[ops.ZERO] * len(over))
            return Array(tuple(shape), value.dtype, value)
        total = self.fold(monoids.SUM, shape, over, term, precision)
        self.products.update(self.statements[-1].results)
        return total

    def owns(self, array: Array) -> bool:
        """Whether it is all of a tensor that nothing else needs, so that it can be changed in place."""
        return bool(array.window and array.window.is_whole and self._may_overwrite(array.window.tensor))

    def scatter(
        self, target: Array, shape: Shape, update: Callable[..., Update], monoid: monoids.Plain | None = None
    ) -> Array:
        """`target` after an update from each point of `shape`."""
        return self.write(target if self.owns(target) else self.store(target), shape, update, monoid)

    def write(
        self, target: Array, shape: Shape, update: Callable[..., Update], monoid: monoids.Plain | None = None
    ) -> Array:
        """As `scatter`, but in the target's own memory."""
        point, old = update(*axes_of(shape)), target.plain_read
        assert old is not None
        place = Array((), target.dtype, target.exact(point.indices)).plain_read
        assert place is not None
        value = ops.cast(point.value, target.dtype.computed if monoid else target.dtype)
        parts, (guard, value, *indices) = refined(shape, [point.guard, value, *place.args])
        axes = tuple(axis for part in parts for axis in part)
        new = Tensor(old.attr.name, old.attr.dtype, old.attr.shape, replaces=old.attr)
        if ops.product(shape) is ops.ZERO:
            return target
        self.statements.append(
            Write((new,), axes, (value,), tuple(indices), guard, monoid, origins=(self.name,))
        )
        return Array(target.shape, target.dtype, ops.cast(new.read(old.args), target.dtype.computed))

    def checked(self, value: Expr, holds: Expr, problem: str, error: type[Error] = RangeError) -> Expr:
        """`value`, which raises where it is needed and `holds` does not."""
        if proves(holds):
            return value
        return ops.make(
            Prim.CHECK, value.dtype, (value, holds), Fault(error, (f"{self.operator}: {problem}",))
        )

    def _order(self, shape: Shape) -> Sequence[int]:
        """Eager mode's for the operator's own results, since later operators expect it."""
        like = (result for result in self.results if result and result.shape == shape)
        return next((result.order for result in like), range(len(shape)))


def subscript(value: Expr, size: Expr, wraps: bool = False) -> tuple[Expr, Expr]:
    """An element as an index into a dimension, and whether it is in range."""
    i = ops.cast(value, INDEX)
    i = ops.where(i < 0, i + size, i) if wraps else i
    return i, (i >= 0) & (i < size)


def _reading(tensor: Tensor, shape: Shape, parts: Sequence[Sequence[Expr]], order: Sequence[int]) -> Array:
    def read(*i: Expr) -> Expr:
        return tensor.read(j for d in order for j in unravel(i[d], tuple(map(ops.extent, parts[d]))))

    return Array.of(shape, tensor.dtype, read)
