"""An argmax micro-kernel for SIMD cores whose inner loop is that of a maximum.

Registers hold values only, and a copy of them is kept after each run of terms. A lane's winner is in the
first run whose copy equals its result. Searching that run takes whole vectors of terms, and no gathers.
"""

from collections.abc import Callable

from ricci.ir import ops
from ricci.ir.builder import Builder
from ricci.ir.dtypes import INT32
from ricci.ir.expr import Expr
from ricci.ir.monoids import Select, State
from ricci.schedules.folding import flatten

Term = Callable[[Expr, Expr], State]  # of a vector of the tile, by its number, at a step along K


class WinningRuns:
    def __init__(self, b: Builder, identity: State, vectors: int, lanes: int, run: int, depth: int) -> None:
        self.b, self.identity, self.lanes, self.run, self.most_runs = b, identity, lanes, run, depth // run
        self.tile = list(map(ops.const, range(vectors)))
        self.history = b.shared("history", identity[0].dtype, self.most_runs * vectors * lanes)
        self.best, self.places = (b.shared("winner", part.dtype, vectors * lanes) for part in identity)
        self.runs = b.shared("run", INT32, vectors * lanes)

    def select(self, monoid: Select, term: Term, depth: Expr) -> list[State]:
        """For each vector of the tile: the best of `depth` terms, and its position."""
        count = ops.maximum(depth, 0) // self.run
        self._reduce(monoid, term, count)
        self._find_runs(monoid, count)
        for vector in self.b.loop(0, len(self.tile)):
            state = self._search_runs(monoid, term, vector)
            for k in self.b.loop(count * self.run, depth):
                self.b.assign(state, monoid.append(state, term(vector, k)))
            for buffer, part in zip((self.best, self.places), state):
                self.b.store(buffer, self._slot(vector), part)
        return [(self.best.load(slot), self.places.load(slot)) for slot in map(self._slot, self.tile)]

    def _slot(self, vector: Expr, run: Expr = ops.ZERO) -> Expr:
        return (run * len(self.tile) + vector) * self.lanes + ops.lane(self.lanes)

    def _reduce(self, monoid: Select, term: Term, count: Expr) -> None:
        b = self.b
        best = b.registers([self.identity[0]] * len(self.tile), self.lanes)
        for run in b.loop(0, count):
            for k in range(self.run):  # as a loop within a loop, gcc would spill the tile
                terms = [term(vector, run * self.run + k) for vector in self.tile]
                b.assign(best, flatten(monoid.values.combine((old,), t) for old, t in zip(best, terms)))
            for vector, value in zip(self.tile, best):
                b.store(self.history, self._slot(vector, run), value)
        for vector, value in zip(self.tile, best):
            b.store(self.best, self._slot(vector), value)

    def _find_runs(self, monoid: Select, count: Expr) -> None:
        """The copies only improve, so the winning run's number is that of the copies which the best beats."""
        b = self.b
        together = next(n for n in (6, 5, 4, 3, 2, 1) if len(self.tile) % n == 0)  # two registers each
        for group in b.loop(0, len(self.tile) // together):
            vectors = [group * together + i for i in range(together)]
            best = [b.let(self.best.load(self._slot(vector))) for vector in vectors]
            beaten = b.registers([ops.const(0, INT32)] * together, self.lanes)
            for run in b.loop(0, count):
                copies = [self.history.load(self._slot(vector, run)) for vector in vectors]
                steps = map(monoid.beats, best, copies)
                b.assign(
                    beaten, [n - ops.where(step, ops.const(-1, INT32), 0) for n, step in zip(beaten, steps)]
                )
            for vector, number in zip(vectors, beaten):
                b.store(self.runs, self._slot(vector), number)

    def _search_runs(self, monoid: Select, term: Term, vector: Expr) -> State:
        b, kind = self.b, self.places.dtype
        state = best, place = b.registers([self.best.load(self._slot(vector)), self.identity[1]], self.lanes)
        runs = b.let(self.runs.load(self._slot(vector)))
        for lane in b.loop(0, self.lanes):
            run = b.let(self.runs.load(vector * self.lanes + lane))
            first = b.index(run, below=self.most_runs) * self.run
            # Backwards, so that the first term which the best does not beat is the one that stays.
            step = ops.const(self.run - 1, kind)
            for k in reversed(range(self.run - 1)):
                step = ops.where(monoid.beats(best, term(vector, first + k)[0]), step, k)
            b.assign([place], [ops.where(ops.equal(runs, run), term(vector, first)[1] + step, place)])
        return state
