"""Stores what is computed from sums: through shared memory and the copy engine where that can be done."""

from collections.abc import Callable, Sequence

from ricci.ir import index, ops
from ricci.ir.dtypes import BOOL
from ricci.ir.expr import Expr
from ricci.ir.intrinsics import Action
from ricci.ir.tensor import ALIGNMENT, length
from ricci.schedules.capabilities import MatrixUnits
from ricci.schedules.folding import emit_puts
from ricci.schedules.layout import Point, Tiling
from ricci.schedules.matrix.boxes import Strided, strided
from ricci.schedules.matrix.operands import Corner
from ricci.schedules.matrix.pipeline import SUBGROUP, Block
from ricci.schedules.matrix.tiles import BANKS_BYTES, BOUNDARY, Staged, Tile
from ricci.schedules.matrix.units import STRIP, Multiplier
from ricci.schedules.nest import Put, old_values

# Adds its sums to a point, given the strip, the half, and the point's place in `Multiplier.columns`.
Sums = Callable[[Point, int, int, int], Point]

_POINTS_A_TURN = 8
_LONG_ROW, _ROWS_A_TURN = 256, 4
_SLOTS = 2  # for each subgroup: it fills one while the engine reads the other


class Results:
    def __init__(self, puts: Sequence[Put], rows: Tiling, columns: Tiling, units: MatrixUnits) -> None:
        self.rows, self.columns = rows, columns
        free = () if old_values(puts) else puts  # a staged value is computed after the other stores
        found = ((put, box) for put in free if units.box_copies and (box := self._strided(put)))
        self.boxed = next(found, None)
        self.staged = self.boxed[0] if self.boxed else next(filter(self._is_ragged, free), None)
        self.direct = [put for put in puts if put is not self.staged]

    def _is_ragged(self, put: Put) -> bool:
        """Whether its rows start at odd places. Then each thread would touch sectors of its own."""
        axes = self.columns.axes
        if (
            put.mask is not ops.TRUE
            or put.buffer.dtype.size != 2
            or len(axes) != 1
            or length(*axes) < _LONG_ROW
        ):
            return False
        start = put.offset - axes[0]
        return axes[0] not in start.free and index.known_factor(start) % 2 == 1

    def _strided(self, put: Put) -> Strided | None:
        # The engine stops short of a line's end only at a multiple of 16 bytes.
        is_whole = index.known_factor(self.columns.count) * put.buffer.dtype.size % ALIGNMENT == 0
        if put.mask is not ops.TRUE or put.buffer.dtype is BOOL or put.buffer.dtype.size < 2 or not is_whole:
            return None
        return strided(put.buffer, put.offset, self.rows, self.columns)

    def shared_bytes(self, consumers: int) -> int:
        return consumers // SUBGROUP * _SLOTS * STRIP * BANKS_BYTES if self.staged else 0


class Outlet:
    """Each subgroup has its own slots, so none waits for another."""

    def __init__(self, results: Results, block: Block, is_polite: bool = False) -> None:
        """A polite epilogue pauses often, since it would starve the subgroups that are multiplying."""
        self.results, self.block, self.b, self.is_polite = results, block, block.b, is_polite
        if results.staged:
            dtype, size = results.staged.buffer.dtype, results.shared_bytes(block.staffing.consumers)
            self._buffer = self.b.shared("result", dtype, size // dtype.size, BOUNDARY)

    def store(self, multiplier: Multiplier, subgroup: Expr, corner: Corner, width: int, sums: Sums) -> None:
        """`corner` has the tile's first row and column."""
        b, results = self.b, self.results
        tile = results.staged and Tile(self._buffer.dtype, STRIP, width, along_depth=True)
        step, first_column = tile.panel_width if tile else width, corner.k + multiplier.first_column
        pieces = [
            (strip, start) for strip in range(len(multiplier.first_rows)) for start in range(0, width, step)
        ]
        slots = _SLOTS if len(pieces) % _SLOTS == 0 else 1
        for number, (strip, start) in enumerate(pieces):
            row, column = corner.place + multiplier.first_rows[strip], first_column + start
            rows = [corner.batch | results.rows.point(row + multiplier.row(half)) for half in range(2)]
            points = {
                (multiplier.row(half), place): sums(
                    rows[half] | results.columns.point(column + place), strip, half, start // 4 + i
                )
                for half in range(2)
                for i, place in enumerate(multiplier.columns(step))
            }
            emit_puts(b, results.direct, list(points.values()))
            if not tile:
                continue
            first = (subgroup * _SLOTS + number % slots) * (STRIP * BANKS_BYTES // tile.dtype.size)
            slot = Staged(tile, self._buffer, first)
            if results.boxed:
                self._send(slot, points, (column, row, corner.batch(results.boxed[1].layer)), slots)
            else:
                self._spill(slot, points, Corner(corner.batch, row, column))

    def _fill(self, slot: Staged, points: dict[tuple[Expr, Expr], Point]) -> None:
        assert self.results.staged
        self.b.call(Action.SYNC_SUBGROUP)
        for number, ((row, column), point) in enumerate(points.items()):
            if self.is_polite and number % _POINTS_A_TURN == 0:
                self.block.pause()
            self.b.store(slot.buffer, slot.offset(row, column), point(self.results.staged.value))

    def _spill(self, slot: Staged, points: dict[tuple[Expr, Expr], Point], corner: Corner) -> None:
        """Neighbouring threads store neighbouring elements."""
        b, results, width = self.b, self.results, slot.tile.panel_width
        assert results.staged
        self._fill(slot, points)
        b.call(Action.SYNC_SUBGROUP)
        for turn in b.loop(0, STRIP // _ROWS_A_TURN, unroll=0):
            starts = range(0, _ROWS_A_TURN * width, SUBGROUP)
            spots = [
                (turn * _ROWS_A_TURN + (self.block.lane + i) // width, (self.block.lane + i) % width)
                for i in starts
            ]
            values = [b.let(slot.buffer.load(slot.offset(*spot))) for spot in spots]
            for (row, column), value in zip(spots, values):
                point = (
                    corner.batch
                    | results.rows.point(corner.place + row)
                    | results.columns.point(corner.k + column)
                )
                b.store(results.staged.buffer, point(results.staged.offset), value, point.valid)

    def _send(
        self, slot: Staged, points: dict[tuple[Expr, Expr], Point], corner: Sequence[Expr], slots: int
    ) -> None:
        b, leads, tile = self.b, self.block.lane < 1, slot.tile
        assert self.results.boxed
        _, box = self.results.boxed
        for _ in b.when(leads):
            b.call(Action.AWAIT_STORES, attr=slots - 1)
        self._fill(slot, points)
        b.call(Action.PUBLISH)
        b.call(Action.SYNC_SUBGROUP)
        for _ in b.when(leads):
            view = box.view(b, tile.dtype, (tile.panel_width, STRIP))
            b.call(Action.STORE_BOX, slot.buffer.address(slot.start), *corner, attr=view)

    def close(self) -> None:
        for _ in self.b.when(self.block.lane < 1) if self.results.boxed else ():
            self.b.call(Action.AWAIT_STORES, attr=0)
