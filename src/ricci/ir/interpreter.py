"""Runs a tensor program in NumPy, one statement at a time. This defines what kernels must compute."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ricci.ir import index, meaning, monoids, ops
from ricci.ir.dtypes import BOOL, INDEX, INT64
from ricci.ir.expr import Expr, walk
from ricci.ir.faults import failures
from ricci.ir.prims import Prim
from ricci.ir.tensor import (
    Map,
    Program,
    Ragged,
    Recur,
    Reduce,
    Scan,
    Span,
    Statement,
    Tensor,
    Write,
    span_in,
    tensor_over,
)

Array = NDArray[Any]
Bindings = Mapping[Expr | Tensor, Any]  # the values of symbols, and the arrays of tensors

_BLOCK_POINTS = 2**20  # evaluated at once: memory follows the tensors, not the number of terms
_UFUNCS: dict[Prim, np.ufunc] = {
    Prim.ADD: np.add,
    Prim.MUL: np.multiply,
    Prim.MAX: np.maximum,
    Prim.MIN: np.minimum,
    Prim.AND: np.logical_and,
    Prim.OR: np.logical_or,
}
_ON_SIZES: dict[Prim, Callable[..., int]] = {
    Prim.PRODUCT: lambda *factors: math.prod(factors),
    Prim.FLOORDIV: lambda a, b: b and a // b,
    Prim.MOD: lambda a, b: b and a % b,
    Prim.MIN: min,
    Prim.MAX: max,
    Prim.NEGATIVE: lambda a: a < 0,
    Prim.AND: operator.and_,
    Prim.OR: operator.or_,
    Prim.NOT: operator.not_,
}


def evaluate(roots: Sequence[Expr], bindings: Bindings) -> list[Array]:
    nodes = list(walk(roots))
    uses = Counter([*roots, *(arg for expr in nodes for arg in _needed(expr))])
    values: dict[Expr, Any] = {}
    with np.errstate(all="ignore"):
        for expr in nodes:
            args = [values[arg] for arg in expr.args]
            if expr.op is Prim.READ:
                values[expr] = _read(bindings[expr.attr], args)
            elif expr.op is Prim.CHECK:
                values[expr] = args[0]
            elif _may_overflow(expr):
                op, *sides = index.comparison(expr.args[0])
                values[expr] = meaning.compute(op, expr.dtype, None, [_total(side, values) for side in sides])
            elif args:
                values[expr] = meaning.compute(expr.op, expr.dtype, expr.attr, args)
            else:
                values[expr] = np.asarray(expr.attr if expr.is_const else bindings[expr], expr.dtype.numpy)
            for arg in _needed(expr):
                uses[arg] -= 1
                if not uses[arg]:
                    del values[arg]
    return [np.asarray(values[root]) for root in roots]


def _may_overflow(expr: Expr) -> bool:
    """Whether it compares by a difference that int64 may not hold."""
    return expr.op is Prim.NEGATIVE and index.reach(expr.args[0]) >= 2**63


def _needed(expr: Expr) -> tuple[Expr, ...]:
    return (*expr.args, *index.parts(expr.args[0])[0]) if _may_overflow(expr) else expr.args


def _total(polynomial: Expr, values: Mapping[Expr, Any]) -> Any:
    terms, offset = index.parts(polynomial)
    return meaning.compute(Prim.POLY, INDEX, (terms.values(), offset), [values[term] for term in terms])


def value_of(expr: Expr, bindings: Bindings) -> Any:
    return expr.attr if expr.is_const else values_of([expr], bindings)[expr]


def values_of(roots: Iterable[Expr], bindings: Bindings) -> dict[Expr, Any]:
    """Single numbers. Arithmetic on sizes is done in Python's integers, at a twentieth of NumPy's cost."""
    values: dict[Expr, Any] = {}
    for expr in walk(roots):
        args = [values[arg] for arg in expr.args]
        if expr.is_const:
            values[expr] = expr.attr
        elif expr.op is Prim.SIZE:
            values[expr] = int(bindings[expr])
        elif expr.op is Prim.POLY:
            values[expr] = sum(map(operator.mul, expr.attr[0], args), expr.attr[1])
        elif expr.op in _ON_SIZES and expr.dtype in (INDEX, BOOL):
            values[expr] = _ON_SIZES[expr.op](*args)
        else:
            values[expr] = evaluate([expr], bindings)[0].item()
    return values


def _read(array: Array, indices: list[Array]) -> Any:
    # An index that is out of range belongs to a side not chosen, or its check has raised already.
    if not array.size:
        return np.zeros((), array.dtype)
    return np.asarray(array[tuple(np.clip(i, 0, size - 1) for i, size in zip(indices, array.shape))])


def interpret(program: Program, arguments: Bindings) -> list[Array]:
    """The program's outputs. Inputs that it writes are changed in place."""
    bindings = dict(arguments)
    for statement in program.statements:
        bindings.update(zip(statement.results, _Run(statement, bindings).results()))
    return [bindings[output] for output in program.outputs]


class _Run:
    def __init__(self, statement: Statement, bindings: Bindings) -> None:
        self.statement, self.bindings = statement, bindings
        self.extents = [value_of(ops.extent(axis), bindings) for axis in statement.domain]

    def results(self) -> list[Array]:
        with np.errstate(all="ignore"):
            match self.statement:
                case Map():
                    return [self.map()]
                case Reduce() | Ragged() as statement:
                    return self.reduce(statement)
                case Recur() as statement:
                    return [self.recur(statement)]
                case Scan() as statement:
                    return self.scan(statement)
                case Write() as statement:
                    return [self.write(statement)]

    def blocks(self) -> Iterator[tuple[tuple[slice, ...], list[Array]]]:
        """Boxes of the domain in row-major order, each with the statement's expressions evaluated on it."""
        checks = failures(self.statement)
        roots = [*(condition for condition, _ in checks), *self.statement.exprs]
        span = span_in(self.statement)
        parts = self.rows(span) if span else [list(map(range, self.extents))]
        for box in (box for ranges in parts for box in _boxes(ranges)):
            grid = np.ix_(*(np.arange(side.start, side.stop) for side in box))
            values = evaluate(roots, {**self.bindings, **dict(zip(self.statement.domain, grid))})
            for (_, fault), failed in zip(checks, values):
                if failed.any():
                    raise fault.exception(lambda size: value_of(size, self.bindings))
            shape = [side.stop - side.start for side in box]
            yield box, [np.broadcast_to(value, shape) for value in values[len(checks) :]]

    def rows(self, span: Span) -> Iterator[list[range]]:
        """The parts of a ragged domain. All offsets are checked first."""
        whole = dict(zip(self.statement.domain, map(range, self.extents)))
        keys = span.keys_among(whole)
        ends = [Map((tensor_over("end", INT64, keys),), keys, (end,)) for end in span.exprs]
        starts, stops = (_Run(end, self.bindings).map() for end in ends)
        for row in np.ndindex(starts.shape):
            own = {key: range(i, i + 1) for key, i in zip(keys, row)}
            yield list((whole | own | {span.axis: range(starts[row], stops[row])}).values())

    def map(self) -> Array:
        result = np.empty(self.extents, self.statement.results[0].dtype.numpy)
        for box, (values,) in self.blocks():
            result[box] = values
        return result

    def reduce(self, statement: Reduce | Ragged) -> list[Array]:
        rank, dtypes = len(statement.axes), [result.dtype for result in statement.results]
        wide = [np.dtype(np.float64) if dtype.is_float else dtype.numpy for dtype in dtypes]
        units = statement.monoid.identity(dtypes)
        state = [np.full(self.extents[:rank], unit.attr, dtype) for unit, dtype in zip(units, wide)]
        for box, terms in self.blocks():
            rows = [term.reshape(*term.shape[:rank], -1) for term in terms[: len(state)]]
            joined = [np.concatenate([s[(*box[:rank], None)], row], -1) for s, row in zip(state, rows)]
            for part, value in zip(state, _reduce_last_axis(statement.monoid, joined)):
                part[box[:rank]] = value
        return [part.astype(dtype.numpy) for part, dtype in zip(state, dtypes)]

    def scan(self, statement: Scan) -> list[Array]:
        dtypes, along = [result.dtype for result in statement.results], statement.axes.index(statement.along)
        # Each row gets one more term in front: its start.
        shape = [extent + (d == along) for d, extent in enumerate(self.extents)]
        terms = [
            np.full(shape, unit.attr, np.float64 if unit.dtype.is_float else unit.dtype.numpy)
            for unit in statement.monoid.identity(dtypes)
        ]
        first, later = ((slice(None),) * along + (part,) for part in (slice(1), slice(1, None)))
        for box, values in self.blocks():
            for term, value in zip(terms, values):
                term[later][box] = value
            for term, value in zip(terms, values[len(terms) :]):
                term[first][(*box[:along], slice(1), *box[along + 1 :])] = value[first]
        scanned = _scan_first_axis(statement.monoid, [np.moveaxis(term, along, 0) for term in terms])
        return [
            np.moveaxis(part[1:], 0, along).astype(t.numpy, order="C") for part, t in zip(scanned, dtypes)
        ]

    def recur(self, statement: Recur) -> Array:
        (result,), along = statement.results, statement.axes.index(statement.along)
        made = np.zeros(self.extents[: len(statement.axes)], result.dtype.numpy)
        *reduction, last = replace(statement, axes=statement.axes[:along] + statement.axes[along + 1 :]).step
        for t in range(made.shape[along]):
            bindings = {**self.bindings, result: made, statement.along: t}
            for totals in reduction:
                bindings.update(zip(totals.results, _Run(totals, bindings).results()))
            np.moveaxis(made, along, 0)[t] = _Run(last, bindings).map()
        return made

    def write(self, statement: Write) -> Array:
        target: Array = self.bindings[statement.target]
        wide = statement.monoid and statement.target.dtype.is_float
        result = np.atleast_1d(target.astype(np.float64 if wide else target.dtype))
        for _, (guard, *others) in self.blocks():
            *indices, values = others[: len(statement.indices) + 1]
            chosen = values[guard].astype(result.dtype)
            places = tuple(i[guard] for i in indices) or np.zeros(len(chosen), int)
            if statement.monoid:
                _UFUNCS[statement.monoid.op].at(result, places, chosen)
            else:
                result[places] = chosen
        target[...] = meaning.convert(result.reshape(target.shape), statement.target.dtype)
        return target


def _boxes(ranges: Sequence[range]) -> Iterator[tuple[slice, ...]]:
    steps: list[int] = []
    room = _BLOCK_POINTS
    for side in reversed(ranges):
        steps.insert(0, max(1, min(len(side), room)))
        room //= steps[0]
    for corner in product(*(side[::step] for side, step in zip(ranges, steps))):
        yield tuple(slice(i, min(i + step, side.stop)) for i, step, side in zip(corner, steps, ranges))


def _reduce_last_axis(monoid: monoids.Monoid, terms: list[Array]) -> list[Array]:
    """Written apart from the monoids' own `combine`, so that tests compare two definitions."""
    match monoid:
        case monoids.Plain(op=op):
            return [_UFUNCS[op].reduce(terms[0], -1, dtype=terms[0].dtype)]
        case monoids.Select():
            values, places = terms
            best = values.max(-1) if monoid is monoids.ARGMAX else values.min(-1)
            is_best = (values == best[..., None]) | (values != values)
            return [best, places.min(-1, where=is_best, initial=np.iinfo(places.dtype).max)]
        case monoids.Linear():
            state = np.zeros_like(terms[0][..., 0])
            for addend, factor, *keeps in zip(*(np.moveaxis(term, -1, 0) for term in terms)):
                state = np.where(keeps[0] if keeps else True, factor * state + addend, addend)
            return [state, *(term.prod(-1, dtype=term.dtype) for term in terms[1:])]
        case monoids.Moments():
            counts, means, squares = terms
            mean = (counts * means).sum(-1) / np.maximum(counts.sum(-1), 1)
            return [counts.sum(-1), mean, (squares + counts * (means - mean[..., None]) ** 2).sum(-1)]
    exponents, *weights = terms
    peak = exponents.max(-1)
    powers = np.exp(exponents - np.where(peak == -np.inf, 0, peak)[..., None])
    return [peak, *((weight * powers).sum(-1) for weight in weights)]


def _scan_first_axis(monoid: monoids.Monoid, terms: list[Array]) -> list[Array]:
    if isinstance(monoid, monoids.Plain):
        return [_UFUNCS[monoid.op].accumulate(terms[0], dtype=terms[0].dtype)]
    for reach in (1 << bit for bit in range((len(terms[0]) - 1).bit_length())):
        pairs = [np.stack([term[:-reach], term[reach:]], -1) for term in terms]
        for term, merged in zip(terms, _reduce_last_axis(monoid, pairs)):
            term[reach:] = merged
    return terms
