"""An operand, and its way from global to shared memory: as boxes, as runs, or through registers."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from ricci.ir import index, ops
from ricci.ir.builder import Builder
from ricci.ir.dtypes import FLOAT32, TFLOAT32
from ricci.ir.expr import Expr, find
from ricci.ir.intrinsics import Action
from ricci.ir.prims import Prim
from ricci.schedules.access import Access, instructions_in, period
from ricci.schedules.capabilities import MatrixUnits
from ricci.schedules.folding import emit_puts
from ricci.schedules.layout import Point, Tiling
from ricci.schedules.matrix.boxes import Strided, strided
from ricci.schedules.matrix.tiles import CHUNK_BYTES, Staged
from ricci.schedules.nest import Nest, Put

TEAM = 128  # producers that fill a stage together
Way = Literal["boxes", "runs", "registers"]


@dataclass(frozen=True)
class Corner:
    """Where in an operand a tile starts."""

    batch: Point
    place: Expr
    k: Expr


@dataclass(frozen=True)
class Source:
    value: Expr  # in the type that the units take
    side: Tiling
    depth: Tiling
    units: MatrixUnits
    checks: tuple[Put, ...] = ()

    @cached_property
    def load(self) -> Expr | None:
        """The value as one masked load, if it has no prologue."""
        value, mask = self.value, ops.TRUE
        if value.dtype is TFLOAT32 and value.op is Prim.CAST:
            (value,) = value.args
        while value.op is Prim.WHERE and value.args[2] is ops.const(0, value.dtype):
            value, mask = value.args[1], mask & value.args[0]
        if value.op is not Prim.LOAD:
            return None
        return ops.rebuild(value, (value.args[0], mask & value.args[1]))

    @cached_property
    def main_load(self) -> Access | None:
        loads = [Access(load.attr, load.args[0], False) for load in find([self.value], Prim.LOAD)]
        return max(loads, key=lambda load: (load.points, self._density(load)), default=None)

    def _density(self, load: Access) -> float:
        return min(load.stride(axis) for axis in (*self.side.axes[-1:], self.depth.axes[-1]))

    @cached_property
    def is_dense_across(self) -> bool:
        """Whether memory runs along the side, and not along K."""
        load, deep = self.main_load, self.depth.axes[-1]
        return bool(load and self.side.axes and load.is_dense(self.side.axes[-1]) and not load.is_dense(deep))

    @cached_property
    def along_depth(self) -> bool:
        """Units transpose only 16-bit types. Several elements in a word are best unpacked by one thread."""
        is_packed = period([self.value], self.depth.axes[-1]) in (2, 4, 8) and self.load is None
        return not self.is_dense_across or self.value.dtype.size != 2 or is_packed

    @property
    def _spaces(self) -> tuple[Tiling, Tiling]:
        """That of the lines, and that of the positions in a line."""
        return (self.side, self.depth) if self.along_depth else (self.depth, self.side)

    @cached_property
    def strided(self) -> Strided | None:
        if self.load is None or self.load.args[1] is not ops.TRUE or self.checks or not self.units.box_copies:
            return None
        return strided(self.load.attr, self.load.args[0], *self._spaces)

    @cached_property
    def run(self) -> int:
        """How many neighbours in a line are also aligned neighbours in memory, with one mask; or 0."""
        rounds = (
            self.value.dtype is TFLOAT32 and self.units.box_copies
        )  # the older units' fragments are rounded
        if self.load is None or not self.load.attr.aligned or rounds:
            return 0
        line, number = (ops.counter(Prim.VALUE, name, 0, 2**40) for name in ("line", "run"))
        for size in (16, 8, 4):
            run = size // self.load.dtype.size
            lines, positions = self._spaces
            spots = (lines.point(line) | positions.point(number * run + i, ops.TRUE) for i in range(run))
            loads = [point(self.load) for point in spots]
            if all(load.op is Prim.LOAD for load in loads):
                offset, mask = loads[0].args
                in_step = all(load.args == (offset + i, mask) for i, load in enumerate(loads))
                if in_step and index.known_factor(offset) % run == 0:
                    return run
        return 0

    @cached_property
    def way(self) -> Way:
        return "boxes" if self.strided else "runs" if self.run else "registers"

    @cached_property
    def instructions(self) -> float:
        """That a producer spends on each element, roughly."""
        if self.way != "registers":
            return 0 if self.strided else 12 / self.run
        return 1 + 0.4 * instructions_in([self.value]) if self.load is None else 3

    @cached_property
    def bytes_each(self) -> float:
        """That an element takes in global memory."""
        packed = period([self.value], self.depth.axes[-1])
        return self.main_load.buffer.dtype.size / packed if self.main_load else 0

    @cached_property
    def straddles(self) -> bool:
        """Whether the lines of its boxes lie across two of the cache's."""
        pitch = index.known_factor(self.strided.strides[0]) if self.strided else 0
        return bool(self.strided and self.strided.strides[0].is_const and pitch * self.value.dtype.size % 64)

    def is_shared(self, batch: Tiling) -> bool:
        """Whether several points of the batch read the same data."""
        load = self.main_load
        return not load or any(
            load.stride(axis) == 0 or period([load.offset], axis) > 1 for axis in batch.axes
        )

    def _point(self, batch: Point, place: Expr, k: Expr) -> Point:
        return batch | self.side.point(place) | self.depth.point(k)

    def load_boxes(
        self,
        b: Builder,
        to: Staged,
        first: int,
        corner: Corner,
        signal: Expr,
        rank: Expr | None,
        is_passing: bool,
    ) -> None:
        """With a `rank`, this block fetches one half for itself and for its partner."""
        assert self.strided
        tile, (lines, length) = to.tile, to.tile.shape
        lines, line = (lines, ops.ZERO) if rank is None else (lines // 2, rank * (lines // 2))
        view = self.strided.view(b, tile.dtype, (tile.panel_width, lines), is_passing)
        y, x = tile.oriented(corner.place, corner.k)
        for position in range(0, length, tile.panel_width):
            place, k = tile.oriented(line, position)
            box = to.buffer.address(to.corner(first + place, k)), signal, x + position, y + line
            if rank is None:
                b.call(Action.LOAD_BOX, *box, corner.batch(self.strided.layer), attr=view)
            else:
                b.call(Action.SPREAD_BOX, *box, corner.batch(self.strided.layer), 0b11, attr=view)

    def _runs(self, to: Staged, member: Expr, run: int) -> Iterator[tuple[Expr, list[tuple[Expr, Expr]]]]:
        """For each run that this member of a team moves: whether it exists, and its (place, k)."""
        tile, (lines, length) = to.tile, to.tile.shape
        transposes = self.way == "registers" and self.is_dense_across and tile.along_depth
        # To transpose, neighbouring threads take neighbouring lines, and each a word's worth of them.
        abreast = max(1, 4 // self.main_load.buffer.dtype.size) if transposes and self.main_load else 1
        down, across = lines // abreast, length // run
        for first in range(0, down * across, TEAM):
            number = member + first
            line, start = (
                (number % down, number // down) if transposes else (number // across, number % across)
            )
            for i in range(abreast):
                spots = [tile.oriented(line * abreast + i, start * run + j) for j in range(run)]
                yield number < down * across, spots

    def copy(self, b: Builder, to: Staged, first: int, corner: Corner, member: Expr) -> None:
        """Padding along K is zero on both sides, so it adds nothing."""
        for exists, spots in self._runs(to, member, self.run or CHUNK_BYTES // to.tile.dtype.size):
            points = [self._point(corner.batch, corner.place + place, corner.k + k) for place, k in spots]
            offsets = [to.offset(first + place, k) for place, k in spots]
            for _ in b.when(exists):
                emit_puts(b, self.checks, points)
                if self.run and self.load is not None:
                    start = to.tile.oriented(corner.place + spots[0][0], corner.k + spots[0][1])[1]
                    self._copy_run(b, to.buffer.address(offsets[0]), points[0](self.load), start)
                    continue
                for point, offset, (_, k) in zip(points, offsets, spots):
                    b.store(to.buffer, offset, self._padded(point, corner.k + k < self.depth.count))

    def _copy_run(self, b: Builder, to: Expr, first: Expr, position: Expr) -> None:
        assert self.load is not None
        (offset, mask), length = first.args or (ops.ZERO, ops.FALSE), self._spaces[1].count
        count = (
            ops.const(self.run) if length % self.run is ops.ZERO else ops.minimum(length - position, self.run)
        )
        present, size = ops.where(mask, count * first.dtype.size, 0), self.run * first.dtype.size
        b.call(Action.COPY_RUN, to, self.load.attr.address(offset), present, attr=size)

    def _padded(self, point: Point, inside: Expr) -> Expr:
        value = point(self.value)
        if value.op is Prim.CAST and value.args[0].dtype is FLOAT32:  # so that conversions still pair up
            return ops.cast(ops.where(inside, value.args[0], 0), value.dtype)
        return value if value.op is Prim.LOAD else ops.where(inside, value, 0)


def team_counts(sources: Iterable[Source]) -> list[int]:
    ways = {source.way for source in sources}
    return [1, 2, 3, 4, 5, 6] if "registers" in ways else [1, 2] if "runs" in ways else [1]


def missed_paths(sources: Iterable[Source], nest: Nest) -> list[str]:
    """Prologues need registers anyway, so only plain operands are reported."""
    found = []
    for source in sources:
        if source.load is not None and source.way == "registers":
            name, size = nest.tensors[source.load.attr].name, source.value.dtype.size
            cause = f"its rows are not contiguous and {CHUNK_BYTES}-byte aligned"
            if size != 2 and source.is_dense_across:
                cause = f"{source.value.dtype} must be contiguous along the reduced axis"
            found.append(f"`{name}` goes through registers, since {cause}")
    return found
