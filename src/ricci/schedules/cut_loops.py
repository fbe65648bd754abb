"""Makes a kernel fail, and not give wrong results, where a driver ends loops that run for long.

lavapipe allows a thread 65,535 turns of all its loops together. After that each loop takes one turn.
"""

from ricci.errors import LimitError
from ricci.ir import ops
from ricci.ir.builder import Builder
from ricci.ir.dtypes import INDEX, INT32
from ricci.ir.tensor import Fault, span_in, volume
from ricci.schedules.nest import FAULT
from ricci.transforms.fusion import Group

_FEW_TERMS = 2**13  # these fit the turns, even if several loops take each
CUT_SHORT = Fault(
    LimitError,
    (
        "a reduction or a recurrence is too long for lavapipe, which ends a thread's loops"
        " after 65,535 turns. Divide the work, or use the `cpu` target.",
    ),
)


def may_loop_long(group: Group) -> bool:
    """Rows are shared out among threads as they grow, but one thread may take all of a row's terms."""
    if group.steps is not None or span_in(group.statements[0]):
        return True
    folded = group.sides.right if group.sides and group.folds_right else ()
    swept = group.rows if group.sums_columns else ()
    return bool(volume({*group.columns, *folded, *swept}).high > _FEW_TERMS)


def report_cut_loops(b: Builder, number: int) -> None:
    """Tries one more loop, whose length the compiler cannot know."""
    (turns,) = b.registers([ops.const(0, INT32)])
    for _ in b.loop(0, 2 + ops.cast(ops.maximum(b.let(FAULT.load(ops.ZERO)), 0), INDEX)):
        b.assign([turns], [turns + 1])
    b.store(FAULT, ops.ZERO, ops.const(number, INT32), turns < 2)
