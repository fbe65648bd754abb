"""The rows schedule: maps, and chains of reductions that depend on each other.

Each row is swept once for every level of the chain. How rows and columns are dealt out to workers is
the mapping's business: `vectors` for SIMD cores, `threads` for blocks of threads.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from ricci.ir import ops
from ricci.ir.builder import Builder
from ricci.ir.expr import Expr
from ricci.ir.monoids import Monoid, State
from ricci.ir.tensor import length
from ricci.schedules.access import Access
from ricci.schedules.folding import emit_puts, flatten, terms_at
from ricci.schedules.layout import Point
from ricci.schedules.nest import Fold, Nest, Put

_LARGEST_WINDOW = 32  # a fixed number of columns up to this is unrolled
_LARGEST_SLIDING = 81  # and up to this, if neighbouring rows read the same elements


class RowMapping(ABC):
    """Its generators emit loops, and yield the points that one worker holds within them."""

    b: Builder
    block: Expr  # whose rows it gives
    lanes: int = 1
    leads: Expr = ops.TRUE  # whether this worker stores a row's results
    atomic: bool = False
    one_batch: bool  # whether a worker holds all its columns at once
    one_run: bool = True

    @abstractmethod
    def rows(self) -> Iterator[list[Point]]: ...

    def rows_in_turn(self, b: Builder, first: Expr, count: Expr) -> Iterator[list[Point]]:
        """The rows of several of its blocks, for one block of another kernel."""
        self.b = b
        for turn in b.loop(0, count):
            self.block = first + turn
            yield from self.rows()

    @abstractmethod
    def runs(self, last_sweep: bool) -> Iterator[Iterator[list[Point]]]:
        """Batches of columns, in runs. Each run is summed apart, which keeps long sums accurate."""

    def look_ahead(self, level: int, points: list[Point]) -> None:  # noqa: B027
        """May prefetch, while the sweep of this level is at these points."""

    @abstractmethod
    def merge(self, monoids: Sequence[Monoid], states: Sequence[State]) -> list[State]:
        """Combines the states of the workers that share a row."""


def build_rows(nest: Nest, mapping: RowMapping) -> Builder:
    for rows in mapping.rows():
        sweep_rows(nest, mapping, rows)
    return mapping.b


def sweep_rows(nest: Nest, mapping: RowMapping, rows: list[Point]) -> list[Point]:
    """Gives the rows with the results of their folds."""
    levels = [put.level for put in nest.puts] + [fold.level for fold in nest.folds]
    for level in range(max(levels, default=0) + 1):
        puts = [put for put in nest.puts if put.level == level]
        folds = [fold for fold in nest.folds if fold.level == level]
        emit_puts(mapping.b, [put for put in puts if not put.per_column], rows, mapping.leads)
        puts = [put for put in puts if put.per_column]
        if folds or puts:
            states = iter(_sweep(mapping, level, rows, folds, puts))
            symbols = flatten(fold.state for fold in folds)
            rows = [row | Point(dict(zip(symbols, flatten(next(states) for _ in folds)))) for row in rows]
    return rows


def _sweep(
    mapping: RowMapping, level: int, rows: list[Point], folds: list[Fold], puts: list[Put]
) -> list[State]:
    """The result of each fold, for each row."""
    b, pairs = mapping.b, [(row, fold) for row in rows for fold in folds]
    monoids = [fold.monoid for _, fold in pairs]

    def fresh() -> list[State]:
        return [b.registers(fold.identity, mapping.lanes) for _, fold in pairs]

    totals = [] if mapping.one_batch else fresh()
    for run in mapping.runs(last_sweep=not folds):
        states = totals if mapping.one_run else fresh()
        for columns in run:
            points = [row | column for row in rows for column in columns]
            mapping.look_ahead(level, points)
            terms = [terms_at(fold, row, columns) for row, fold in pairs]
            if mapping.one_batch:
                totals = [monoid.total(t) for monoid, t in zip(monoids, terms)]
            else:
                b.assign(
                    flatten(states), flatten(m.accumulate(s, t) for m, s, t in zip(monoids, states, terms))
                )
            emit_puts(b, puts, points, atomic=mapping.atomic)
        if not mapping.one_run:
            b.assign(flatten(totals), flatten(m.combine(t, s) for m, t, s in zip(monoids, totals, states)))
    return mapping.merge(monoids, totals)


def sweeps(nest: Nest) -> int:
    levels = [fold.level for fold in nest.folds] + [put.level for put in nest.puts if put.per_column]
    return max(levels, default=0) + 1


def is_window(nest: Nest) -> bool:
    if (
        not all(ops.extent(axis).is_const for axis in nest.columns)
        or length(*nest.columns) > _LARGEST_SLIDING
    ):
        return False
    loads = [access for access in nest.accesses if not access.is_store]
    return length(*nest.columns) <= _LARGEST_WINDOW or any(
        _slides(nest, a, row) for a in loads for row in nest.rows
    )


def _slides(nest: Nest, load: Access, axis: Expr) -> bool:
    return any(load.stride(axis) == load.stride(column) > 0 for column in nest.columns)


def transposed_axis(nest: Nest, along: Expr) -> Expr | None:
    """The axis in which a large access is contiguous, if it is not contiguous `along` the others' axis."""
    for access in _large(nest):
        if access.stride(along) > 1:
            return next((axis for axis in nest.axes if access.is_dense(axis)), None)
    return None


def reuse_axis(nest: Nest, along: Expr | None) -> Expr | None:
    """A row axis whose neighbouring points load many of the same elements."""
    loads = [a for a in nest.accesses if not a.is_store and not a.offset.free.isdisjoint(nest.columns)]
    best, most = None, 0
    for axis in reversed([axis for axis in nest.rows if axis is not along]):
        for load in loads:
            if (_slides(nest, load, axis) or axis not in load.offset.free) and load.points > most:
                best, most = axis, load.points
    return best


def _large(nest: Nest) -> list[Access]:
    most = max((access.points for access in nest.accesses), default=0)
    return [access for access in nest.accesses if 4 * access.points >= most]


def strided_accesses(nest: Nest, along: Expr | None) -> list[str]:
    names = {
        nest.tensors[a.buffer].name: None for a in _large(nest) if along is not None and a.stride(along) > 1
    }
    return [f"`{name}` is not contiguous along {along}" for name in names]
