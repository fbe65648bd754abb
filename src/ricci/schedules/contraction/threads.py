"""Contractions on blocks of threads: double-buffered tiles in shared memory, and a tile in registers."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain, cycle, product
from math import gcd
from typing import Any

from ricci.ir import ops
from ricci.ir.builder import Builder
from ricci.ir.dtypes import FLOAT32, INDEX
from ricci.ir.expr import Expr
from ricci.ir.monoids import SUM, Monoid, Select, State
from ricci.ir.tensor import ALIGNMENT
from ricci.schedules.access import ceil_ratio
from ricci.schedules.capabilities import Capabilities
from ricci.schedules.contraction import Contraction
from ricci.schedules.contraction.model import REGISTERS, THREADS, TileModel, TileParameters, thread_bits
from ricci.schedules.folding import across_threads, bit_field, emit_puts, flatten, halved_across, terms_at
from ricci.schedules.layout import Point, digits, portion
from ricci.schedules.nan_watch import NanWatch, needs_watch
from ricci.schedules.nest import Nest
from ricci.schedules.schedule import Schedule
from ricci.schedules.staging import RUN, Stage, sweep

States = list[list[list[State]]]  # by row, column and fold

_POINTS_UPDATED = 20  # at once: few other threads are there to hide the wait for their old values
_LONG_SUM = 256  # terms, beside which one more addition costs nothing


class ThreadContraction(Schedule[TileParameters]):
    name = "contraction"

    def __init__(self, nest: Nest, device: Capabilities) -> None:
        super().__init__(nest, device)
        self.form = Contraction(nest)
        self._model = TileModel(self.form, device)

    def default(self) -> TileParameters:
        return self._model.best

    def estimate(self, parameters: TileParameters) -> float:
        return self._model.cycles(parameters)

    def choices(self) -> Mapping[str, Sequence[Any]]:
        default, deepest = self.default().shares, max(4, self.form.depth.count.high)
        return {
            "shares": sorted({1, 2, 3, 2 * default, 4 * default, ceil_ratio(default, 2)}),
            "threads": [(m, n) for m, n in (*THREADS, (2, 8)) if m * n <= self.device.block_threads],
            "registers": [*REGISTERS, (16, 8), (8, 16), (16, 4)],
            "depth": [depth for depth in (1, 3, 4, 8, 16, 32, 64) if depth <= deepest],
            "resident": [256, 384, 512],
            "rescan": [1, 4, 8, 16] if self.form.selects else [1],
            "slices": self._model.slices,
        }

    def build(self, parameters: TileParameters) -> Builder:
        built = _Tiles(self.nest, self.form, self.device, parameters).build()
        built.needs_idle_cores = True
        return built

    def missed(self, parameters: TileParameters) -> list[str]:
        return [
            f"`{t.name}` is not {ALIGNMENT}-byte aligned" for t in self.nest.tensors.values() if not t.aligned
        ]


class _Tiles:
    def __init__(
        self, nest: Nest, form: Contraction, device: Capabilities, parameters: TileParameters
    ) -> None:
        self.nest, self.form, self.device, self.depth = nest, form, device, parameters.depth
        (m_threads, n_threads), (m_held, n_held) = parameters.threads, parameters.registers
        self.m_tiles = ops.ceil_divide(form.left.space.count, m_threads * m_held)
        self.n_tiles = ops.ceil_divide(form.right.space.count, n_threads * n_held)
        grid = [
            ops.const(nest.shares),
            form.batch.count,
            self.m_tiles,
            ops.ONE if form.right_folds else self.n_tiles,
        ]
        slices = gcd(parameters.slices, self.depth)
        self.b = b = Builder(ops.product(grid), m_threads * n_threads * slices)
        b.resident_blocks = max(1, min(8, parameters.resident // b.threads))
        self.run = gcd(parameters.rescan, self.depth) if form.selects else 1
        self.share, batch, self.m_tile, self.n_tile = digits(b.block, grid)
        if nest.share is None:
            self.share = ops.ZERO
        self.batch = form.batch_point(batch, self.share)
        m_bits, self.n_bits, self.slice_bits = thread_bits(m_threads, n_threads, slices)
        self.left = Stage(b, form.depth, form.left, m_bits, m_held, self.depth, self.slice_bits)
        self.right = Stage(b, form.depth, form.right, self.n_bits, n_held, self.depth, self.slice_bits)
        # Slices deal out their rows while those can be halved, and else leave them all to the first.
        halvings = (m_held & -m_held).bit_length() - 1
        self.dealing_bits, self.agreeing_bits = self.slice_bits[:halvings], self.slice_bits[halvings:]
        self.monoids = [fold.monoid for fold in form.folds]
        self.watch = NanWatch(b, form) if needs_watch(form, device) else None

    def _own_rows(self) -> list[Point]:
        places = self.left.held
        for bit in self.dealing_bits:
            is_upper, half = bit_field(self.b.thread, [bit]), len(places) // 2
            places = [low + is_upper * (high - low) for low, high in zip(places[:half], places[half:])]
        return [self.left.side.space.point(self.m_tile * self.left.width + place) for place in places]

    def build(self) -> Builder:
        b, form = self.b, self.form
        rows = [self.batch | point for point in self._own_rows()]
        if not form.right_folds:
            columns = self._tile(self.n_tile, self.share, self.nest.shares)
            for _ in b.when(bit_field(b.thread, self.agreeing_bits) < 1):
                points = [row | column for row, line in zip(rows, columns) for column in line]
                emit_puts(b, form.epilogue, points, at_once=_POINTS_UPDATED)
            return b
        (fold,) = form.right_folds
        states = [b.registers(fold.identity) for _ in rows]
        for n_tile in b.loop(*portion(self.n_tiles, self.share, self.nest.shares)):
            for row, line, state in zip(rows, self._tile(n_tile, ops.ZERO, 1), states):
                b.assign(state, fold.monoid.accumulate(state, terms_at(fold, row, line)))
                emit_puts(b, form.epilogue, [row | column for column in line])
            b.barrier()
        merged = across_threads(b, [fold.monoid] * len(rows), states, self.n_bits, self.device.subgroup)
        points = [row | form.final_results([state]) for row, state in zip(rows, merged)]
        emit_puts(b, form.final, points, bit_field(b.thread, self.n_bits) < 1)
        return b

    def _tile(self, n_tile: Expr, share: Expr, shares: int) -> list[list[Point]]:
        """Reduces over K. For each row that the thread holds: its points along N, with their results."""
        b, form, length = self.b, self.form, self.form.depth.count
        states = [
            [[b.registers(unit) for unit in form.identities] for _ in self.right.held] for _ in self.left.held
        ]
        stages = ((self.left, self.m_tile), (self.right, n_tile))

        steps = portion(ops.ceil_divide(length, self.depth), share, shares)
        sweep(
            self.batch,
            stages,
            steps,
            partial(self._multiply, self.monoids, states),
            partial(self._multiply_watched if self.watch else self._multiply_tile, states),
            self.device.delays_loads,
            self.watch.inspect if self.watch else None,
        )
        if self.slice_bits:
            states = self._joined(states)
        elif length.high >= _LONG_SUM:
            self._copy_sums(states)
        columns = self.right.points(n_tile)
        if self.run > 1:
            for row, line in zip(self.left.points(self.m_tile), states):
                self._rescan(self.batch | row, columns, list(chain(*line)))
        return [[column | form.results(held) for column, held in zip(columns, line)] for line in states]

    def _terms(self, step: Expr, k: Expr) -> list[State]:
        """In the order of the states: by row, column and fold."""
        at = self.batch | self.form.depth.point(step * self.depth + k, ops.TRUE)
        pairs = product(self.left.read(k), self.right.read(k))
        return [term for left, right in pairs for term in self.form.terms(at, left, right)]

    def _multiply(self, monoids: list[Monoid], states: States, step: Expr, k: Expr) -> None:
        held = list(chain(*chain(*states)))
        values = (m.append(state, term) for m, state, term in zip(cycle(monoids), held, self._terms(step, k)))
        self.b.assign(flatten(held), flatten(values))

    def _multiply_tile(self, states: States, step: Expr, monoids: list[Monoid] | None = None) -> None:
        first, turns = self.left.first_k, self.left.turns
        for run in self.b.loop(0, turns // self.run, unroll=turns):
            self._multiply_run(monoids or self.monoids, states, step, first + run * self.run)

    def _multiply_watched(self, states: States, step: Expr) -> None:
        assert self.watch
        b, may_meet_nan = self.b, self.watch.is_raised(step)
        for _ in b.when(~may_meet_nan):
            self._multiply_tile(states, step, [monoid.without_nan() for monoid in self.monoids])
        for _ in b.when(may_meet_nan):
            for turn in b.loop(0, self.left.turns, unroll=0):
                self._multiply(self.monoids, states, step, self.left.first_k + turn)

    def _copy_sums(self, states: States) -> None:
        """A wide store would tie each sum to a bank of registers, where a multiply-add's factors may lie too.

        Compilers see through a plain copy, but cannot drop an added zero, which changes -0.0.
        """
        held = zip(cycle(self.monoids), chain(*chain(*states)))
        sums = [state[0] for monoid, state in held if monoid is SUM and state[0].dtype is FLOAT32]
        self.b.assign(sums, [total + 0 for total in sums])

    def _joined(self, states: States) -> States:
        """The slices' totals, for the thread's own rows."""
        b, folds = self.b, self.form.folds
        held, monoids = list(chain(*chain(*states))), self.monoids.copy()
        for bit in self.dealing_bits:
            held = halved_across(b, cycle(monoids), held, bit)
        monoids *= len(held) // len(folds)
        totals = iter(across_threads(b, monoids, held, self.agreeing_bits, self.device.subgroup))
        return [
            [[next(totals) for _ in folds] for _ in line]
            for line in states[: len(states) >> len(self.dealing_bits)]
        ]

    def _multiply_run(self, monoids: list[Monoid], states: States, step: Expr, first: Expr) -> None:
        """Within a run only the best value is kept, which spares comparing and moving a position."""
        b, monoid = self.b, monoids[0]
        if self.run == 1 or not isinstance(monoid, Select):
            self._multiply(monoids, states, step, first)
            return
        best, places = zip(*chain(*chain(*states)))
        before = list(map(b.let, best))
        for k in b.loop(0, self.run, unroll=self.run):
            terms = self._terms(step, first + k)
            b.assign(best, flatten(monoid.values.combine((old,), term) for old, term in zip(best, terms)))
        start = ops.cast(step * self.depth + first, places[0].dtype)
        b.assign(places, [monoid.append(old, (new, start))[1] for old, new in zip(zip(before, places), best)])

    def _rescan(self, row: Point, columns: list[Point], held: list[State]) -> None:
        """One row at a time, or the addresses alone would fill the registers."""
        b, (fold,), depth = self.b, self.form.folds, self.form.depth
        runs = [ops.maximum(ops.cast(b.let(place), INDEX), 0) // self.run for _, place in held]
        exists = ops.TRUE if depth.count % self.run is ops.ZERO and depth.count.low > 0 else None
        width = min(RUN, self.run)
        b.assign(flatten(held), fold.identity * len(held))
        for part in b.loop(0, self.run // width):
            values: list[Expr] = []
            for column, run, state in zip(columns, runs, held):
                for k in range(width):
                    deep = depth.point(run * self.run + part * width + k, exists)
                    state = fold.monoid.append(state, *terms_at(fold, row | column, [deep]))
                values += state
            b.assign(flatten(held), values)
