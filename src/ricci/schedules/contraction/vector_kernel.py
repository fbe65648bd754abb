"""The kernel for SIMD cores: packed operands round a register-tiled micro-kernel.

A block of the right operands is packed once and stays in L2. Strips of the left ones are packed as they
are needed and stay in L1. A task shares nothing with the others, so threads never wait for each other.
A product of few rows may read its right operands where they lie instead.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, product
from typing import TYPE_CHECKING

import numpy as np

from ricci.ir import ops
from ricci.ir.builder import Builder
from ricci.ir.dtypes import BOOL
from ricci.ir.expr import Expr, find, node
from ricci.ir.monoids import Monoid, Select, State
from ricci.ir.prims import Prim
from ricci.schedules.access import ceil_ratio, dividing
from ricci.schedules.contraction import Contraction, Side
from ricci.schedules.contraction.winning_runs import WinningRuns
from ricci.schedules.folding import across_lanes, emit_puts, flatten, prefetch, terms_at
from ricci.schedules.layout import Point, Tiling, digits, portion
from ricci.schedules.schedule import Parameters

if TYPE_CHECKING:
    from ricci.schedules.contraction.vectors import VectorContraction

_FUSED_STEPS = 4  # in one trip of a loop that is limited by how many instructions it can issue

RightReader = Callable[[Expr, Expr], Sequence[Expr]]  # a panel's operands, by vector and step of K


@dataclass(frozen=True)
class PackingParameters(Parameters):
    micro: tuple[int, int]  # rows and vectors in registers: a strip's height and a panel's width
    m_parts: int  # tasks along M
    n_parts: int  # blocks along N
    depth: int  # of a block along K
    prefetch: bool
    rescan: int  # argmax keeps only the winning run of so many terms, and searches it after each block
    fused: bool  # makes `a + b` as the multiply-add `a + b * 1`, on units that a maximum leaves idle
    packs_right: bool = True  # else it is read in place; records that lack this were timed with packing


class PackedKernel:
    def __init__(self, schedule: "VectorContraction", parameters: PackingParameters) -> None:
        nest, form, lanes = schedule.nest, schedule.form, schedule.lanes
        self.nest, self.form, self.lanes, self.lane = nest, form, lanes, ops.lane(lanes)
        (self.rows, self.vectors), self.depth = parameters.micro, parameters.depth
        self.strips, self.panels = schedule.tile_counts(parameters)
        self.prefetches, self.packs_right = parameters.prefetch, parameters.packs_right
        self.hazards = {part: ~(value < np.inf) for part, value in form.nan_hazards.items()}
        # N is counted in vectors. None crosses the end of the innermost axis, so each is contiguous.
        self.columns = Tiling(form.right.axes, {form.right.axes[-1]: lanes})
        self.all_strips = ops.ceil_divide(form.left.space.count, self.rows)
        self.all_panels = ops.ceil_divide(self.columns.count, self.vectors)
        self.n_blocks = ops.ceil_divide(self.all_panels, self.panels)
        self.k_blocks = ops.maximum(ops.ceil_divide(form.depth.count, self.depth), 1)
        m_blocks = ops.ceil_divide(self.all_strips, self.strips)
        grid = [
            ops.const(nest.shares),
            form.batch.count,
            m_blocks,
            ops.ONE if form.right_folds else self.n_blocks,
        ]
        self.b = b = Builder(ops.product(grid))
        self.share, batch, self.m_block, self.n_block = digits(b.block, grid)
        if nest.share is None:
            self.share = ops.ZERO
        self.batch = form.batch_point(batch, self.share)

        width = self.vectors * lanes
        self.strip_pitch = ceil_ratio(self.depth, lanes) * lanes
        self.left_is_dense = schedule.left_is_dense
        self.packs_by_lines = not self.left_is_dense and _has_broken_lines(form, lanes)
        self.panel_pitch = (self.depth + 1) * width  # one more, so that panels start in different cache sets
        strip_size = self.rows * self.strip_pitch + lanes * (self.left_is_dense or self.packs_by_lines)
        self.left = [b.shared("left", o.dtype, strip_size) for o in form.left.operands]
        packed = form.right.operands if self.packs_right else []
        self.right = [b.shared("right", o.dtype, self.panels * self.panel_pitch) for o in packed]
        self.kept_strips = 1 if self.k_blocks is ops.ONE else self.strips
        points = self.kept_strips * self.rows * self.panels * width
        self.states = [[b.shared("state", part.dtype, points) for part in unit] for unit in form.identities]
        points = self.strips * self.rows * lanes
        self.row_states = [
            b.shared("row", part.dtype, points) for fold in form.right_folds for part in fold.terms
        ]
        # In a register, or the simplifier would drop the factor.
        self.ones = b.registers(
            [ops.const(1, o.dtype) for o in form.right.operands if parameters.fused], lanes
        )
        self.runs = None
        if form.selects and 1 < parameters.rescan <= self.depth:
            self.runs = WinningRuns(
                b, form.identities[0], self.rows * self.vectors, lanes, parameters.rescan, self.depth
            )

    def build(self) -> Builder:
        b, form = self.b, self.form
        if not form.right_folds:
            self._block(self.n_block, self.share, self.nest.shares)
            return b
        (fold,) = form.right_folds
        first = self.m_block * self.strips * self.rows
        for row in b.loop(0, self.strips * self.rows):
            for buffer, unit in zip(self.row_states, fold.identity):
                b.store(buffer, row * self.lanes + self.lane, unit)
        for n_block in b.loop(*portion(self.n_blocks, self.share, self.nest.shares)):
            self._block(n_block, ops.ZERO, 1)
        for row in b.loop(0, ops.minimum(self.strips * self.rows, form.left.space.count - first)):
            state = tuple(buffer.load(row * self.lanes + self.lane) for buffer in self.row_states)
            results = form.final_results([across_lanes(b, fold.monoid, state, self.lanes)])
            emit_puts(b, form.final, [self.batch | form.left.space.point(first + row, ops.TRUE) | results])
        return b

    def _block(self, n_block: Expr, share: Expr, shares: int) -> None:
        b, form = self.b, self.form
        panels = n_block * self.panels, ops.minimum((n_block + 1) * self.panels, self.all_panels)
        strips = self.m_block * self.strips, ops.minimum((self.m_block + 1) * self.strips, self.all_strips)
        first, stop = portion(self.k_blocks, share, shares)
        stop = ops.maximum(stop, first + 1)  # a share with no terms still stores the identity
        for k_block in b.loop(first, stop):
            start = k_block * self.depth
            whole = form.depth.count % self.depth is ops.ZERO and shares == 1 and form.depth.count.low > 0
            depth = ops.const(self.depth) if whole else ops.minimum(self.depth, form.depth.count - start)
            right_hazard = self._pack_right(panels, start, depth) if self.packs_right else ops.FALSE
            for strip in b.loop(*strips):
                hazard = b.let(self._pack_left(strip, start, depth) | right_hazard)
                versions = [(~hazard, True), (hazard, False)] if self.hazards else [(ops.TRUE, False)]
                for condition, nan_free in versions:
                    monoids = [fold.monoid.without_nan() if nan_free else fold.monoid for fold in form.folds]
                    is_usual = nan_free or not self.hazards
                    for _ in b.when(condition):
                        for panel, read in self._panels(*panels, start):
                            states = self._multiply(monoids, read, start, depth, is_usual)
                            self._keep(states, strip - strips[0], panel, k_block <= first)
                for _ in b.when(k_block >= stop - 1):
                    self._finish(strip, strip - strips[0], panels)

    def _panels(self, first: Expr, stop: Expr, start: Expr) -> Iterator[tuple[Expr, RightReader]]:
        """Loops over a block. Gives each panel's place in it, and the way to read that panel."""
        if self.packs_right:
            for panel in self.b.loop(0, stop - first):
                yield panel, partial(self._read_packed, panel)
            return
        # A mask in the micro-kernel would cost more than packing does, so only the last panel has one.
        whole = self.form.right.space.count // (self.vectors * self.lanes)
        for panel in self.b.loop(first, ops.minimum(stop, whole)):
            yield panel - first, partial(self._read_in_place, panel, start, False)
        if whole is not self.all_panels:
            for _ in self.b.when(whole < stop):
                yield whole - first, partial(self._read_in_place, whole, start, True)

    def _read_packed(self, panel: Expr, vector: Expr, k: Expr) -> Sequence[Expr]:
        offset = panel * self.panel_pitch + (k * self.vectors + vector) * self.lanes + self.lane
        return [buffer.load(offset) for buffer in self.right]

    def _read_in_place(self, panel: Expr, start: Expr, masks: bool, vector: Expr, k: Expr) -> Sequence[Expr]:
        column = self._column(panel * self.vectors + vector)
        point = self.batch | self.form.depth.point(start + k, ops.TRUE)
        return (point | (column if masks else Point(column.values))).each(self.form.right.operands)

    def _column(self, vector: Expr) -> Point:
        inner, exists = self.columns.axes[-1], vector < self.columns.count
        if self.columns.count % self.vectors is ops.ZERO:
            exists = ops.TRUE
        values = self.columns.corner(vector)
        values[inner] += self.lane
        limits = dict.fromkeys(values, exists)
        if ops.extent(inner) % self.lanes is not ops.ZERO:
            limits[inner] &= values[inner] < ops.extent(inner)
        return Point(values, limits)

    def _pack(self, left: bool, point: Point, offset: Expr, hazard: State) -> None:
        side, buffers = (self.form.left, self.left) if left else (self.form.right, self.right)
        emit_puts(self.b, side.checks, [point])
        for buffer, operand in zip(buffers, side.operands):
            self.b.store(buffer, offset, point(operand))
        if self.hazards:
            seen = ops.any_of(point(self.hazards[part]) for part in side.parts if part in self.hazards)
            self.b.assign(hazard, [hazard[0] | seen])

    def _hazard_register(self) -> State:
        return self.b.registers([ops.FALSE] if self.hazards else [], self.lanes)

    def _any(self, hazard: State) -> Expr:
        return self.b.let(node(Prim.ANY, BOOL, hazard, None, 1)) if hazard else ops.FALSE

    def _pack_right(self, panels: tuple[Expr, Expr], start: Expr, depth: Expr) -> Expr:
        b, form, hazard = self.b, self.form, self._hazard_register()

        def pack(panel: Expr, ks: list[Expr]) -> list[Point]:
            points = []
            for v, k in product(range(self.vectors), ks):
                column = self._column(panel * self.vectors + v)
                points.append(self.batch | form.depth.point(start + k, ops.TRUE) | column)
                offset = (panel - panels[0]) * self.panel_pitch + (k * self.vectors + v) * self.lanes
                self._pack(False, points[-1], offset + self.lane, hazard)
            return points

        load, inner = form.right.main_load, form.depth.axes[-1]
        if load is None or not load.is_dense(inner) or load.is_dense(form.right.axes[-1]):
            for k in b.loop(0, depth):
                for panel in b.loop(*panels):
                    self._look_ahead(form.right, pack(panel, [k]), {inner: 4})
            return self._any(hazard)
        for panel in b.loop(*panels):  # squares of lanes by lanes, which become transposes in registers
            for square in b.loop(0, depth // self.lanes):
                pack(panel, [square * self.lanes + k for k in range(self.lanes)])
            for k in self._last_steps(depth):
                pack(panel, [k])
        return self._any(hazard)

    def _last_steps(self, depth: Expr) -> Iterator[Expr]:
        """The steps along K that do not fill a vector."""
        if self.depth % self.lanes or self.form.depth.count % self.lanes is not ops.ZERO:
            yield from self.b.loop(ops.maximum(depth, 0) // self.lanes * self.lanes, depth)

    def _look_ahead(self, side: Side, points: list[Point], shift: dict[Expr, int]) -> None:
        if self.prefetches and (load := side.main_load):
            prefetch(self.b, [load], points, shift)

    def _left_offset(self, row: Expr, k: Expr) -> Expr:
        return k * self.rows + row if self.left_is_dense else row * self.strip_pitch + k

    def _pack_left(self, strip: Expr, start: Expr, depth: Expr) -> Expr:
        hazard = self._hazard_register()
        if self.left_is_dense:
            self._pack_left_across(strip, start, depth, hazard)
        elif self.packs_by_lines:
            self._pack_left_by_lines(strip, start, depth, hazard)
        else:
            self._pack_left_along(strip, start, depth, hazard)
        return self._any(hazard)

    def _pack_left_across(self, strip: Expr, start: Expr, depth: Expr, hazard: State) -> None:
        """Lanes past the strip's last row are overwritten by the next step."""
        form = self.form
        for k in self.b.loop(0, depth):
            for first in range(0, self.rows, self.lanes):
                point = self.batch | form.left.space.point(strip * self.rows + first + self.lane)
                point |= form.depth.point(start + k, ops.TRUE)
                self._pack(True, point, self._left_offset(first + self.lane, k), hazard)
            self._look_ahead(form.left, [point], {form.left.axes[-1]: self.rows + self.lanes})

    def _pack_left_by_lines(self, strip: Expr, start: Expr, depth: Expr, hazard: State) -> None:
        """A line is the innermost axis of K. Lanes past its end are overwritten by the next line or row."""
        b, form, (*outer, inner) = self.b, self.form, self.form.depth.axes
        lines, width = Tiling(tuple(outer)), ops.maximum(ops.extent(inner), 1)
        for row in b.loop(0, self.rows):
            at = self.batch | form.left.space.point(strip * self.rows + row)
            for line in b.loop(start // width, ops.ceil_divide(start + depth, width)):
                begin = line * width - start
                first, stop = ops.maximum(-begin, 0), ops.minimum(depth - begin, width)
                for v in b.loop(0, ops.ceil_divide(stop - first, self.lanes)):
                    k = first + v * self.lanes + self.lane
                    point = at | lines.point(line, ops.TRUE) | Point({inner: k}, {inner: k < stop})
                    self._pack(True, point, self._left_offset(row, begin + k), hazard)

    def _pack_left_along(self, strip: Expr, start: Expr, depth: Expr, hazard: State) -> None:
        b, form = self.b, self.form
        # Within a run only the innermost axis of K moves, so the rest of the index map is computed once.
        run = max(self.lanes, math.gcd(self.depth, dividing(form.depth.axes[-1], self.depth)))

        def pack(row: Expr, k: Expr) -> Point:
            point = self.batch | form.left.space.point(strip * self.rows + row)
            point |= form.depth.point(start + k, ops.TRUE)
            self._pack(True, point, self._left_offset(row, k), hazard)
            return point

        for row in b.loop(0, self.rows):
            for part in b.loop(0, depth // run):
                for v in b.loop(0, run // self.lanes):
                    point = pack(row, part * run + v * self.lanes + self.lane)
                    self._look_ahead(form.left, [point], {form.left.axes[-1]: self.rows})
            for k in self._last_steps(depth):
                pack(row, k)

    def _multiply(
        self, monoids: list[Monoid], read: RightReader, start: Expr, depth: Expr, is_usual: bool
    ) -> list[list[State]]:
        """The micro-kernel. For each vector of the tile, row by row: the state of each fold.

        The version that is not the usual one is kept short, since it is compiled but seldom run.
        """
        b, form = self.b, self.form

        def terms(vector: Expr, k: Expr) -> list[State]:
            left = [buffer.load(self._left_offset(vector // self.vectors, k)) for buffer in self.left]
            at, right = self.batch | form.depth.point(start + k, ops.TRUE), read(vector % self.vectors, k)
            return form.terms(at, left, [value * one for value, one in zip(right, self.ones)] or right)

        if is_usual and self.runs and isinstance(monoid := monoids[0], Select):
            return [[state] for state in self.runs.select(monoid, lambda v, k: terms(v, k)[0], depth)]
        tile = list(map(ops.const, range(self.rows * self.vectors)))
        states = [[b.registers(unit, self.lanes) for unit in form.identities] for _ in tile]

        def step(k: Expr) -> None:
            pairs = (pair for v, state in zip(tile, states) for pair in zip(monoids, state, terms(v, k)))
            b.assign(flatten(chain(*states)), flatten(m.append(held, term) for m, held, term in pairs))

        # Unrolled here, since where the depth varies gcc would peel the loop and then spill the tile.
        together = _FUSED_STEPS if is_usual and self.ones else 1
        runs = ops.maximum(depth, 0) // together if together > 1 else ops.ZERO
        for run in b.loop(0, runs):
            for i in range(together):
                step(run * together + i)
        for k in b.loop(runs * together, depth):
            step(k)
        return states

    def _state_offset(self, strip: Expr, row: Expr | int, panel: Expr, vector: int) -> Expr:
        strip = strip if self.kept_strips > 1 else ops.ZERO
        return (
            ((strip * self.panels + panel) * self.rows + row) * self.vectors + vector
        ) * self.lanes + self.lane

    def _kept(self, offset: Expr) -> list[State]:
        return [tuple(buffer.load(offset) for buffer in buffers) for buffers in self.states]

    def _keep(self, states: list[list[State]], strip: Expr, panel: Expr, is_first: Expr) -> None:
        """Each block of K is summed apart, which also keeps long sums accurate."""
        b, tile = self.b, list(product(range(self.rows), range(self.vectors)))
        for condition, merges in ((is_first, False), (~is_first, True)):
            for _ in b.when(condition):
                for (row, vector), state in zip(tile, states):
                    offset = self._state_offset(strip, row, panel, vector)
                    if merges:
                        state = [
                            f.monoid.append(old, new)
                            for f, old, new in zip(self.form.folds, self._kept(offset), state)
                        ]
                    for buffer, value in zip(chain(*self.states), [b.let(part) for part in flatten(state)]):
                        b.store(buffer, offset, value)

    def _finish(self, strip: Expr, local_strip: Expr, panels: tuple[Expr, Expr]) -> None:
        """The epilogue, for a strip whose results are still in L1."""
        b, form = self.b, self.form
        for row in b.loop(0, ops.minimum(self.rows, form.left.space.count - strip * self.rows)):
            at = self.batch | form.left.space.point(strip * self.rows + row, ops.TRUE)
            slot = (local_strip * self.rows + row) * self.lanes + self.lane
            state = b.registers((buffer.load(slot) for buffer in self.row_states), self.lanes)
            for panel in b.loop(*panels):
                columns = []
                for v in range(self.vectors):
                    kept = self._kept(self._state_offset(local_strip, row, panel - panels[0], v))
                    results = form.results([tuple(map(b.let, parts)) for parts in kept])
                    columns.append(self._column(panel * self.vectors + v) | results)
                emit_puts(b, form.epilogue, [at | column for column in columns])
                for fold in form.right_folds:
                    b.assign(state, fold.monoid.accumulate(state, terms_at(fold, at, columns)))
            for buffer, part in zip(self.row_states, state):
                b.store(buffer, slot, part)


def _has_broken_lines(form: Contraction, lanes: int) -> bool:
    """Whether vectors along K would straddle a gap in the left operand, as with an image's odd channels."""
    load, (*outer, inner) = form.left.main_load, form.depth.axes
    if not (outer and load and load.is_dense(inner)) or dividing(inner, lanes) == lanes:
        return False
    k = ops.axis("k", form.depth.count)
    point = form.depth.point(k, ops.TRUE)
    return any(k in part.free for part in find(point.each(form.left.parts), Prim.MOD))
