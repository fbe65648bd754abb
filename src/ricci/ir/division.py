"""Division by a variable size. `index` divides by numbers only, since this needs the extents of axes."""

from collections import Counter

from ricci.ir import index, ops
from ricci.ir.expr import Expr
from ricci.ir.prims import Prim
from ricci.ir.prover import of_sizes, proves


def _atoms(monomial: Expr) -> Counter[Expr]:
    return Counter(monomial.args if monomial.op is Prim.PRODUCT else [monomial])


def _rank(monomial: Expr) -> tuple[int, list[int]]:
    orders = sorted((atom.order for atom in _atoms(monomial).elements()), reverse=True)
    return len(orders), orders


def long_division(dividend: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """(q, r) with dividend = q * divisor + r as polynomials, and no multiple of the leading term in r."""
    terms, offset = index.parts(divisor)
    if not terms:
        is_exact = offset and index.known_factor(dividend) % offset == 0
        return (dividend // divisor, ops.ZERO) if is_exact else (ops.ZERO, dividend)
    leading = max(terms, key=_rank)
    atoms, factor, quotient = _atoms(leading), terms[leading], ops.ZERO
    while steps := [
        ops.product((_atoms(monomial) - atoms).elements()) * (coefficient // factor)
        for monomial, coefficient in index.parts(dividend)[0].items()
        if coefficient % factor == 0 and atoms <= _atoms(monomial)
    ]:
        quotient, before, dividend = quotient + steps[0], dividend, dividend - steps[0] * divisor
        if _size(dividend) > _size(before):  # the terms did not cancel, so it is no multiple
            return quotient - steps[0], before
    return quotient, dividend


def _size(polynomial: Expr) -> int:
    return len(index.parts(polynomial)[0])


def exact_quotient(dividend: Expr, divisor: Expr) -> Expr | None:
    quotient, rest = long_division(dividend, divisor)
    return quotient if rest is ops.ZERO and divisor is not ops.ZERO else None


def divided(expr: Expr) -> Expr:
    """Takes `(B * n + T) // n` to `B`, and the remainder to `T`, where `T` is an axis of at most `n`."""
    if expr.op not in (Prim.FLOORDIV, Prim.MOD) or expr.dtype.kind != "index":
        return expr
    dividend, divisor = expr.args
    if divisor.is_const or divisor.low < 1 or not of_sizes(divisor):
        return expr
    quotient, rest = long_division(dividend, divisor)
    if proves((rest >= 0) & (rest < divisor)):
        return quotient if expr.op is Prim.FLOORDIV else rest
    return quotient + rest // divisor if expr.op is Prim.FLOORDIV else rest % divisor
