"""Tensor IR to tensor IR, one pass a file. `fusion` then groups the statements into kernels."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

from ricci.ir.dtypes import DType
from ricci.ir.tensor import Program
from ricci.transforms.grouped_axes import split_grouped_axes
from ricci.transforms.inline import inline_maps, unroll_short_reductions
from ricci.transforms.linear_scans import scan_linear_recurrences
from ricci.transforms.live_blocks import tabulate_live_blocks
from ricci.transforms.long_rows import share_long_rows
from ricci.transforms.one_sweep import sweep_streams_once
from ricci.transforms.online_softmax import online_softmax
from ricci.transforms.packing import pack_operands
from ricci.transforms.partial_results import reduce_sides_first
from ricci.transforms.private_bins import copy_bins
from ricci.transforms.shared_winners import share_winners
from ricci.transforms.simplify import drop_trivial_axes, drop_unused
from ricci.transforms.writes import read_old_values, widen_accumulation


@dataclass(frozen=True)
class Machine:
    """What the passes know of a device."""

    resident_row: int  # the longest row that it can visit twice and read only once
    matrix_types: Collection[DType] = ()
    filling_rows: int = 0  # so many keep it busy, even if each takes its steps in turn
    blocks: int = 1  # that run at once, where they consist of threads
    cores: int = 1  # where they are SIMD cores


def passes(machine: Machine) -> list[Callable[[Program], Program]]:
    return [
        drop_unused,
        drop_trivial_axes,
        read_old_values,
        widen_accumulation,
        inline_maps,
        share_winners,
        unroll_short_reductions,
        sweep_streams_once,
        split_grouped_axes,
        partial(online_softmax, longer_than=machine.resident_row, cores=machine.cores),
        inline_maps,
        reduce_sides_first,
        partial(pack_operands, types=machine.matrix_types),
        tabulate_live_blocks,
        partial(scan_linear_recurrences, filling_rows=machine.filling_rows),
        partial(share_long_rows, blocks=machine.blocks),
        partial(copy_bins, copies=machine.cores),
    ]
