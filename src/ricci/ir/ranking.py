"""The places of the largest terms, as statements: each step of a recurrence finds the best that is left.

A long row is cut into runs first. The k largest terms lie in the k runs with the largest maxima.
"""

from collections.abc import Callable, Sequence
from math import isqrt

from ricci.ir import ops
from ricci.ir.dtypes import INDEX, smallest_int
from ricci.ir.expr import Expr, find, substitute
from ricci.ir.monoids import ARGMAX, MAX
from ricci.ir.prims import Prim
from ricci.ir.tensor import Map, Recur, Reduce, Statement, point_at, tensor_over, volume

MOST_RANKS = 64
_LONGEST_SEARCHED = 2048  # terms that every step visits; more are worth two further kernels
_SHORTEST_RUN, _LONGEST_RUN = 16, 256


def ranked(
    name: str, axes: tuple[Expr, ...], rank: Expr, reduced: Sequence[Expr], term: Expr
) -> tuple[list[Statement], Expr]:
    """With the place, over `axes`, of the term that has each `rank`. The order is that of `argmax`."""
    ranking, rows = _Ranking(name, axes, rank), tuple(axis for axis in axes if axis is not rank)
    source = term.args[0] if term.op is Prim.CAST else term
    if source.op is not Prim.READ or find(
        [term], Prim.CHECK
    ):  # steps compare terms, so all need the same bits
        stored = tensor_over(f"{name}.terms", term.dtype, (*rows, *reduced))
        ranking.statements.append(Map((stored,), (*rows, *reduced), (term,), is_pinned=True))
        term = stored.read((*rows, *reduced))
    place = ranking.places(lambda number: substitute(term, point_at(number, reduced)), volume(reduced))
    return ranking.statements, place


class _Ranking:
    def __init__(self, name: str, axes: tuple[Expr, ...], rank: Expr) -> None:
        self.name, self.axes, self.rank = name, axes, rank
        self.statements: list[Statement] = []

    def _fresh(self, role: str) -> str:
        return f"{self.name}.{role}{len(self.statements)}"

    def places(self, term_at: Callable[[Expr], Expr], count: Expr) -> Expr:
        """Ranks for which no term is left get `count`."""
        ranks = ops.extent(self.rank)
        if ops.hint(count) <= _LONGEST_SEARCHED or ranks.high <= 1:
            term = ops.axis(self._fresh("term"), count)
            return self._search(term_at, count, (term,), term)
        wanted = isqrt(ops.hint(count) // max(1, ops.hint(ranks)))  # both searches then have as many terms
        length = min(max(1 << wanted.bit_length(), _SHORTEST_RUN), _LONGEST_RUN)
        run = ops.axis(self._fresh("run"), ops.ceil_divide(count, length))
        within, choice = (
            ops.axis(self._fresh("within"), ops.const(length)),
            ops.axis(self._fresh("choice"), ranks),
        )
        rows, place = tuple(axis for axis in self.axes if axis is not self.rank), run * length + within
        terms = MAX.masked((term_at(place),), place < count)
        peaks = tensor_over(self._fresh("peaks"), terms[0].dtype, (*rows, run))
        self.statements.append(Reduce((peaks,), (*rows, run), terms, (within,), MAX))
        best = self.places(lambda number: peaks.read((*rows, number)), ops.extent(run))
        return self._search(
            term_at, count, (choice, within), substitute(best, {self.rank: choice}) * length + within
        )

    def _search(
        self, term_at: Callable[[Expr], Expr], count: Expr, over: tuple[Expr, ...], place: Expr
    ) -> Expr:
        axes, rank, kind = self.axes, self.rank, smallest_int(-count.high, count.high + _LONGEST_RUN)
        found = tensor_over(self._fresh("places"), kind, axes)
        last = found.read(axis - 1 if axis is rank else axis for axis in axes)
        value, bound, own = term_at(place), term_at(ops.cast(last, INDEX)), ops.cast(place, kind)
        is_later = ARGMAX.beats(bound, value) | (~ARGMAX.beats(value, bound) & (last < own))
        is_left = (rank < 1) | ((last < ops.cast(count, kind)) & is_later)
        exists = ops.TRUE if place in over else place < count
        # Negative places let a term of the lowest value win over the identity, whose place is 0.
        terms = ARGMAX.masked((value, own - ops.cast(count, kind)), exists & is_left)
        best = tuple(tensor_over(self._fresh(f"best{i}."), term.dtype, axes) for i, term in enumerate(terms))
        result = Map((found,), axes, (best[1].read(axes) + ops.cast(count, kind),))
        self.statements.append(Recur.of([Reduce(best, axes, terms, over, ARGMAX), result], rank))
        return ops.cast(found.read(axes), INDEX)
