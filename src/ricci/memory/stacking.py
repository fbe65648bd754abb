"""Makes a plan right at every size: each buffer starts where the highest of those below it ends.

Written out, that is a maximum of sums of maxima, as deep as the pile. Here a height stays flat: the maximum
of a few polynomials, none of which is above another at every size.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import reduce
from operator import add, le, mul
from typing import TypeAlias

from ricci.ir import index, ops
from ricci.ir.expr import Expr

# A constant, then a factor for each monomial's excess over its least value, which is never negative.
Polynomial: TypeAlias = tuple[int, ...]
Height: TypeAlias = tuple[Polynomial, ...]

_MOST_POLYNOMIALS = 6


class Heights:
    """Arithmetic on the heights that some sizes can add up to."""

    def __init__(self, sizes: Iterable[Expr]) -> None:
        parts = {size: index.parts(size) for size in dict.fromkeys(sizes)}
        self._monomials = list(dict.fromkeys(monomial for terms, _ in parts.values() for monomial in terms))
        self._hints = (1, *(ops.hint(monomial) - monomial.low for monomial in self._monomials))
        self._polynomials = {
            size: (
                offset + sum(f * m.low for m, f in terms.items()),
                *(terms.get(m, 0) for m in self._monomials),
            )
            for size, (terms, offset) in parts.items()
        }
        self._exprs: dict[Height, Expr] = {}
        self.floor: Height = ((0,) * len(self._hints),)

    def plus(self, height: Height, size: Expr) -> Height:
        return tuple(tuple(map(add, polynomial, self._polynomials[size])) for polynomial in height)

    def is_within(self, height: Height, size: Expr) -> bool:
        return all(all(map(le, polynomial, self._polynomials[size])) for polynomial in height)

    def highest(self, heights: Iterable[Height]) -> Height:
        """Where there are too many polynomials, those that matter least at the hints share one bound."""
        kept: list[Polynomial] = []
        for polynomial in sorted({p for height in heights for p in height}, key=self._rank, reverse=True):
            if not any(all(map(le, polynomial, other)) for other in kept):
                kept.append(polynomial)
        while len(kept) > _MOST_POLYNOMIALS:
            least = kept.pop()
            bounds = [tuple(map(max, least, other)) for other in kept]
            cheapest = min(range(len(kept)), key=lambda place: self._rank(bounds[place]))
            kept[cheapest] = bounds[cheapest]
        return tuple(kept)

    def _rank(self, polynomial: Polynomial) -> tuple[int, Polynomial]:
        return sum(map(mul, polynomial, self._hints)), polynomial

    def expr(self, height: Height) -> Expr:
        if height not in self._exprs:
            self._exprs[height] = reduce(ops.maximum, map(self._expr, height))
        return self._exprs[height]

    def _expr(self, polynomial: Polynomial) -> Expr:
        terms = dict(zip(self._monomials, polynomial[1:]))
        return index.polynomial(terms, polynomial[0] - sum(f * m.low for m, f in terms.items()))


class Pile:
    """Takes buffers from the bottom up."""

    def __init__(self, heights: Heights) -> None:
        self.heights = heights
        self._times, self._tops = [0], [heights.floor]  # each top holds from its time until the next

    def base(self, start: int, stop: int) -> Height:
        return self.heights.highest(
            self._tops[bisect_right(self._times, start) - 1 : bisect_left(self._times, stop)]
        )

    def cover(self, start: int, stop: int, top: Height) -> None:
        first, last = bisect_left(self._times, start), bisect_right(self._times, stop)
        self._times[first:last], self._tops[first:last] = [start, stop], [top, self._tops[last - 1]]

    @property
    def top(self) -> Height:
        return self.heights.highest(self._tops)
