"""Places intermediates in one arena. Sizes and offsets are expressions, so one plan serves variable sizes."""

from collections.abc import Sequence
from dataclasses import dataclass

from ricci.ir import ops
from ricci.ir.expr import Expr

ARENA_ALIGNMENT = 512  # bytes; the strictest that OpenCL drivers ask of a sub-buffer


@dataclass(frozen=True)
class Lifetime:
    size: Expr  # in bytes
    first: int  # the kernel that writes it
    last: int  # the last that uses it


def plan(lifetimes: Sequence[Lifetime]) -> tuple[list[Expr], Expr]:
    """Each buffer's offset, and the arena's size. Buffers that are never alive together share a slot."""
    sizes: list[Expr] = []
    busy_until: list[int] = []
    slots = [0] * len(lifetimes)
    for number, buffer in sorted(enumerate(lifetimes), key=lambda pair: pair[1].first):
        size = ops.ceil_divide(buffer.size, ARENA_ALIGNMENT) * ARENA_ALIGNMENT
        free = [slot for slot, last in enumerate(busy_until) if last < buffer.first]
        slot = slots[number] = min(
            free, key=lambda slot: abs(ops.hint(sizes[slot] - size)), default=len(sizes)
        )
        if not free:
            sizes.append(size)
            busy_until.append(buffer.last)
        sizes[slot], busy_until[slot] = ops.maximum(sizes[slot], size), buffer.last
    starts = [ops.ZERO]
    for size in sizes:
        starts.append(starts[-1] + size)
    return [starts[slot] for slot in slots], starts[-1]
