"""The scan schedule: one sweep along each row, in batches, which carries the total of the batches before.

Rows are dealt out as in the rows schedule. Padding needs no identity: it follows every term that counts.
A reduction whose monoid does not commute is such a sweep too, and stores only the total.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from ricci.ir import ops
from ricci.ir.builder import Builder
from ricci.ir.expr import Expr
from ricci.ir.monoids import Monoid, State
from ricci.ir.tensor import length
from ricci.schedules.folding import emit_puts, flatten
from ricci.schedules.layout import Point
from ricci.schedules.nest import Nest
from ricci.schedules.rows import RowMapping
from ricci.schedules.schedule import Parameters
from ricci.transforms.shares import span_of

_RUNS = (4096, 64)  # so many batches are summed apart, which keeps long sums accurate


@dataclass(frozen=True)
class Stretch:
    """Consecutive columns of a row, scanned apart from the others, as one of its workers sees them."""

    own: list[State]  # the scan of the terms that this worker holds
    total: State
    before: State | None = None  # the total of the workers before it, unless `own` has it already


class ScanMapping(RowMapping):
    @property
    @abstractmethod
    def places(self) -> list[list[Expr]]:
        """For each stretch of a batch, the consecutive columns that this worker holds."""

    @property
    @abstractmethod
    def step(self) -> int:
        """The columns in a batch."""

    @abstractmethod
    def join(self, monoid: Monoid, scans: list[list[State]]) -> list[Stretch]:
        """Given this worker's scans of its own terms, learns those of the workers that share the row."""

    def total(self, state: State) -> State:
        """What a row has carried, in the form that is stored."""
        return state


def build_scan(nest: Nest, mapping: ScanMapping) -> Builder:
    for rows in mapping.rows():
        _Sweep(nest, mapping, rows).emit()
    return mapping.b


def with_useful_shares(nest: Nest, choices: Mapping[str, Sequence[Any]]) -> Mapping[str, Sequence[Any]]:
    """The scan of the shares' totals must be shorter than this one."""
    return {
        **choices,
        "shares": [n for n in choices["shares"] if n <= (max(1, length(*nest.columns)) if nest.scans else 1)],
    }


def traffic_of_shares(parameters: Parameters) -> float:
    """Beside that of one sweep: all shares but the last are read twice, and stored once."""
    return 1.5 - 0.5 / parameters.shares


def combined(b: Builder, monoid: Monoid, earlier: State, later: State) -> State:
    return tuple(map(b.let, monoid.combine(earlier, later)))


class _Sweep:
    def __init__(self, nest: Nest, mapping: ScanMapping, rows: list[Point]) -> None:
        self.nest, self.mapping, self.b, self.rows = nest, mapping, mapping.b, rows
        (self.fold,), (self.column,) = nest.folds, nest.columns
        self.first, self.span = ops.ZERO, ops.extent(self.column)
        if nest.share is not None:
            self.span = span_of(self.column, nest.shares)
            self.first = rows[0](nest.share) * self.span

    def emit(self) -> None:
        b, fold, step = self.b, self.fold, self.mapping.step
        count = ops.minimum(self.span, ops.maximum(ops.extent(self.column) - self.first, 0))
        whole, rounds = count // step, fold.terms[0].dtype.is_float and fold.monoid.selector is None
        totals = [b.registers(row.each(fold.start or fold.identity), self.mapping.lanes) for row in self.rows]
        self._batches(ops.ZERO, whole, [run for run in _RUNS if rounds and whole.high > run], totals)
        for _ in b.when(count % step > 0):
            self._batch(self._columns(whole * step, is_whole=False), totals)
        if not self.nest.scans:
            ends = [
                row | Point(dict(zip(fold.state, self.mapping.total(t)))) for row, t in zip(self.rows, totals)
            ]
            emit_puts(b, [put for put in self.nest.puts if not put.per_column], ends, self.mapping.leads)

    def _then(self, earlier: State, later: State) -> State:
        return combined(self.b, self.fold.monoid, earlier, later)

    def _step(self, state: State, term: State) -> State:
        return tuple(map(self.b.let, self.fold.monoid.step(state, term)))

    def _batches(
        self, start: Expr, stop: Expr, runs: list[int], carried: list[State], older: Sequence[State] = ()
    ) -> None:
        """For each row, the total of the columns before is that in `older`, then that in `carried`."""
        b = self.b
        if not runs:
            for i in b.loop(start, stop):
                self._batch(self._columns(i * self.mapping.step), carried, older)
            return
        run, *shorter = runs
        for i in b.loop(start // run, ops.ceil_divide(stop, run)):
            before = list(map(self._then, older, carried)) if older else carried
            recent = [b.registers(self.fold.identity, self.mapping.lanes) for _ in self.rows]
            self._batches(i * run, ops.minimum((i + 1) * run, stop), shorter, recent, before)
            b.assign(flatten(carried), flatten(map(self.fold.monoid.combine, carried, recent)))

    def _columns(self, offset: Expr, is_whole: bool = True) -> list[list[Point]]:
        def point(place: Expr) -> Point:
            inside = (place < self.span) & (self.first + place < ops.extent(self.column))
            return Point({self.column: self.first + place}, None if is_whole else {self.column: inside})

        return [[point(offset + place) for place in places] for places in self.mapping.places]

    def _batch(self, columns: list[list[Point]], carried: list[State], older: Sequence[State] = ()) -> None:
        b, fold, then = self.b, self.fold, self._then
        held = [[row | column for column in stretch] for row in self.rows for stretch in columns]
        self.mapping.look_ahead(0, [point for points in held for point in points])
        terms = [[tuple(map(b.let, self._term(point))) for point in points] for points in held]
        stretches = zip(
            held, self.mapping.join(fold.monoid, [list(accumulate(own, self._step)) for own in terms])
        )
        scanned: list[Point] = []
        for number, registers in enumerate(carried):
            total = tuple(map(b.let, registers))
            for _, (points, stretch) in zip(columns, stretches):
                base = total if stretch.before is None else then(total, stretch.before)
                base = then(older[number], base) if older else base
                for point, own in zip(points, stretch.own):
                    scanned.append(point | Point(dict(zip(fold.state, fold.monoid.combine(base, own)))))
                total = then(total, stretch.total)
            b.assign(registers, total)
        emit_puts(b, [put for put in self.nest.puts if put.per_column], scanned)

    def _term(self, point: Point) -> State:
        counts = ops.TRUE if self.nest.scans else point.limits.get(self.column, ops.TRUE)
        return self.fold.monoid.masked(point.each(self.fold.terms), counts)
