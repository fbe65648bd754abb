"""Recognises contractions: reductions whose operands each ignore some of the result's axes.

That alone is what makes tiling pay. It does not matter how the operands are combined, or reduced.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from typing import TypeAlias

from ricci.ir import ops
from ricci.ir.expr import Expr
from ricci.ir.faults import failures
from ricci.ir.tensor import Reduce, length

SHORTEST_SIDE = 8  # below this there is little to reuse, and the rows schedule keeps it in registers
_SHORTEST_THIN_SIDE = 4
_LONG = 64  # a thin product's other side, and its depth
_LARGE = 1 << 17  # elements; so many fill a core's own cache, or much of it
_MOST_PATTERNS = 16


@dataclass(frozen=True)
class Sides:
    """The axes that only the left operands use, and only the right ones. The others are batch axes."""

    left: frozenset[Expr]
    right: frozenset[Expr]


SideFinder: TypeAlias = Callable[[Reduce], Sides | None]


@lru_cache(maxsize=4096)  # most passes ask
def find_sides(statement: Reduce, shortest: int = SHORTEST_SIDE) -> Sides | None:
    axes, reads = frozenset(statement.axes), statement.reads
    streamed = dict.fromkeys(
        read.free & axes for read in reads if not read.free.isdisjoint(statement.reduced)
    )
    # Each read and each check is made while one side is staged, so none may span both.
    staged = [*reads, *(condition for condition, _ in failures(statement))]
    best, most_reuse = None, shortest - 1
    for a, b in combinations(list(streamed)[:_MOST_PATTERNS], 2):
        left, right = a - b, b - a
        reuse = min(length(*left), length(*right))
        if reuse > most_reuse and not any(part.free & left and part.free & right for part in staged):
            last = next(axis for axis in reversed(statement.axes) if axis in left | right)
            best, most_reuse = Sides(left, right) if last in right else Sides(right, left), reuse
    return best


def find_simd_sides(statement: Reduce) -> Sides | None:
    """Also those of thin products, whose large operand the rows schedule would read once for each row."""
    if sides := find_sides(statement):
        return sides
    if (thin := find_sides(statement, _SHORTEST_THIN_SIDE)) is None or _has_dense_terms(statement):
        return None
    width, depth = max(length(*thin.left), length(*thin.right)), length(*statement.reduced)
    return thin if min(width, depth) >= _LONG and width * depth >= _LARGE else None


def _has_dense_terms(statement: Reduce) -> bool:
    """Whether neighbouring terms read neighbouring elements of every operand."""
    reduced = set(statement.reduced)
    return all(
        any(stride is ops.ONE and i.free & reduced for i, stride in zip(read.args, read.attr.strides))
        for read in statement.reads
        if read.free & reduced
    )
