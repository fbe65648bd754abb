"""Random inputs. Those that serve as indices or divisors get values that are valid there."""

from __future__ import annotations  # or naming np.random would load it

import math
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ricci.errors import AllocationError, DivisionError
from ricci.ir import ops
from ricci.ir.dtypes import BOOL, FLOAT64, DType
from ricci.ir.expr import Expr, find, walk
from ricci.ir.interpreter import Bindings, value_of
from ricci.ir.prims import Prim
from ricci.ir.tensor import ENDLESS, Program, Recur, Tensor, Write, span_in
from ricci.notation.declarations import Declaration

_SMALL = 8  # bounds other integers, so that sums of their products seldom wrap


@dataclass(frozen=True)
class Allowed:
    """Values from `low` up to, and without, `stop`."""

    low: int
    stop: int
    distinct: bool = False
    rises: bool = False  # as offsets do


def allowed_values(program: Program, sizes: Bindings) -> dict[str, Allowed]:
    """For the inputs that reach a subscript or an integer divisor, directly or through other statements."""
    origins: dict[Tensor, set[str]] = {tensor: {tensor.name} for tensor in program.inputs}
    stops: dict[str, int] = {}
    divisors: set[str] = set()
    distinct: set[str] = set()
    rising: set[str] = set()
    for statement in program.statements:
        if isinstance(statement, Recur):  # its result may be one of its own subscripts
            origins[statement.results[0]] = set().union(*(_origins(e, origins) for e in statement.exprs))
        subscripts = [pair for read in statement.reads for pair in zip(read.args, read.attr.shape)]
        if isinstance(statement, Write):
            subscripts += zip(statement.indices, statement.target.shape)
            if statement.monoid is None:  # of duplicates it may keep any, which no check could confirm
                distinct.update(*(_origins(index, origins) for index in statement.indices))
        if span := span_in(statement):
            extent = ops.extent(span.axis)
            subscripts += [
                (end, (ops.const(_SMALL) if extent is ENDLESS else extent) + 1) for end in span.exprs
            ]
            rising |= _origins(span.start, origins) & _origins(span.stop, origins)
        for index, size in subscripts:
            for name in _origins(index, origins):
                stop = value_of(size, sizes)
                stops[name] = min(stop, stops.get(name, stop))
        for check in find(statement.exprs, Prim.CHECK):
            if check.attr.error is DivisionError:
                divisors |= _origins(check.args[0], origins)
        for result, value in zip(statement.results, statement.values):
            origins[result] = _origins(value, origins) | origins.get(result.replaces or result, set())
    return {
        name: Allowed(int(name in divisors), stops.get(name, _SMALL + 1), name in distinct, name in rising)
        for name in {*stops, *divisors}
    }


def _origins(expr: Expr, origins: Mapping[Tensor, set[str]]) -> set[str]:
    """The inputs that a value is made of. Those that only choose it, or locate it, do not count."""
    ends = {e for e in walk([expr]) if e.op is Prim.READ or e.dtype is BOOL}
    inner = list(walk([expr], skip=ends))
    leaves = [expr, *(arg for e in inner for arg in e.args)]
    scalars = {leaf.attr.name for leaf in leaves if leaf.op is Prim.SCALAR}
    return scalars.union(*(origins.get(leaf.attr, ()) for leaf in leaves if leaf.op is Prim.READ))


def narrowings(allowed: Mapping[str, Allowed]) -> Iterator[Mapping[str, Allowed]]:
    """The ranges as given, then ever smaller parts of them, for subscripts such as `2 * i[N] - 1`."""
    yield allowed
    while any(a.stop - a.low > 1 for a in allowed.values()):
        yield {name: replace(a, low=(a.low + a.stop) // 2) for name, a in allowed.items()}
        allowed = {name: replace(a, stop=(a.low + a.stop + 1) // 2) for name, a in allowed.items()}
        yield allowed


def generate(declared: Declaration, shape: tuple[int, ...], allowed: Allowed | None, seed: int) -> Any:
    # Seeded by name too, so that an input does not change with the order or the number of the others.
    random = np.random.default_rng([seed, zlib.crc32(declared.name.encode())])
    try:
        if declared.shape is None and declared.dtype.is_float and not allowed:
            return np.asarray(random.uniform(0.5, 1.5), declared.dtype.numpy).item()
        array = draw(random, declared.dtype, shape, allowed)
    except MemoryError as error:
        raise AllocationError(f"cannot allocate `{declared}`: {error}") from None
    return array.item() if declared.shape is None else array


def draw(random: np.random.Generator, dtype: DType, shape: tuple[int, ...], allowed: Allowed | None) -> Any:
    return np.asarray(_draw(random, dtype, shape, allowed)).astype(dtype.numpy, copy=False)


def _draw(random: np.random.Generator, dtype: DType, shape: tuple[int, ...], allowed: Allowed | None) -> Any:
    if dtype.is_float and allowed:
        return random.uniform(allowed.low, max(allowed.low, allowed.stop), shape)
    if dtype.is_float:
        return random.standard_normal(shape, np.float64 if dtype is FLOAT64 else np.float32)
    allowed = allowed or Allowed(-_SMALL, _SMALL + 1)
    lowest, highest = dtype.limits
    low = min(max(allowed.low, lowest), highest)
    stop = max(min(allowed.stop, highest + 1), low + 1)
    if allowed.distinct and math.prod(shape) <= stop - low:
        return low + random.choice(stop - low, shape, replace=False)
    if allowed.distinct and shape and shape[-1] <= stop - low:  # as in `t[B, i[B, K]] =. ...`
        rows = [random.choice(stop - low, shape[-1], replace=False) for _ in range(math.prod(shape[:-1]))]
        return low + np.reshape(rows, shape)
    drawn = random.integers(low, stop, shape, dtype.numpy)
    return np.sort(drawn) if allowed.rises and shape else drawn
