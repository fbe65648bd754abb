"""Vector norms, and the distances that they give."""

import math
from collections.abc import Sequence
from typing import Any

from ricci.errors import UnsupportedError
from ricci.ir import monoids, ops
from ricci.ir.expr import Expr
from ricci.pytorch.backend.arrays import Array, Number, Shape, axes_of, broadcast
from ricci.pytorch.backend.context import Context
from ricci.pytorch.backend.lowerings.pointwise import power, sign
from ricci.pytorch.backend.lowerings.reductions import (
    Dimensions,
    dimensions,
    folded,
    result,
    total,
    values_of,
)
from ricci.pytorch.backend.lowerings.table import Kind, aten, lowers


def _known(order: Number) -> float:
    if isinstance(order, Expr):
        raise UnsupportedError("the order of its norm is variable")
    return order


def _raised(x: Expr, exponent: float) -> Expr:
    return power(x, ops.const(exponent, x.dtype))


def _norm(c: Context, shape: Shape, over: Sequence[int], x: Expr, order: Number) -> Expr:
    p = _known(order)
    if p == 0:
        return total(c, shape, over, ops.cast(ops.unequal(x, 0), x.dtype))
    if all(shape[d] is ops.ONE for d in over):
        return abs(x)
    if math.isinf(p):
        return folded(c, monoids.MAX if p > 0 else monoids.MIN, shape, over, abs(x))[0].value
    return _raised(total(c, shape, over, x * x if p == 2 else _raised(abs(x), p)), 1 / p)


@lowers(aten.linalg_vector_norm, kind=Kind.REDUCTION)
def _vector_norm(
    c: Context, x: Array, order: Number = 2, dim: Dimensions = None, *_: Any, **__: Any
) -> Array:
    over = dimensions(x, dim)
    return result(c, x, over, _norm(c, x.shape, over, values_of(x, c.dtype), order))


@lowers(aten.dist, kind=Kind.REDUCTION)
def _distance(c: Context, a: Array, b: Array, order: Number = 2) -> Array:
    shape = broadcast(a.shape, b.shape)
    difference = values_of(a.expanded(shape), c.dtype) - values_of(b.expanded(shape), c.dtype)
    return Array((), c.dtype, _norm(c, shape, range(len(shape)), difference, order))


def _differences(a: Array, b: Array, shape: Shape, i: Sequence[Expr]) -> Expr:
    """`shape` is that of the distances. `i` is a point of it, and then a column."""
    *batch, m, n, k = i
    if a.shape[-1] is ops.ZERO or ops.product(shape) is ops.ZERO:
        return ops.const(0, a.dtype.computed)
    left, right = (x.expanded(shape[:-2] + x.shape[-2:]) for x in (a, b))
    return left[*batch, m, k] - right[*batch, n, k]


@lowers(aten._cdist_forward, operands=(0, 1))
def _pairwise(c: Context, a: Array, b: Array, order: Number, _: Any) -> Array:
    if a.shape[-1] is ops.ZERO:
        return Array.full(c.shape, c.dtype, 0)
    shape = (*c.shape, a.shape[-1])
    terms = Array(shape, c.dtype, _differences(a, b, c.shape, axes_of(shape)))
    return result(c, terms, [len(c.shape)], _norm(c, shape, [len(c.shape)], terms.value, order))


def _slope(x: Expr, norm: Expr, p: float) -> Expr:
    """Of a norm, along one of its elements."""
    if p in (0, 1):
        return sign(x) * p
    if math.isinf(p):
        return ops.where(ops.equal(abs(x), norm), sign(x), 0)
    slope = x / norm if p == 2 else sign(x) * _raised(abs(x) / norm, p - 1)
    return ops.where(ops.equal(norm, 0) | ops.equal(x, 0), 0, slope)


@lowers(aten._cdist_backward, operands=(0, 1, 2, 4))
def _pairwise_backward(c: Context, gradient: Array, a: Array, b: Array, order: Number, norms: Array) -> Array:
    if ops.product(c.shape) is ops.ZERO or norms.count is ops.ZERO:
        return Array.full(c.shape, c.dtype, 0)

    def term(*i: Expr) -> Expr:
        *batch, m, k, n = i
        difference = _differences(a, b, norms.shape, (*batch, m, n, k))
        return gradient[*batch, m, n] * _slope(difference, norms[*batch, m, n], _known(order))

    return c.fold(monoids.SUM, (*norms.shape[:-1], a.shape[-1]), norms.shape[-1:], term).reshaped(c.shape)
