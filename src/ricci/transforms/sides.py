"""Recognises contractions: reductions whose operands each ignore some of the result's axes.

That alone is what makes tiling pay. It does not matter how the operands are combined, or reduced.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations

from ricci.ir import ops
from ricci.ir.expr import Expr
from ricci.ir.faults import failures
from ricci.ir.tensor import Reduce, volume

SHORTEST_SIDE = 8  # below this there is little to reuse, and the rows schedule keeps it in registers
_MOST_PATTERNS = 16


@dataclass(frozen=True)
class Sides:
    """The axes that only the left operands use, and only the right ones. The others are batch axes."""

    left: frozenset[Expr]
    right: frozenset[Expr]


@lru_cache(maxsize=4096)  # most passes ask
def find_sides(statement: Reduce) -> Sides | None:
    axes, reads = frozenset(statement.axes), statement.reads
    streamed = dict.fromkeys(
        read.free & axes for read in reads if not read.free.isdisjoint(statement.reduced)
    )
    # Each read and each check is made while one side is staged, so none may span both.
    staged = [*reads, *(condition for condition, _ in failures(statement))]
    best, most_reuse = None, SHORTEST_SIDE - 1
    for a, b in combinations(list(streamed)[:_MOST_PATTERNS], 2):
        left, right = a - b, b - a
        reuse = min(ops.hint(volume(left)), ops.hint(volume(right)))
        if reuse > most_reuse and not any(part.free & left and part.free & right for part in staged):
            last = next(axis for axis in reversed(statement.axes) if axis in left | right)
            best, most_reuse = Sides(left, right) if last in right else Sides(right, left), reuse
    return best
