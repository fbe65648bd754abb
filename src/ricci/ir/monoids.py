"""Monoids over tuples. A term is itself a state, so partial results merge as terms do."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import ClassVar

import numpy as np

from ricci.ir import ops
from ricci.ir.dtypes import BOOL, DType
from ricci.ir.expr import Expr
from ricci.ir.prims import Prim

State = tuple[Expr, ...]
_LONGEST_CHAIN = 16


@dataclass(frozen=True)
class Monoid:
    name: str
    commutes: ClassVar[bool] = True

    def __reduce__(self) -> str:
        return next(name for name, value in globals().items() if value is self)

    def identity(self, dtypes: Sequence[DType]) -> State:
        raise NotImplementedError

    def combine(self, a: State, b: State) -> State:
        """Associative, up to rounding. Unless the monoid `commutes`, `a` comes before `b`."""
        raise NotImplementedError

    def append(self, earlier: State, later: State) -> State:
        """`combine`, for a caller that visits the terms in order."""
        return self.combine(earlier, later)

    def step(self, state: State, term: State) -> State:
        """`combine`, where the second is a single term."""
        return self.combine(state, term)

    def fold(self, states: Sequence[State]) -> State:
        """Combines pairwise: that rounds less than a chain, and its steps do not wait for each other."""
        if len(states) == 1:
            return states[0]
        half = len(states) // 2
        return self.combine(self.fold(states[:half]), self.fold(states[half:]))

    def accumulate(self, state: State, terms: Sequence[State]) -> State:
        return self.combine(state, self.fold(terms))

    def total(self, terms: Sequence[State]) -> State:
        """The result when these are all the terms."""
        return self.accumulate(self.identity([part.dtype for part in terms[0]]), terms)

    def masked(self, term: State, valid: Expr) -> State:
        units = self.identity([part.dtype for part in term])
        return tuple(ops.where(valid, part, unit) for part, unit in zip(term, units))

    @property
    def selector(self) -> Prim | None:
        """MAX or MIN, if the monoid picks one of its terms."""
        return None

    def without_nan(self) -> "Monoid":
        """A cheaper equivalent for floats that are known not to be NaN."""
        return self


@dataclass(frozen=True)
class Plain(Monoid):
    op: Prim
    nan_free: bool = False

    def identity(self, dtypes: Sequence[DType]) -> State:
        low, high = dtypes[0].limits
        units = {Prim.ADD: 0, Prim.MUL: 1, Prim.MAX: low, Prim.MIN: high, Prim.AND: 1, Prim.OR: 0}
        return (ops.const(units[self.op], dtypes[0]),)

    def combine(self, a: State, b: State) -> State:
        op = self.op
        if a[0].dtype is BOOL:
            op = Prim.OR if op in (Prim.ADD, Prim.MAX, Prim.OR) else Prim.AND
        elif self.nan_free:
            op = Prim.NUMBER_MAX if op is Prim.MAX else Prim.NUMBER_MIN
        return (ops.apply(op, a[0], b[0]),)

    @property
    def selector(self) -> Prim | None:
        return self.op if self.op in (Prim.MAX, Prim.MIN) else None

    def without_nan(self) -> "Plain":
        return replace(self, nan_free=self.selector is not None)


@dataclass(frozen=True)
class Sum(Plain):
    def fold(self, states: Sequence[State]) -> State:
        if len(states) == 1 or states[0][0].op is not Prim.MUL:
            return super().fold(states)
        # Factors that all terms share, such as a group's scale in a quantised product, move out of the sum.
        products = [Counter(ops.operands_of(Prim.MUL, term)) for (term,) in states]
        shared = reduce(Counter.__and__, products)
        if shared and shared not in products:
            (total,) = self.fold([(reduce(Expr.__mul__, (p - shared).elements()),) for p in products])
            return (reduce(Expr.__mul__, shared.elements(), total),)
        # A chain of products becomes multiply-adds, where a tree would need separate additions.
        return reduce(self.combine, states) if len(states) <= _LONGEST_CHAIN else super().fold(states)


@dataclass(frozen=True)
class Select(Monoid):
    """(value, position) of the first NaN, else of the first best value."""

    values: Plain

    def identity(self, dtypes: Sequence[DType]) -> State:
        # This position survives only if every value is the identity, and then the first is the answer.
        return (*self.values.identity(dtypes), ops.const(0, dtypes[1]))

    def beats(self, a: Expr, b: Expr) -> Expr:
        low, high = (b, a) if self.selector is Prim.MAX else (a, b)
        return (
            low < high if self.values.nan_free or not a.dtype.is_float else ~(high <= low) & ops.equal(b, b)
        )

    def combine(self, a: State, b: State) -> State:
        takes_b = self.beats(b[0], a[0]) | (~self.beats(a[0], b[0]) & (b[1] < a[1]))
        return tuple(ops.where(takes_b, y, x) for x, y in zip(a, b))

    def append(self, earlier: State, later: State) -> State:
        place = ops.where(self.beats(later[0], earlier[0]), later[1], earlier[1])
        return (*self.values.combine(earlier, later), place)

    @property
    def selector(self) -> Prim | None:
        return self.values.op

    def without_nan(self) -> "Select":
        return replace(self, values=self.values.without_nan())


@dataclass(frozen=True)
class ExpSum(Monoid):
    """(m, s, ...), standing for each s * exp(m) with m the largest exponent so far: online softmax."""

    def identity(self, dtypes: Sequence[DType]) -> State:
        return ops.const(-np.inf, dtypes[0]), *(ops.const(0, dtype) for dtype in dtypes[1:])

    def combine(self, a: State, b: State) -> State:
        return self.fold([a, b])

    def fold(self, states: Sequence[State]) -> State:
        """One exponential for each state, where pairwise combining would need two."""
        if len(states) == 1:
            return states[0]
        (peak,) = MAX.fold([state[:1] for state in states])
        shift = self.shift(peak)
        scaled = [[(s * ops.apply(Prim.EXP, m - shift),) for s in weights] for m, *weights in states]
        return peak, *(SUM.fold(terms)[0] for terms in zip(*scaled))

    @staticmethod
    def shift(peak: Expr) -> Expr:
        """What to subtract from exponents: the peak, unless that would make NaN of -inf."""
        return ops.where(ops.equal(peak, -np.inf), 0, peak)

    def accumulate(self, state: State, terms: Sequence[State]) -> State:
        return self.fold([state, *terms])


@dataclass(frozen=True)
class Moments(Monoid):
    """(count, mean, sum of squared distances from it): a variance in one sweep, where nothing cancels."""

    def identity(self, dtypes: Sequence[DType]) -> State:
        return tuple(ops.const(0, dtype) for dtype in dtypes)

    def combine(self, a: State, b: State) -> State:
        count, step = a[0] + b[0], b[1] - a[1]
        # The first mean is taken over exactly, so that equal values have no variance.
        moved = ops.where(a[0] > 0, step * (b[0] * ops.apply(Prim.QUICK_RECIPROCAL, count)), step)
        return count, a[1] + moved, a[2] + b[2] + step * (a[0] * moved)

    def fold(self, states: Sequence[State]) -> State:
        """Single values need no division."""
        if len(states) == 1 or not all(n.is_const and n.attr == 1 for n, _, _ in states):
            return super().fold(states)
        mean = SUM.fold([state[1:2] for state in states])[0] * (1 / len(states))
        (squares,) = SUM.fold([((value - mean) * (value - mean),) for _, value, _ in states])
        return ops.const(len(states), mean.dtype), mean, squares


@dataclass(frozen=True)
class Linear(Monoid):
    """(b, a), for the step h -> a * h + b. A third part is 0 if the step ignores h, even one that is NaN.

    A product of many `a` may overflow where no state does, so zeros win over infinities: a NaN in `a`
    stands for 0. A term whose `a` really is NaN must therefore have it in `b` too.
    """

    commutes: ClassVar[bool] = False

    def identity(self, dtypes: Sequence[DType]) -> State:
        return tuple(ops.const(int(part > 0), dtype) for part, dtype in enumerate(dtypes))

    def combine(self, a: State, b: State) -> State:
        factor = ops.where(ops.equal(a[0], 0) | ops.is_nan(b[1]), 0, b[1])
        return self.step(a, (b[0], factor, *b[2:]))[0], *self.step(a, b)[1:]

    def step(self, state: State, term: State) -> State:
        (earlier, first, *kept), (addend, second, *keeps) = state, term
        is_kept = ops.all_of(ops.unequal(part, 0) for part in keeps)
        return (
            ops.where(is_kept, second * earlier + addend, addend),
            first * second,
            *map(Expr.__and__, kept, keeps),
        )


SUM, PRODUCT = Sum("sum", Prim.ADD), Plain("product", Prim.MUL)
MAX, MIN = Plain("max", Prim.MAX), Plain("min", Prim.MIN)
ALL, ANY = Plain("all", Prim.AND), Plain("any", Prim.OR)
ARGMAX, ARGMIN = Select("argmax", MAX), Select("argmin", MIN)
EXP_SUM, MOMENTS, LINEAR = ExpSum("online softmax"), Moments("moments"), Linear("linear")
