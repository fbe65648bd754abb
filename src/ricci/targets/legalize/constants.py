"""A shader's numbers come in one buffer of constants: its grid, a zero, then a slot of two words for each."""

from collections.abc import Sequence

from ricci.ir import kernel, ops
from ricci.ir.dtypes import UINT32, UINT64
from ricci.ir.expr import Expr, Rewriter
from ricci.ir.prims import Prim

CONSTANTS = kernel.Buffer("constants", UINT32, cell=4)
GRID_ROW = 32768  # blocks; a dimension of a grid takes fewer than twice as many
HIDDEN_ZERO = CONSTANTS.load(ops.const(1, UINT32))  # which no compiler can see


def constant_words(numbers: int) -> int:
    return (2 + 2 * numbers + 3) // 4 * 4


def _word(number: int) -> Expr:
    return CONSTANTS.load(ops.const(number, UINT32))


def from_constants(body: kernel.Body, numbers: Sequence[Expr]) -> kernel.Body:
    slots = {(number.op, number.attr): slot for slot, number in enumerate(numbers, 1)}

    def rule(old: Expr, new: Expr) -> Expr:
        if new.op in (Prim.SIZE, Prim.SCALAR):
            low, high = (_word(2 * slots[new.op, new.attr] + half) for half in range(2))
            if new.dtype.bits < 64:
                return ops.bitcast(low, new.dtype) if new.dtype.is_float else ops.cast(low, new.dtype)
            wide = ops.cast(low, UINT64)
            return ops.cast(
                wide if UINT32.holds(new.low, new.high) else wide | ops.cast(high, UINT64) << 32, new.dtype
            )
        return new

    return kernel.map_exprs(body, Rewriter(rule))
