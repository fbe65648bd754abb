"""Proves conditions on exact integers from the extents of axes and from other conditions.

It is sound and incomplete: what it cannot prove is checked when the op runs.
"""

from collections.abc import Hashable, Iterable
from functools import lru_cache
from itertools import combinations

from ricci.ir import index, ops
from ricci.ir.expr import Expr, walk
from ricci.ir.prims import Prim

_REMEMBERED = 4096
_MOST_FACTS_PAIRED = 12
_MOST_TERMS_PAIRED = 6
_MOST_FACTS = 64  # each statement may add one, and a proof must not take longer as a program grows


def proves(goal: Expr, facts: Iterable[Expr] = ()) -> bool:
    if goal.is_const:
        return bool(goal.attr)
    if len(listed := list(facts)) > _MOST_FACTS:
        listed = list(dict.fromkeys(listed))
        del listed[_MOST_FACTS // 4 : -_MOST_FACTS * 3 // 4]
    known = [part for fact in listed for part in conjuncts(fact)]
    return all(_proves_part(part, known) for part in conjuncts(goal))


def conjuncts(condition: Expr) -> list[Expr]:
    parts = []
    for part in ops.operands_of(Prim.AND, condition):
        if part.op is Prim.NOT and part.args[0].op is Prim.OR:
            parts += [~option for option in ops.operands_of(Prim.OR, part.args[0])]
        elif part is not ops.TRUE:
            parts.append(part)
    return parts


def _proves_part(goal: Expr, known: list[Expr]) -> bool:
    if goal in known or ops.FALSE in known:
        return True
    if goal.op is Prim.OR:
        return any(proves(option, known) for option in goal.args)
    if goal.op is not Prim.NEGATIVE:
        return False
    # Each of these is at most zero, so taking one away can only raise the value.
    slack = [value + 1 for value in _tightest(fact.args[0] for fact in known if fact.op is Prim.NEGATIVE)]
    value = goal.args[0]
    if _is_negative(value, slack):
        return True
    related = [s for s in slack if s.free & value.free][:_MOST_FACTS_PAIRED]
    scaled = [s * scale for s in related for scale in _scales(value, s)]
    if any(_is_negative(value - s, slack) for s in scaled):
        return True
    # In a chain of ever longer extents, each read would try thousands of long triples.
    pairs = combinations(filter(_is_short, scaled), 2) if _is_short(value) else ()
    return any(_is_negative(value - a - b, slack) for a, b in pairs)


def _is_short(value: Expr) -> bool:
    return len(index.parts(value)[0]) <= _MOST_TERMS_PAIRED


def _tightest(values: Iterable[Expr]) -> list[Expr]:
    """Of negative values that differ by a constant, the largest tells all that the others do."""
    best: dict[Hashable, tuple[int, Expr]] = {}
    for value in values:
        terms, offset = index.parts(value)
        if offset >= best.get(key := tuple(terms.items()), (offset,))[0]:
            best[key] = offset, value
    return [value for _, value in best.values()]


def _scales(value: Expr, slack: Expr) -> set[int]:
    """Positive multiples of `slack` that cancel a term of `value`."""
    wanted, offered = index.parts(value)[0], index.parts(slack)[0]
    return {max(1, wanted[m] // factor) for m, factor in offered.items() if m in wanted} or {1}


def _is_negative(value: Expr, slack: list[Expr]) -> bool:
    if value.high < 0:
        return True
    worst = extreme(value, upper=True)
    reduced = index.negative(worst)
    forms = [worst, reduced.args[0]] if reduced.op is Prim.NEGATIVE else [worst]
    return worst.high < 0 or any(_most_above(form, s) < 0 for s in slack for form in forms)


def _most_above(a: Expr, b: Expr) -> float:
    """`(a - b).high`. Proofs ask for many, and most need no node."""
    (terms, offset), (others, other_offset) = index.parts(a), index.parts(b)
    for monomial, factor in others.items():
        terms[monomial] = terms.get(monomial, 0) - factor
    most: float = offset - other_offset
    for monomial, factor in terms.items():
        if monomial.op is Prim.MOD:  # it may join a quotient
            most = (a - b).high
            break
        most += factor * (monomial.high if factor > 0 else monomial.low)
    return most


@lru_cache(_REMEMBERED)
def of_sizes(expr: Expr) -> bool:
    """Whether the value is known at the call."""
    return all(s.op is Prim.SIZE for s in expr.free) and not any(
        e.op in (Prim.READ, Prim.LOAD) for e in walk([expr])
    )


@lru_cache(_REMEMBERED)
def extreme(value: Expr, upper: bool) -> Expr:
    """A bound on `value` in terms of sizes alone."""
    if of_sizes(value):
        return value
    match value.op, value.args:
        case Prim.AXIS, _:
            return ops.extent(value) - 1 if upper else ops.ZERO
        case Prim.POLY, _:
            terms, offset = index.parts(value)
            return index.weighted_sum([(f, extreme(m, upper == (f > 0))) for m, f in terms.items()], offset)
        case Prim.PRODUCT, factors if all(factor.low >= 0 for factor in factors):
            return ops.product(extreme(factor, upper) for factor in factors)
        case Prim.FLOORDIV, (a, b) if b.low > 0 and of_sizes(b):
            return extreme(a, upper) // b
        case Prim.MOD, (_, b) if upper and b.low > 0 and not b.is_const:
            return extreme(b, upper) - 1
        case ((Prim.MIN | Prim.MAX), (a, b)):
            if (value.op is Prim.MIN) == upper and (of_sizes(a) or of_sizes(b)):
                return a if of_sizes(a) else b
            return ops.apply(value.op, extreme(a, upper), extreme(b, upper))
    return ops.const(value.high if upper else value.low)
