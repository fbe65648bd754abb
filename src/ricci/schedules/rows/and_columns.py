"""Rows that are also summed down their columns. A block takes many rows, and keeps the sums in registers."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ricci.ir import ops
from ricci.ir.builder import Builder
from ricci.ir.monoids import Monoid, State
from ricci.ir.tensor import ALIGNMENT, length
from ricci.schedules.access import ceil_ratio, dividing, power_of_two_above
from ricci.schedules.folding import across_threads, emit_puts, flatten, terms_at
from ricci.schedules.layout import Point, Tiling
from ricci.schedules.nest import AFTER_ALL_ROWS, Nest
from ricci.schedules.rows import RowMapping, sweep_rows
from ricci.schedules.schedule import Parameters, Schedule


@dataclass(frozen=True)
class CrossedParameters(Parameters):
    points: int  # of a row that each thread holds; or more, if there are too few threads
    rows: int  # that a block holds at once


class RowsAndColumns(Schedule[CrossedParameters]):
    name = "rows and columns"

    def _columns(self) -> Tiling:
        inner = self.nest.columns[-1]
        sizes = [access.buffer.dtype.size for access in self.nest.accesses if access.is_dense(inner)]
        return Tiling(self.nest.columns, {inner: dividing(inner, min(8, ALIGNMENT // min(sizes, default=4)))})

    def _threads(self, points: int) -> int:
        columns = self._columns()
        tiles = max(1, points // math.prod(columns.tile.values()))
        return min(
            self.device.block_threads, max(32, power_of_two_above(ceil_ratio(columns.count.high, tiles)))
        )

    def default(self) -> CrossedParameters:
        resident = self.device.cores * max(1, 1024 // self._threads(8))
        return CrossedParameters(max(1, min(resident, length(*self.nest.rows) // 4)), 8, 1)

    def choices(self) -> Mapping[str, Sequence[Any]]:
        shares = self.default().shares
        return {
            "shares": [ceil_ratio(shares, 2), 3 * shares // 2, 2 * shares, 4 * shares],
            "points": [4, 8, 16, 32],
            "rows": [1, 2, 4],
        }

    def estimate(self, parameters: CrossedParameters) -> float:
        """Rows' worth of traffic. A share's sums are written and read again, in a wider type."""
        threads = self._threads(parameters.points)
        registers = 24 + 5 * parameters.rows * length(*self.nest.columns) // threads
        if registers > min(self.device.registers, 1.5 * 65536 / threads):
            return math.inf
        return (length(*self.nest.rows) + 3 * parameters.shares) * (
            1 + self.device.cores / parameters.shares / 8
        )

    def build(self, parameters: CrossedParameters) -> Builder:
        return _Block(
            self.nest,
            self._columns(),
            self._threads(parameters.points),
            parameters.rows,
            self.device.subgroup,
        ).build()


class _Block(RowMapping):
    one_batch = True

    def __init__(self, nest: Nest, columns: Tiling, threads: int, held: int, subgroup: int) -> None:
        self.nest, self.held, self.subgroup = nest, held, subgroup
        self.b = b = Builder(ops.const(nest.shares), threads)
        self.leads = b.thread < 1
        tiles = range(0, columns.count.high, threads)
        self.columns = [point for first in tiles for point in columns.points(b.thread + first)]

    def rows(self) -> Iterator[list[Point]]:
        b, space, shares = self.b, Tiling(self.nest.rows), self.nest.shares
        for trip in b.loop(0, ops.ceil_divide(space.count, shares * self.held), unroll=0):
            yield [space.point((trip * shares + b.block) * self.held + i) for i in range(self.held)]
            b.barrier()  # the next rows meet in the same shared memory

    def runs(self, last_sweep: bool) -> Iterator[Iterator[list[Point]]]:
        yield iter([self.columns])

    def merge(self, monoids: Sequence[Monoid], states: Sequence[State]) -> list[State]:
        bits = range(self.b.threads.bit_length() - 1 if states else 0)
        return across_threads(self.b, monoids, states, bits, self.subgroup)

    def build(self) -> Builder:
        b, nest = self.b, self.nest
        down = [fold for fold in nest.folds if fold.level == AFTER_ALL_ROWS - 1]
        last = [put for put in nest.puts if put.level == AFTER_ALL_ROWS]
        along = replace(
            nest,
            folds=tuple(f for f in nest.folds if f not in down),
            puts=tuple(p for p in nest.puts if p not in last),
        )
        sums = [[b.registers(fold.identity) for fold in down] for _ in self.columns]
        for rows in self.rows():
            rows = sweep_rows(along, self, rows)
            added = [
                fold.monoid.accumulate(state, terms_at(fold, column, rows))
                for column, states in zip(self.columns, sums)
                for fold, state in zip(down, states)
            ]
            b.assign(flatten(map(flatten, sums)), flatten(added))
        share, symbols = (
            Point({} if nest.share is None else {nest.share: b.block}),
            flatten(f.state for f in down),
        )
        points = [
            column | share | Point(dict(zip(symbols, flatten(own))))
            for column, own in zip(self.columns, sums)
        ]
        emit_puts(b, last, points)
        return b
