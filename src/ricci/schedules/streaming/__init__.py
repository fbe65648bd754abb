"""What the streaming schedules share: a contraction whose tile feeds sums over its right side.

In attention's terms, the left side is the queries and the right side the keys. For each query, with the
first folds reduced over the depth, and `e` running over the width:

    peak            = the largest exponent over the keys
    row_sums[i]     = sum over the keys of exp(exponent - peak) * factor
    products[i][e]  = sum over the keys of exp(exponent - peak) * factor * operand[key, e]

Without a softmax there is no exponent and no peak. While the peak is -inf, subtract 0 in its place. A
NaN among the exponents must reach the peak. Padding keys need the exponent -inf, or else the factor 0, and
also the operand 0. Where the nest has shares, each takes some of the keys, and stores its puts as usual.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Self

from ricci.ir import monoids, ops
from ricci.ir.dtypes import DType
from ricci.ir.expr import Expr
from ricci.ir.monoids import State
from ricci.ir.prims import Prim
from ricci.schedules.contraction import Contraction, Side
from ricci.schedules.layout import Point
from ricci.schedules.nest import Nest
from ricci.transforms.factors import separate


def rescaling(exponent: Expr, peak: Expr) -> Expr:
    """What brings a weight under `exponent`, or a sum under an earlier peak, to this peak."""
    return ops.apply(Prim.EXP, exponent - monoids.EXP_SUM.shift(peak))


@dataclass(frozen=True)
class Terms:
    """What is computed on the tile, from the batch, both sides, and the first folds' results."""

    exponent: Expr | None
    row_factors: tuple[Expr, ...]  # one for each row sum; a softmax's total has the constant 1
    product_factors: tuple[Expr, ...]  # one for each second product

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (*([] if self.exponent is None else [self.exponent]), *self.row_factors, *self.product_factors)

    @property
    def deciding(self) -> tuple[Expr, ...]:
        """Those which, by having the value `unit`, make a key count for nothing."""
        return self.exprs if self.exponent is None else (self.exponent,)

    @property
    def unit(self) -> float:
        return 0 if self.exponent is None else -float("inf")

    @property
    def varying(self) -> list[Expr]:
        """Those that need a place in registers or memory. The exponent comes first."""
        return self.in_places_of(self)

    def in_places_of(self, tile: Self) -> list[Expr]:
        """Those that correspond to `tile.varying`."""
        return [own for own, needs_place in zip(self.exprs, tile._varies) if needs_place]

    @property
    def _varies(self) -> list[bool]:
        return [self.exponent is None or not i or not e.is_const for i, e in enumerate(self.exprs)]

    def holding(self, values: Iterable[Expr]) -> Self:
        """With these values in the place of `varying`."""
        given = iter(values)
        exprs = iter([next(given) if varies else e for e, varies in zip(self.exprs, self._varies)])
        return self._mapped(lambda _: next(exprs))

    def weighted(
        self, peak: State, let: Callable[[Expr], Expr], power_of: Callable[[Expr, Expr], Expr] = rescaling
    ) -> tuple[State, State]:
        """What a key adds to the row sums, and its weights in the products. `let` names a shared value."""
        if self.exponent is None:
            return self.row_factors, self.product_factors
        power = let(power_of(self.exponent, *peak))
        return tuple(power * f for f in self.row_factors), tuple(power * f for f in self.product_factors)

    def at(self, point: Point) -> Self:
        return self._mapped(point)

    def _mapped(self, change: Callable[[Expr], Expr]) -> Self:
        return replace(
            self,
            exponent=None if self.exponent is None else change(self.exponent),
            row_factors=tuple(map(change, self.row_factors)),
            product_factors=tuple(map(change, self.product_factors)),
        )

    def masked(self, valid: Expr) -> Self:
        """For a key that may be padding."""

        def zeroed(factors: tuple[Expr, ...]) -> tuple[Expr, ...]:
            harmless = self.exponent is not None
            return tuple(f if harmless and f.is_const else ops.where(valid, f, 0) for f in factors)

        return replace(
            self,
            exponent=None if self.exponent is None else ops.where(valid, self.exponent, self.unit),
            row_factors=zeroed(self.row_factors),
            product_factors=zeroed(self.product_factors),
        )


class Streaming(Contraction):
    """`batch`, `left`, `right`, `depth`, `folds`, `terms` and `results` describe the first products.

    The left side may have no axes, and is then one row. `values` holds the width as its axes, an operand
    for each second product as its parts, and checks to make wherever those are staged.
    """

    def __init__(self, nest: Nest) -> None:
        super().__init__(nest)
        self.values = Side(nest.width)
        for check in self.epilogue:  # no tile is stored, so the puts at that level are all checks
            is_staged = not check.mask.free.isdisjoint(self.right.axes + nest.width)
            (self.values if is_staged else self.left).checks.append(check)

        first = self.right_folds[0]
        exponent = first.terms[0] if first.monoid is monoids.EXP_SUM else None
        self._peaks = [] if exponent is None else [fold.state[0] for fold in self.right_folds]
        self._weights = {
            symbol: separate(term, nest.width)
            for fold in self.right_folds
            for symbol, term in zip(fold.state, fold.terms)
            if symbol not in self._peaks
        }
        distinct = dict.fromkeys(self._weights.values())
        self._row_sums = [(factor, None) for factor, operand in distinct if operand is None]
        self._products = [(factor, operand) for factor, operand in distinct if operand is not None]
        self.values.parts = [operand for _, operand in self._products]
        self.tile = Terms(exponent, tuple(f for f, _ in self._row_sums), tuple(f for f, _ in self._products))
        self.live = first.live
        self.no_peak: State = (
            () if exponent is None else first.identity[:1]
        )  # a peak is a state of one or none

        # To which a matrix instruction may round both factors of each second product.
        self.precisions: list[DType | None] = [
            next(f.precision for f in self.right_folds if any(self._weights.get(s) == p for s in f.state))
            for p in self._products
        ]
        wide = {*nest.width, *(s for s, (_, operand) in self._weights.items() if operand is not None)}
        self.wide_puts = [p for p in self.final if wide & (p.offset.free | p.value.free | p.mask.free)]
        self.row_puts = [put for put in self.final if put not in self.wide_puts]

    def scores(self, values: Sequence[Expr]) -> Point:
        """`results`, from the parts of all the first folds' states in one list."""
        return Point(dict(zip((symbol for fold in self.folds for symbol in fold.state), values)))

    def sums(self, peak: State, row_sums: Sequence[Expr], products: Sequence[Expr] = ()) -> Point:
        """The results that the puts read. `row_puts`, made once for a row, need no products."""
        found = dict(zip([*self._row_sums, *self._products], [*row_sums, *products]))
        values = {symbol: found[weight] for symbol, weight in self._weights.items() if weight in found}
        return Point(values | dict(zip(self._peaks, cycle(peak))))
