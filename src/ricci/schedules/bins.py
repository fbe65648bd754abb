"""A histogram on blocks of threads: a block fills bins of its own, and adds them to the target once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from ricci.ir import ops
from ricci.ir.builder import Builder
from ricci.ir.dtypes import INT32, INT64
from ricci.ir.monoids import SUM
from ricci.ir.tensor import length
from ricci.schedules.access import ceil_ratio
from ricci.schedules.capabilities import Capabilities
from ricci.schedules.nest import FAULT, Nest
from ricci.schedules.rows import sweep_rows
from ricci.schedules.rows.threads import ThreadMapping, ThreadParameters, ThreadRows

_FEWEST_POINTS = 1 << 14
_FEWEST_HITS = 4  # for each bin of a block, or clearing and adding the bins would cost more than they save
_LARGEST_COUNT = 64  # that a point may add to a bin of int64, for the block's own to need only 32 bits
_MOST_TURNS = 256
_BLOCKS_A_CORE = 4


@dataclass(frozen=True)
class BinParameters(ThreadParameters):
    turns: int = 1  # batches that a block takes


class ThreadBins(ThreadRows):
    name = "scatter to private bins"

    def __init__(self, nest: Nest, device: Capabilities) -> None:
        super().__init__(replace(nest, rows=nest.columns + nest.rows, columns=()), device)
        (self.put,) = (put for put in nest.puts if put.buffer is not FAULT)
        self.target = nest.tensors[self.put.buffer]
        self.bins = int(self.target.count.high)

    @classmethod
    def of(cls, nest: Nest, device: Capabilities) -> "ThreadBins | None":
        if device.vector_bytes or nest.rows:
            return None
        found = cls(nest, device)
        put, value, target = found.put, found.put.value, found.target
        counts = value.dtype is INT64 and put.monoid is SUM and max(-value.low, value.high) <= _LARGEST_COUNT
        fits = (
            0 < 4 * found.bins <= device.state_bytes
            and target.strides == replace(target, layout=None).strides
        )
        pays = length(*nest.axes) >= max(_FEWEST_POINTS, _FEWEST_HITS * found.bins * device.cores // 4)
        return found if put.monoid and (value.dtype.bits == 32 or counts) and fits and pays else None

    def default(self) -> ThreadParameters:
        usual = super().default()
        each = usual.threads * usual.batch * prod(usual.tile)
        points = max(
            length(*self.nest.axes) // (_BLOCKS_A_CORE * self.device.cores), _FEWEST_HITS * self.bins
        )
        return BinParameters(**vars(usual), turns=min(_MOST_TURNS, ceil_ratio(points, each)))

    def choices(self) -> Mapping[str, Sequence[Any]]:
        return {**super().choices(), "turns": [1, 4, 16, 64, _MOST_TURNS]}

    def build(self, parameters: ThreadParameters) -> Builder:
        assert isinstance(parameters, BinParameters) and self.put.monoid
        monoid = self.put.monoid
        mapping, put, turns = (
            ThreadMapping(self.nest, self.device, parameters, self.along()),
            self.put,
            parameters.turns,
        )
        b = Builder(ops.ceil_divide(mapping.b.blocks, turns), parameters.threads)
        bins = b.shared("bins", INT32 if put.value.dtype is INT64 else put.value.dtype, self.bins)
        (empty,), rounds = monoid.identity([bins.dtype]), ceil_ratio(self.bins, b.threads)
        for i in b.loop(0, rounds):
            b.store(bins, i * b.threads + b.thread, empty, i * b.threads + b.thread < self.bins)
        b.barrier()
        private = replace(put, buffer=bins, value=ops.cast(put.value, bins.dtype))
        nest = replace(self.nest, puts=tuple(private if other is put else other for other in self.nest.puts))
        for rows in mapping.rows_in_turn(b, b.block * turns, ops.const(turns)):
            sweep_rows(nest, mapping, rows)
        b.barrier()
        for i in b.loop(0, rounds):
            exists = (place := i * b.threads + b.thread) < self.target.count
            total = b.let(bins.load(place, exists))
            b.store(
                put.buffer,
                place,
                ops.cast(total, put.value.dtype),
                exists & ops.unequal(total, empty),
                monoid.op,
            )
        return b

    def missed(self, parameters: object) -> list[str]:
        return []
