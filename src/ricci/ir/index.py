"""The index simplifier: exact integers as polynomials over atoms, in one normal form.

An atom is a symbol, or a quotient, remainder, minimum or load that cannot be taken apart. Since equal
polynomials are one node, schedules can read strides and alignment straight off an offset.
"""

from collections.abc import Iterator
from functools import lru_cache
from math import gcd

from ricci.ir.dtypes import BOOL, INDEX
from ricci.ir.expr import Expr, node
from ricci.ir.prims import Prim

Terms = dict[Expr, int]
_MOST_PRODUCT_TERMS = 32  # past this a product of sums stays an atom, or powers would grow exponentially


@lru_cache(maxsize=4096)
def constant(value: int) -> Expr:
    return node(Prim.CONST, INDEX, (), value)


def parts(expr: Expr) -> tuple[Terms, int]:
    """The coefficient of each monomial, and the constant."""
    if expr.op is Prim.CONST:
        return {}, expr.attr
    if expr.op is Prim.POLY:
        return dict(zip(expr.args, expr.attr[0])), expr.attr[1]
    return {expr: 1}, 0


def polynomial(terms: Terms, offset: int = 0) -> Expr:
    monomials = sorted([m for m, factor in terms.items() if factor], key=lambda m: m.order)
    if not monomials:
        return constant(offset)
    if len(monomials) == 1 and terms[monomials[0]] == 1 and not offset:
        return monomials[0]
    return node(Prim.POLY, INDEX, tuple(monomials), (tuple([terms[m] for m in monomials]), offset))


def weighted_sum(addends: list[tuple[int, Expr]], offset: int = 0) -> Expr:
    total: Terms = {}
    for weight, addend in addends:
        terms, extra = parts(addend)
        offset += weight * extra
        for monomial, factor in terms.items():
            total[monomial] = total.get(monomial, 0) + weight * factor
    # n * (x // n) + x % n is x: this makes a reshape free.
    for remainder, factor in total.items():
        if factor and remainder.op is Prim.MOD and remainder.args[1].is_const:
            whole, divisor = remainder.args
            quotient = floor_divide(whole, divisor)
            if divisor.attr and total.get(quotient) == factor * divisor.attr:
                rest = polynomial({**total, remainder: 0, quotient: 0}, offset)
                return weighted_sum([(1, rest), (factor, whole)])
    return polynomial(total, offset)


def multiply(a: Expr, b: Expr) -> Expr:
    if a.is_const or b.is_const:
        return weighted_sum([(a.attr, b) if a.is_const else (b.attr, a)])
    (left, left_offset), (right, right_offset) = parts(a), parts(b)
    if len(left) * len(right) > _MOST_PRODUCT_TERMS:
        return node(Prim.MUL, INDEX, (a, b))
    addends = [(left_offset, polynomial(right)), (right_offset, polynomial(left))]
    for x, x_factor in left.items():
        for y, y_factor in right.items():
            atoms = [atom for m in (x, y) for atom in (m.args if m.op is Prim.PRODUCT else (m,))]
            op, args = (Prim.MUL, [x, y]) if len(atoms) > _MOST_PRODUCT_TERMS else (Prim.PRODUCT, atoms)
            addends.append((x_factor * y_factor, node(op, INDEX, tuple(sorted(args, key=lambda m: m.order)))))
    return weighted_sum(addends, left_offset * right_offset)


def known_factor(expr: Expr) -> int:
    """The largest number that is known to divide `expr`; 0 for zero."""
    terms, offset = parts(expr)
    return gcd(offset, *terms.values())


def _split(expr: Expr, divisor: int) -> tuple[Expr, Expr]:
    """(q, r) with expr = divisor * q + r, where r starts within [0, divisor)."""
    terms, offset = parts(expr)
    rest = {m: factor for m, factor in terms.items() if factor % divisor}
    carried = (offset + sum(f * (m.low if f > 0 else m.high) for m, f in rest.items())) // divisor
    whole = {m: factor // divisor for m, factor in terms.items() if m not in rest}
    return polynomial(whole, carried), polynomial(rest, offset - carried * divisor)


def _digits(expr: Expr, base: int = 0) -> Iterator[tuple[int, Expr, Expr]]:
    """Ways to write expr as g * q + r with 0 <= r < g, for g > 1 that divides `base`. Largest g first."""
    factors = [abs(factor) for factor in parts(expr)[0].values()]
    candidates = {gcd(base, factor) for factor in factors} | {gcd(base, *factors)}
    for step in sorted(candidates - {0, 1}, reverse=True):
        whole, rest = _split(expr, step)
        if rest.high < step:
            yield step, whole, rest


def _reduced(expr: Expr, divisor: int) -> tuple[Expr, Expr]:
    """Like `_split`, but r keeps a constant in [0, divisor) unless moving it resolves the division."""
    whole, rest = _split(expr, divisor)
    if rest.high < divisor:
        return whole, rest
    terms, offset = parts(rest)
    if expr.low >= 0 > rest.low - offset + offset % divisor:  # stay non-negative: such division is cheaper
        return whole, rest
    return weighted_sum([(1, whole)], offset // divisor), polynomial(terms, offset % divisor)


@lru_cache(maxsize=1024)
def floor_divide(a: Expr, b: Expr) -> Expr:
    if not b.is_const or b.attr == 0:
        if a.low >= 0 and a.high < b.low:
            return constant(0)
        return node(Prim.FLOORDIV, INDEX, (a, b))
    divisor = b.attr
    if divisor < 0:
        return floor_divide(weighted_sum([(-1, a)]), constant(-divisor))
    whole, rest = _reduced(a, divisor)
    if rest.low >= 0 and rest.high < divisor:
        return whole
    if digits := next(_digits(rest, divisor), None):
        fraction = floor_divide(digits[1], constant(divisor // digits[0]))
    elif rest.op is Prim.FLOORDIV and rest.args[1].is_const and 0 < rest.args[1].attr * divisor < 2**63:
        fraction = floor_divide(rest.args[0], constant(rest.args[1].attr * divisor))
    else:
        fraction = node(Prim.FLOORDIV, INDEX, (rest, b))
    return weighted_sum([(1, whole), (1, fraction)])


@lru_cache(maxsize=1024)
def modulo(a: Expr, b: Expr) -> Expr:
    if not b.is_const or b.attr == 0:
        return a if a.low >= 0 and a.high < b.low else node(Prim.MOD, INDEX, (a, b))
    divisor = b.attr
    if divisor < 0:
        return weighted_sum([(-1, modulo(weighted_sum([(-1, a)]), constant(-divisor)))])
    _, rest = _reduced(a, divisor)
    if rest.low >= 0 and rest.high < divisor:
        return rest
    if digits := next(_digits(rest, divisor), None):
        step, upper, lower = digits
        return weighted_sum([(step, modulo(upper, constant(divisor // step))), (1, lower)])
    if rest.op is Prim.MOD and rest.args[1].is_const and rest.args[1].attr % divisor == 0:
        return modulo(rest.args[0], b)
    return node(Prim.MOD, INDEX, (rest, b))


@lru_cache(maxsize=1024)
def negative(expr: Expr) -> Expr:
    """expr < 0. Low digits are dropped, so the elements of an aligned run share one condition."""
    if expr.high < 0 or expr.low >= 0:
        return node(Prim.CONST, BOOL, (), expr.high < 0)
    if digits := next(_digits(expr), None):
        return negative(digits[1])
    return node(Prim.NEGATIVE, BOOL, (expr,))


def comparison(expr: Expr) -> tuple[Prim, Expr, Expr]:
    """`expr < 0` as one of its positive terms with its negative ones, each of which may be a full int64."""
    terms, offset = parts(expr)
    left = polynomial({m: f for m, f in terms.items() if f > 0})
    right = polynomial({m: -f for m, f in terms.items() if f < 0})
    sides = (left + offset, right) if reach(left) < reach(right) else (left, right - offset)
    return (Prim.LE, left, right) if offset == -1 and max(map(reach, sides)) >= 2**63 else (Prim.LT, *sides)


def reach(expr: Expr) -> int:
    return int(max(-expr.low, expr.high))


def extreme(op: Prim, a: Expr, b: Expr) -> Expr:
    gap = weighted_sum([(1, a), (-1, b)])
    if gap.high <= 0 or gap.low >= 0:
        return a if (gap.high <= 0) == (op is Prim.MIN) else b
    return node(op, INDEX, (a, b))


@lru_cache(maxsize=4096)  # the registers of a tile repeat most of one another's arithmetic
def simplified(op: Prim, args: tuple[Expr, ...]) -> Expr | None:
    """The normal form of an operation on exact integers, if it has one."""
    match op, args:
        case ((Prim.ADD | Prim.SUB), (a, b)):
            return weighted_sum([(1, a), (1 if op is Prim.ADD else -1, b)])
        case Prim.NEG, (a,):
            return weighted_sum([(-1, a)])
        case ((Prim.MUL | Prim.PRODUCT), (a, *others)):
            for other in others:
                a = multiply(a, other)
            return a
        case Prim.FLOORDIV, (a, b):
            return floor_divide(a, b)
        case Prim.MOD, (a, b):
            return modulo(a, b)
        case ((Prim.MIN | Prim.MAX), (a, b)):
            return extreme(op, a, b)
        case Prim.ABS, (a,):
            return extreme(Prim.MAX, a, weighted_sum([(-1, a)]))
        case Prim.NEGATIVE, (a,):
            return negative(a)
        case ((Prim.LT | Prim.LE), (a, b)):
            return negative(weighted_sum([(1, a), (-1, b)], -1 if op is Prim.LE else 0))
        case Prim.EQ, (a, b):
            return (a <= b) & (b <= a)
        case Prim.NE, (a, b):
            return (a < b) | (b < a)
    return None
