"""The kernel for sums of products. A block stays resident, and takes one tile after another."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from ricci.errors import LimitError
from ricci.ir import ops
from ricci.ir.builder import Builder
from ricci.ir.expr import Expr
from ricci.ir.intrinsics import Action
from ricci.schedules.capabilities import Capabilities, MatrixUnits
from ricci.schedules.contraction import Contraction, Side
from ricci.schedules.folding import across_threads, emit_puts, flatten
from ricci.schedules.layout import Point, digits, portion
from ricci.schedules.matrix.operands import Corner
from ricci.schedules.matrix.pipeline import SIGNAL_BYTES, SUBGROUP, Block, Feed, Ring, Staffing
from ricci.schedules.matrix.products import Products
from ricci.schedules.matrix.results import Outlet, Results
from ricci.schedules.matrix.tiles import WIDEST
from ricci.schedules.matrix.units import QUAD_BITS, Arrangement, Multiplier, Strip, held
from ricci.schedules.nest import Nest
from ricci.schedules.schedule import Parameters


@dataclass(frozen=True)
class MatrixParameters(Parameters):
    arrangement: Arrangement
    depth: int  # of a stage along K
    stages: int  # or as many as fit
    teams: int  # of producers; or as many as fit
    cluster: tuple[int, int]  # blocks along M and N that share a tile
    band: int  # tiles along M that are walked together, so that those in flight share what L2 holds


@dataclass(frozen=True)
class Plan:
    """What follows from the parameters."""

    form: Contraction
    products: Products
    results: Results
    units: MatrixUnits
    parameters: MatrixParameters

    @cached_property
    def stacks(self) -> bool:
        """Whether one instruction can make all the products, reading the left operand once."""
        shape, rights = self.parameters.arrangement, self.products.rights
        alike = (
            len({(source.value.dtype, source.along_depth) for source in rights})
            == len(self.products.lefts)
            == 1
        )
        narrow = shape.columns * len(rights) <= WIDEST and shape.groups[1] == 1
        return alike and narrow and shape.is_asynchronous and len(rights) == len(self.products.pairs)

    @cached_property
    def feeds(self) -> list[Feed]:
        """The left ones first."""
        (rows, columns), depth = self.parameters.arrangement.tile, self.parameters.depth
        (down, across), rights = self.parameters.cluster, self.products.rights
        stacks = [rights] if self.stacks else [[source] for source in rights]
        left, right, batch = self.form.left, self.form.right, self.form.batch
        alone = right.length <= columns * across, left.length <= rows * down
        lefts = [
            Feed.of([s], rows, depth, across, alone[0] and not s.is_shared(batch))
            for s in self.products.lefts
        ]
        return lefts + [
            Feed.of(s, columns, depth, down, alone[1] and not s[0].is_shared(batch)) for s in stacks
        ]

    @property
    def sides(self) -> list[Side]:
        lefts = len(self.products.lefts)
        return [self.form.left] * lefts + [self.form.right] * (len(self.feeds) - lefts)

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The feeds of each product."""
        return (
            [(0, 1)] if self.stacks else [(i, len(self.products.lefts) + j) for i, j in self.products.pairs]
        )

    @property
    def promotes(self) -> bool:
        """Units add float8 products with fewer digits than float32, so each stage is summed apart."""
        return any(s.value.dtype.is_float and s.value.dtype.size == 1 for s in self.products.sources)

    @cached_property
    def stages(self) -> int:
        shape = self.parameters.arrangement
        free = self.units.shared_bytes - SIGNAL_BYTES - self.results.shared_bytes(shape.threads * shape.crews)
        return min(self.parameters.stages, free // sum(feed.tile.bytes for feed in self.feeds))

    @cached_property
    def staffing(self) -> Staffing:
        shape = self.parameters.arrangement
        widest = shape.columns * self.feeds[-1].tile.stacked // 2
        held = shape.strips * shape.columns * len(self.products.pairs) // 2 + self.promotes * widest
        held += 0 if shape.is_asynchronous else 2 * shape.strips + 4
        consumers, teams = shape.threads * shape.crews, min(self.parameters.teams, self.stages)
        return Staffing.fitting(self.units, consumers, teams, self.products.sources, held, widest)

    @property
    def fits(self) -> bool:
        is_boxable = all(feed.tile.is_boxable for feed in self.feeds)
        return self.stages >= 2 and is_boxable and self.staffing.fits(self.units)


@dataclass(frozen=True)
class _Work:
    """One tile of the result, and the steps along K that this block makes for it."""

    batch: Point
    row: Expr
    column: Expr
    first: Expr
    steps: Expr


class ContractionKernel:
    def __init__(self, nest: Nest, device: Capabilities, plan: Plan) -> None:
        if not plan.fits:
            raise LimitError(f"these tiles do not fit in shared memory and registers: {plan.parameters}")
        self.nest, self.plan, self.form, self.parameters = nest, plan, plan.form, plan.parameters
        self.shape = shape = plan.parameters.arrangement
        sides = zip((self.form.left, self.form.right), shape.tile, self.parameters.cluster)
        self.down, self.across = (ops.ceil_divide(s.space.count, size * blocks) for s, size, blocks in sides)
        patches = self.down * (ops.ONE if self.form.right_folds else self.across)
        self.grid = [ops.const(nest.shares), self.form.batch.count, patches]
        self.block = Block(ops.product(self.grid), device, plan.staffing, max(self.parameters.cluster))
        self.b, self.trips = self.block.b, self.block.trips
        self.ring = Ring(
            self.block, plan.feeds, plan.stages, shape.threads // SUBGROUP, shape.is_asynchronous
        )
        self.outlet = Outlet(plan.results, self.block, is_polite=shape.crews > 1)

    def build(self) -> Builder:
        self.block.open([self.ring])
        for _ in self.block.producing():
            self._produce()
        for subgroup in self.block.consuming():
            self._consume(subgroup)
        return self.b

    def _place(self, patch: Expr) -> tuple[Expr, Expr]:
        """Patches are numbered down a band, then across; the last band may be lower than the others."""
        b, band = self.b, max(1, self.parameters.band // self.parameters.cluster[0])
        if self.form.right_folds or self.across is ops.ONE:
            return patch, ops.ZERO
        top, within = b.index(patch // (self.across * band) * band), b.index(patch % (self.across * band))
        height = ops.const(band)
        if self.down % band is not ops.ZERO:
            height = b.index(ops.minimum(self.down - top, band) - 1, band) + 1
        return b.index(top + within % height, self.down.high), b.index(within // height, self.across.high)

    def _item(self, trip: Expr) -> tuple[Point, Expr, Iterator[_Work]]:
        """Its batch and first row, and a loop over its tiles: several, if it folds the right side."""
        b, form, nest = self.b, self.form, self.nest
        share, batch, patch = self.block.item(trip, self.grid)
        at = form.batch_point(batch, share)
        steps, (down, across) = ops.ceil_divide(form.depth.count, self.parameters.depth), self._place(patch)

        def start(side: int, patch: Expr) -> Expr:
            blocks = self.parameters.cluster[side]
            return (patch * blocks + self.block.rank % blocks) * self.shape.tile[side]

        def tiles() -> Iterator[_Work]:
            if form.right_folds:
                for tile in b.loop(*portion(self.across, share, nest.shares)):
                    yield _Work(at, start(0, down), start(1, tile), ops.ZERO, steps)
            else:
                first, stop = portion(steps, share, nest.shares)
                yield _Work(at, start(0, down), start(1, across), first, ops.maximum(stop - first, 0))

        return at, start(0, down), tiles()

    def _produce(self) -> None:
        b, ring = self.b, self.ring
        turn = b.cursor(ops.ZERO, ring.period)
        for trip in b.loop(0, self.trips):
            for work in self._item(trip)[2]:
                for step in b.loop(work.first, work.first + work.steps, unroll=0):
                    places = (work.row if side is self.form.left else work.column for side in self.plan.sides)
                    ring.fill(
                        turn, [Corner(work.batch, place, step * self.parameters.depth) for place in places]
                    )
                    ring.advance(turn)
        ring.drain(turn)

    def _consume(self, subgroup: Expr) -> None:
        b, ring, crews = self.b, self.ring, self.shape.crews
        crew, own = digits(subgroup, [ops.const(crews), ops.const(self.shape.threads // SUBGROUP)])
        self.multiplier = multiplier = Multiplier(b, self.shape, own)
        turn = b.cursor(ops.ZERO, ring.period)
        for trip in b.loop(0, self.trips):
            at, row, tiles = self._item(trip)
            rows = list(product(range(self.shape.strips), range(2)))
            states = [b.registers(fold.identity) for fold in self.form.right_folds for _ in rows]
            for work in tiles:
                for _ in b.when(ops.equal(trip % crews, crew)):
                    sums = self._multiply(work, turn, trip, crew)
                    self._finish(work, sums, subgroup, states)
                ring.advance(turn, work.steps)
            for fold in self.form.right_folds:
                merged = across_threads(b, [fold.monoid] * len(rows), states, QUAD_BITS, SUBGROUP)
                places = (row + multiplier.first_rows[strip] + multiplier.row(half) for strip, half in rows)
                points = [
                    at | self.form.left.space.point(place) | self.form.final_results([state])
                    for place, state in zip(places, merged)
                ]
                emit_puts(b, self.form.final, points, self.block.lane % 4 < 1)
        self.outlet.close()

    def _multiply(self, work: _Work, start: Expr, trip: Expr, crew: Expr) -> list[list[Strip]]:
        """For each product, its strips."""
        b, ring, multiplier, shape, plan = self.b, self.ring, self.multiplier, self.shape, self.plan
        width = shape.columns * plan.feeds[-1].tile.stacked
        sums = [
            [multiplier.zeros(plan.feeds[i].tile.dtype, width) for _ in range(shape.strips)]
            for i, _ in plan.pairs
        ]
        multiplier.settle(strip for strips in sums for strip in strips)
        # A stage is released one step late, so that the units always have work queued.
        lag = int(shape.is_asynchronous and not plan.promotes)
        turn = b.cursor(start, ring.period)
        for _ in b.when(trip > 0) if shape.crews > 1 else ():
            b.call(Action.MEET, 1 + crew, 2 * shape.threads)
        for step in b.loop(0, work.steps, unroll=0):
            tiles = ring.take(turn)
            for (left, right), strips in zip(plan.pairs, sums):
                if not plan.promotes:
                    multiplier.multiply(
                        dict(enumerate(strips)), tiles[left], tiles[right], self.parameters.depth
                    )
                    continue
                for number, strip in enumerate(strips):
                    part = multiplier.zeros(tiles[left].tile.dtype, width)
                    multiplier.multiply(
                        {number: part}, tiles[left], tiles[right], self.parameters.depth, False
                    )
                    multiplier.commit()
                    multiplier.wait(0, [part])
                    if strip is sums[-1][-1]:
                        ring.release(turn)
                    b.assign(strip, map(Expr.__add__, strip, part))
            if not plan.promotes:
                multiplier.commit()
                multiplier.wait(lag)
                for _ in b.when(step >= lag):
                    ring.release(turn + ring.period - lag)
            ring.advance(turn)
        for _ in b.when(trip + 1 < self.trips) if shape.crews > 1 else ():
            b.call(Action.PASS, 2 - crew, 2 * shape.threads)
        if lag:
            multiplier.wait(0, (strip for strips in sums for strip in strips))
            for _ in b.when(work.steps > 0):
                ring.release(turn + ring.period - 1)
        return sums

    def _finish(self, work: _Work, sums: list[list[Strip]], subgroup: Expr, states: list[Strip]) -> None:
        form, multiplier, count = self.form, self.multiplier, self.shape.columns // 4
        rows = {
            (strip, half): flatten(held(strips[strip], half) for strips in sums)
            for strip, half in product(range(self.shape.strips), range(2))
        }

        def with_sums(point: Point, strip: int, half: int, column: int) -> Point:
            return self.plan.products.at(point, rows[strip, half][column::count])

        corner = Corner(work.batch, work.row, work.column)
        if form.epilogue:
            self.outlet.store(multiplier, subgroup, corner, self.shape.columns, with_sums)
        for fold in form.right_folds:
            for (strip, half), state in zip(rows, states):
                row = work.batch | form.left.space.point(
                    work.row + multiplier.first_rows[strip] + multiplier.row(half)
                )
                columns = (
                    form.right.space.point(work.column + c) for c in multiplier.columns(self.shape.columns)
                )
                terms = [
                    fold.monoid.masked(with_sums(row | column, strip, half, i).each(fold.terms), column.valid)
                    for i, column in enumerate(columns)
                ]
                self.b.assign(state, fold.monoid.accumulate(state, terms))
