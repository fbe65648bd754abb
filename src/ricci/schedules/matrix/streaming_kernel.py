"""The kernel for streams. A tile of scores becomes the left operand of the next product where it stands."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from ricci.errors import LimitError
from ricci.ir import ops
from ricci.ir.builder import Builder
from ricci.ir.dtypes import FLOAT32, UINT32
from ricci.ir.expr import Expr
from ricci.ir.intrinsics import FRAGMENT_BYTES, Action
from ricci.ir.monoids import State
from ricci.schedules.access import ceil_ratio
from ricci.schedules.capabilities import Capabilities, MatrixUnits
from ricci.schedules.folding import emit_puts, flatten
from ricci.schedules.layout import ORIGIN, Point
from ricci.schedules.matrix.operands import Corner, Source
from ricci.schedules.matrix.pipeline import SIGNAL_BYTES, SUBGROUP, Block, Feed, Ring, Staffing
from ricci.schedules.matrix.products import Products
from ricci.schedules.matrix.results import Outlet, Results
from ricci.schedules.matrix.softmax import Rows, with_quick_powers, without_scale
from ricci.schedules.matrix.tiles import Staged
from ricci.schedules.matrix.units import Arrangement, Multiplier, Strip, as_fragments, held, sum_type
from ricci.schedules.nest import Nest
from ricci.schedules.schedule import Parameters
from ricci.schedules.streaming import Streaming, Terms
from ricci.schedules.streaming.blocks import Reach, Skipping

Weights = tuple[list[list[State]], list[Expr]]  # as `Rows.add` gives them


@dataclass(frozen=True)
class StreamParameters(Parameters):
    arrangement: Arrangement  # its columns are the keys of a block
    stages: int  # or as many as fit
    teams: int  # of producers; or as many as fit
    overlaps: bool  # whether a block's second product runs while the next block's weights are computed
    alternates: bool  # whether groups start their products in turn, so that the others are computing weights
    pairs: bool  # whether a block takes tiles of queries from both ends, which evens out a causal mask


def _padded(count: Expr, element_bytes: int) -> int:
    """Whole lines of a swizzle."""
    unit = (FRAGMENT_BYTES if count.high * element_bytes <= FRAGMENT_BYTES else 64) // element_bytes
    return ceil_ratio(int(count.high), unit) * unit


@dataclass(frozen=True)
class Plan:
    """What follows from the parameters."""

    form: Streaming
    products: Products
    values: list[Source]
    results: Results
    units: MatrixUnits
    parameters: StreamParameters

    @cached_property
    def depth(self) -> int:
        return _padded(self.form.depth.count, self.products.element_bytes)

    @cached_property
    def width(self) -> int:
        return _padded(self.form.values.space.count, 2)

    @cached_property
    def feeds(self) -> tuple[list[Feed], list[Feed], list[Feed]]:
        """Of queries, keys and values."""
        rows, keys = self.parameters.arrangement.tile
        once = self.form.left.length <= rows and not any(
            source.is_shared(self.form.batch) for source in self.values
        )
        return (
            [Feed.of([source], rows, self.depth) for source in self.products.lefts],
            [Feed.of([source], keys, self.depth, is_passing=once) for source in self.products.rights],
            [Feed.of([source], self.width, keys, is_passing=once) for source in self.values],
        )

    @cached_property
    def stages(self) -> tuple[int, int]:
        """Of queries, and of keys and values."""
        queries, keys, values = (sum(feed.tile.bytes for feed in feeds) for feeds in self.feeds)
        free = (
            self.units.shared_bytes
            - SIGNAL_BYTES
            - self.results.shared_bytes(self.parameters.arrangement.threads)
        )
        streamed = min(self.parameters.stages, (free - queries) // (keys + values))
        return min(2, (free - streamed * (keys + values)) // queries), streamed

    @property
    def overlaps(self) -> bool:
        return self.parameters.overlaps and self.parameters.arrangement.is_asynchronous

    @cached_property
    def staffing(self) -> Staffing:
        shape, varying = (
            self.parameters.arrangement,
            max(len(self.products.pairs), len(self.form.tile.varying)),
        )
        weights = shape.columns // 4 * len(self.values) * self.overlaps
        sums = shape.strips * ((shape.columns * varying + self.width * len(self.values)) // 2 + weights + 4)
        widest = max(self.width // 2 + 4, shape.columns // 2) if shape.is_asynchronous else 0
        teams, sources = min(self.parameters.teams, self.stages[1]), self.products.sources + self.values
        return Staffing.fitting(self.units, shape.threads, teams, sources, sums, widest)

    @property
    def fits(self) -> bool:
        is_boxable = all(feed.tile.is_boxable for feeds in self.feeds for feed in feeds)
        return self.stages[1] >= 1 and is_boxable and self.staffing.fits(self.units)


@dataclass(frozen=True)
class _Work:
    """One tile of queries, and its blocks of keys, as `Reach.blocks` gives them."""

    batch: Point
    row: Expr
    reach: Reach
    first: Expr
    full_first: Expr
    full_stop: Expr
    stop: Expr


class StreamKernel:
    def __init__(self, nest: Nest, device: Capabilities, plan: Plan) -> None:
        if not plan.fits:
            raise LimitError(f"these tiles do not fit in shared memory and registers: {plan.parameters}")
        self.nest, self.plan, self.form, self.parameters = nest, plan, plan.form, plan.parameters
        self.shape = shape = plan.parameters.arrangement
        self.keys, self.skipping = shape.columns, Skipping(plan.form)
        self.tiles = ops.ceil_divide(self.form.left.space.count, shape.tile[0])
        taken = ops.ceil_divide(self.tiles, 1 + self.parameters.pairs)
        self.grid = [self.form.batch.count, ops.const(nest.shares), taken]
        self.block = Block(ops.product(self.grid), device, plan.staffing)
        self.b, (few, many) = self.block.b, plan.stages
        self.rings = [
            Ring(self.block, feeds, stages, shape.threads // SUBGROUP, shape.is_asynchronous)
            for feeds, stages in zip(plan.feeds, (few, many, many))
        ]
        self.outlet = Outlet(plan.results, self.block)

    def build(self) -> Builder:
        self.block.open(self.rings)
        for _ in self.block.producing():
            self._produce()
        for subgroup in self.block.consuming():
            _Consumer(self, subgroup).run()
        return self.b

    def work(self) -> Iterator[_Work]:
        """The last queries come first, since a causal mask leaves them the most keys."""
        b = self.b
        for trip in b.loop(0, self.block.trips):
            batch, share, tile = self.block.item(trip, self.grid)
            at = self.form.batch_point(batch, share)
            has_partner = 2 * tile + 1 < self.tiles if self.parameters.pairs else ops.FALSE
            for partner in b.loop(0, ops.where(has_partner, 2, 1), unroll=0):
                chosen = b.index(ops.where(partner < 1, self.tiles - 1 - tile, tile), self.tiles.high)
                reach = self.skipping.reach(at, chosen * self.shape.tile[0], self.shape.tile[0])
                first, *bounds, stop = map(b.index, reach.blocks(self.keys, share, self.nest.shares))
                first = self._first_live(reach, first, stop)
                yield _Work(at, chosen * self.shape.tile[0], reach, first, bounds[0], bounds[1], stop)

    def _first_live(self, reach: Reach, first: Expr, stop: Expr) -> Expr:
        """The first block stands outside the loop, and so is not tested there."""
        if self.form.live is ops.TRUE:
            return first
        found = self.b.cursor(stop, stop.high + 1)
        for block in self.b.loop(first, stop):
            is_live = reach.may_be_live(block * self.keys, self.keys)
            self.b.assign([found], [ops.where(is_live, ops.minimum(found, block), found)])
        return self.b.index(found)

    def blocks(self, work: _Work, first: Expr) -> Iterator[Expr]:
        """Those that may be live."""
        for block in self.b.loop(first, work.stop, unroll=0):
            for _ in self.b.when(work.reach.may_be_live(block * self.keys, self.keys)):
                yield block

    def _produce(self) -> None:
        b, (queries, keys, values) = self.b, self.rings
        tile_turn, turn = b.cursor(ops.ZERO, queries.period), b.cursor(ops.ZERO, keys.period)
        for work in self.work():
            for _ in b.when(work.first < work.stop):
                queries.fill(tile_turn, [Corner(work.batch, work.row, ops.ZERO)] * len(queries.feeds))
                queries.advance(tile_turn)
            for block in self.blocks(work, work.first):
                keys.fill(turn, [Corner(work.batch, block * self.keys, ops.ZERO)] * len(keys.feeds))
                values.fill(turn, [Corner(work.batch, ops.ZERO, block * self.keys)] * len(values.feeds))
                keys.advance(turn)
        for ring, last in zip(self.rings, (tile_turn, turn, turn)):
            ring.drain(last)


class _Consumer:
    def __init__(self, kernel: StreamKernel, subgroup: Expr) -> None:
        self.kernel, self.subgroup, self.plan, self.form = kernel, subgroup, kernel.plan, kernel.form
        self.b, self.shape = kernel.b, kernel.shape
        self.queries, self.keys, self.values = kernel.rings
        self.multiplier = Multiplier(self.b, self.shape, subgroup)
        self.halves = list(product(range(self.shape.strips), range(2)))
        self.tile_turn = self.b.cursor(ops.ZERO, self.queries.period)
        self.turn = self.b.cursor(ops.ZERO, self.keys.period)
        self.alternates = (
            kernel.parameters.alternates and self.shape.groups[0] > 1 and self.shape.is_asynchronous
        )
        dtype = sum_type(self.plan.products.lefts[0].value.dtype)
        self.raw = [ops.symbol(symbol.op, f"raw {symbol}", dtype) for symbol in self.plan.products.results]
        scaled = self.plan.products.at(ORIGIN, self.raw)
        (self.unmasked, self.masked), self.scale = without_scale(
            [with_quick_powers(terms.at(scaled)) for terms in (kernel.skipping.unmasked, self.form.tile)]
        )

    def run(self) -> None:
        b, multiplier, shape = self.b, self.multiplier, self.shape
        for _ in b.when(multiplier.group >= shape.groups[0] - 1):
            self._pass_turn()
        for work in self.kernel.work():
            self.rows = Rows(b, self.form.tile, self.form.no_peak, len(self.halves), self.scale)
            strips = range(shape.strips)
            self.sums = [
                [multiplier.zeros(FLOAT32, self.plan.width) for _ in strips] for _ in self.plan.values
            ]
            words = [ops.const(0, UINT32)] * (shape.columns // 4)
            self.weights = [[b.registers(words) for _ in strips] for _ in self.plan.values]
            for _ in b.when(work.first < work.stop):
                queries = self.queries.take(self.tile_turn)
                (self._sweep_overlapped if self.plan.overlaps else self._sweep)(work, queries)
                self.queries.advance(self.tile_turn)
            self._finish(work)
        self.kernel.outlet.close()

    def _sweep(self, work: _Work, queries: list[Staged]) -> None:
        for block in self.kernel.blocks(work, work.first):
            self._keep(self._first_step(work, queries, block), rescales=True)
            self._start_second(self.turn)
            self._end_second(self.turn)
            self.keys.advance(self.turn)
        self.queries.release(self.tile_turn)

    def _sweep_overlapped(self, work: _Work, queries: list[Staged]) -> None:
        before = self.turn + self.keys.period - 1
        self._keep(self._first_step(work, queries, work.first), rescales=False)
        self.keys.advance(self.turn)
        for block in self.kernel.blocks(work, work.first + 1):
            weights = self._first_step(work, queries, block, also=before)
            self.kernel.block.pause()  # or the next wait would be moved above the weights
            self._end_second(before)
            self._keep(weights, rescales=True)
            self.keys.advance(self.turn)
        self.queries.release(self.tile_turn)
        self._start_second(before)
        self._end_second(before)

    def _pass_turn(self) -> None:
        if self.alternates:
            self.b.call(
                Action.PASS, 1 + (self.multiplier.group + 1) % self.shape.groups[0], 2 * self.shape.group
            )

    def _first_step(
        self, work: _Work, queries: list[Staged], block: Expr, also: Expr | None = None
    ) -> Weights:
        """The block's weights. The second product of turn `also` is started too, and is left running."""
        multiplier, keys, scores = self.multiplier, self.keys.take(self.turn), []
        if self.alternates:
            self.b.call(Action.MEET, 1 + multiplier.group, 2 * self.shape.group)
        for left, right in self.plan.products.pairs:
            scores.append(
                [
                    multiplier.zeros(keys[right].tile.dtype, self.shape.columns)
                    for _ in range(self.shape.strips)
                ]
            )
            depth = int(self.form.depth.count.high)
            multiplier.multiply(
                dict(enumerate(scores[-1])), queries[left], keys[right], depth, accumulates=False
            )
        multiplier.commit()
        if also is not None:
            self._start_second(also)
        self._pass_turn()
        multiplier.wait(int(also is not None), (strip for strips in scores for strip in strips))
        self.keys.release(self.turn)
        return self.rows.add(self._terms(work, block, scores))

    def _row(self, work: _Work, strip: int, half: int) -> Point:
        return work.batch | self.form.left.space.point(
            work.row + self.multiplier.first_rows[strip] + self.multiplier.row(half)
        )

    def _terms(self, work: _Work, block: Expr, scores: list[list[Strip]]) -> list[list[Terms]]:
        """For each row and key that the thread holds. Only here do full blocks differ from the others."""
        b, tile, places = self.b, self.form.tile, self.multiplier.columns(self.shape.columns)
        zeros = [ops.const(0, expr.dtype) for expr in tile.varying]
        kept = [[b.registers(zeros) for _ in places] for _ in self.halves]
        is_full = (work.full_first <= block) & (block < work.full_stop)
        for condition, version, is_ragged in self.kernel.skipping.versions(is_full, self.shape.columns):
            for _ in b.when(condition):
                terms = self.unmasked if version is self.kernel.skipping.unmasked else self.masked
                keys = [
                    self.form.right.space.point(
                        block * self.shape.columns + place, None if is_ragged else ops.TRUE
                    )
                    for place in places
                ]
                values: list[Expr] = []
                for strip, half in self.halves:
                    row = self._row(work, strip, half)
                    for key, own in zip(keys, zip(*(held(strips[strip], half) for strips in scores))):
                        found = terms.at(row | key | Point(dict(zip(self.raw, own))))
                        values += (found.masked(key.valid) if is_ragged else found).in_places_of(tile)
                b.assign(flatten(flatten(row) for row in kept), values)
        return [[tile.holding(registers) for registers in row] for row in kept]

    def _keep(self, found: Weights, rescales: bool) -> None:
        """Makes the weights the next second product's left operand."""
        weights, corrections = found
        for number, (source, sums, words) in enumerate(zip(self.plan.values, self.sums, self.weights)):
            for strip in range(self.shape.strips):
                rows = [
                    [ops.cast(key[number], source.value.dtype) for key in row]
                    for row in weights[2 * strip :][:2]
                ]
                self.b.assign(words[strip], flatten(as_fragments(*rows)))
                for half in range(2 * rescales):
                    own = held(sums[strip], half)
                    self.b.assign(own, [part * corrections[2 * strip + half] for part in own])

    def _start_second(self, turn: Expr) -> None:
        multiplier, tiles = self.multiplier, self.values.take(turn)
        multiplier.settle(strip for strips in self.sums + self.weights for strip in strips)
        for tile, sums, words in zip(tiles, self.sums, self.weights):
            fragments = [[strip[k : k + 4] for k in range(0, len(strip), 4)] for strip in words]
            multiplier.multiply(dict(enumerate(sums)), fragments, tile, self.shape.columns)
        multiplier.commit()

    def _end_second(self, turn: Expr) -> None:
        self.multiplier.wait(0, (strip for strips in self.sums + self.weights for strip in strips))
        self.values.release(turn)

    def _finish(self, work: _Work) -> None:
        form, totals = self.form, dict(zip(self.halves, self.rows.finish()))
        rows = [self._row(work, *half) | form.sums(*totals[half]) for half in self.halves]
        emit_puts(self.b, form.row_puts, rows, self.kernel.block.lane % 4 < 1)

        def with_sums(point: Point, strip: int, half: int, column: int) -> Point:
            return point | form.sums(
                *totals[strip, half], [held(sums[strip], half)[column] for sums in self.sums]
            )

        corner = Corner(work.batch, work.row, ops.ZERO)
        self.kernel.outlet.store(self.multiplier, self.subgroup, corner, self.plan.width, with_sums)
