"""Puts a map's expression where it is read, so that its tensor need not exist."""

from dataclasses import replace
from itertools import product

from ricci.ir import ops
from ricci.ir.dtypes import FLOAT64
from ricci.ir.expr import Expr, Rewriter, substitute, walk
from ricci.ir.faults import with_checks_of
from ricci.ir.monoids import ARGMAX
from ricci.ir.prims import TRANSCENDENTALS, Prim
from ricci.ir.tensor import Map, Program, Recur, Reduce, Statement, Tensor, Write, volume
from ricci.transforms.sides import find_sides

_MOST_REPEATED_WORK = 200  # instructions a point; beyond it, a trip through memory is cheaper
_LARGEST_BODY = 1500  # instructions; bounds a kernel's size, which keeps compile time linear
_MOST_REPEATED_SOURCES = 32  # or each reader of a running total, such as a residual, would add it up anew
_MOST_UNROLLED_TERMS = 16
# These, and all functions in float64, cost more than reading their values from a table.
_SLOW_FUNCTIONS = {Prim.SIN, Prim.COS, Prim.TAN, Prim.ATAN2, Prim.POW}
_EXACT = {Prim.READ, Prim.CHECK, Prim.CAST, Prim.WHERE, Prim.NEG, Prim.ABS}
_FEWEST_REPEATS, _FEWEST_POINTS = 8, 2**18  # for a table to be worth a kernel of its own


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
        if (
            isinstance(statement, Map)
            and movable
            and not statement.is_pinned
            and _worth_inlining(statement, readers[result])
        ):
            bodies[result] = statement
        else:
            statements.append(statement)
    return program.with_statements(statements)


def _worth_inlining(statement: Map, readers: list[Statement]) -> bool:
    reads = {read for reader in readers for read in reader.reads if read.attr is statement.results[0]}
    if _is_slow(statement.values[0]) and any(_repeats(reader, statement) for reader in readers):
        return False
    if _rounds(statement.values[0]) and any(isinstance(r, Recur) and r.monoid is ARGMAX for r in readers):
        return False  # a ranking looks for its last winner, and two copies of a formula may round differently
    if len(readers) > 1 and len(statement.sources) > _MOST_REPEATED_SOURCES:
        return False
    cost = _cost(statement.values[0])
    # Reads at the same indices become one expression, even when different statements make them.
    return cost <= _LARGEST_BODY and cost * (len(reads) - 1) <= _MOST_REPEATED_WORK


def _rounds(expr: Expr) -> bool:
    return any(node.dtype.is_float and node.args and node.op not in _EXACT for node in walk([expr]))


def _is_slow(expr: Expr) -> bool:
    functions = (node for node in walk([expr]) if node.op in TRANSCENDENTALS and node.free)
    return any(node.op in _SLOW_FUNCTIONS or node.dtype is FLOAT64 for node in functions)


def _repeats(reader: Statement, table: Map) -> bool:
    """Whether the reader's inner loop would compute the table many times over. A contraction would not."""
    points, size = ops.hint(volume(reader.domain)), ops.hint(volume(table.axes))
    if points < max(_FEWEST_POINTS, _FEWEST_REPEATS * size):
        return False
    if isinstance(reader, Reduce) and find_sides(reader):
        return False
    return any(read.attr is table.results[0] and reader.domain[-1] in read.free for read in reader.reads)


def _with_bodies(statement: Statement, bodies: dict[Tensor, Map]) -> Statement:
    used = [bodies[source] for source in statement.sources if source in bodies]
    if not used:
        return statement

    def expand(old: Expr, new: Expr) -> Expr:
        if old.op is not Prim.READ or old.attr not in bodies:
            return new
        return _value_at(bodies[old.attr], new.args)

    origins = [origin for part in (*used, statement) for origin in part.origins]
    return replace(statement.mapped(Rewriter(expand)), origins=tuple(dict.fromkeys(origins)))


def _value_at(body: Map, indices: tuple[Expr, ...]) -> Expr:
    bare = [index.args[0] if index.op is Prim.CHECK else index for index in indices]
    return with_checks_of(indices, substitute(body.values[0], dict(zip(body.axes, bare))))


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
            statements.append(unrolled(statement))
        else:
            statements.append(statement)
    return program.with_statements(statements)


def is_short(statement: Reduce) -> bool:
    terms = volume(statement.reduced)
    return terms.is_const and 0 < terms.attr <= _MOST_UNROLLED_TERMS


def _absorbs(consumer: Statement, short: Reduce) -> bool:
    if not isinstance(consumer, Reduce) or not is_short(short):
        return False
    return volume(consumer.domain) is volume(short.axes) and find_sides(short) is None


def unrolled(statement: Reduce) -> Map:
    points = product(*(range(ops.extent(axis).attr) for axis in statement.reduced))
    terms = [
        (substitute(statement.values[0], dict(zip(statement.reduced, map(ops.const, p)))),) for p in points
    ]
    state = statement.monoid.total(terms)
    return Map(statement.results, statement.axes, state, origins=statement.origins)
