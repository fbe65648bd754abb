"""Rows on SIMD cores: a task is a box of rows, and one axis runs across the lanes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import isqrt, prod
from typing import Any

from ricci.ir import ops
from ricci.ir.builder import Builder
from ricci.ir.dtypes import INDEX
from ricci.ir.expr import Expr, Rewriter, walk
from ricci.ir.monoids import Monoid, State
from ricci.ir.prims import TRANSCENDENTALS, Prim
from ricci.ir.tensor import length
from ricci.schedules import rows
from ricci.schedules.access import FAR, ceil_ratio, contiguous_axis, period
from ricci.schedules.capabilities import Capabilities
from ricci.schedules.folding import across_lanes, prefetch
from ricci.schedules.layout import ORIGIN, Point, Tiling, moved_last, portion
from ricci.schedules.nest import Nest, Put
from ricci.schedules.rows.model import RowsModel, tile_choices
from ricci.schedules.schedule import Parameters, Schedule

TASK_POINTS = 1 << 15  # less work than this does not pay for waking a thread
WAKING_CYCLES = 5000
_MOST_KEPT = 1 << 20  # values that wait for a later sweep, for one thread


def lanes_for(nest: Nest, device: Capabilities) -> int:
    """So that the widest float, or compared integer, fills one register."""
    heavy = [
        e for e in walk(nest.exprs) if e.dtype.is_float or (e.args and e.op in (Prim.MUL, Prim.MAX, Prim.MIN))
    ]
    types = [e.dtype for e in heavy if e.dtype is not INDEX and any(s.op is Prim.AXIS for s in e.free)]
    types += [fold.terms[0].dtype for fold in nest.folds]
    return device.vector_bytes // max([4, *(dtype.size for dtype in types)])


@dataclass(frozen=True)
class VectorParameters(Parameters):
    along: int  # which of the nest's axes runs across the lanes; -1 for none
    tile: tuple[int, ...]  # for each axis: points, or vectors, that are handled together
    task: int  # points in a task
    ahead: int  # how far to prefetch, in rows of memory; 0 for not at all


class VectorRows(Schedule[VectorParameters]):
    name = "rows"

    def candidates(self) -> tuple[Expr, ...]:
        """The axes that may run across the lanes."""
        return self.nest.axes

    def default(self) -> VectorParameters:
        nest, lanes = self.nest, lanes_for(self.nest, self.device)
        if not self.candidates():
            return VectorParameters(1, -1, (1,) * len(nest.axes), TASK_POINTS, 0)
        along = contiguous_axis(nest.accesses, self.candidates(), lanes)
        tile = self._tile(along, lanes)
        steps = {axis: tile.get(axis, 1) * (lanes if axis is along else 1) for axis in nest.rows}
        tasks = prod(ceil_ratio(length(axis), step) for axis, step in steps.items())
        shares, cores = 1, self.device.cores
        leaves_cores_idle = tasks < max(cores, 0.75 * ceil_ratio(tasks, cores) * cores)
        if nest.folds and leaves_cores_idle:
            shares = max(1, min(cores, length(*nest.axes) // (2 * TASK_POINTS), length(*nest.columns) // 256))
        ahead = 8 if along in nest.rows and not rows.is_window(nest) else int(rows.sweeps(nest) > 1)
        sizes = tuple(tile.get(axis, 1) for axis in nest.axes)
        return VectorParameters(shares, nest.axes.index(along), sizes, TASK_POINTS, ahead)

    def _tile(self, along: Expr, lanes: int) -> dict[Expr, int]:
        nest = self.nest
        light = sum(1 for _ in walk(nest.exprs)) < 60
        if not nest.columns:
            across = rows.transposed_axis(nest, along)
            return {along: 2 if light else 1} if across is None else {across: lanes if light else 1}
        reused = rows.reuse_axis(nest, along)
        if along in nest.rows and any(access.stride(along) == FAR for access in nest.accesses):
            return {}  # each lane's access is spelled out, which is code enough
        if along in nest.rows and rows.is_window(nest):
            return {axis: length(axis) for axis in nest.columns} | ({} if reused is None else {reused: 2})
        if along in nest.rows:
            inner = nest.columns[-1]
            packed = period(nest.exprs, inner)
            return {along: (4 if packed > 1 else 8) if light else 2, inner: min(8, max(2, packed))}
        if reused is not None and len(nest.folds) == 1 and all(not put.per_column for put in nest.puts):
            return {along: 2, reused: min(4, length(reused))}
        return {along: 4 if length(along) >= 4 * lanes else 1}

    def choices(self) -> Mapping[str, Sequence[Any]]:
        nest, default = self.nest, self.default()
        return {
            "shares": sorted({1, 2, 3, self.device.cores, 4 * self.device.cores}) if nest.folds else [1],
            "along": [-1, *map(nest.axes.index, self.candidates())],
            "tile": tile_choices(
                nest, default.tile, nest.axes[default.along] if default.along >= 0 else None, 16
            ),
            "ahead": [0, 1, 2, 8, 16] if nest.columns else [0],
            "task": [1 << 4, 1 << 13, TASK_POINTS, 1 << 17],
        }

    @cached_property
    def _model(self) -> tuple[RowsModel, int]:
        return RowsModel(self.nest), lanes_for(self.nest, self.device)

    def estimate(self, parameters: VectorParameters) -> float:
        """Cycles on the busiest core."""
        (model, lanes), tile, along, shares = (
            self._model,
            parameters.tile,
            parameters.along,
            parameters.shares,
        )
        steps = [size * (lanes if axis == along else 1) for axis, size in enumerate(tile)]
        row_tiles, column_tiles = model.tiles(steps)
        held, across_rows = prod(tile), prod(tile[: model.split])
        moves = 0.0
        for stream in model.streams:
            stride = stream.strides[along] if along >= 0 else 0
            square = any(s == 1 and size % lanes == 0 for s, size in zip(stream.strides, tile))
            moves += stream.distinct(tile) * (1 if stride in (0, 1) else 3 if square else lanes)
        spilled = max(0, across_rows * model.states + 4 - self.device.registers)
        # A fold's step waits for the one before, unless other vectors fill the gap.
        step = max(
            4 * bool(model.states), (held * model.instructions + moves + 2 * spilled) / 3 + model.sweeps
        )
        closing = across_rows * model.states * (12 if along >= model.split else 1) * shares
        computing = row_tiles * (column_tiles * step + closing + 3)
        # Memory is read fastest in long runs, or when it is asked for early.
        run = steps[along] * 4 if 0 <= along < model.split < len(tile) else 4096
        unhidden = 1 + 0.2 * (not parameters.ahead and (model.sweeps > 1 or run < 4096)) + 64 / run
        moving = sum(stream.bytes for stream in model.streams) / 8 * unhidden
        tasks = max(1, min(row_tiles * shares, model.points // parameters.task))
        balance = ceil_ratio(tasks, self.device.cores) / tasks
        waking = WAKING_CYCLES * ((tasks > 1) + 2 * (shares > 1))
        return (max(computing, moving) + 0.3 * min(computing, moving) + 40 * tasks) * balance + waking

    def build(self, parameters: VectorParameters) -> Builder:
        nest, mapping = self.nest, VectorMapping(self.nest, self.device, parameters)
        one_row = all(mapping.tile[axis] == 1 for axis in nest.rows) and mapping.along not in nest.rows
        if one_row and len(nest.columns) == 1 and nest.columns[0].high < self.device.resident_row:
            nest = _keep_costly_values(nest, mapping.b)
        return rows.build_rows(nest, mapping)

    def missed(self, parameters: VectorParameters) -> list[str]:
        return rows.strided_accesses(
            self.nest, self.nest.axes[parameters.along] if parameters.along >= 0 else None
        )


def _keep_costly_values(nest: Nest, b: Builder) -> Nest:
    """What one sweep computes at some cost and a later one needs again waits in a buffer of one row."""
    (column,) = nest.columns
    room = _MOST_KEPT // max(1, column.high + 1)
    for level in sorted({fold.level for fold in nest.folds}):
        later = [term for fold in nest.folds if fold.level > level for term in fold.terms]
        again = set(walk(later + [put.value for put in nest.puts if put.level > level]))
        computed = walk(term for fold in nest.folds if fold.level == level for term in fold.terms)
        costly = [e for e in computed if e.op in TRANSCENDENTALS and column in e.free and e in again][:room]
        room -= len(costly)
        buffers = {value: b.shared("kept", value.dtype, column.high + 1) for value in costly}
        reload = Rewriter(known={value: buffer.load(column) for value, buffer in buffers.items()})
        keeps = [Put(buffer, column, value, ops.TRUE, level, True) for value, buffer in buffers.items()]
        folds = [fold.mapped(reload) if fold.level > level else fold for fold in nest.folds]
        puts = [put.mapped(reload) if put.level > level else put for put in nest.puts]
        nest = replace(nest, folds=tuple(folds), puts=(*puts, *keeps))
    return nest


class VectorMapping(rows.RowMapping):
    def __init__(self, nest: Nest, device: Capabilities, parameters: VectorParameters) -> None:
        self.nest, self.ahead = nest, parameters.ahead
        self.along = nest.axes[parameters.along] if parameters.along >= 0 else None
        self.lanes = 1 if self.along is None else lanes_for(nest, device)
        self.tile = dict(zip(nest.axes, parameters.tile))
        columns = max(1, length(*nest.columns))
        self.tasks = self._boxes(nest.rows, parameters.task * nest.shares // columns)
        batch = prod(map(self._step, nest.columns))
        run = batch * max(128, isqrt(columns // batch)) if nest.folds else 1 << 62
        self.boxes = self._boxes(
            nest.columns, min(run, ceil_ratio(columns, nest.shares)) if nest.folds else run
        )
        self.one_run = self.boxes.count is ops.ONE and nest.share is None
        self.one_batch = self.one_run and all(ops.extent(a) is ops.const(self._step(a)) for a in nest.columns)
        self.b = Builder(self.tasks.count * nest.shares)
        self.block = self.b.block

    def _step(self, axis: Expr) -> int:
        return self.tile[axis] * (self.lanes if axis is self.along else 1)

    def _boxes(self, axes: tuple[Expr, ...], points: int) -> Tiling:
        """Boxes of about so many points, as long as they can be along the inner axes."""
        sides = {axis: self._step(axis) for axis in axes}
        across = rows.transposed_axis(self.nest, self.along) if self.along is not None else None
        for axis in reversed(moved_last(axes, across)):
            step, bound = sides[axis], ops.extent(axis).high
            room = max(1, points // prod(sides.values()))
            if axis is across:
                room = min(
                    room, ceil_ratio(128, step)
                )  # a square, so that both layouts use whole cache lines
            steps = ceil_ratio(max(1, length(axis)), step)
            if room < steps:
                room = ceil_ratio(steps, ceil_ratio(steps, room))  # equal parts
            sides[axis] = step * min(room, max(1, ceil_ratio(bound, step)))
        return Tiling(axes, sides)

    def rows(self) -> Iterator[list[Point]]:
        share = {} if self.nest.share is None else {self.nest.share: self.block // self.tasks.count}
        task = self.block % self.tasks.count if share else self.block
        return self._within(self.tasks, task, [Point(share)])

    def runs(self, last_sweep: bool) -> Iterator[Iterator[list[Point]]]:
        share = self.block // self.tasks.count if self.nest.shares > 1 else ops.ZERO
        for box in self.b.loop(*portion(self.boxes.count, share, self.nest.shares)):
            yield self._within(self.boxes, box, [ORIGIN])

    def _within(self, boxes: Tiling, number: Expr, points: list[Point]) -> Iterator[list[Point]]:
        corner = boxes.corner(number)
        axes = moved_last(boxes.axes, self.along)
        spans = [(a, corner[a], ops.minimum(corner[a] + boxes.tile[a], ops.extent(a))) for a in axes]
        return self._loops(spans, points)

    def _loops(self, spans: list[tuple[Expr, Expr, Expr]], points: list[Point]) -> Iterator[list[Point]]:
        if not spans:
            yield points
            return
        (axis, start, stop), inner = spans[0], spans[1:]
        tile, step, extent = self.tile[axis], self._step(axis), ops.extent(axis)
        lanes = step // tile
        for i in self.b.loop(start // step, stop // step):
            here = [Point({axis: (i * tile + k) * lanes + ops.lane(lanes)}) for k in range(tile)]
            yield from self._loops(inner, [point | new for point in points for new in here])
        if extent % step is not ops.ZERO:
            for i in self.b.loop(stop // step * tile, ops.ceil_divide(stop, lanes)):
                place = i * lanes + ops.lane(lanes)
                inside = ops.TRUE if extent % lanes is ops.ZERO else ops.lane(lanes) < extent - i * lanes
                yield from self._loops(
                    inner, [point | Point({axis: place}, {axis: inside}) for point in points]
                )

    def look_ahead(self, level: int, points: list[Point]) -> None:
        """The hardware's own prefetching stops at each page, and rests while a sweep works from the cache."""
        nest, along = self.nest, self.along
        outer = nest.columns if along in nest.rows else nest.rows
        if along is None or not outer or not self.ahead:
            return
        streams = [a for a in nest.accesses if a.is_dense(along) and outer[-1] in a.offset.free]
        sweeps = rows.sweeps(nest)
        if level == min(1, sweeps - 1):
            prefetch(self.b, [a for a in streams if not a.is_store], points, {outer[-1]: self.ahead})
        if level == sweeps - 2:
            prefetch(self.b, [a for a in streams if a.is_store], points, {})

    def merge(self, monoids: Sequence[Monoid], states: Sequence[State]) -> list[State]:
        if self.along not in self.nest.columns:
            return [tuple(map(self.b.let, state)) for state in states]
        return [across_lanes(self.b, monoid, state, self.lanes) for monoid, state in zip(monoids, states)]
