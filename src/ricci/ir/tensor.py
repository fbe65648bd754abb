"""The tensor IR: what a program computes. Each tensor is defined once; a write makes a new version."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, TypeAlias

from ricci.errors import Error
from ricci.ir import ops
from ricci.ir.dtypes import DType
from ricci.ir.expr import Expr, Rewriter, find, node, substitute
from ricci.ir.monoids import Monoid, Plain
from ricci.ir.prims import Prim

ALIGNMENT = 16  # bytes; the widest access that needs any
BOUNDARY = 512  # bytes; what NVIDIA's OpenCL driver asks of a buffer's parts, and few ask more
ENDLESS = ops.const(2**31 - 1)  # the extent of a ragged axis that indexes no dimension


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    dtype: DType
    shape: tuple[Expr, ...]
    layout: tuple[Expr, ...] | None = None  # strides in elements; row-major if absent
    aligned: bool = True  # whether it starts on a multiple of ALIGNMENT
    replaces: Tensor | None = None  # the version whose memory it takes over

    @property
    def storage(self) -> Tensor:
        tensor = self
        while tensor.replaces:
            tensor = tensor.replaces
        return tensor

    @property
    def count(self) -> Expr:
        return ops.product(self.shape)

    @property
    def strides(self) -> tuple[Expr, ...]:
        return self.storage.layout or tuple(ops.product(self.shape[d + 1 :]) for d in range(len(self.shape)))

    def read(self, indices: Iterable[Expr]) -> Expr:
        return node(Prim.READ, self.dtype, tuple(indices), self)

    def contains(self, indices: Sequence[Expr]) -> list[Expr]:
        """The conditions under which the indices are in range."""
        return [bound for i, size in zip(indices, self.shape) for bound in (i >= 0, i < size)]


def tensor_over(name: str, dtype: DType, axes: Iterable[Expr]) -> Tensor:
    return Tensor(name, dtype, tuple(map(ops.extent, axes)))


def own_indices(axes: Iterable[Expr]) -> tuple[Expr, ...]:
    """How a statement names its own point. No schedule binds an axis of one point, so that is 0."""
    return tuple(ops.ZERO if ops.extent(axis) is ops.ONE else axis for axis in axes)


def volume(axes: Iterable[Expr]) -> Expr:
    return ops.product(map(ops.extent, axes))


def length(*axes: Expr) -> int:
    """The volume that is planned for."""
    return ops.hint(volume(axes))


def position(axes: Iterable[Expr]) -> Expr:
    """The row-major number of a point."""
    number = ops.ZERO
    for axis in axes:
        number = number * ops.extent(axis) + axis
    return number


def point_at(number: Expr, axes: Sequence[Expr]) -> dict[Expr, Expr]:
    """The inverse of `position`. A number that is too large shows in the first axis."""
    point = {}
    for axis in reversed(axes[1:]):
        point[axis], number = number % ops.extent(axis), number // ops.extent(axis)
    return point | dict.fromkeys(axes[:1], number)


@dataclass(frozen=True)
class Span:
    """The points of a ragged axis that count, as a function of other axes. `stop` checks both ends."""

    axis: Expr
    start: Expr
    stop: Expr

    @property
    def exprs(self) -> tuple[Expr, Expr]:
        return self.start, self.stop

    def keys_among(self, axes: Iterable[Expr]) -> tuple[Expr, ...]:
        """The axes that its ends depend on."""
        return tuple(axis for axis in axes if axis in self.start.free or axis in self.stop.free)

    def mapped(self, change: Callable[[Expr], Expr]) -> Span:
        return Span(change(self.axis), change(self.start), change(self.stop))


def place_among(reduced: Sequence[Expr], span: Span | None) -> Expr:
    """The number of a term. A row's first has 0, which is also where a search starts."""
    return substitute(position(reduced), {span.axis: span.axis - span.start} if span else {})


@dataclass(frozen=True)
class _Statement:
    results: tuple[Tensor, ...]
    axes: tuple[Expr, ...]
    values: tuple[Expr, ...]
    origins: tuple[str, ...] = field(default=(), kw_only=True)  # the user's statements that it stands for

    @property
    def domain(self) -> tuple[Expr, ...]:
        return self.axes

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return self.values

    @cached_property
    def reads(self) -> tuple[Expr, ...]:
        return tuple(find(self.exprs, Prim.READ))

    @cached_property
    def has_checks(self) -> bool:
        return bool(find(self.exprs, Prim.CHECK))

    @cached_property
    def sources(self) -> tuple[Tensor, ...]:
        return tuple(dict.fromkeys(read.attr for read in self.reads))

    def mapped(self, change: Callable[[Expr], Expr]) -> Self:
        return replace(self, axes=tuple(map(change, self.axes)), values=tuple(map(change, self.values)))


@dataclass(frozen=True)
class Map(_Statement):
    """result[axes] = value"""

    is_pinned: bool = False  # whether it must be stored, and not computed by its readers


@dataclass(frozen=True)
class Reduce(_Statement):
    """results[axes] = the monoid's combination of `values` over the `reduced` axes"""

    reduced: tuple[Expr, ...]
    monoid: Monoid
    precision: DType | None = None  # the type to which a matrix instruction may round the terms' factors
    live: Expr = ops.TRUE  # a hint: where it fails the terms are the identity, and so may be skipped

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return self.values if self.live is ops.TRUE else (*self.values, self.live)

    @property
    def domain(self) -> tuple[Expr, ...]:
        return self.axes + self.reduced

    def mapped(self, change: Callable[[Expr], Expr]) -> Self:
        return replace(
            super().mapped(change), reduced=tuple(map(change, self.reduced)), live=change(self.live)
        )


@dataclass(frozen=True)
class Ragged(_Statement):
    """As `Reduce`, but one of the `reduced` axes runs only through a span that differs from row to row."""

    reduced: tuple[Expr, ...]
    monoid: Monoid
    span: Span

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return self.values + self.span.exprs

    @property
    def domain(self) -> tuple[Expr, ...]:
        return self.axes + self.reduced

    def mapped(self, change: Callable[[Expr], Expr]) -> Self:
        reduced = tuple(map(change, self.reduced))
        return replace(super().mapped(change), reduced=reduced, span=self.span.mapped(change))


@dataclass(frozen=True)
class Scan(_Statement):
    """results[axes] = the monoid's combination of `values` along one of the axes, up to and with here"""

    along: Expr
    monoid: Monoid
    start: tuple[Expr, ...] = ()  # the state before the first term, if that is not the identity

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return self.values + self.start

    def mapped(self, change: Callable[[Expr], Expr]) -> Self:
        return replace(super().mapped(change), along=change(self.along), start=tuple(map(change, self.start)))


@dataclass(frozen=True)
class Recur(_Statement):
    """result[axes] = value, step by step along one axis. It may read what earlier steps have made.

    With a monoid, the value may use `totals`: the combination of `terms` over the `reduced` axes.
    """

    along: Expr
    terms: tuple[Expr, ...] = ()
    reduced: tuple[Expr, ...] = ()
    monoid: Monoid | None = None

    @staticmethod
    def of(step: Sequence[Map | Reduce], along: Expr) -> Recur:
        """From a map, a reduction, or a reduction and a map of its results."""
        first, last = step[0], step[-1]
        if isinstance(first, Map):
            return Recur(first.results, first.axes, first.values, along, origins=first.origins)
        totals = _totals(first.values)
        known = {part.read(first.axes): total for part, total in zip(first.results, totals)}
        known |= {part.read(own_indices(first.axes)): total for part, total in zip(first.results, totals)}
        values = totals if last is first else (substitute(last.values[0], known),)
        how = along, first.values, first.reduced, first.monoid
        return Recur(last.results, last.axes, values, *how, origins=last.origins)

    @property
    def step(self) -> tuple[Map] | tuple[Reduce, Map]:
        """The inverse of `of`, with new tensors for the totals."""
        (result,), axes, origins = self.results, self.axes, self.origins
        if not self.monoid:
            return (Map(self.results, axes, self.values, origins=origins),)
        parts = tuple(tensor_over(f"{result.name}.total{i}", t.dtype, axes) for i, t in enumerate(self.terms))
        known = {total: part.read(own_indices(axes)) for total, part in zip(_totals(self.terms), parts)}
        return (
            Reduce(parts, axes, self.terms, self.reduced, self.monoid, origins=origins),
            Map(self.results, axes, tuple(map(Rewriter(known=known), self.values)), origins=origins),
        )

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return self.values + self.terms

    @property
    def domain(self) -> tuple[Expr, ...]:
        return self.axes + self.reduced

    @cached_property
    def sources(self) -> tuple[Tensor, ...]:
        return tuple(dict.fromkeys(read.attr for read in self.reads if read.attr not in self.results))

    def mapped(self, change: Callable[[Expr], Expr]) -> Self:
        terms, reduced = tuple(map(change, self.terms)), tuple(map(change, self.reduced))
        return replace(super().mapped(change), along=change(self.along), terms=terms, reduced=reduced)


def _totals(terms: Sequence[Expr]) -> tuple[Expr, ...]:
    return tuple(ops.symbol(Prim.VALUE, f"total{i}", term.dtype) for i, term in enumerate(terms))


@dataclass(frozen=True)
class Write(_Statement):
    """The tensor that it replaces, with `value` put or combined at `indices` where `guard` holds."""

    indices: tuple[Expr, ...]
    guard: Expr
    monoid: Plain | None
    span: Span | None = None

    @property
    def target(self) -> Tensor:
        assert self.results[0].replaces
        return self.results[0].replaces

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (self.guard, *self.indices, *self.values, *(self.span.exprs if self.span else ()))

    @cached_property
    def sources(self) -> tuple[Tensor, ...]:
        return tuple(dict.fromkeys([self.target, *(read.attr for read in self.reads)]))

    @property
    def colliding(self) -> tuple[Expr, ...]:
        """The axes along which two points may write to one element."""
        apart = {axis for i in self.indices if self._numbers_points(i) for axis in i.free}
        return tuple(axis for axis in self.axes if axis not in apart and axis.high > 0)

    def _numbers_points(self, index: Expr) -> bool:
        """Whether it is a bare axis, or counts through several as a reshape does."""
        return index is position(axis for axis in self.axes if axis in index.free)

    @property
    def is_pointwise(self) -> bool:
        """Whether it stores as a map does: each point once, at a place that no data decides."""
        is_direct = all(i.is_const or self._numbers_points(i) for i in self.indices)
        return is_direct and self.guard is ops.TRUE and not (self.monoid or self.colliding or self.span)

    def mapped(self, change: Callable[[Expr], Expr]) -> Self:
        indices, span = tuple(map(change, self.indices)), self.span and self.span.mapped(change)
        return replace(super().mapped(change), indices=indices, guard=change(self.guard), span=span)


Statement: TypeAlias = Map | Reduce | Ragged | Scan | Recur | Write


def span_in(statement: Statement) -> Span | None:
    return statement.span if isinstance(statement, Ragged | Write) else None


def inputs_of(statements: Sequence[Statement]) -> set[Tensor]:
    """What they read, and do not make themselves."""
    return {t for s in statements for t in s.sources} - {t for s in statements for t in s.results}


@dataclass(frozen=True)
class Fault:
    """An error that may be raised later. Expressions of sizes in its text are evaluated then."""

    error: type[Error]
    text: tuple[str | Expr, ...]

    @property
    def name(self) -> str:
        return self.error.__name__

    def exception(self, evaluate: Callable[[Expr], object]) -> Error:
        return self.error("".join(p if isinstance(p, str) else str(evaluate(p)) for p in self.text))


@dataclass(frozen=True)
class Requirement:
    """A condition on sizes that is checked at the call."""

    holds: Expr
    fault: Fault


@dataclass(frozen=True)
class Program:
    inputs: tuple[Tensor, ...]
    statements: tuple[Statement, ...]
    outputs: tuple[Tensor, ...]
    requirements: tuple[Requirement, ...] = ()
    # Intermediates may lie in a result until it is first written. It must then overlap no other argument.
    lends_results: bool = False

    @property
    def kept(self) -> set[Tensor]:
        """The tensors that the caller sees: outputs, and inputs that were written."""
        inputs = set(self.inputs)
        written = [s.results[0] for s in self.statements if s.results[0].storage in inputs]
        return {*self.outputs, *written}

    def readers(self) -> dict[Tensor, list[Statement]]:
        found: dict[Tensor, list[Statement]] = {t: [] for s in self.statements for t in s.results}
        for statement in self.statements:
            for tensor in statement.sources:
                found.setdefault(tensor, []).append(statement)
        return found

    def with_statements(self, statements: Iterable[Statement]) -> Program:
        return replace(self, statements=tuple(statements))
