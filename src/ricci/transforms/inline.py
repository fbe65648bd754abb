"""Puts a map's expression where it is read, so that its tensor need not exist."""

from dataclasses import replace
from itertools import product

from ricci.ir import ops
from ricci.ir.expr import Expr, Rewriter, substitute, walk
from ricci.ir.prims import TRANSCENDENTALS, Prim
from ricci.ir.tensor import Map, Program, Reduce, Statement, Tensor, Write, volume
from ricci.transforms.sides import find_sides

_MOST_REPEATED_WORK = 200  # instructions a point; beyond it, a trip through memory is cheaper
_LARGEST_BODY = 1500  # instructions; bounds a kernel's size, which keeps compile time linear
_MOST_UNROLLED_TERMS = 16


def _cost(expr: Expr) -> int:
    return sum(10 if node.op in TRANSCENDENTALS else 1 for node in walk([expr]) if node.args)


def inline_maps(program: Program) -> Program:
    readers, kept = program.readers(), program.kept
    overwritten = {statement.target for statement in program.statements if isinstance(statement, Write)}
    bodies: dict[Tensor, Map] = {}
    statements = []
    for original in program.statements:
        statement = _with_bodies(original, bodies)
        result = statement.results[0]
        # Moving a read past a write to the same tensor would change what it sees.
        movable = result not in kept and overwritten.isdisjoint([result, *statement.sources])
        if isinstance(statement, Map) and movable and _worth_inlining(statement, readers[result]):
            bodies[result] = statement
        else:
            statements.append(statement)
    return program.with_statements(statements)


def _worth_inlining(statement: Map, readers: list[Statement]) -> bool:
    reads = {read for reader in readers for read in reader.reads if read.attr is statement.results[0]}
    cost = _cost(statement.values[0])
    # Reads at the same indices become one expression, even when different statements make them.
    return cost <= _LARGEST_BODY and cost * (len(reads) - 1) <= _MOST_REPEATED_WORK


def _with_bodies(statement: Statement, bodies: dict[Tensor, Map]) -> Statement:
    used = [bodies[source] for source in statement.sources if source in bodies]
    if not used:
        return statement

    def expand(old: Expr, new: Expr) -> Expr:
        if old.op is not Prim.READ or old.attr not in bodies:
            return new
        body = bodies[old.attr]
        return substitute(body.values[0], dict(zip(body.axes, new.args)))

    origins = [origin for part in (*used, statement) for origin in part.origins]
    return replace(statement.mapped(Rewriter(expand)), origins=tuple(dict.fromkeys(origins)))


def unroll_short_reductions(program: Program) -> Program:
    """A few terms that feed only another reduction become a map, which that reduction can then absorb."""
    readers, kept = program.readers(), program.kept
    statements: list[Statement] = []
    for statement in program.statements:
        consumers = [reader for result in statement.results for reader in readers[result]]
        if (
            isinstance(statement, Reduce)
            and kept.isdisjoint(statement.results)
            and len(statement.results) == len(consumers) == 1
            and _absorbs(consumers[0], statement)
        ):
            statements.append(_unrolled(statement))
        else:
            statements.append(statement)
    return program.with_statements(statements)


def _absorbs(consumer: Statement, short: Reduce) -> bool:
    terms = volume(short.reduced)
    if not isinstance(consumer, Reduce) or not terms.is_const or terms.attr > _MOST_UNROLLED_TERMS:
        return False
    return volume(consumer.domain) is volume(short.axes) and find_sides(short) is None


def _unrolled(statement: Reduce) -> Map:
    points = product(*(range(ops.extent(axis).attr) for axis in statement.reduced))
    terms = [
        (substitute(statement.values[0], dict(zip(statement.reduced, map(ops.const, p)))),) for p in points
    ]
    state = statement.monoid.total(terms)
    return Map(statement.results, statement.axes, state, origins=statement.origins)
