"""The kernel IR: how one kernel computes. A kernel is a grid of blocks, each of some threads.

On a CPU a block is a task with one thread, and the parallelism inside it is in the lanes of vectors.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from ricci.ir import ops
from ricci.ir.dtypes import DType
from ricci.ir.expr import Expr, walk
from ricci.ir.prims import Prim


@dataclass(frozen=True, eq=False)
class Buffer:
    name: str
    dtype: DType
    space: Literal["global", "shared"] = "global"  # shared memory belongs to one block
    writable: bool = False
    aligned: bool = True
    count: int = 0  # of a shared buffer's elements

    def load(self, offset: Expr, mask: Expr = ops.TRUE) -> Expr:
        return ops.make(Prim.LOAD, self.dtype, (offset, mask), self)


@dataclass(frozen=True)
class Let:
    """Declares a value or a register."""

    symbol: Expr
    value: Expr


@dataclass(frozen=True)
class Assign:
    """Computes all the values, then sets all the registers."""

    registers: tuple[Expr, ...]
    values: tuple[Expr, ...]


@dataclass(frozen=True)
class Store:
    """A vector value at a scalar offset fills consecutive elements."""

    buffer: Buffer
    offset: Expr
    value: Expr
    mask: Expr = ops.TRUE
    atomic: Prim | None = None  # combines with the old value, indivisibly


@dataclass(frozen=True)
class Prefetch:
    """A hint that the element will be used soon. The offset may be anything."""

    buffer: Buffer
    offset: Expr


@dataclass(frozen=True)
class For:
    counter: Expr
    start: Expr
    stop: Expr
    body: Body
    unroll: int = 1


@dataclass(frozen=True)
class If:
    condition: Expr
    body: Body


@dataclass(frozen=True)
class Barrier:
    """Waits for every thread of the block, and makes their stores to shared memory visible."""


Step: TypeAlias = Let | Assign | Store | Prefetch | For | If | Barrier
Body: TypeAlias = tuple[Step, ...]


@dataclass(frozen=True)
class Kernel:
    buffers: tuple[Buffer, ...]  # the parameters: these,
    numbers: tuple[Expr, ...]  # then these sizes and scalars
    shared: tuple[Buffer, ...]
    body: Body
    threads: int = 1
    resident_blocks: int = 1  # how many must fit on a core at once; this caps a thread's registers

    @property
    def shared_offsets(self) -> list[int]:
        """The byte at which each shared buffer starts, on a new cache line, and where the last one ends."""
        offsets = [0]
        for buffer in self.shared:
            offsets.append(offsets[-1] + -(-buffer.count * buffer.dtype.size // 64) * 64)
        return offsets


def operands(step: Step) -> tuple[Expr, ...]:
    """The expressions that a step itself evaluates."""
    match step:
        case Let():
            return (step.value,)
        case Assign():
            return step.values
        case Store():
            return step.offset, step.value, step.mask
        case Prefetch():
            return (step.offset,)
        case For():
            return step.start, step.stop
        case If():
            return (step.condition,)
    return ()


def with_operands(step: Step, new: Iterable[Expr]) -> Step:
    match step, tuple(new):
        case Let(), (value,):
            return replace(step, value=value)
        case Assign(), values:
            return replace(step, values=values)
        case Store(), (offset, value, mask):
            return replace(step, offset=offset, value=value, mask=mask)
        case Prefetch(), (offset,):
            return replace(step, offset=offset)
        case For(), (start, stop):
            return replace(step, start=start, stop=stop)
        case If(), (condition,):
            return replace(step, condition=condition)
    return step


def steps(body: Body) -> Iterator[Step]:
    for step in body:
        yield step
        if isinstance(step, For | If):
            yield from steps(step.body)


def map_bodies(body: Body, change: Callable[[Body], Iterable[Step]]) -> Body:
    """Applies `change` to every straight run of steps, innermost first."""
    inner = (replace(s, body=map_bodies(s.body, change)) if isinstance(s, For | If) else s for s in body)
    return tuple(change(tuple(inner)))


def map_exprs(body: Body, change: Callable[[Expr], Expr]) -> Body:
    return map_bodies(body, lambda run: (with_operands(s, map(change, operands(s))) for s in run))


def nodes(body: Body) -> Iterator[Expr]:
    return walk(expr for step in steps(body) for expr in operands(step))


def vector_lengths(body: Body) -> set[int]:
    return {expr.lanes for expr in nodes(body)} - {1}
