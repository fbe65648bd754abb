"""Contractions on SIMD cores: what may be chosen, and what each choice is expected to cost."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from ricci.ir import ops
from ricci.ir.builder import Builder
from ricci.ir.expr import walk
from ricci.ir.prims import Prim
from ricci.ir.tensor import length
from ricci.schedules.access import ceil_ratio, dividing
from ricci.schedules.capabilities import Capabilities
from ricci.schedules.contraction import Contraction
from ricci.schedules.contraction.vector_kernel import PackedKernel, PackingParameters
from ricci.schedules.folding import flatten
from ricci.schedules.nest import Nest
from ricci.schedules.rows.vectors import WAKING_CYCLES, lanes_for
from ricci.schedules.schedule import Schedule
from ricci.transforms.sides import Sides

_MOST_TASK_ROWS = 2048  # bounds a task's partial results
_WIDEST = 2048  # columns in a block
_FEWEST_TERMS_FOR_RUNS = 192  # below this, searching the runs costs more than they save
_DEEP = 256  # so many terms pay for storing their result lane by lane
_THIN = 32  # rows; with so few, packing the right operand is the main cost
_MOST_ROWS_IN_PLACE, _FEWEST_COLUMNS_IN_PLACE = 16, 256
_MOST_SHALLOW_BLOCKS = 2048  # their sums are added one by one, so more would cost accuracy


class VectorContraction(Schedule[PackingParameters]):
    name = "contraction"

    def __init__(self, nest: Nest, device: Capabilities) -> None:
        self.lanes = lanes_for(nest, device)
        super().__init__(nest := _with_full_lanes(nest, self.lanes), device)
        self.form = form = Contraction(nest)
        self.batch, self.length = (max(1, ops.hint(axes.count)) for axes in (form.batch, form.depth))
        # With runs, the positions of an argmax stay out of the registers.
        self.has_runs = form.selects and self.length >= _FEWEST_TERMS_FOR_RUNS
        self.states = 1 if self.has_runs else len(flatten(form.identities))
        inner = list(walk((fold.terms[0] for fold in form.folds), {*form.left.parts, *form.right.parts}))
        constants = sum(e.op in (Prim.ABS, Prim.NEG, Prim.CONST) for e in inner)
        self.selects_sums = _selects_sums(form)
        unrolling = 3 * (self.selects_sums or self.has_runs)  # lets gcc overlap steps without spilling
        self.temporaries = min(5, 1 + constants + unrolling + 2 * (self.states - len(form.folds)))
        load = form.right.main_load
        self.right_is_dense = load is None or load.is_dense(form.right.axes[-1])
        self.is_thin = form.left.length <= _THIN and self.right_is_dense
        # Packing makes the checks and notes non-finite values, and an argmax reads its winning run twice.
        must_pack = form.right.checks or form.nan_hazards or form.selects
        is_matrix = len(form.right.axes) == len(form.depth.axes) == 1
        self.may_read_in_place = self.is_thin and is_matrix and not must_pack
        # Rows of an unpacked operand that a core reads well side by side, as measured on a Xeon and Zen 3.
        self.streams = 32 if device.vector_bytes >= 64 else 8
        # A strip keeps the order that its operand has in memory, so that packing it needs no gather.
        load = form.left.main_load
        self.left_is_dense = bool(
            load
            and len(form.left.axes) == 1
            and load.is_dense(*form.left.axes)
            and not load.is_dense(form.depth.axes[-1])
        )

    def _micros(self) -> list[tuple[int, int]]:
        """The tiles that fit the registers."""
        left, right = len(self.form.left.parts), len(self.form.right.parts)
        budget = self.device.registers - self.temporaries - left
        shapes = product((1, 2, 3, 4, 5, 6, 8, 12), (1, 2, 3, 4))
        return [(m, n) for m, n in shapes if m * n * self.states + n * right <= budget] or [(1, 1)]

    def _depth(self, most: int) -> int:
        """Equal blocks of whole vectors, or of whole runs of the innermost axis if K has several."""
        axes, count = self.form.depth.axes, self.form.depth.count
        unit = max(self.lanes, dividing(axes[-1], most) if len(axes) > 1 else 1)
        even = ceil_ratio(ceil_ratio(self.length, ceil_ratio(self.length, most)), unit) * unit
        return min(even if count.is_const and most >= self.lanes else most, max(1, count.high))

    def tile_counts(self, parameters: PackingParameters) -> tuple[int, int]:
        """Strips in a task, and panels in a block."""
        (rows, vectors), form = parameters.micro, self.form
        strips, panels = (
            ceil_ratio(form.left.length, rows),
            ceil_ratio(form.right.length, vectors * self.lanes),
        )
        return ceil_ratio(strips, parameters.m_parts), ceil_ratio(panels, parameters.n_parts)

    def _state_bytes(self, parameters: PackingParameters) -> int:
        """Of a task's partial results."""
        return math.prod(
            (*self.tile_counts(parameters), *parameters.micro, self.lanes, self.form.state_bytes)
        )

    def estimate(self, parameters: PackingParameters) -> float:
        """Cycles on the busiest core."""
        (rows, vectors), depth, form, device = parameters.micro, parameters.depth, self.form, self.device
        strips, panels = self.tile_counts(parameters)
        height, width = strips * rows, panels * vectors * self.lanes
        left, right = len(form.left.parts), len(form.right.parts)
        if height > _MOST_TASK_ROWS + rows or depth * width * 4 * right > 4 * device.l2_bytes:
            return math.inf
        m_blocks, n_blocks = ceil_ratio(form.left.length, height), ceil_ratio(form.right.length, width)
        along_n, along_k = (parameters.shares, 1) if form.right_folds else (1, parameters.shares)
        tasks = self.batch * m_blocks * (1 if form.right_folds else n_blocks) * parameters.shares
        k_blocks = ceil_ratio(ceil_ratio(self.length, depth), along_k)
        held = rows * vectors * self.states
        loads = rows * left + vectors * right
        step = max(4, held / 2, 0.6 * loads) + 0.06 * (rows * left + 2 * vectors * right)
        step *= 1.2 if depth * width * 4 * right > 0.6 * device.l2_bytes else 1
        step *= 1.1 if rows * (depth * 4 * left + width * form.state_bytes) > device.l1_bytes else 1
        spills = k_blocks > 1 and self._state_bytes(parameters) > device.l2_bytes
        multiplying = strips * panels * (depth * step + 20 + held * (3 if spills else 1))
        # Packing is slow where it jumps from one short run of memory to the next.
        left_run = 2 * rows if self.left_is_dense else depth  # the next strip finds half of a line in L1
        right_run = width if self.right_is_dense else depth
        # Reading in place saves the store, but slows down once it follows too many rows.
        copies = 1 if parameters.packs_right else max(1, depth / self.streams) / 2
        packed = height * left * (1 + 64 / left_run) + width * right * (1 + 256 / right_run) * copies
        block = k_blocks * (multiplying + packed * depth * (0.3 if parameters.prefetch else 0.33))
        blocks = ceil_ratio(n_blocks, along_n) if form.right_folds else 1
        waves = ceil_ratio(tasks, device.cores)
        merging = 2 * waves * height * width + 3 * WAKING_CYCLES  # the cores share that too
        return (
            waves * blocks * block
            + WAKING_CYCLES * (tasks > 1)
            + 50 * tasks
            + merging * (parameters.shares > 1)
        )

    def _part_counts(self, length: int, longest: int) -> list[int]:
        """The fewest parts that are short enough, and counts near it that divide well among the cores."""
        least, cores = ceil_ratio(length, max(1, longest)), self.device.cores
        factors = [factor for factor in range(1, cores + 1) if cores % factor == 0]
        return sorted({ceil_ratio(least, factor) * factor for factor in factors} | {least + 1})

    def _packs_by_default(self) -> bool:
        """In place, each strip repeats the read and its prologue, and short rows are mostly masked."""
        left, right = self.form.left, self.form.right
        is_bare = all(part.op is Prim.LOAD for part in right.parts)
        gains = is_bare and left.length <= _MOST_ROWS_IN_PLACE and right.length >= _FEWEST_COLUMNS_IN_PLACE
        return not (self.may_read_in_place and gains and self.length <= _MOST_SHALLOW_BLOCKS * self.streams)

    def _blocks(self) -> list[tuple[int, int]]:
        """Depths of a block, each with its most columns: if it is packed, those that fit in L2."""
        form, device = self.form, self.device
        elements = device.l2_bytes // (4 * max(1, len(form.right.parts)))
        if self.has_runs:  # each block ends in a search, which costs more than a block that overflows L2
            depth = self._depth(device.l1_bytes // 32)
            return [(depth, min(256, 2 * elements // depth))]
        if not self._packs_by_default():
            return [(self._depth(self.streams), _WIDEST)]
        # Packing is fastest along long rows of the right operand.
        depths = [self._depth(32 if self.is_thin else device.l1_bytes // 128)]
        # A block half as deep can be twice as wide, so that the left operand is packed half as often.
        if not self.is_thin and 2 * depths[0] * form.right.length > elements:
            depths.append(self._depth(device.l1_bytes // 256))
        return [(depth, min(_WIDEST, elements // 2 // depth)) for depth in depths]

    def default(self) -> PackingParameters:
        form, device = self.form, self.device
        m_parts = self._part_counts(form.left.length, _MOST_TASK_ROWS)
        blocks = [
            (n, depth)
            for depth, widest in self._blocks()
            for n in self._part_counts(form.right.length, widest)
        ]
        rescan = 8 if self.has_runs else 1
        # A multiply-add needs a copy of its addend, which cores with wide vectors make for nothing.
        fused = self.selects_sums and device.vector_bytes >= 32
        packs_right = self._packs_by_default()
        options = product({1, device.cores}, self._micros(), m_parts, blocks)
        mixes = (
            PackingParameters(shares, micro, m, *block, True, rescan, fused, packs_right)
            for shares, micro, m, block in options
        )
        # A shallow block goes through the partial results twice as often, so those must stay in L2.
        deepest = max(depth for _, depth in blocks)
        fitting = (p for p in mixes if p.depth == deepest or self._state_bytes(p) <= device.l2_bytes)
        return min(fitting, key=self.estimate)

    def choices(self) -> Mapping[str, Sequence[Any]]:
        m, n = self.form.left.length, self.form.right.length
        widths = [128, 256, 512, 1024] + [_WIDEST] * self.is_thin
        return {
            "shares": sorted({1, 2, 3, self.device.cores}),
            "micro": self._micros(),
            "m_parts": sorted(
                {parts for most in (256, _MOST_TASK_ROWS) for parts in self._part_counts(m, most)}
            ),
            "n_parts": sorted({parts for most in widths for parts in self._part_counts(n, most)}),
            "depth": sorted({self._depth(most) for most in (5, 16, 32, 64, 128, 192, 256, 384, 512, 1024)}),
            "prefetch": [True, False],
            "packs_right": [True, False] if self.may_read_in_place else [True],
            "fused": [True, False] if self.selects_sums else [False],
            "rescan": [4, 8, 16] if self.has_runs else [1, 4] if self.form.selects else [1],
        }

    def build(self, parameters: PackingParameters) -> Builder:
        return PackedKernel(self, parameters).build()


def _with_full_lanes(nest: Nest, lanes: int) -> Nest:
    """Lanes lie along the right side's last axis. If that is short, the sides change places."""
    form = Contraction(nest)
    if not (nest.sides and form.left.axes) or form.right_folds or length(*nest.columns) < _DEEP:
        return nest
    left, right = (length(side.axes[-1]) for side in (form.left, form.right))
    is_short = ops.extent(form.right.axes[-1]).is_const and 2 * right <= lanes <= left
    return replace(nest, sides=Sides(nest.sides.right, nest.sides.left)) if is_short else nest


def _selects_sums(form: Contraction) -> bool:
    """Whether it is max-plus or min-plus on floats."""
    fold, parts = form.folds[0], {*form.left.parts, *form.right.parts}
    term = fold.terms[0]
    is_sum = term.op is Prim.ADD and term.dtype.is_float and set(term.args) == parts
    return is_sum and len(form.folds) == len(form.right.parts) == 1 and fold.monoid.selector is not None
