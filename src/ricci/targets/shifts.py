"""Lets an array start anywhere in its buffer, on a device that binds buffers only at coarse boundaries.

The kernel gets the buffer from the boundary before the array, and adds the rest to each offset.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ricci.ir import kernel, ops
from ricci.ir.expr import Expr, Rewriter
from ricci.ir.kernel import Kernel, Store
from ricci.ir.prims import Prim
from ricci.ir.tensor import BOUNDARY


class Shifted(NamedTuple):
    """The handle of an array that starts some bytes into this memory."""

    memory: Any
    bytes: int


class Shift(NamedTuple):
    buffer: int  # its place among the arguments
    element_bytes: int


def with_shifts(original: Kernel) -> tuple[Kernel, tuple[Shift, ...]]:
    """It takes one more number for each unaligned buffer, after all the others."""
    places = {buffer: place for place, buffer in enumerate(original.buffers) if not buffer.aligned}
    if not places:
        return original, ()
    starts = {b: ops.counter(Prim.SIZE, f"start {place}", 0, BOUNDARY - 1) for b, place in places.items()}

    def load(_: Expr, new: Expr) -> Expr:
        if new.op is Prim.LOAD and new.attr in starts:
            return new.attr.load(new.args[0] + starts[new.attr], new.args[1])  # type: ignore[no-any-return]
        return new

    def store(step: kernel.Step) -> kernel.Step:
        if isinstance(step, Store) and step.buffer in starts:
            return replace(step, offset=step.offset + starts[step.buffer])
        return step

    body = kernel.map_bodies(kernel.map_exprs(original.body, Rewriter(load)), lambda run: map(store, run))
    shifts = tuple(Shift(place, buffer.dtype.size) for buffer, place in places.items())
    return replace(original, body=body, numbers=(*original.numbers, *starts.values())), shifts


def unshifted(arguments: Sequence[Any], shifts: Sequence[Shift]) -> list[Any]:
    """What such a kernel takes for a launch's arguments."""
    taken = list(arguments)
    for place, element_bytes in shifts:
        taken[place], start = handle if type(handle := taken[place]) is Shifted else (handle, 0)
        taken.append(start // element_bytes)
    return taken
