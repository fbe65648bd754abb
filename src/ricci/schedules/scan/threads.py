"""Scans on blocks of threads. Each thread scans a tile, and its team then scans the tiles' totals."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

from ricci.ir import ops
from ricci.ir.builder import Builder
from ricci.ir.expr import Expr, node
from ricci.ir.monoids import Monoid, State
from ricci.ir.prims import Prim
from ricci.ir.tensor import length
from ricci.schedules.access import ceil_ratio, power_of_two_above
from ricci.schedules.folding import bit_field
from ricci.schedules.rows.threads import ThreadMapping, ThreadParameters, ThreadRows
from ricci.schedules.scan import (
    ScanMapping,
    Stretch,
    build_scan,
    combined,
    traffic_of_shares,
    with_useful_shares,
)

_THREADS = 256  # several such blocks fit on a core, so one loads while another waits at a barrier
_HELD_WORDS = 32  # of terms, which all wait in registers for the team's totals
_CONSECUTIVE = 16  # columns of a thread whose neighbours hold other rows; they spread the cost of an exchange
_ABREAST = 8  # threads whose wide accesses fill a cache line
_FEWEST_SHARED_STEPS = 8  # fewer take less time than two more launches
_EXCHANGES = 3  # room for the totals of whole steps, of the last step, and of the later rounds of both
_READ_BITS = 3  # in one exchange, a thread reads at most 2 ** this totals from shared memory


class ThreadScan(ThreadRows):
    name = "scan"

    def default(self) -> ThreadParameters:
        nest, device, along = self.nest, self.device, self.along()
        assert along is not None
        (fold,), (column,) = nest.folds, nest.columns
        tile, threads = {along: self.width(along)}, min(_THREADS, device.block_threads)
        words = sum(max(1, term.dtype.size // 4) for term in fold.terms)
        exchanged = _EXCHANGES * 4 * words * threads // device.subgroup  # bytes, for each tile of a batch
        batch = max(1, min(8, _HELD_WORDS // (words * tile[along]), device.shared_bytes // exchanged))
        row_tiles = self._tiles(nest.rows, tile)
        if along is column:
            tiles = self._tiles(nest.columns, tile)
            team = min(threads, power_of_two_above(max(ceil_ratio(tiles, batch), min(tiles, _ABREAST))))
            threads, batch = max(team, threads // 2), min(batch, ceil_ratio(tiles, team))
        else:  # a thread's columns are consecutive, so that it has one total to exchange for each row
            tile = {along: min(2, tile[along]), column: max(1, min(_CONSECUTIVE, length(column)))}
            tiles, row_tiles, batch = self._tiles(nest.columns, tile), self._tiles(nest.rows, tile), 1
            filling = power_of_two_above(min(tiles, device.cores * device.core_threads // (4 * row_tiles)))
            team = min(filling, max(1, threads // power_of_two_above(min(row_tiles, _ABREAST))))
        busy, steps = row_tiles * team, tiles // (team * batch)
        is_starved = nest.scans and busy < device.cores * _THREADS // 2 and steps >= _FEWEST_SHARED_STEPS
        shares = max(1, min(steps, device.cores * device.core_threads // busy)) if is_starved else 1
        return ThreadParameters(shares, self._sizes(tile), threads, team, along is column, batch)

    def choices(self) -> Mapping[str, Sequence[Any]]:
        return with_useful_shares(self.nest, super().choices())

    def estimate(self, parameters: ThreadParameters) -> float:
        return super().estimate(parameters) * traffic_of_shares(parameters)

    def build(self, parameters: ThreadParameters) -> Builder:
        return build_scan(self.nest, _ThreadScanMapping(self.nest, self.device, parameters, self.along()))


class _ThreadScanMapping(ThreadMapping, ScanMapping):
    @property
    def _tile(self) -> int:
        return self.column_tiles.tile[self.nest.columns[0]]

    @property
    def places(self) -> list[list[Expr]]:
        firsts = [(i * self.team + self.member) * self._tile for i in range(self.batch)]
        return [[first + offset for offset in range(self._tile)] for first in firsts]

    @property
    def step(self) -> int:
        return self.batch * self.team * self._tile

    def join(self, monoid: Monoid, scans: list[list[State]]) -> list[Stretch]:
        """Ever larger groups of threads agree on their total: by shuffles, then through shared memory."""
        stretches = [Stretch(own, own[-1]) for own in scans]
        done = 0
        while done < len(self.bits):
            is_near = 1 << self.bits[done] < self.subgroup
            bits = self.bits[done : done + (1 if is_near else _READ_BITS)]
            totals = [stretch.total for stretch in stretches]
            if is_near:
                steps = [self._in_pairs(monoid, total, *bits) for total in totals]
            else:
                steps = [
                    self._in_turn(monoid, group, bits)
                    for group in self._shared(totals, bits, self.bits[:done])
                ]
            stretches = [
                Stretch(
                    s.own, total, before if s.before is None else combined(self.b, monoid, before, s.before)
                )
                for s, (before, total) in zip(stretches, steps)
            ]
            done += len(bits)
        return stretches

    def _in_pairs(self, monoid: Monoid, total: State, bit: int) -> tuple[State, State]:
        """What comes before this thread's half of a pair, and the total of both."""
        other = tuple(self.b.let(node(Prim.SWAP_THREADS, part.dtype, (part,), 1 << bit)) for part in total)
        is_second = bit_field(self.b.thread, [bit]) > 0
        pair = [total, other]
        if not monoid.commutes:
            pair = [tuple(ops.where(is_second, y, x) for x, y in zip(*both)) for both in (pair, pair[::-1])]
        return monoid.masked(other, is_second), combined(self.b, monoid, *pair)

    def _in_turn(self, monoid: Monoid, totals: list[State], bits: Sequence[int]) -> tuple[State, State]:
        """The same for a group whose members differ in `bits`."""
        *running, total = accumulate(totals, lambda earlier, later: combined(self.b, monoid, earlier, later))
        before, member = monoid.identity([part.dtype for part in total]), bit_field(self.b.thread, bits)
        for last, state in enumerate(running):
            before = tuple(ops.where(member > last, new, old) for new, old in zip(state, before))
        return before, total

    def _shared(self, totals: list[State], bits: Sequence[int], agreed: Sequence[int]) -> list[list[State]]:
        """Each total, as every member of the group has it. Threads that differ in `agreed` have the same."""
        b = self.b
        others = [bit for bit in range(b.threads.bit_length() - 1) if bit not in (*bits, *agreed)]
        group, groups, members = bit_field(b.thread, others), 1 << len(others), 1 << len(bits)
        buffers = [[b.shared("totals", part.dtype, groups * members) for part in total] for total in totals]
        for parts, total in zip(buffers, totals):
            for buffer, part in zip(parts, total):
                b.store(
                    buffer, bit_field(b.thread, bits) * groups + group, part, bit_field(b.thread, agreed) < 1
                )
        b.barrier()
        found = [
            [tuple(b.let(buffer.load(i * groups + group)) for buffer in parts) for i in range(members)]
            for parts in buffers
        ]
        b.barrier()  # the next batch stores to the same places
        return found
