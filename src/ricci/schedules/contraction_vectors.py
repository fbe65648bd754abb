"""Contractions on SIMD cores: packed operands round a register-tiled micro-kernel.

A block of the right operands is packed once and stays in L2. Strips of the left ones are packed as they
are needed and stay in L1. A task shares nothing with the others, so threads never wait for each other.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, product
from typing import Any

import numpy as np

from ricci.ir import ops
from ricci.ir.builder import Builder
from ricci.ir.dtypes import BOOL
from ricci.ir.expr import Expr, node, walk
from ricci.ir.monoids import Monoid, State
from ricci.ir.prims import Prim
from ricci.schedules.capabilities import Capabilities
from ricci.schedules.contraction import Contraction, Side
from ricci.schedules.folding import across_lanes, emit_puts, flatten, prefetch, terms_at
from ricci.schedules.layout import Point, Tiling, digits, portion
from ricci.schedules.nest import Nest
from ricci.schedules.rows_vectors import TASK_POINTS, lanes_for
from ricci.schedules.schedule import Parameters, Schedule

_MOST_TASK_ROWS = 2048  # bounds a task's partial results


@dataclass(frozen=True)
class PackingParameters(Parameters):
    micro: tuple[int, int]  # rows and vectors in registers: a strip's height and a panel's width
    strips: int  # in a task
    panels: int  # in a packed block
    depth: int  # of a packed block along K
    prefetch: bool = True


def _ceil(a: int, b: int) -> int:
    return -(-a // b)


class VectorContraction(Schedule[PackingParameters]):
    name = "contraction"

    def __init__(self, nest: Nest, device: Capabilities) -> None:
        super().__init__(nest, device)
        self.form, self.lanes = Contraction(nest), lanes_for(nest, device)

    def _micro(self) -> tuple[int, int]:
        """The tile that fits the registers and wastes the least on loads and on padding."""
        form = self.form
        states, left, right = len(flatten(form.identities)), len(form.left.parts), len(form.right.parts)
        parts = {*form.left.parts, *form.right.parts}
        inner = list(walk((fold.terms[0] for fold in form.folds), parts))
        spare = (
            1 + sum(e.op in (Prim.ABS, Prim.NEG, Prim.CONST) for e in inner) + 2 * (states - len(form.folds))
        )

        def cost(shape: tuple[int, int]) -> float:
            rows, vectors = shape
            padded = _ceil(form.left.length, rows) * _ceil(form.right.length, vectors * self.lanes)
            return padded * (max(8, rows * vectors * states) + 0.3 * (rows * left + vectors * right))

        shapes = product(range(1, 9), range(1, 5))
        budget = self.device.registers - min(spare, 5) - left
        return min(
            (s for s in shapes if s[0] * s[1] * states + s[1] * right <= budget), key=cost, default=(1, 1)
        )

    def default(self) -> PackingParameters:
        form, device = self.form, self.device
        micro = rows, vectors = self._micro()
        length, batch = max(1, ops.hint(form.depth.count)), max(1, ops.hint(form.batch.count))
        strips, panels = _ceil(form.left.length, rows), _ceil(form.right.length, vectors * self.lanes)
        # With few rows, packing is the main cost, and it is fastest along long rows of the right operand.
        load = form.right.main_load
        shallow = form.left.length <= 32 and load is not None and load.is_dense(form.right.axes[-1])
        deepest = 32 if shallow else device.l1_bytes // 128
        depth = _ceil(_ceil(length, _ceil(length, deepest)), self.lanes) * self.lanes
        depth = min(depth if form.depth.count.is_const else deepest, max(1, form.depth.count.high))
        panel_bytes = (
            depth
            * vectors
            * self.lanes
            * sum(o.dtype.size for o in form.right.operands or form.left.operands)
        )
        strip_bytes = rows * vectors * self.lanes * form.state_bytes
        widest = max(1, min(device.l2_bytes // 2 // max(1, panel_bytes), device.l1_bytes // 2 // strip_bytes))
        work = batch * form.left.length * form.right.length * length
        cores = max(1, min(device.cores, work // (8 * TASK_POINTS)))

        def cost(cut: tuple[int, ...]) -> float:
            height, width = _ceil(strips, cut[0]) * rows, _ceil(panels, cut[1]) * vectors * self.lanes
            across = 1 if form.right_folds else cut[1]
            # Packing an element takes about as long as a dozen multiply-adds.
            return (
                _ceil(batch * cut[0] * across, cores)
                * (height * width + 12 * (height + width))
                * cut[1]
                / across
            )

        least = _ceil(strips * rows, _MOST_TASK_ROWS), _ceil(panels, widest)
        cut = min(product(*(range(n, n + min(cores, 64)) for n in least)), key=cost)
        tasks = batch * min(cut[0], strips) * (1 if form.right_folds else min(cut[1], panels))
        steps = cut[1] if form.right_folds else length // (4 * depth)
        shares = max(1, min(cores // tasks, steps))
        return PackingParameters(shares, micro, _ceil(strips, cut[0]), _ceil(panels, cut[1]), depth)

    def choices(self) -> Mapping[str, Sequence[Any]]:
        return {
            "shares": [1, 2, 3],
            "micro": [(1, 1), (2, 3), (4, 1), (4, 2), (4, 3), (6, 2)],
            "prefetch": [True, False],
            "strips": [1, 3, 16, 64],
            "panels": [1, 2, 8, 16],
            "depth": [1, 5, 16, 64, 256],
        }

    def build(self, parameters: PackingParameters) -> Builder:
        return _Packed(self.nest, self.form, self.lanes, parameters).build()


def _nan_hazards(form: Contraction) -> dict[Expr, Expr] | None:
    """For each operand, a condition that must arise before any term can be NaN; None if that is no gain."""
    parts, hazards = form.left.parts + form.right.parts, {}
    if len(form.folds) != 1 or not form.folds[0].monoid.selector or not form.folds[0].terms[0].dtype.is_float:
        return None
    whole = term = form.folds[0].terms[0]
    while term.op in (Prim.ABS, Prim.NEG):
        term = term.args[0]
    if term.op not in (Prim.ADD, Prim.SUB, Prim.MUL, Prim.MAX, Prim.MIN) or not set(term.args) <= set(parts):
        return None
    for part in term.args:
        # A sum is NaN only if both infinities meet, so the semiring's own zero is harmless.
        toward = part if form.folds[0].monoid.selector is Prim.MAX else -part
        hazards[part] = ~((toward if whole.op is Prim.ADD else abs(part)) < np.inf)
    return hazards


class _Packed:
    def __init__(self, nest: Nest, form: Contraction, lanes: int, parameters: PackingParameters) -> None:
        self.nest, self.form, self.lanes, self.lane = nest, form, lanes, ops.lane(lanes)
        (self.rows, self.vectors), self.depth = parameters.micro, parameters.depth
        self.strips, self.panels = parameters.strips, parameters.panels
        self.prefetches = parameters.prefetch
        self.hazards = _nan_hazards(form)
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
        self.batch = form.batch.point(batch, ops.TRUE) | Point(
            {} if nest.share is None else {nest.share: self.share}
        )

        width = self.vectors * lanes
        self.strip_pitch = _ceil(self.depth, lanes) * lanes
        self.panel_pitch = (self.depth + 1) * width  # one more, so that panels start in different cache sets
        self.left = [b.shared("left", o.dtype, self.rows * self.strip_pitch) for o in form.left.operands]
        self.right = [b.shared("right", o.dtype, self.panels * self.panel_pitch) for o in form.right.operands]
        self.kept_strips = 1 if self.k_blocks is ops.ONE else self.strips
        points = self.kept_strips * self.rows * self.panels * width
        self.states = [[b.shared("state", part.dtype, points) for part in unit] for unit in form.identities]
        points = self.strips * self.rows * lanes
        self.row_states = [
            b.shared("row", part.dtype, points) for fold in form.right_folds for part in fold.terms
        ]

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
            right_hazard = self._pack_right(panels, start, depth)
            for strip in b.loop(*strips):
                hazard = b.let(self._pack_left(strip, start, depth) | right_hazard)
                versions = [(~hazard, True), (hazard, False)] if self.hazards else [(ops.TRUE, False)]
                for condition, nan_free in versions:
                    monoids = [fold.monoid.without_nan() if nan_free else fold.monoid for fold in form.folds]
                    for _ in b.when(condition):
                        for panel in b.loop(0, panels[1] - panels[0]):
                            states = self._multiply(monoids, panel, start, depth)
                            self._keep(states, strip - strips[0], panel, k_block <= first)
                for _ in b.when(k_block >= stop - 1):
                    self._finish(strip, strip - strips[0], panels)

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

    def _pack_left(self, strip: Expr, start: Expr, depth: Expr) -> Expr:
        b, form, hazard = self.b, self.form, self._hazard_register()

        def pack(row: Expr, k: Expr) -> Point:
            point = self.batch | form.left.space.point(strip * self.rows + row)
            point |= form.depth.point(start + k, ops.TRUE)
            self._pack(True, point, row * self.strip_pitch + k, hazard)
            return point

        for row in b.loop(0, self.rows):
            for v in b.loop(0, depth // self.lanes):
                self._look_ahead(
                    form.left, [pack(row, v * self.lanes + self.lane)], {form.left.axes[-1]: self.rows}
                )
            for k in self._last_steps(depth):
                pack(row, k)
        return self._any(hazard)

    def _multiply(self, monoids: list[Monoid], panel: Expr, start: Expr, depth: Expr) -> list[list[State]]:
        """The micro-kernel. For each vector of the tile, row by row: the state of each fold."""
        b, form, tile = self.b, self.form, list(product(range(self.rows), range(self.vectors)))
        states = [[b.registers(unit, self.lanes) for unit in form.identities] for _ in tile]
        for k in b.loop(0, depth, unroll=4):
            at, values = self.batch | form.depth.point(start + k, ops.TRUE), []
            for (row, v), state in zip(tile, states):
                offset = panel * self.panel_pitch + (k * self.vectors + v) * self.lanes + self.lane
                left = [buffer.load(row * self.strip_pitch + k) for buffer in self.left]
                terms = form.terms(at, left, [buffer.load(offset) for buffer in self.right])
                values += flatten(monoid.append(s, term) for monoid, s, term in zip(monoids, state, terms))
            b.assign(flatten(chain(*states)), values)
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
