"""The recurrence schedule: a block takes a box of independent rows through all the steps.

Each step is the rows schedule, on that box. The latest steps lie in a ring in the block's own memory, or,
where they do not fit, are read back from the result.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

from ricci.ir import index, ops
from ricci.ir.builder import Builder
from ricci.ir.expr import Expr, Rewriter
from ricci.ir.prims import Prim
from ricci.ir.prover import proves
from ricci.ir.tensor import length, volume
from ricci.schedules.access import ceil_ratio, instructions_in, power_of_two_above
from ricci.schedules.capabilities import Capabilities
from ricci.schedules.layout import Point, Tiling
from ricci.schedules.nest import Nest, Put
from ricci.schedules.rows import RowMapping, sweep_rows
from ricci.schedules.rows.threads import ThreadMapping, ThreadParameters, ThreadRows
from ricci.schedules.rows.vectors import TASK_POINTS, VectorMapping, VectorParameters, VectorRows, lanes_for

_STEPS_AT_ONCE = 4  # so that the loads of later steps are in flight during the first
_LIGHT_STEP = 200  # instructions of a thread
_STEPS_A_TASK = 32  # a task's points are divided by this: a box stays in the first cache
_HELD_POINTS = 32


class _Steps:
    """`tile` gives the points along each row that workers take together, and `tiles` how many fill a box."""

    def __init__(
        self, nest: Nest, device: Capabilities, tile: Mapping[Expr, int], tiles: int, threads: int
    ) -> None:
        assert nest.steps
        self.steps, self.history = nest.steps, nest.steps.history
        self.is_on_chip = self.history.bytes_each <= device.state_bytes
        room = device.state_bytes // self.history.bytes_each if self.is_on_chip else 1 << 62
        sides = {}
        for axis in reversed([axis for axis in nest.rows if axis in self.history.apart]):
            count = max(1, min(tiles, ceil_ratio(length(axis), tile[axis]), room // tile[axis]))
            sides[axis] = max(1, min(count * tile[axis], room, ops.extent(axis).high))
            tiles, room = tiles // count, room // sides[axis]
        boxes = Tiling(tuple(reversed(sides)), sides)
        self.b = Builder(boxes.count, threads)
        self.corner = boxes.corner(self.b.block)
        self.local = {axis: self._within(axis, side) for axis, side in sides.items()}
        self.nest = self._in_box(self._with_ring(nest) if self.is_on_chip else self._from_memory(nest))

    def _within(self, axis: Expr, side: int) -> Expr:
        extent = ops.const(side)
        if ops.extent(axis) % side is not ops.ZERO:
            extent = ops.minimum(extent, ops.maximum(ops.extent(axis) - self.corner[axis], 0))
        return ops.axis(f"{axis.attr.name}.within", extent)

    def _in_box(self, nest: Nest) -> Nest:
        placed = Rewriter(known={axis: self.corner[axis] + own for axis, own in self.local.items()})
        return replace(nest.mapped(placed), rows=tuple(self.local.get(axis, axis) for axis in nest.rows))

    def _reading(self, nest: Nest, load: Callable[[Sequence[Expr], Expr], Expr]) -> Nest:
        history = self.history

        def earlier(old: Expr, new: Expr) -> Expr:
            if old.op is not Prim.READ:
                return new
            bounds = [
                *history.result.contains(new.args),
                new.args[history.own.index(history.along)] < history.along,
            ]
            return load(
                new.args, ops.all_of(bound for bound in bounds if not proves(bound, self.steps.facts))
            )

        return nest.mapped(Rewriter(earlier))

    def _from_memory(self, nest: Nest) -> Nest:
        result = self.history.result
        buffer = next(buffer for buffer, tensor in nest.tensors.items() if tensor is result)

        def load(indices: Sequence[Expr], mask: Expr) -> Expr:
            return buffer.load(
                index.weighted_sum([(1, i * s) for i, s in zip(indices, result.strides)]), mask
            )

        return self._reading(nest, load)

    def _with_ring(self, nest: Nest) -> Nest:
        history, steps = self.history, self.steps
        others = [d for d, i in enumerate(history.own) if i.free and i is not history.along]
        sizes = [ops.extent(self.local.get(history.own[d], history.own[d])).high for d in others]
        ring = self.b.shared("state", history.result.dtype, history.slots * max(1, prod(sizes)))

        def offset(indices: Sequence[Expr]) -> Expr:
            place = indices[history.own.index(history.along)] % history.slots
            for d, size in zip(others, sizes):
                place = place * size + indices[d] - self.corner.get(history.own[d], ops.ZERO)
            return place

        keep = Put(ring, offset(history.own), steps.value, ops.TRUE, steps.level, steps.per_column)
        return self._reading(
            replace(nest, puts=(*nest.puts, keep)), lambda at, mask: ring.load(offset(at), mask)
        )

    def emit(self, mapping: Callable[[], RowMapping], waits: bool = False, at_once: int = 1) -> Builder:
        """The first steps stand apart, so that the others need not ask whether there are earlier ones."""
        b, count = self.b, ops.extent(self.history.along)
        lag = self.history.lag if self.history.lag < self.history.along.high else 0
        later = ops.maximum(count - lag, 0)
        first = lag + later % at_once
        for step in b.loop(0, ops.minimum(first, count)):
            self._step(mapping(), step, waits)
        for turn in b.loop(0, later // at_once):
            for offset in range(at_once):
                self._step(mapping(), first + turn * at_once + offset, waits)
        return b

    def _step(self, mapping: RowMapping, step: Expr, waits: bool) -> None:
        b, at = self.b, Point({self.history.along: step})
        for rows in mapping.rows_in_turn(b, ops.ZERO, mapping.b.blocks):
            buffers = len(b.buffers)
            sweep_rows(self.nest, mapping, [row | at for row in rows])
            if len(b.buffers) > buffers:  # the next rows merge their partial results in the same places
                b.barrier()
        if waits:
            b.barrier(orders_global=not self.is_on_chip)


def _missed(nest: Nest, device: Capabilities) -> list[str]:
    assert nest.steps
    history = nest.steps.history
    if history.bytes_each <= device.state_bytes:
        return []
    return [f"earlier steps of `{history.result.name}` may not fit on chip, and are read from memory"]


class VectorRecurrence(VectorRows):
    name = "recurrence"

    def default(self) -> VectorParameters:
        usual, lanes = super().default(), lanes_for(self.nest, self.device)
        if usual.along < 0:
            return usual
        vectors = max(1, length(self.nest.axes[usual.along]) // lanes)
        tile = tuple(min(size, vectors) if a == usual.along else size for a, size in enumerate(usual.tile))
        return replace(usual, shares=1, tile=tile, ahead=0)

    def choices(self) -> Mapping[str, Sequence[Any]]:
        return {**super().choices(), "shares": [1], "ahead": [0]}

    def build(self, parameters: VectorParameters) -> Builder:
        nest, device = self.nest, self.device
        assert nest.steps
        lanes, history = lanes_for(nest, device), nest.steps.history
        tile = {
            a: n * (lanes if i == parameters.along else 1)
            for i, (a, n) in enumerate(zip(nest.axes, parameters.tile))
        }
        rows, work = length(*history.apart), length(history.along, *nest.axes)
        tasks = max(1, min(device.cores, work // TASK_POINTS))
        points = min(ceil_ratio(rows, tasks), parameters.task // _STEPS_A_TASK)
        steps = _Steps(nest, device, tile, max(1, points // prod(tile[axis] for axis in history.apart)), 1)
        return steps.emit(lambda: VectorMapping(steps.nest, device, parameters))

    def missed(self, parameters: VectorParameters) -> list[str]:
        return _missed(self.nest, self.device)


class ThreadRecurrence(ThreadRows):
    name = "recurrence"

    def _together(self) -> tuple[Expr, ...]:
        assert self.nest.steps
        return tuple(axis for axis in self.nest.rows if axis not in self.nest.steps.history.apart)

    def along(self) -> Expr | None:
        nest = self.nest
        return nest.columns[-1] if nest.steps and nest.steps.per_column else super().along()

    def _preferred(self) -> ThreadParameters:
        """Teams grow until the device is half full, or the rows of a step fill a block."""
        nest, device, along = self.nest, self.device, self.along()
        tile = {along: min(4, self.width(along))} if along is not None and along in nest.columns else {}
        columns, together = length(*nest.columns), power_of_two_above(length(*self._together()))
        filling = device.cores * device.core_threads // 4 // max(1, length(*nest.rows))
        team = power_of_two_above(
            max(min(2 * filling, ceil_ratio(columns, 2)), ceil_ratio(columns, _HELD_POINTS))
        )
        team = min(team, max(device.block_threads // together, min(8, device.block_threads) if tile else 1))
        threads = min(
            max(team * together, min(128, power_of_two_above(length(*nest.rows)) * team)),
            device.block_threads,
        )
        tile = {axis: min(size, power_of_two_above(ceil_ratio(columns, team))) for axis, size in tile.items()}
        batch = min(8, ceil_ratio(self._tiles(nest.columns, tile), team))
        return ThreadParameters(1, self._sizes(tile), threads, team, bool(tile) or team == 1, batch)

    def choices(self) -> Mapping[str, Sequence[Any]]:
        return {**super().choices(), "shares": [1], "patch": [4]}

    def build(self, parameters: ThreadParameters) -> Builder:
        nest, device, tile = self.nest, self.device, dict(zip(self.nest.axes, parameters.tile))
        assert nest.steps
        team = min(parameters.team, parameters.threads)
        tiles = parameters.threads // team // self._tiles(self._together(), tile)
        steps, along = _Steps(nest, device, tile, max(1, tiles), parameters.threads), self.along()
        local = along if along is None else steps.local.get(along, along)
        waits = not nest.steps.history.is_private or (team > 1 and not nest.steps.per_column)
        # A thread without a row masks only the loads that depend on one, so it would read a lone row's state.
        waits |= parameters.threads > team and volume(steps.nest.rows).high <= 1
        held = prod(parameters.tile) * ceil_ratio(self._tiles(nest.columns, tile), team)
        is_light = not waits and team <= device.subgroup and held * instructions_in(nest.exprs) <= _LIGHT_STEP
        at_once = _STEPS_AT_ONCE if is_light else 1
        return steps.emit(lambda: ThreadMapping(steps.nest, device, parameters, local), waits, at_once)

    def missed(self, parameters: ThreadParameters) -> list[str]:
        return _missed(self.nest, self.device)
