"""Rows on blocks of threads: a team of threads shares each row, and holds it in registers if it fits."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd, prod
from typing import Any

from ricci.ir import ops
from ricci.ir.builder import Builder
from ricci.ir.expr import Expr
from ricci.ir.monoids import Monoid, State
from ricci.ir.tensor import ALIGNMENT, length, volume
from ricci.schedules import rows
from ricci.schedules.access import ceil_ratio, contiguous_axis, dividing, period, power_of_two_above
from ricci.schedules.capabilities import Capabilities
from ricci.schedules.folding import across_threads, shared_copies
from ricci.schedules.layout import Point, Tiling, moved_last, portion
from ricci.schedules.nest import Nest
from ricci.schedules.rows.model import RowsModel, tile_choices
from ricci.schedules.schedule import Parameters, Schedule

_THREAD_POINTS = 32  # what a thread holds at once: enough loads in flight, few enough registers
_LEAST_SHARE = 4096  # points that a block must get before a reduction is split further
_FEW_POINTS = 1 << 14  # these take only the time of one thread's code, which runs from a cold cache
_CORE_REGISTERS = 65536
_CORE_BYTES_A_CYCLE = 13  # from memory; it varies little between GPUs


@dataclass(frozen=True)
class ThreadParameters(Parameters):
    tile: tuple[int, ...]  # for each axis: neighbouring points that one thread holds
    threads: int
    team: int  # threads that share a row
    team_is_inner: bool  # whether neighbouring threads take neighbouring columns, or neighbouring rows
    batch: int  # tiles that a thread holds at once
    patch: int = 4  # in a transpose, tiles abreast in the store; the others of 32 lie abreast in the load

    @property
    def team_bits(self) -> range:
        """Those of a thread's number in which the members of a team differ."""
        team = min(self.team, self.threads)
        first = 0 if self.team_is_inner else (self.threads // team).bit_length() - 1
        return range(first, first + team.bit_length() - 1)


class ThreadRows(Schedule[ThreadParameters]):
    name = "rows"

    def along(self) -> Expr | None:
        """The axis along which neighbouring threads should lie."""
        nest = self.nest
        axes = nest.rows if nest.rows and rows.is_window(nest) and not self._reads_rows() else nest.axes
        return contiguous_axis(nest.accesses, axes, 4) if axes else None

    def _reads_rows(self) -> bool:
        """Whether short rows lie one after another in memory, unlike windows, which overlap."""
        nest = self.nest
        largest = max(nest.accesses, key=lambda access: access.points, default=None)
        return bool(largest and nest.columns and rows.reuse_axis(nest, None) is None)

    def width(self, along: Expr) -> int:
        """Points that make the widest access to the smallest type."""
        sizes = [a.buffer.dtype.size for a in self.nest.accesses if a.is_dense(along)]
        return dividing(along, min(8, ALIGNMENT // min(sizes, default=4)))

    def default(self) -> ThreadParameters:
        """If a team's states overflow shared memory, it takes one row. Failing that, a thread does."""
        wanted, split = self._preferred(), len(self.nest.rows)
        one_row = replace(wanted, tile=(1,) * split + wanted.tile[split:])
        return next(filter(self._fits, (wanted, one_row)), replace(one_row, team=1))

    def _fits(self, parameters: ThreadParameters) -> bool:
        nest, device = self.nest, self.device
        copies = shared_copies(parameters.threads, parameters.team_bits, device.subgroup)
        row_bytes = sum(part.dtype.size for fold in nest.folds for part in fold.state)
        return copies * row_bytes * prod(parameters.tile[: len(nest.rows)]) <= device.shared_bytes

    def _preferred(self) -> ThreadParameters:
        nest, along, threads = self.nest, self.along(), min(256, self.device.block_threads)
        if along is None:
            return ThreadParameters(1, (), 1, 1, True, 1)
        tile = {along: self.width(along)}
        if along in nest.columns:
            return self._along_columns(tile)
        if self._has_few_rows():
            return self._spread(threads)
        if not rows.is_window(nest):
            return self._along_rows(tile, threads)
        if length(*nest.columns) > _THREAD_POINTS:
            tile[along] = min(4, tile[along])
        tile |= {axis: length(axis) for axis in nest.columns}
        other = rows.reuse_axis(nest, along) if nest.columns else rows.transposed_axis(nest, along)
        if other is not None:
            most = (8 if tile[along] == 1 else 4) if length(*nest.columns) <= 16 else 1
            tile[other] = most if ops.extent(other).low >= 4 * most else dividing(other, most)
        plenty = length(*nest.rows) >= self.device.cores * self.device.core_threads * 4
        batch = max(1, 4 // prod(tile.values())) if plenty else 1
        return ThreadParameters(1, self._sizes(tile), threads, 1, True, batch)

    def _has_few_rows(self) -> bool:
        row_count, points = (volume(axes).high for axes in (self.nest.rows, self.nest.axes))
        is_plain = not self.nest.columns or period(self.nest.exprs, self.nest.columns[-1]) == 1
        return is_plain and row_count <= _FEW_POINTS and points <= min(2048 * row_count, 16 * _FEW_POINTS)

    def _spread(self, threads: int) -> ThreadParameters:
        """A thread takes one row, and one batch of its columns."""
        columns, most = length(*self.nest.columns), self.device.block_threads
        team = min(power_of_two_above(ceil_ratio(columns, 4)), max(1, most // 8))
        threads = min(max(threads, 8 * team), most)
        return ThreadParameters(1, self._sizes({}), threads, team, team == 1, 4 if self.nest.columns else 1)

    def _sizes(self, tile: Mapping[Expr, int]) -> tuple[int, ...]:
        return tuple(tile.get(axis, 1) for axis in self.nest.axes)

    def _tiles(self, axes: tuple[Expr, ...], tile: Mapping[Expr, int]) -> int:
        return max(1, ops.hint(Tiling(axes, tile).count))

    def _shares(self, blocks: int, points_each: int) -> int:
        if blocks >= 2 * self.device.cores:
            return 1
        wanted = min(8 * self.device.cores // blocks, points_each // _LEAST_SHARE)
        wanted //= 2 if any(len(fold.terms) > 2 for fold in self.nest.folds) else 1  # which merge slowly
        return wanted if wanted >= 4 and self.nest.folds else 1

    def _along_columns(self, tile: dict[Expr, int]) -> ThreadParameters:
        nest, device = self.nest, self.device
        reused = rows.reuse_axis(nest, None)
        if reused is not None and length(reused) < 8:
            tile[reused] = length(reused)
        inner = next(iter(tile))
        if (packed := period(nest.exprs, inner)) > 1:  # whole runs of words, and rows to share what they meet
            tile[inner] = dividing(inner, min(32, 4 * packed))
            if reused is not None:
                tile.setdefault(reused, dividing(reused, 4))
        held = prod(tile.values())
        tiles, row_tiles = self._tiles(nest.columns, tile), self._tiles(nest.rows, tile)
        batch = max(1, min(8, _THREAD_POINTS // held))
        if volume(nest.axes).high <= _FEW_POINTS:
            batch = min(batch, ceil_ratio(tiles, min(512, device.block_threads)))
        team = power_of_two_above(ceil_ratio(tiles, batch))
        if team > device.block_threads or rows.sweeps(nest) == 1:
            filling = power_of_two_above(device.cores * device.core_threads // row_tiles)
            team = min(team, max(256, filling), device.block_threads)
        elif Tiling(nest.columns, tile).count.high <= device.block_threads * batch:
            team = power_of_two_above(ceil_ratio(Tiling(nest.columns, tile).count.high, batch))
        team = max(team, min(power_of_two_above(tiles), 8))  # whole sectors of memory
        threads = min(max(team, 128), device.block_threads)
        team = min(team, threads)
        shares = self._shares(ceil_ratio(row_tiles * team, threads), length(*nest.columns) // 4)
        if shares > 1:
            team = threads = min(256, threads)
        return ThreadParameters(shares, self._sizes(tile), threads, team, True, batch)

    def _along_rows(self, tile: dict[Expr, int], threads: int) -> ThreadParameters:
        nest, device = self.nest, self.device
        inner = nest.columns[-1]
        if (packed := period(nest.exprs, inner)) > 1:  # several words, so that a group's scale is read once
            tile = {axis: min(size, 4) for axis, size in tile.items()}
            tile[inner] = dividing(inner, min(32, 4 * packed))
        reused = rows.reuse_axis(nest, next(iter(tile)))
        if reused is not None and length(reused) < 8:
            tile[reused] = length(reused)
        tiles, row_tiles = self._tiles(nest.columns, tile), self._tiles(nest.rows, tile)
        batch = max(1, min(8, _THREAD_POINTS // prod(tile.values())))
        # Narrower blocks that fill the device save a second kernel, as long as they read whole cache lines.
        abreast = 8 if 4 * device.cores * 8 <= row_tiles < 4 * device.cores * 32 else 32
        team = threads // min(abreast, threads, power_of_two_above(row_tiles))
        if row_tiles >= device.cores * device.core_threads:
            team = 1
        team = min(team, power_of_two_above(ceil_ratio(tiles, batch)))
        blocks = ceil_ratio(row_tiles * team, threads)
        shares = self._shares(blocks, length(*nest.axes) // blocks // 2)
        return ThreadParameters(
            min(shares, max(1, tiles // (team * batch))), self._sizes(tile), threads, team, False, batch
        )

    def choices(self) -> Mapping[str, Sequence[Any]]:
        nest, default, most = self.nest, self.default(), self.device.block_threads
        along, counts = self.along(), [1 << bits for bits in range(most.bit_length())]
        return {
            "shares": sorted({1, 2, 4, 8, 32, 2 * default.shares, ceil_ratio(default.shares, 2)})
            if nest.folds
            else [1],
            "tile": tile_choices(nest, default.tile, along, 16),
            "threads": counts[-1:] if most < 32 else counts[5:],
            "team": counts if nest.columns else [1],
            "team_is_inner": [True, False] if nest.columns else [True],
            "batch": [1, 2, 4, 8],
            "patch": [4]
            if along is None or nest.columns or rows.transposed_axis(nest, along) is None
            else [2, 4, 8, 16],
        }

    @cached_property
    def _model(self) -> tuple[RowsModel, int, int]:
        """With the number of the axis that threads lie along, and the widest run that divides it."""
        along = self.along()
        place = (-1, 1) if along is None else (self.nest.axes.index(along), dividing(along, 64))
        return RowsModel(self.nest), *place

    def estimate(self, parameters: ThreadParameters) -> float:
        """Cycles on the busiest core: from traffic, issue slots, occupancy and waves."""
        (model, along, widest), device, tile = self._model, self.device, parameters.tile
        threads, team, shares = parameters.threads, parameters.team, parameters.shares
        row_tiles, column_tiles = model.tiles(tile)
        steps = ceil_ratio(column_tiles, team * shares)
        is_map = column_tiles == 1
        batch = parameters.batch if is_map else min(parameters.batch, steps)
        held, resident = prod(tile) * batch, steps <= batch and shares == 1
        loaded = batch * sum(s.distinct(tile) * s.size / 4 for s in model.streams if not s.is_store)
        registers = (
            24 + (held if resident and model.sweeps > 1 else min(loaded, 32)) + prod(tile[: model.split])
        )
        blocks_fit = min(32, device.core_threads // threads, int(_CORE_REGISTERS // (registers * threads)))
        if (
            team > threads
            or registers > device.registers
            or not blocks_fit
            or held > 1024
            or (is_map and team > 1)
            or not self._fits(parameters)
        ):
            return math.inf
        if parameters.batch >= 2 * steps > 0 and not is_map:  # the same kernel as a smaller batch gives
            return math.inf
        if team in (1, threads) and parameters.team_is_inner != (along >= model.split or is_map):
            return math.inf  # the same kernel as the other value gives
        blocks = ceil_ratio(row_tiles, threads // team * (batch if is_map else 1)) * shares
        in_columns = along >= model.split
        neighbours = (
            (team if in_columns else threads // team)
            if team in (1, threads) or in_columns == parameters.team_is_inner
            else 1
        )
        width = tile[along] if along >= 0 else 1
        traffic = requests = 0.0
        for stream in model.streams:
            run = (
                min(gcd(width, widest) * stream.size, ALIGNMENT)
                if along >= 0 and stream.strides[along] == 1
                else stream.size
            )
            span = neighbours * width * stream.size
            waste = (1 + 8 / span if span >= 32 else 32 / span) * (
                1.3 if stream.is_store and width * stream.size > run else 1
            )
            traffic += stream.bytes * waste * (1 if resident or stream.is_store else model.sweeps)
            requests += stream.distinct(tile) * stream.size / run * 4
        traffic += 8 * row_tiles * prod(tile[: model.split]) * model.states * shares * (shares > 1)
        merging = (
            model.states * prod(tile[: model.split]) * (4 * math.log2(team) + 20 * (team > device.subgroup))
        )
        each = (batch if is_map else ceil_ratio(steps, batch) * batch) * (
            prod(tile) * model.instructions + requests
        )
        waves = ceil_ratio(blocks, device.cores)
        computing = waves * threads * (each + merging + 30) / 128
        in_flight = min(blocks, blocks_fit * device.cores) * threads * min(loaded * 4, 128)
        moving = (
            traffic / device.cores / _CORE_BYTES_A_CYCLE / min(1, max(in_flight, 1) / (device.cores * 24_000))
        )
        tail = 1 + 0.1 * blocks_fit / waves if waves > blocks_fit else 1
        return (max(computing, moving) + 0.15 * min(computing, moving)) * tail + 4000 * (1 + (shares > 1))

    def build(self, parameters: ThreadParameters) -> Builder:
        return rows.build_rows(self.nest, ThreadMapping(self.nest, self.device, parameters, self.along()))

    def missed(self, parameters: ThreadParameters) -> list[str]:
        along = self.along()
        found = rows.strided_accesses(self.nest, along)
        if along is not None and length(along) > 64 and self.width(along) == 1:
            found.append(f"wide loads need an even extent of {along}")
        return found + [
            f"`{t.name}` is not {ALIGNMENT}-byte aligned" for t in self.nest.tensors.values() if not t.aligned
        ]


class ThreadMapping(rows.RowMapping):
    def __init__(
        self, nest: Nest, device: Capabilities, parameters: ThreadParameters, along: Expr | None
    ) -> None:
        self.nest, self.subgroup, self.atomic = nest, device.subgroup, nest.scatters
        tile, threads = dict(zip(nest.axes, parameters.tile)), parameters.threads
        across = rows.transposed_axis(nest, along) if along is not None and not nest.columns else None
        patch = (
            {}
            if along is None or across is None
            else {along: parameters.patch, across: 32 // parameters.patch}
        )
        rereadable = not any(access.buffer.writable for access in nest.accesses if not access.is_store)
        self.row_tiles = Tiling(moved_last(nest.rows, along), tile, patch, inward=rereadable)
        self.column_tiles = Tiling(moved_last(nest.columns, along), tile)
        self.team = min(parameters.team, threads)
        self.teams = threads // self.team
        steps = ops.ceil_divide(self.column_tiles.count, self.team).high
        self.batch = max(1, min(parameters.batch, steps))
        self.row_batch = parameters.batch if self.column_tiles.count is ops.ONE else 1
        self.one_batch = steps <= self.batch and nest.share is None

        blocks = ops.ceil_divide(self.row_tiles.count, self.teams * self.row_batch)
        self.b = b = Builder(blocks * nest.shares, threads)
        self.share, self.block = (
            (ops.ZERO, b.block) if nest.share is None else (b.block // blocks, b.block % blocks)
        )
        inner = self.team if parameters.team_is_inner else self.teams
        low, high = b.thread % inner, b.thread // inner
        self.member, self.row = (low, high) if parameters.team_is_inner else (high, low)
        self.bits, self.leads = parameters.team_bits, self.member < 1

    def rows(self) -> Iterator[list[Point]]:
        share = Point({} if self.nest.share is None else {self.nest.share: self.share})
        numbers = [(self.block * self.row_batch + i) * self.teams + self.row for i in range(self.row_batch)]
        yield [point | share for number in numbers for point in self.row_tiles.points(number)]

    def runs(self, last_sweep: bool) -> Iterator[Iterator[list[Point]]]:
        yield self._batches(backwards=last_sweep and bool(self.nest.folds))

    def _batches(self, backwards: bool) -> Iterator[list[Point]]:
        """Going `backwards` meets first what the sweep before left in the cache."""
        if self.one_batch:
            yield self._batch(ops.ZERO)
            return
        count, step, shares = self.column_tiles.count, self.team * self.batch, self.nest.shares
        start, stop = portion(count // step, self.share, shares)
        for i in self.b.loop(start, stop):
            yield self._batch(start + stop - 1 - i if backwards else i, ops.TRUE)
        for _ in self.b.when((count % step > 0) & (self.share >= shares - 1)):
            if ops.hint(count) < step * shares * 2 * self.batch:
                yield self._batch(count // step)
                continue
            # Beside many whole batches the last tiles can go one by one, which is much less to compile.
            first = count // step * step + self.member
            for i in self.b.loop(0, ops.ceil_divide(count % step - self.member, self.team)):
                yield self.column_tiles.points(first + i * self.team, ops.TRUE)

    def _batch(self, number: Expr, exists: Expr | None = None) -> list[Point]:
        tiles = [(number * self.batch + i) * self.team + self.member for i in range(self.batch)]
        return [point for tile in tiles for point in self.column_tiles.points(tile, exists)]

    def merge(self, monoids: Sequence[Monoid], states: Sequence[State]) -> list[State]:
        return across_threads(self.b, monoids, states, self.bits if states else (), self.subgroup)
