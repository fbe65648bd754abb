"""Merges `m = max(e)` and `s = sum(exp(e - m))` into one reduction, so that `e` is visited once."""

from dataclasses import replace

import numpy as np

from ricci.ir import monoids, ops
from ricci.ir.expr import substitute
from ricci.ir.prims import Prim
from ricci.ir.tensor import Map, Program, Reduce, Statement, Tensor, length, volume
from ricci.transforms.sides import find_sides

_SHARED_TERMS = 1 << 17  # so many are divided among cores, if each cannot have a row


def online_softmax(program: Program, longer_than: int, cores: int) -> Program:
    """Shorter rows are read once anyway, and two passes over them need fewer exponentials.

    But a row that cores share is read anew in each pass.
    And a contraction whose only readers are the two can absorb one reduction, and then is never stored.
    """
    readers = program.readers()
    products = [s.results[0] for s in program.statements if isinstance(s, Reduce) and find_sides(s)]
    absorbing = {t for t in products if [isinstance(reader, Reduce) for reader in readers[t]] == [True, True]}
    statements: list[Statement] = []
    maxima: dict[Tensor, int] = {}
    for statement in program.statements:
        if isinstance(statement, Reduce) and (
            volume(statement.reduced).high > longer_than
            or (length(*statement.axes) < cores and length(*statement.domain) >= _SHARED_TERMS)
            or absorbing.intersection(statement.sources)
        ):
            if statement.monoid is monoids.MAX:
                maxima[statement.results[0]] = len(statements)
            elif (peak := _subtracted(statement)) in maxima:
                maximum = statements[maxima[peak]]
                if isinstance(maximum, Reduce) and (merged := _merged(maximum, statement)):
                    statements[maxima.pop(peak)], statement = merged
        statements.append(statement)
    return program.with_statements(statements)


def _subtracted(total: Reduce) -> Tensor | None:
    term = total.values[0]
    if total.monoid is monoids.SUM and term.op is Prim.EXP and term.args[0].op is Prim.SUB:
        peak = term.args[0].args[1]
        return peak.attr if peak.op is Prim.READ else None
    return None


def _merged(maximum: Reduce, total: Reduce) -> tuple[Reduce, Map] | None:
    exponent, peak = total.values[0].args[0].args
    if list(map(ops.extent, maximum.reduced)) != list(map(ops.extent, total.reduced)):
        return None
    if not set(total.reduced).isdisjoint(symbol for index in peak.args for symbol in index.free):
        return None
    renaming = dict(zip(maximum.domain, peak.args + total.reduced))
    if substitute(maximum.values[0], renaming) is not exponent:
        return None
    weights = replace(maximum.results[0], name=f"{total.results[0].name}.online")
    both = replace(
        maximum,
        results=(*maximum.results, weights),
        values=(*maximum.values, ops.const(1, exponent.dtype)),
        monoid=monoids.EXP_SUM,
        origins=maximum.origins + total.origins,
    )
    # As written, a row of -inf alone sums exp(-inf + inf).
    is_masked = ops.equal(peak, -np.inf) & (volume(total.reduced) > 0)
    value = ops.where(is_masked, np.nan, weights.read(peak.args))
    return both, Map(total.results, total.axes, (value,), origins=total.origins)
