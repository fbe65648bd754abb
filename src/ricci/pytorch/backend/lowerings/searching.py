"""Binary searches, unrolled. They probe where PyTorch's do, so NaN and unsorted rows give its results."""

from typing import Any

from ricci.errors import UnsupportedError
from ricci.ir import ops
from ricci.ir.dtypes import BOOL, INDEX, smallest_int
from ricci.ir.expr import Expr
from ricci.pytorch.backend.arrays import Array, Number
from ricci.pytorch.backend.context import Context, subscript
from ricci.pytorch.backend.lowerings.pointwise import common_type, element
from ricci.pytorch.backend.lowerings.table import aten, lowers


@lowers(aten.searchsorted)
def _search(
    c: Context, rows: Array, sought: Array | Number, *, sorter: Array | None = None, **options: Any
) -> Array:
    length, dtype = rows.shape[-1], common_type(c)
    if not length.is_const or rows.dtype is BOOL:
        raise UnsupportedError("it searches rows of variable length, or of truth values")
    is_right = options.get("right") or options.get("side") == "right"
    value, kind = (
        ops.cast(element(c, sought, dtype, rounds=True), dtype.computed),
        smallest_int(0, length.high),
    )
    sequence = (rows if rows.plain_read is not None else c.store(rows)).to(dtype)

    def entry(row: tuple[Expr, ...], place: Expr) -> Expr:
        index = ops.minimum(ops.cast(place, INDEX), length - 1)
        if sorter is None:
            return sequence[*row, index]
        index, is_inside = subscript(sorter.exact([*row, index]), length)
        return c.checked(sequence[*row, index], is_inside, "a sorter's index is out of range")

    def find(*i: Expr) -> Expr:
        start, end = ops.const(0, kind), ops.cast(length, kind)
        for _ in range(length.high.bit_length()):
            middle = start + (end - start >> 1)
            probed = entry(i[: rows.rank - 1], middle)
            is_later = ~(probed > value if is_right else probed >= value) & (start < end)
            start, end = ops.where(is_later, middle + 1, start), ops.where(is_later, end, middle)
        return start

    return c.map(find)


lowers(aten.bucketize)(lambda c, sought, rows, **options: _search(c, rows, sought, **options))
