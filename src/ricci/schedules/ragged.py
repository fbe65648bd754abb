"""The ragged schedule: the rows schedule, where each row has its own number of columns.

The rows that a span depends on are its keys, and a worker holds one point of those at a time. The others
are dense, and lie across the lanes or across neighbouring threads.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ricci.ir import ops
from ricci.ir.builder import Builder
from ricci.ir.dtypes import INDEX, INT32
from ricci.ir.expr import Expr
from ricci.ir.monoids import MIN, SUM, Monoid, State
from ricci.ir.tensor import ALIGNMENT, ENDLESS, length, point_at, volume
from ricci.schedules.access import ceil_ratio, contiguous_axis, dividing, power_of_two_above
from ricci.schedules.capabilities import Capabilities
from ricci.schedules.folding import across_threads
from ricci.schedules.layout import Point, Tiling, moved_last
from ricci.schedules.nest import Nest
from ricci.schedules.rows import RowMapping, build_rows
from ricci.schedules.rows.vectors import TASK_POINTS, VectorMapping, VectorParameters, lanes_for
from ricci.schedules.schedule import Parameters, Schedule

_RUN = 1024  # terms that a core sums apart, which keeps long sums accurate
_BATCH = 3  # terms; more would take registers from other threads
_LONG_ROW = 128  # terms; a shorter row is not worth the barriers of a whole block
_USUAL_LENGTH = 32  # of a span whose axis has no end


class _Rows:
    """What both schedules know of the nest."""

    def __init__(self, nest: Nest) -> None:
        assert nest.span
        self.span, self.keys = nest.span, nest.span.keys_among(nest.rows)
        self.dense = tuple(axis for axis in nest.rows if axis not in self.keys)
        self.even = tuple(axis for axis in nest.columns if axis is not self.span.axis)
        mean = ceil_ratio(length(self.span.axis), max(1, length(*self.keys)))
        self.mean = max(
            1, (_USUAL_LENGTH if ops.extent(self.span.axis) is ENDLESS else mean) * length(*self.even)
        )

    def reach(self, b: Builder, row: Point) -> tuple[Expr, Expr]:
        """A row's start, and its number of terms. Bad offsets must touch no stray memory."""
        extent = ops.extent(self.span.axis)
        start, stop = (b.index(ops.minimum(ops.maximum(row(end), 0), extent)) for end in self.span.exprs)
        return start, b.index(ops.maximum(stop - start, 0) * volume(self.even))

    def column(self, start: Expr, number: Expr, exists: Expr = ops.TRUE) -> Point:
        point = point_at(number, (self.span.axis, *self.even))
        return Point(point | {self.span.axis: start + point[self.span.axis]}, {self.span.axis: exists})


class VectorRagged(Schedule[VectorParameters]):
    name = "ragged"

    def __init__(self, nest: Nest, device: Capabilities) -> None:
        super().__init__(nest, device)
        self.rows = _Rows(nest)
        self.candidates = [axis for axis in self.rows.dense if axis not in nest.colliding]

    def _tile(self, vectors: int, along: int) -> tuple[int, ...]:
        return tuple(vectors if place == along else 1 for place in range(len(self.nest.axes)))

    def default(self) -> VectorParameters:
        nest, lanes, along, vectors = self.nest, lanes_for(self.nest, self.device), -1, 1
        if self.candidates:
            axis = contiguous_axis(nest.accesses, self.candidates, lanes)
            along, vectors = nest.axes.index(axis), max(1, min(4, length(axis) // lanes))
        return VectorParameters(1, along, self._tile(vectors, along), TASK_POINTS, 0)

    def choices(self) -> Mapping[str, Sequence[Any]]:
        along = self.default().along
        return {
            "shares": [1],
            "along": [-1, *map(self.nest.axes.index, self.candidates)],
            "tile": list(dict.fromkeys(self._tile(vectors, along) for vectors in (1, 2, 4, 8))),
            "task": [1 << 4, 1 << 13, TASK_POINTS, 1 << 17],
            "ahead": [0],
        }

    def estimate(self, parameters: VectorParameters) -> float:
        return _distance(parameters, self.default())

    def build(self, parameters: VectorParameters) -> Builder:
        return build_rows(self.nest, _VectorMapping(self.nest, self.device, parameters, self.rows))


def _distance(parameters: Parameters, default: Parameters) -> float:
    """The lengths of the rows are data, so no model can say more than that the default is a good guess."""
    return 1 + 0.01 * sum(value != vars(default)[name] for name, value in vars(parameters).items())


class _VectorMapping(VectorMapping):
    def __init__(self, nest: Nest, device: Capabilities, parameters: VectorParameters, rows: _Rows) -> None:
        super().__init__(nest, device, parameters)
        self.ragged, self.one_batch = rows, False
        self.one_run = not any(f.terms[0].dtype.is_float and not f.monoid.selector for f in nest.folds)
        self.tasks = self._boxes(nest.rows, parameters.task // rows.mean)
        whole = {
            a: self._step(a) * ceil_ratio(max(1, a.high + 1), self._step(a))
            for a in nest.rows
            if a in nest.colliding
        }
        self.tasks = replace(self.tasks, tile={**self.tasks.tile, **whole})
        self.b = Builder(self.tasks.count)
        self.block = self.b.block

    def rows(self) -> Iterator[list[Point]]:
        for points in super().rows():
            self.start, self.count = self.ragged.reach(self.b, points[0])
            yield points

    def runs(self, last_sweep: bool) -> Iterator[Iterator[list[Point]]]:
        if self.one_run:
            yield self._run(ops.ZERO, self.count)
            return
        for run in self.b.loop(0, ops.ceil_divide(self.count, _RUN)):
            yield self._run(run * _RUN, ops.minimum((run + 1) * _RUN, self.count))

    def _run(self, first: Expr, stop: Expr) -> Iterator[list[Point]]:
        return ([self.ragged.column(self.start, number)] for number in self.b.loop(first, stop))


@dataclass(frozen=True)
class RaggedParameters(Parameters):
    threads: int
    team: int  # threads that share the terms of a row
    batch: int  # terms that a thread holds at once
    patience: int  # the batches that a team will take; a longer row waits for the whole block
    width: int  # neighbouring points of the dense rows that a thread holds


class ThreadRagged(Schedule[RaggedParameters]):
    name = "ragged"

    def __init__(self, nest: Nest, device: Capabilities) -> None:
        super().__init__(nest, device)
        self.rows = rows = _Rows(nest)
        self.along = contiguous_axis(nest.accesses, rows.dense, 4) if rows.dense else None

    def _widest(self) -> int:
        if self.along is None or self.nest.scatters:
            return 1
        sizes = [access.buffer.dtype.size for access in self.nest.accesses if access.is_dense(self.along)]
        return dividing(self.along, min(8, ALIGNMENT // min(sizes, default=4)))

    def _dense(self, width: int, threads: int) -> tuple[Tiling, int]:
        """With the threads that lie abreast on them."""
        tiles = Tiling(
            moved_last(self.rows.dense, self.along), {} if self.along is None else {self.along: width}
        )
        return tiles, min(power_of_two_above(ops.hint(tiles.count)), 32, threads)

    def default(self) -> RaggedParameters:
        """A team is at most a subgroup, unless the rows are long enough for a whole block."""
        device, width = self.device, self._widest()
        wanted = power_of_two_above(ceil_ratio(self.rows.mean, _BATCH))
        resident = device.cores * device.core_threads
        is_few = wanted > 128 and length(*self.rows.keys) * 128 < resident
        threads = min(256 if is_few else 128, device.block_threads)
        _, abreast = self._dense(width, threads)
        team = max(1, min(wanted if wanted > 128 else min(wanted, 32), threads) // abreast)
        patience = max(4, min(64, max(_LONG_ROW, 2 * self.rows.mean) // (team * _BATCH)))
        return RaggedParameters(1, threads, team, _BATCH, patience, width)

    def choices(self) -> Mapping[str, Sequence[Any]]:
        counts = [1 << bits for bits in range(min(512, self.device.block_threads).bit_length())]
        return {
            "shares": [1],
            "threads": counts[5:] or counts[-1:],
            "team": counts,
            "batch": [1, 2, 3, 4, 8],
            "patience": [1, 2, 4, 8, 16, 64, 256],
            "width": sorted({1, self._widest()}),
        }

    def estimate(self, parameters: RaggedParameters) -> float:
        return _distance(parameters, self.default())

    def build(self, parameters: RaggedParameters) -> Builder:
        dense, abreast = self._dense(parameters.width, parameters.threads)
        return build_rows(self.nest, _Teams(self.nest, self.device, parameters, self.rows, dense, abreast))


class _Teams(RowMapping):
    """A team takes a row. The block then goes through those rows that were too long for that."""

    one_batch = False

    def __init__(
        self,
        nest: Nest,
        device: Capabilities,
        parameters: RaggedParameters,
        rows: _Rows,
        dense: Tiling,
        abreast: int,
    ) -> None:
        self.nest, self.subgroup, self.atomic, self.parameters = (
            nest,
            device.subgroup,
            nest.scatters,
            parameters,
        )
        self.ragged, self.keys, self.dense, self.abreast = rows, Tiling(rows.keys), dense, abreast
        self.everyone = parameters.threads // abreast
        self.teams = self.everyone // min(parameters.team, self.everyone)
        self.strips = ops.ceil_divide(dense.count, abreast)
        self.b = Builder(ops.ceil_divide(self.keys.count * self.strips, self.teams), parameters.threads)

    def _bits(self, start: int, stop: int) -> range:
        """Those of a thread's number that tell apart the teams of `start` within one of `stop`."""
        return range((start * self.abreast).bit_length() - 1, (stop * self.abreast).bit_length() - 1)

    def _take(self, number: Expr, team: int) -> list[Point]:
        b, item = self.b, self.b.block * self.teams + number
        key = self.keys.point(item // self.strips, item < self.keys.count * self.strips)
        self.team, self.member = team, b.thread // self.abreast % team
        self.start, count = self.ragged.reach(b, key)
        self.count, self.leads = b.index(ops.where(key.valid, count, 0)), self.member < 1
        return [
            key | point
            for point in self.dense.points(item % self.strips * self.abreast + b.thread % self.abreast)
        ]

    def rows(self) -> Iterator[list[Point]]:
        b, team = self.b, self.everyone // self.teams
        rows = self._take(own := b.thread // (team * self.abreast), team)
        is_long = self.count > team * self.parameters.batch * self.parameters.patience
        if self.teams == 1 or is_long is ops.FALSE:
            yield rows
            return
        bits, is_long = self._bits(team, self.everyone), b.let(is_long)
        ((long_rows,),) = across_threads(b, [SUM], [(ops.cast(is_long, INT32),)], bits, self.subgroup)
        self.count, self.leads = b.index(ops.where(is_long, 0, self.count)), self.leads & ~is_long
        yield rows
        (waiting,) = b.registers([ops.where(is_long, ops.cast(own, INT32), self.teams)])
        for _ in b.loop(0, b.index(ops.cast(long_rows, INDEX), self.teams + 1), unroll=0):
            ((first,),) = across_threads(b, [MIN], [(waiting,)], bits, self.subgroup)
            b.assign([waiting], [ops.where(ops.equal(waiting, first), self.teams, waiting)])
            yield self._take(b.index(ops.cast(first, INDEX), self.teams), self.everyone)
            b.barrier()  # the next row merges in the same places

    def runs(self, last_sweep: bool) -> Iterator[Iterator[list[Point]]]:
        yield self._batches()

    def _batches(self) -> Iterator[list[Point]]:
        batch = self.parameters.batch
        for turn in self.b.loop(0, ops.ceil_divide(self.count, self.team * batch), unroll=0):
            numbers = [(turn * batch + i) * self.team + self.member for i in range(batch)]
            yield [self.ragged.column(self.start, number, number < self.count) for number in numbers]

    def merge(self, monoids: Sequence[Monoid], states: Sequence[State]) -> list[State]:
        return across_threads(
            self.b, monoids, states, self._bits(1, self.team) if states else (), self.subgroup
        )
