"""Streams on blocks of threads: two staged products, with the weights passing through shared memory.

A thread holds the same rows in both products, so a row's peak and its rescaling stay in registers.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, cycle, product
from typing import Any

from ricci.ir import monoids, ops
from ricci.ir.builder import Builder
from ricci.ir.expr import Expr
from ricci.ir.monoids import State
from ricci.schedules.access import ceil_ratio, power_of_two_above
from ricci.schedules.capabilities import Capabilities
from ricci.schedules.folding import across_threads, bit_field, emit_puts, flatten, shared_copies
from ricci.schedules.layout import Point, digits
from ricci.schedules.nest import Nest
from ricci.schedules.schedule import Parameters, Schedule
from ricci.schedules.staging import RUN, Stage, staged_bytes, sweep
from ricci.schedules.streaming import Streaming, Terms, rescaling
from ricci.schedules.streaming.blocks import Skipping

_THREADS = ((8, 16), (16, 8), (4, 32), (4, 16), (2, 32), (1, 128), (1, 64), (1, 32), (4, 4), (1, 1))
_REGISTERS = ((8, 4), (4, 4), (4, 8), (4, 2), (8, 1), (4, 1), (2, 2), (2, 1), (1, 1))
_SUM_BYTES = 256  # of a thread's registers for the second products
_FEWEST_KEYS = 256  # in a share


@dataclass(frozen=True)
class StreamParameters(Parameters):
    threads: tuple[int, int]  # along the rows, and along the keys or the width
    registers: tuple[int, int]  # rows and keys that a thread holds
    depth: int  # of a staged tile of the first products
    step: int  # keys in a staged tile of the second products


class ThreadStreaming(Schedule[StreamParameters]):
    name = "streaming"

    def __init__(self, nest: Nest, device: Capabilities) -> None:
        super().__init__(nest, device)
        self.form = form = Streaming(nest)
        self.weight_bytes = sum(factor.dtype.size for factor in form.tile.product_factors)

    def columns(self, parameters: StreamParameters) -> int:
        """Points of the width that a thread holds. What they leave falls to other blocks."""
        (_, threads), (rows, _) = parameters.threads, parameters.registers
        most = max(1, min(32, _SUM_BYTES // (rows * self.weight_bytes)))
        columns = ceil_ratio(self.form.values.length, threads)
        columns = ceil_ratio(columns, ceil_ratio(columns, most))
        return columns if columns < RUN else ceil_ratio(columns, RUN) * RUN

    def _shape(self, parameters: StreamParameters) -> tuple[int, int, int]:
        """A block's rows, keys and columns."""
        (m, n), (rows, keys) = parameters.threads, parameters.registers
        return m * rows, n * keys, n * self.columns(parameters)

    def _blocks(self, parameters: StreamParameters) -> int:
        (rows, _, columns), form = self._shape(parameters), self.form
        tiles = ceil_ratio(form.left.length, rows) * ceil_ratio(form.values.length, columns)
        return max(1, ops.hint(form.batch.count)) * tiles

    def _shared_bytes(self, parameters: StreamParameters) -> int:
        (rows, keys, columns), form, (_, team) = self._shape(parameters), self.form, parameters.threads
        first = staged_bytes(form.left, rows, parameters.depth) + staged_bytes(
            form.right, keys, parameters.depth
        )
        second = staged_bytes(form.values, columns, min(keys, parameters.step))
        merged = sum(expr.dtype.size for expr in form.tile.exprs) - self.weight_bytes
        bits = range(team.bit_length() - 1)
        copies = shared_copies(math.prod(parameters.threads), bits, self.device.subgroup)
        exchanged = merged * parameters.registers[0] * copies
        return first + second + keys * (rows + RUN) * self.weight_bytes + exchanged + 1024

    def _completed(self, threads: tuple[int, int], registers: tuple[int, int]) -> StreamParameters:
        """With the deepest tiles that fit, and with shares enough to fill the device."""
        deepest = power_of_two_above(max(1, min(32, self.form.depth.count.high)))
        options = [
            StreamParameters(1, threads, registers, min(depth, deepest), step)
            for depth, step in ((32, 16), (16, 16), (16, 8), (8, 8), (8, 4), (4, 4), (1, 1))
        ]
        fitting = next((p for p in options if self._shared_bytes(p) <= self.device.shared_bytes), options[-1])
        slots = self.device.cores * max(1, min(8, 512 // math.prod(threads)))
        shares = min(self.form.right.length // _FEWEST_KEYS, slots // self._blocks(fitting))
        return StreamParameters(max(1, shares), threads, registers, fitting.depth, fitting.step)

    def _threads(self) -> list[tuple[int, int]]:
        return [shape for shape in _THREADS if math.prod(shape) <= self.device.block_threads]

    def default(self) -> StreamParameters:
        shapes = product(self._threads(), _REGISTERS)
        return min((self._completed(*shape) for shape in shapes), key=self.estimate)

    def estimate(self, parameters: StreamParameters) -> float:
        """Issue slots on the busiest core, roughly."""
        (m, n), (rows, keys), form = parameters.threads, parameters.registers, self.form
        columns, products = self.columns(parameters), len(form.values.parts)
        needed = rows * (keys * form.state_bytes + columns * self.weight_bytes) // 4 + 3 * rows + 40
        if needed > self.device.registers or self._shared_bytes(parameters) > self.device.shared_bytes:
            return math.inf
        left, right = rows * len(form.left.parts), keys * len(form.right.parts)
        first = rows * keys * form.state_bytes / 4 + 0.8 * (left + right) + 6 * (left / n + right / m)
        second = products * (rows * columns + 0.8 * (rows + columns) + 6 * columns / m)
        block = (first + 16 / parameters.depth) * ops.hint(form.depth.count)
        block += (second + 16 / min(parameters.step, n * keys)) * n * keys
        block += rows * (16 * keys + 4 * n.bit_length() + columns) + 200
        waves = ceil_ratio(self._blocks(parameters) * parameters.shares, self.device.cores)
        busy = max(waves * max(32, m * n), 256)  # fewer threads than this cannot hide latency
        steps = ceil_ratio(ceil_ratio(form.right.length, n * keys), parameters.shares)
        return busy * block * steps + (4e5 if parameters.shares > 1 else 0)

    def choices(self) -> Mapping[str, Sequence[Any]]:
        default = self.default().shares
        return {
            "shares": sorted({1, 2, 3, 2 * default, 4 * default, ceil_ratio(default, 2)}),
            "threads": [
                shape
                for shape in [*self._threads(), (16, 16)]
                if 1 < math.prod(shape) <= self.device.block_threads
            ]
            or [(1, 1)],
            "registers": _REGISTERS,
            "depth": [3, 8, 16, 32],
            "step": [2, 4, 8, 16, 32],
        }

    def build(self, parameters: StreamParameters) -> Builder:
        return _Block(self, parameters).build()


class _Block:
    def __init__(self, schedule: ThreadStreaming, parameters: StreamParameters) -> None:
        self.nest, self.form, self.subgroup = schedule.nest, schedule.form, schedule.device.subgroup
        form, (m, n), (rows, keys) = self.form, parameters.threads, parameters.registers
        columns = schedule.columns(parameters)
        row_tiles = ops.ceil_divide(form.left.space.count, m * rows)
        column_tiles = ops.ceil_divide(form.values.space.count, n * columns)
        grid = [form.batch.count, row_tiles, column_tiles, ops.const(self.nest.shares)]
        self.b = b = Builder(ops.product(grid), m * n)
        batch, row_tile, self.column_tile, self.share = digits(b.block, grid)
        self.row_tile = row_tiles - 1 - row_tile  # under a causal mask the last rows take longest
        self.batch = form.batch_point(batch, self.share)

        self.team = list(range(n.bit_length() - 1))  # the bits in which threads with the same rows differ
        others = list(range(len(self.team), b.threads.bit_length() - 1))
        self.left = Stage(b, form.depth, form.left, others, rows, parameters.depth)
        self.right = Stage(b, form.depth, form.right, self.team, keys, parameters.depth)
        step = min(parameters.step, n * keys)
        self.values = Stage(b, form.right.space, form.values, self.team, columns, step)
        factors = form.tile.product_factors
        self.pitch = self.left.width + RUN
        self.weights = [b.shared("weights", f.dtype, self.right.width * self.pitch) for f in factors]

        self.rows = [self.batch | point for point in self.left.points(self.row_tile)]
        self.peaks = [b.registers(form.no_peak) for _ in self.rows]
        self.row_sums = [b.registers(ops.const(0, f.dtype) for f in form.tile.row_factors) for _ in self.rows]
        self.products = [
            [b.registers(ops.const(0, f.dtype) for f in factors) for _ in range(columns)] for _ in self.rows
        ]

    def build(self) -> Builder:
        b, keys, skipping = self.b, self.right.width, Skipping(self.form)
        reach = skipping.reach(self.batch, self.row_tile * self.left.width, self.left.width)
        first, full_first, full_stop, stop = reach.blocks(keys, self.share, self.nest.shares)
        for block in b.loop(first, stop):
            for _ in b.when(reach.may_be_live(block * keys, keys)):
                is_full = (full_first <= block) & (block < full_stop)
                self._weigh(self._terms(self._scores(block), block, skipping.versions(is_full, keys)))
                steps = keys // self.values.depth
                stages = [(self.values, self.column_tile)]
                sweep(
                    self.batch, stages, (block * steps, (block + 1) * steps), partial(self._accumulate, block)
                )
        self._finish()
        return b

    def _scores(self, block: Expr) -> list[Point]:
        """The first products' results, by row and key."""
        b, form, depth = self.b, self.form, self.left.depth
        states = [
            [b.registers(unit) for unit in form.identities] for _ in product(self.rows, self.right.held)
        ]

        def multiply(step: Expr, k: Expr) -> None:
            at = self.batch | form.depth.point(step * depth + k, ops.TRUE)
            pairs = product(self.left.read(k), self.right.read(k))
            terms = [term for left, right in pairs for term in form.terms(at, left, right)]
            values = (
                f.monoid.append(s, term) for f, s, term in zip(cycle(form.folds), chain(*states), terms)
            )
            b.assign(flatten(chain(*states)), flatten(values))

        stages = [(self.left, self.row_tile), (self.right, block)]
        sweep(self.batch, stages, (ops.ZERO, ops.ceil_divide(form.depth.count, depth)), multiply)
        return list(map(form.results, states))

    def _terms(
        self, scores: list[Point], block: Expr, versions: list[tuple[Expr, Terms, bool]]
    ) -> list[list[Terms]]:
        """By row and key, in registers."""
        b, tile, space = self.b, self.form.tile, self.form.right.space
        held = [tile.holding(b.registers(ops.const(0, e.dtype) for e in tile.varying)) for _ in scores]
        for condition, terms, is_edge in versions:
            numbers = [block * self.right.width + place for place in self.right.held]
            keys = [space.point(number, None if is_edge else ops.TRUE) for number in numbers]
            for _ in b.when(condition):
                found = [
                    terms.at(row | key | results).masked(key.valid).in_places_of(tile)
                    for (row, key), results in zip(product(self.rows, keys), scores)
                ]
                b.assign(flatten(registers.in_places_of(tile) for registers in held), flatten(found))
        count = len(self.right.held)
        return [held[i : i + count] for i in range(0, len(held), count)]

    def _weigh(self, tile: list[list[Terms]]) -> None:
        """Moves each row's sums to its new peak, adds to its row sums, and shares the products' weights."""
        b = self.b
        peaks: Sequence[State] = self.peaks
        if self.form.no_peak:
            tops = [monoids.MAX.fold([terms.exprs[:1] for terms in line]) for line in tile]
            tops = across_threads(b, [monoids.MAX] * len(tops), tops, self.team, self.subgroup)
            peaks = [(b.let(ops.maximum(old, top)),) for (old,), (top,) in zip(self.peaks, tops)]
            for old, new, sums, products in zip(self.peaks, peaks, self.row_sums, self.products):
                scale, states = b.let(rescaling(old[0], new[0])), [*sums, *flatten(products)]
                b.assign([*states, *old], [*(state * scale for state in states), *new])
        weights = []
        for line, peak, sums in zip(tile, peaks, self.row_sums):
            addends, factors = zip(*(terms.weighted(peak, b.let) for terms in line))
            b.assign(sums, [monoids.SUM.fold([(x,) for x in parts])[0] for parts in zip(sums, *addends)])
            weights.append(factors)
        for (i, buffer), (j, key) in product(enumerate(self.weights), enumerate(self.right.held)):
            for row, by_key in zip(self.left.held, weights):
                b.store(buffer, key * self.pitch + row, by_key[j][i])

    def _accumulate(self, block: Expr, step: Expr, k: Expr) -> None:
        key, operands = step * self.values.depth + k - block * self.right.width, self.values.read(k)
        values = [
            total + buffer.load(key * self.pitch + row) * operand
            for row, line in zip(self.left.held, self.products)
            for totals, column in zip(line, operands)
            for total, buffer, operand in zip(totals, self.weights, column)
        ]
        self.b.assign(flatten(chain(*self.products)), values)

    def _finish(self) -> None:
        b, form = self.b, self.form
        parts = [(part,) for part in flatten(self.row_sums)]
        totals = iter(flatten(across_threads(b, [monoids.SUM] * len(parts), parts, self.team, self.subgroup)))
        columns, leads = self.values.points(self.column_tile), bit_field(b.thread, self.team) < 1
        for row, peak, sums, products in zip(self.rows, self.peaks, self.row_sums, self.products):
            known = tuple(map(b.let, peak)), [next(totals) for _ in sums]
            emit_puts(b, form.row_puts, [row | form.sums(*known)], leads & (self.column_tile < 1))
            points = [row | at | form.sums(*known, tuple(map(b.let, p))) for at, p in zip(columns, products)]
            emit_puts(b, form.wide_puts, points)
