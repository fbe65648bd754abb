"""The tiles of a contraction on blocks of threads, and what they cost. The constants fit an H100."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from ricci.ir import ops
from ricci.schedules.access import ceil_ratio
from ricci.schedules.capabilities import Capabilities
from ricci.schedules.contraction import Contraction
from ricci.schedules.folding import shared_copies
from ricci.schedules.nan_watch import WATCH_BYTES, needs_watch
from ricci.schedules.schedule import Parameters
from ricci.schedules.staging import RUN, runs_of, staged_bytes

Pair = tuple[int, int]  # along M and N


def _both_ways(*pairs: Pair) -> list[Pair]:
    return list(dict.fromkeys(turned for pair in pairs for turned in (pair, pair[::-1])))


THREADS = _both_ways((16, 16), (8, 16), (8, 32), (4, 32), (8, 8), (4, 16), (4, 8), (4, 4))
# Where a core gets only a tile or two, one that is no power of two can give every core the same.
REGISTERS = _both_ways((8, 8), (10, 10), (12, 6), (8, 6), (8, 5), (8, 4), (4, 4), (4, 2), (2, 2), (1, 1))

_SUBGROUP_BITS = 5
_CORE_REGISTERS, _CORE_SHARED_BYTES = 65536, 228 << 10
_ISSUED_THREADS = 128  # that a core gives an instruction in one cycle
_MOST_STAGED = 40  # elements for a thread and a step; with more, loads wait for registers
_MOST_UNROLLED = 2048  # instructions; more overflow their cache
_MOST_WIDE_WORDS = 64  # of a thread's states, where each has several
# Issue slots for a read of shared memory, an element's way there, the rest of a step, and a result.
_READ, _STAGE, _STEP, _RESULT = 1.4, 6.4, 68, 22
_LATENCY, _BARRIER, _WAVE, _MERGE = 150, 40, 4100, 5000  # cycles
_STALL = 0.72  # a lone warp's waits, as a share of its work
_MERGED_BYTES = 600  # of partial results in a cycle; a low figure, since they also take memory


@dataclass(frozen=True)
class TileParameters(Parameters):
    threads: Pair
    registers: Pair  # points that a thread holds
    depth: int  # of a tile along K
    resident: int  # threads that must fit on a core at once; fewer may each use more registers
    rescan: int  # argmax keeps only the winning run of so many terms, and searches it at the end
    slices: int = 1  # threads of a subgroup that hold the same points, and divide each tile's depth


def thread_bits(m_threads: int, n_threads: int, slices: int) -> tuple[list[int], ...]:
    """Which bits of a thread's number give its place along M, along N, and among the slices.

    Neighbours go along N and M by turns, since four threads that read two addresses share one access.
    """
    left = {"m": m_threads.bit_length() - 1, "n": n_threads.bit_length() - 1}
    roles = []
    for role in "nmnmn" + "n" * left["n"] + "m" * left["m"]:
        if left[role]:
            left[role] -= 1
            roles.append(role)
    k = slices.bit_length() - 1
    roles.insert(_SUBGROUP_BITS - k, "k" * k)
    m, n, slice_bits = ([bit for bit, role in enumerate("".join(roles)) if role == r] for r in "mnk")
    return m, n, slice_bits[::-1]  # neighbouring slices then read banks that lie furthest apart


class _Block:
    """What a shape of block asks for, whatever the problem's size."""

    def __init__(self, threads: Pair, registers: Pair, slices: int) -> None:
        self.threads, self.points = threads[0] * threads[1] * slices, registers[0] * registers[1]
        self.tile = threads[0] * registers[0], threads[1] * registers[1]
        self.registers, self.slices, self.shape = registers, slices, threads


class TileModel:
    def __init__(self, form: Contraction, device: Capabilities) -> None:
        self._form, self._device = form, device
        self._m, self._n, self._k = form.left.length, form.right.length, max(1, ops.hint(form.depth.count))
        self._batch, self._words = max(1, ops.hint(form.batch.count)), form.state_bytes // 4
        self._operands = len(form.left.parts), len(form.right.parts)
        self._instructions, self._selects = form.term_instructions, form.selects
        can_slice = device.subgroup >= 32 and not (form.selects or form.right_folds)
        self.slices = [1, 2, 4] if can_slice else [1]

    @cached_property
    def best(self) -> TileParameters:
        return min(self._candidates(), key=self.cycles)

    def _candidates(self) -> Iterator[TileParameters]:
        yield TileParameters(1, (1, 1), (1, 1), 1, 512, 1)  # which fits any device
        for threads, registers, slices in product(THREADS, REGISTERS, self.slices):
            block = _Block(threads, registers, slices)
            is_heavy = self._words > 1 and block.points > max(1, _MOST_WIDE_WORDS // self._words)
            if is_heavy or block.threads > min(256, self._device.block_threads):
                continue
            for depth, shares in product(self._depths(block), self._shares(block)):
                terms = self._k // shares
                rescan = 1 if terms < 256 or not self._selects else 8 if terms < 2048 else 16
                room = _CORE_REGISTERS / self._registers_needed(block, depth, rescan)
                resident = next((r for r in (512, 384) if r <= room and r % block.threads == 0), 256)
                yield TileParameters(shares, threads, registers, depth, resident, rescan, slices)

    def _depths(self, block: _Block) -> list[int]:
        """The deepest that is worth having, if any is."""
        deepest = max(1, min(16 * block.slices, self._form.depth.count.high))
        for depth in (deepest, *(1 << bit for bit in reversed(range((deepest - 1).bit_length())))):
            unrolled = block.points * self._instructions * depth // block.slices
            is_light = self._staged(block, depth) <= _MOST_STAGED and unrolled <= _MOST_UNROLLED
            divides = block.slices == 1 or depth % (RUN * block.slices) == 0
            if divides and (is_light or depth == 1) and self._fits(block, depth):
                return [depth]
        return []

    def _shares(self, block: _Block) -> set[int]:
        blocks, tiles = self._grid(block)
        slots = self._device.cores * max(1, 512 // block.threads)
        if self._form.right_folds:
            most = min(tiles // 4, 4 * slots // blocks)
        else:
            most = min(self._k // 128, slots // blocks)
        return {1, max(1, most // 2), max(1, most)}

    def _grid(self, block: _Block) -> Pair:
        """Blocks that work independently, and the tiles that each visits."""
        m, n = ceil_ratio(self._m, block.tile[0]), ceil_ratio(self._n, block.tile[1])
        return (self._batch * m, n) if self._form.right_folds else (self._batch * m * n, 1)

    def _shared_bytes(self, block: _Block, depth: int) -> int:
        form, (m, n) = self._form, block.tile
        return staged_bytes(form.left, m, depth) + staged_bytes(form.right, n, depth)

    def _fits(self, block: _Block, depth: int) -> bool:
        """A fold along N ends with an exchange, which goes through shared memory beyond a subgroup."""
        device, exchanged = self._device, 0
        for fold in self._form.right_folds:
            copies = shared_copies(block.threads, thread_bits(*block.shape, block.slices)[1], device.subgroup)
            exchanged += copies * block.registers[0] * sum(part.dtype.size for part in fold.state)
        watch = WATCH_BYTES * needs_watch(self._form, device)
        return self._shared_bytes(block, depth) + exchanged + watch <= device.shared_bytes

    def _staged(self, block: _Block, depth: int) -> float:
        return (block.tile[0] * self._operands[0] + block.tile[1] * self._operands[1]) * depth / block.threads

    def _registers_needed(self, block: _Block, depth: int, rescan: int) -> float:
        states = block.points * self._words * (1.5 if rescan > 1 else 1)
        return states + 2 * sum(block.registers) + self._staged(block, depth) + 16

    def _step(self, block: _Block, depth: int, rescan: int) -> float:
        """A thread's issue slots for one tile."""
        reads = sum(len(runs_of(held)) * operands for held, operands in zip(block.registers, self._operands))
        turn = block.points * self._instructions * (1 + 2 / rescan if self._selects else 1) + _READ * reads
        conflicts = 2 if depth > 32 else 1  # no padding spreads so deep a tile over the banks
        return turn * depth / block.slices + _STAGE * conflicts * self._staged(block, depth) + _STEP

    def cycles(self, p: TileParameters) -> float:
        """On the busiest core."""
        block, device = _Block(p.threads, p.registers, math.gcd(p.slices, p.depth)), self._device
        needed, shared = self._registers_needed(block, p.depth, p.rescan), self._shared_bytes(block, p.depth)
        available = min(device.registers, _CORE_REGISTERS // max(p.resident, block.threads))
        if needed > 1.4 * available or not self._fits(block, p.depth) or block.threads > device.block_threads:
            return math.inf
        blocks, tiles = self._grid(block)
        step = self._step(block, p.depth, p.rescan) * max(1, needed / available)
        steps = ceil_ratio(tiles * ceil_ratio(self._k, p.depth), p.shares)
        results = block.points * self._words / block.slices * ceil_ratio(tiles, p.shares)

        def wave(together: int) -> float:
            warps = ceil_ratio(together * block.threads, _ISSUED_THREADS)
            one_step = math.hypot(warps * step, _LATENCY + _STALL * step) + _BARRIER * warps / together
            return steps * one_step + warps * results * _RESULT + _WAVE

        threads = min(device.core_threads, _CORE_REGISTERS / min(available, 1.2 * needed))
        together = max(1, min(int(threads / block.threads), _CORE_SHARED_BYTES // (shared + 1024)))
        waves, rest = divmod(ceil_ratio(blocks * p.shares, device.cores), together)
        return waves * wave(together) + (wave(rest) if rest else 0) + self._merge(p.shares)

    def _merge(self, shares: int) -> float:
        results = self._batch * self._m * (1 if self._form.right_folds else self._n)
        return _MERGE + 4 * self._words * shares * results / _MERGED_BYTES if shares > 1 else 0
