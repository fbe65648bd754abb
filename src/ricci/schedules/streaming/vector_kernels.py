"""The kernels for streams on SIMD cores. A task takes some rows through the keys, a block at a time.

With many rows, the rows run across the lanes. A softmax is then all lane by lane, and keys and values are
only ever broadcast. With few rows, as in decoding, nothing would repay packing: the lanes run along the
keys in the first product and along the width in the second, both read where they lie.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, cycle, product
from typing import TYPE_CHECKING

import numpy as np

from ricci.ir import monoids, ops
from ricci.ir.builder import Builder
from ricci.ir.dtypes import DType
from ricci.ir.expr import Expr, find
from ricci.ir.kernel import Buffer
from ricci.ir.monoids import State
from ricci.ir.prims import Prim
from ricci.schedules.access import Access, ceil_ratio
from ricci.schedules.contraction import Side
from ricci.schedules.folding import across_lanes, emit_puts, flatten, prefetch
from ricci.schedules.layout import Point, digits
from ricci.schedules.schedule import Parameters
from ricci.schedules.streaming.blocks import Reach, Skipping, Span

if TYPE_CHECKING:
    from ricci.schedules.streaming.vectors import VectorStreaming

_ROOM = 256  # points of a depth or a width that is not known until the call, unless more are expected
_CHAINS = 8  # independent sums that hide the latency of a multiply-add
_KEYS_AHEAD = 16  # how far to prefetch
Rescale = Callable[[Expr], Expr]  # brings a sum to a new peak


@dataclass(frozen=True)
class PanelParameters(Parameters):
    across: bool  # whether rows run across the lanes
    micro: tuple[int, int]  # in registers, if they do: keys or columns, and vectors of rows
    panels: int  # of that many vectors, in a task
    keys: int  # in a block


def _room(count: Expr) -> int:
    return int(max(1, min(count.high, max(_ROOM, ops.hint(count)))))


def _flushed(exponent: Expr, peak: Expr) -> Expr:
    """`rescaling`, but with zero for subnormal results, each of which costs some cores 150 cycles."""
    gap = exponent - monoids.EXP_SUM.shift(peak)
    least = math.ceil(math.log(np.finfo(gap.dtype.numpy).tiny))
    return ops.where(gap < least, 0, ops.apply(Prim.EXP, ops.apply(Prim.QUICK_MAX, least, gap)))


class Task(ABC):
    """Its rows' states lie in scratch memory between blocks."""

    terms: list[Buffer]  # for the keys of a block
    weights: list[Buffer]

    def __init__(self, schedule: "VectorStreaming", parameters: PanelParameters) -> None:
        self.form = form = schedule.form
        self.lanes, self.lane, self.shares = schedule.lanes, ops.lane(schedule.lanes), schedule.nest.shares
        self.rows, self.keys, self.skipping = schedule.rows(parameters), parameters.keys, Skipping(form)
        self.columns = ceil_ratio(_room(form.values.space.count), 2 * self.lanes) * 2 * self.lanes
        row_tiles = ops.ceil_divide(form.left.space.count, self.rows)
        column_tiles = ops.ceil_divide(form.values.space.count, self.columns)
        grid = [form.batch.count, row_tiles, column_tiles, ops.const(self.shares)]
        self.b = b = Builder(ops.product(grid))
        batch, turn, column_tile, self.share = digits(b.block, grid)
        self.batch = form.batch_point(batch, self.share)
        # Cores take runs of tasks. Rows from both ends in turn even out the work under a causal mask.
        row_tile = ops.maximum(ops.where(turn % 2 < 1, turn // 2, row_tiles - 1 - turn // 2), 0)
        self.first_row, self.first_column = row_tile * self.rows, column_tile * self.columns
        self.height = ops.minimum(self.rows, form.left.space.count - self.first_row)
        self.width = ops.minimum(self.columns, form.values.space.count - self.first_column)

        self.peaks = self._scratch("peak", form.no_peak, self.rows)
        self.row_sums = self._scratch("sum", form.tile.row_factors, self.rows)
        self.products = self._scratch("product", form.tile.product_factors, self.rows * self.columns)

    def _scratch(self, role: str, like: Sequence[Expr], count: int) -> list[Buffer]:
        return [self.b.shared(role, expr.dtype, ceil_ratio(count, self.lanes) * self.lanes) for expr in like]

    def _tiles(self, count: int) -> list[list[Buffer]]:
        """For scores, terms and weights. Each is made from the one before, in its place."""
        form = self.form

        @cache
        def tile(number: int, dtype: DType) -> Buffer:
            return self.b.shared("tile", dtype, count)

        stages = flatten(form.identities), form.tile.varying, form.tile.product_factors
        return [[tile(number, expr.dtype) for number, expr in enumerate(stage)] for stage in stages]

    def _load(self, buffers: Sequence[Buffer], offset: Expr) -> State:
        return tuple(self.b.let(buffer.load(offset)) for buffer in buffers)

    def _store(self, buffers: Sequence[Buffer], offset: Expr, values: Sequence[Expr]) -> None:
        for buffer, value in zip(buffers, list(map(self.b.let, values)), strict=True):
            self.b.store(buffer, offset, value)

    def _zeros(self, like: Sequence[Expr]) -> State:
        return self.b.registers((ops.const(0, expr.dtype) for expr in like), self.lanes)

    def build(self) -> Builder:
        b, form = self.b, self.form
        for buffer in [*self.peaks, *self.row_sums, *self.products]:
            unit = form.no_peak[0] if buffer in self.peaks else ops.const(0, buffer.dtype)
            for vector in b.loop(0, buffer.count // self.lanes):
                b.store(buffer, vector * self.lanes + self.lane, unit)
        self._prepare()
        reach = self.skipping.reach(self.batch, self.first_row, self.rows)
        first, *_, stop = reach.blocks(self.keys, self.share, self.shares)
        for block in b.loop(first, stop):
            for _ in b.when(reach.may_be_live(block * self.keys, self.keys)):
                self._block(block, reach)
        self._finish()
        return b

    @abstractmethod
    def _prepare(self) -> None: ...

    @abstractmethod
    def _block(self, block: Expr, reach: Reach) -> None: ...

    @abstractmethod
    def _product_offset(self, row: Expr, column: Expr) -> Expr: ...

    def _runs(self, reach: Reach, block: Expr, run: int) -> tuple[Expr, ...]:
        """As `Reach.blocks`, for the runs of keys in one block, and counted from its start."""
        count = self.keys // run
        return tuple(ops.minimum(ops.maximum(n - block * count, 0), count) for n in reach.blocks(run))

    def _squares(self, start: Expr, stop: Expr, side: int) -> Iterator[list[Expr]]:
        """A loop in whole runs of `side` steps, whose loads may become transposes, and then one by one."""
        whole = ops.maximum(stop - start, 0) // side
        for square in self.b.loop(0, whole):
            yield [start + square * side + i for i in range(side)]
        for step in self.b.loop(start + whole * side, stop):
            yield [step]

    def _fold(self, states: Sequence[Sequence[State]], terms: Sequence[Sequence[State]]) -> None:
        """One step of the first products, for each point of a tile."""
        steps = zip(cycle(self.form.folds), chain(*states), chain(*terms))
        self.b.assign(
            flatten(chain(*states)), flatten(fold.monoid.append(s, term) for fold, s, term in steps)
        )

    def _advance(self, offset: Expr, top: State) -> tuple[State, Rescale]:
        """Raises the peak. Gives the new one, and what brings an old sum to it."""
        if not top:
            return (), lambda total: total
        (old,) = self._load(self.peaks, offset)
        peak = self.b.let(ops.maximum(old, *top))
        self._store(self.peaks, offset, [peak])
        scale = self.b.let(_flushed(old, peak))
        return (peak,), lambda total: total * scale

    def _take(self, offsets: Sequence[Expr], peaks: Sequence[State], sums: Sequence[State]) -> None:
        """Turns the terms at these offsets into weights, and adds to the row sums."""
        terms = [self.form.tile.holding(self._load(self.terms, offset)) for offset in offsets]
        addends, weights = zip(*(t.weighted(peak, self.b.let, _flushed) for t, peak in zip(terms, peaks)))
        for offset, values in zip(offsets, weights):
            self._store(self.weights, offset, values)
        self.b.assign(flatten(sums), map(Expr.__add__, flatten(sums), flatten(addends)))

    def _add(self, buffers: Sequence[Buffer], offset: Expr, rescale: Rescale, sums: State) -> None:
        """Each block is summed apart, which keeps long sums accurate."""
        self._store(buffers, offset, [new + rescale(b.load(offset)) for b, new in zip(buffers, sums)])

    def _finish(self) -> None:
        b, form = self.b, self.form
        for row in b.loop(0, self.height):
            at = self.batch | form.left.space.point(self.first_row + row, ops.TRUE)
            known = self._load(self.peaks, row), self._load(self.row_sums, row)
            emit_puts(b, form.row_puts, [at | form.sums(*known)], self.first_column < 1)
            for vector in b.loop(0, ops.ceil_divide(self.width, self.lanes)):
                column = vector * self.lanes + self.lane
                sums = form.sums(*known, self._load(self.products, self._product_offset(row, column)))
                emit_puts(
                    b, form.wide_puts, [at | form.values.space.point(self.first_column + column) | sums]
                )


class Panels(Task):
    """A panel is a few vectors of rows. Its operands, scores and sums all lie with the rows innermost."""

    def __init__(self, schedule: "VectorStreaming", parameters: PanelParameters) -> None:
        super().__init__(schedule, parameters)
        form, (self.micro, vectors) = self.form, parameters.micro
        self.panel = vectors * self.lanes
        self.vectors = [v * self.lanes + self.lane for v in range(vectors)]
        self.depth = _room(form.depth.count)
        self.packed = ops.minimum(form.depth.count, self.depth)
        # An odd number of cache lines, so that a column of a block spreads over the sets of the cache.
        self.key_pitch, self.value_pitch = ((ceil_ratio(n, 16) | 1) * 16 for n in (self.depth, self.columns))
        self.left = self._scratch("left", form.left.operands, self.rows * self.depth)
        self.right = self._scratch("right", form.right.operands, self.keys * self.key_pitch)
        self.values = self._scratch("values", form.values.operands, self.keys * self.value_pitch)
        self.scores, self.terms, self.weights = self._tiles(self.keys * self.panel)
        # A bias or a mask runs along the keys, and reaches the lanes by transposing squares.
        self.crosswise = [
            Access(load.attr, load.args[0], False)
            for load in find(form.tile.exprs, Prim.LOAD)
            if not any(load.free.isdisjoint(side.axes) for side in (form.left, form.right))
        ]
        self.square = self.lanes if self.crosswise else 1

    def _product_offset(self, row: Expr, column: Expr) -> Expr:
        return (row // self.panel * self.columns + column) * self.panel + row % self.panel

    def _pack(self, side: Side, buffers: list[Buffer], offset: Expr, point: Point) -> None:
        emit_puts(self.b, side.checks, [point])
        for buffer, operand in zip(buffers, side.operands):
            self.b.store(buffer, offset, point(operand))

    def _row(self, panel: Expr, vector: Expr) -> Point:
        return self.batch | self.form.left.space.point(self.first_row + panel * self.panel + vector)

    def _prepare(self) -> None:
        b, form = self.b, self.form
        for panel in b.loop(0, ops.ceil_divide(self.height, self.panel)):
            for v in b.loop(0, len(self.vectors)):
                vector = v * self.lanes + self.lane
                for ks in self._squares(ops.ZERO, self.packed, self.lanes):
                    for k in ks:
                        point = self._row(panel, vector) | form.depth.point(k, ops.TRUE)
                        self._pack(
                            form.left, self.left, (panel * self.depth + k) * self.panel + vector, point
                        )

    def _block(self, block: Expr, reach: Reach) -> None:
        b, form, start, run = self.b, self.form, block * self.keys, max(self.micro, self.square)
        first, *_, stop = self._runs(reach, block, run)
        for key in b.loop(first * run, stop * run):
            at = self.batch | form.right.space.point(start + key)
            for side, buffers, pitch, space, origin, count in (
                (form.right, self.right, self.key_pitch, form.depth, ops.ZERO, self.packed),
                (
                    form.values,
                    self.values,
                    self.value_pitch,
                    form.values.space,
                    self.first_column,
                    self.width,
                ),
            ):
                for v in b.loop(0, ops.ceil_divide(count, self.lanes)):
                    place = v * self.lanes + self.lane
                    point = at | space.point(origin + place)
                    self._pack(side, buffers, key * pitch + place, point)
                    if load := side.main_load:
                        prefetch(b, [load], [point], {form.right.axes[-1]: _KEYS_AHEAD})
        for panel in b.loop(0, ops.ceil_divide(self.height, self.panel)):
            own = self.skipping.reach(self.batch, self.first_row + panel * self.panel, self.panel)
            runs = self._runs(own, block, run)
            keys = runs[0] * run, ops.minimum(runs[-1] * run, form.right.space.count - start)
            for _ in b.when((runs[0] < runs[-1]) & own.may_be_live(start, self.keys)):
                for strip in b.loop(runs[0] * (run // self.micro), runs[-1] * (run // self.micro)):
                    self._look_ahead(panel, start, strip)
                    self._score(panel, start, strip * self.micro)
                tops = self._evaluate(panel, start, runs, run)
                self._accumulate(panel, keys, self._weigh(panel, keys, tops))

    def _look_ahead(self, panel: Expr, start: Expr, strip: Expr) -> None:
        """Each strip of keys asks for a few rows of the bias or mask, which are needed after the last."""
        form, each = self.form, ceil_ratio(self.panel, self.keys // self.micro)
        rows = [
            form.left.space.point(self.first_row + panel * self.panel + strip * each + i) for i in range(each)
        ]
        keys = [form.right.space.point(start + key) for key in range(0, self.keys, 16)]
        prefetch(self.b, self.crosswise, [self.batch | row | key for row, key in product(rows, keys)], {})

    def _score(self, panel: Expr, start: Expr, first: Expr) -> None:
        """The first micro-kernel."""
        b, form = self.b, self.form
        tile = list(product([first + i for i in range(self.micro)], self.vectors))
        states = [[b.registers(unit, self.lanes) for unit in form.identities] for _ in tile]
        for k in b.loop(0, self.packed):
            at, terms = self.batch | form.depth.point(k, ops.TRUE), []
            for key, vector in tile:
                left = [buffer.load((panel * self.depth + k) * self.panel + vector) for buffer in self.left]
                terms.append(
                    form.terms(at, left, [buffer.load(key * self.key_pitch + k) for buffer in self.right])
                )
            self._fold(states, terms)
        for k in b.loop(self.depth, form.depth.count):  # what is deeper than was planned for stays unpacked
            at = form.depth.point(k, ops.TRUE)
            points = [
                self._row(panel, vector) | form.right.space.point(start + key) | at for key, vector in tile
            ]
            emit_puts(b, form.left.checks + form.right.checks, points)
            self._fold(states, [[point.each(fold.terms) for fold in form.folds] for point in points])
        for (key, vector), state in zip(tile, states):
            self._store(self.scores, key * self.panel + vector, flatten(state))

    def _evaluate(self, panel: Expr, start: Expr, runs: tuple[Expr, ...], run: int) -> list[State]:
        """Turns scores into terms. Gives the largest exponents."""
        b, form, (first, full_first, full_stop, stop) = self.b, self.form, runs
        tops = [b.registers(form.no_peak, self.lanes) for _ in self.vectors]
        each = run // self.square
        for square in b.loop(first * each, stop * each):
            is_full = (full_first * each <= square) & (square < full_stop * each)
            for condition, terms, is_edge in self.skipping.versions(is_full, run):
                for _ in b.when(condition):
                    for (vector, top), i in product(zip(self.vectors, tops), range(self.square)):
                        offset = (square * self.square + i) * self.panel + vector
                        key = form.right.space.point(
                            start + square * self.square + i, None if is_edge else ops.TRUE
                        )
                        at = self._row(panel, vector) | key | form.scores(self._load(self.scores, offset))
                        values = tuple(map(b.let, terms.at(at).masked(key.valid).in_places_of(form.tile)))
                        self._store(self.terms, offset, values)
                        b.assign(top, [ops.maximum(old, values[0]) for old in top])
        return tops

    def _weigh(self, panel: Expr, keys: Span, tops: list[State]) -> list[Rescale]:
        b, rows = self.b, [panel * self.panel + vector for vector in self.vectors]
        peaks, rescalings = zip(*map(self._advance, rows, tops))
        sums = [self._zeros(self.form.tile.row_factors) for _ in rows]
        for key in b.loop(*keys):  # all vectors at once, since an exponential is one long chain
            self._take([key * self.panel + vector for vector in self.vectors], peaks, sums)
        for row, rescale, totals in zip(rows, rescalings, sums):
            self._add(self.row_sums, row, rescale, totals)
        return list(rescalings)

    def _accumulate(self, panel: Expr, keys: Span, rescalings: list[Rescale]) -> None:
        """The second micro-kernel."""
        b = self.b
        for weights, values, products in zip(self.weights, self.values, self.products):
            for strip in b.loop(0, ops.ceil_divide(self.width, self.micro)):
                tile = list(product([strip * self.micro + i for i in range(self.micro)], self.vectors))
                sums = b.registers([ops.const(0, products.dtype)] * len(tile), self.lanes)
                for key in b.loop(*keys):
                    terms = [
                        weights.load(key * self.panel + v) * values.load(key * self.value_pitch + c)
                        for c, v in tile
                    ]
                    b.assign(sums, map(Expr.__add__, sums, terms))
                for (column, vector), total, rescale in zip(tile, sums, cycle(rescalings)):
                    self._add(
                        [products], (panel * self.columns + column) * self.panel + vector, rescale, (total,)
                    )


class FewRows(Task):
    def __init__(self, schedule: "VectorStreaming", parameters: PanelParameters) -> None:
        super().__init__(schedule, parameters)
        form = self.form
        self.held = min(self.keys // self.lanes, 2 if self.rows < 3 else 1)  # vectors of keys
        vectors = ceil_ratio(min(self.columns, form.values.length), self.lanes)
        self.strip = math.gcd(
            vectors, self.columns // self.lanes, 1 << (_CHAINS // self.rows).bit_length() - 1
        )
        _, self.terms, self.weights = self._tiles(self.rows * self.keys)
        last = form.left.space.count - 1  # it stands in for padding, and so loads need no masks
        self.points = [
            self.batch | form.left.space.point(ops.minimum(self.first_row + row, last), ops.TRUE)
            for row in range(self.rows)
        ]

    def _product_offset(self, row: Expr, column: Expr) -> Expr:
        return row * self.columns + column

    def _prepare(self) -> None:
        if checks := self.form.left.checks:
            for k in self.b.loop(0, self.form.depth.count):
                emit_puts(self.b, checks, [row | self.form.depth.point(k, ops.TRUE) for row in self.points])

    def _block(self, block: Expr, reach: Reach) -> None:
        b, form, start, run = self.b, self.form, block * self.keys, self.held * self.lanes
        first, full_first, full_stop, stop = self._runs(reach, block, run)
        tops = [b.registers(form.no_peak, self.lanes) for _ in self.points]
        for number in b.loop(first, stop):
            self._evaluate(start, number * run, (full_first <= number) & (number < full_stop), tops)
        rescalings = []
        for row, top in enumerate(tops):
            peak, rescale = self._advance(
                ops.const(row), top and across_lanes(b, monoids.MAX, top, self.lanes)
            )
            sums = self._zeros(form.tile.row_factors)
            for vector in b.loop(first * self.held, stop * self.held):
                self._take([row * self.keys + vector * self.lanes + self.lane], [peak], [sums])
            totals = flatten(across_lanes(b, monoids.SUM, (total,), self.lanes) for total in sums)
            self._add(self.row_sums, ops.const(row), rescale, tuple(totals))
            rescalings.append(rescale)
        self._accumulate(
            start, (first * run, ops.minimum(stop * run, form.right.space.count - start)), rescalings
        )

    def _evaluate(self, start: Expr, first: Expr, is_full: Expr, tops: list[State]) -> None:
        """The first products for a run of keys, and their terms."""
        b, form = self.b, self.form
        places = [first + v * self.lanes + self.lane for v in range(self.held)]
        for condition, terms, is_edge in self.skipping.versions(is_full, self.held * self.lanes):
            keys = [form.right.space.point(start + place, None if is_edge else ops.TRUE) for place in places]
            for _ in b.when(condition):
                tile = [row | key for row, key in product(self.points, keys)]
                states = [[b.registers(unit, self.lanes) for unit in form.identities] for _ in tile]
                for ks in self._squares(ops.ZERO, form.depth.count, self.lanes):
                    for v, k in product(range(self.held), ks):
                        points = [point | form.depth.point(k, ops.TRUE) for point in tile[v :: self.held]]
                        emit_puts(b, form.right.checks, points[:1])
                        self._fold(
                            states[v :: self.held], [[p.each(f.terms) for f in form.folds] for p in points]
                        )
                for (row, place), point, state in zip(product(range(self.rows), places), tile, states):
                    found = terms.at(point | form.results(state)).masked(point.valid)
                    values = tuple(map(b.let, found.in_places_of(form.tile)))
                    self._store(self.terms, row * self.keys + place, values)
                    b.assign(tops[row], [ops.maximum(old, values[0]) for old in tops[row]])

    def _accumulate(self, start: Expr, keys: Span, rescalings: list[Rescale]) -> None:
        b, form = self.b, self.form
        for strip in b.loop(0, ops.ceil_divide(self.width, self.strip * self.lanes)):
            places = [(strip * self.strip + v) * self.lanes + self.lane for v in range(self.strip)]
            columns = [form.values.space.point(self.first_column + place) for place in places]
            sums = [self._zeros(form.tile.product_factors) for _ in product(rescalings, places)]
            for key in b.loop(*keys):
                points = [self.batch | form.right.space.point(start + key, ops.TRUE) | c for c in columns]
                emit_puts(b, form.values.checks, points)
                terms = [
                    weights.load(row * self.keys + key) * point(operand)
                    for row, point in product(range(self.rows), points)
                    for weights, operand in zip(self.weights, form.values.operands)
                ]
                b.assign(flatten(sums), map(Expr.__add__, flatten(sums), terms))
            for ((row, rescale), place), totals in zip(product(enumerate(rescalings), places), sums):
                self._add(self.products, row * self.columns + place, rescale, totals)
