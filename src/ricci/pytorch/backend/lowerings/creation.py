"""Tensors that are made from numbers alone."""

from typing import Any

from ricci.ir import ops
from ricci.ir.dtypes import INDEX
from ricci.ir.expr import Expr
from ricci.pytorch.backend.arrays import Array, Number
from ricci.pytorch.backend.context import Context
from ricci.pytorch.backend.lowerings.table import Kind, aten, lowers, prims

_ZEROS = aten.zeros.default, aten.zeros_like, aten.new_zeros, aten.empty.memory_format, aten.empty_like
_UNSET = aten.new_empty, aten.empty_strided, aten.new_empty_strided, aten.empty_permuted


@lowers(*_ZEROS, *_UNSET, aten.zero, kind=Kind.SHAPE_ONLY)
def _zeros(c: Context, *_: Any, **__: Any) -> Array:
    return Array.full(c.shape, c.dtype, 0)


@lowers(aten.ones.default, aten.ones_like, aten.new_ones, kind=Kind.SHAPE_ONLY)
def _ones(c: Context, *_: Any, **__: Any) -> Array:
    return Array.full(c.shape, c.dtype, 1)


@lowers(
    aten.full.default,
    aten.full_like,
    aten.new_full,
    aten.scalar_tensor,
    aten.fill.Scalar,
    kind=Kind.SHAPE_ONLY,
)
def _full(c: Context, *args: Any, **_: Any) -> Array:
    return Array.full(c.shape, c.dtype, args[-1])


@lowers(aten.fill.Tensor, kind=Kind.POINTWISE)
def _fill(c: Context, _: Array, value: Array) -> Array:
    return value.to(c.dtype).expanded(c.shape)


@lowers(aten.arange.start_step)
def _arange(c: Context, start: Number, end: Number = 0, step: Number = 1, **_: Any) -> Array:
    are_whole = all(n.dtype is INDEX if isinstance(n, Expr) else isinstance(n, int) for n in (start, step))
    dtype = INDEX if are_whole or c.dtype.is_integer else c.widest_float
    first, stride = (ops.cast(ops.lift(number, dtype), dtype) for number in (start, step))
    return c.map(lambda i: first + ops.cast(i, dtype) * stride)


lowers(aten.arange.start)(_arange)
lowers(aten.arange.default)(lambda c, end, **_: _arange(c, 0))
lowers(prims.iota)(lambda c, length, *, start, step, **_: _arange(c, start, 0, step))
