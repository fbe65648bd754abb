"""The largest or smallest elements along a dimension. Of equals the first comes first."""

from dataclasses import replace
from typing import Any

from ricci.errors import UnsupportedError
from ricci.ir import ops
from ricci.ir.dtypes import BOOL, INDEX, INT64, SIGNED
from ricci.ir.expr import Expr, substitute
from ricci.ir.ranking import MOST_RANKS, ranked
from ricci.pytorch.backend.arrays import Array, Number, axes_of
from ricci.pytorch.backend.context import Context
from ricci.pytorch.backend.lowerings.reductions import values_of
from ricci.pytorch.backend.lowerings.table import aten, lowers


@lowers(aten.topk.default)
def _topk(
    c: Context, x: Array, k: Number, dim: int = -1, largest: bool = True, *_: Any, **__: Any
) -> list[Array]:
    if x.rank and c.shape[dim].high > MOST_RANKS:
        raise UnsupportedError(f"it may ask for more than {MOST_RANKS} elements")
    if x.dtype is BOOL:
        raise UnsupportedError("it ranks truth values")
    if (is_empty := ops.product(c.shape) is ops.ZERO) or x.rank == 0 or x.shape[dim] is ops.ONE:
        return [Array.full(c.shape, x.dtype, 0) if is_empty else x, Array.full(c.shape, INT64, 0)]
    x, dim = x if x.plain_read is not None else c.store(x, range(x.rank)), dim % x.rank
    rank, own = ops.axis("rank", c.shape[dim]), axes_of(x.shape)
    axes = tuple(rank if d == dim else axis for d, axis in enumerate(own) if d == dim or axis is not ops.ZERO)
    term = values_of(x) if largest else _reversed(values_of(x))
    statements, place = ranked(f"{c.name}.{c.fresh_number()}", axes, rank, [own[dim]], term)
    c.statements += (replace(statement, origins=(c.name,)) for statement in statements)
    places = Array.of(c.shape, INT64, lambda *i: substitute(place, {rank: i[dim]}))
    return [x.view(c.shape, lambda *i: (*i[:dim], ops.cast(places.value, INDEX), *i[dim + 1 :])), places]


def _reversed(value: Expr) -> Expr:
    """An integer that falls as the value rises. NaN is the largest value, so it comes last."""
    if not value.dtype.is_float:
        return ~value
    kind = SIGNED[value.dtype.bits]
    low, high = kind.limits
    size = ops.bitcast(value, kind) & high
    return ops.where(ops.is_nan(value), low, ops.where(value < 0, size, -size))
