"""The kernel IR: how one kernel computes. A kernel is a grid of blocks, each of some threads.

On a CPU a block is a task with one thread, and the parallelism inside it is in the lanes of vectors.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from ricci.ir import ops
from ricci.ir.dtypes import UINT32, UINT64, DType
from ricci.ir.expr import Expr, walk
from ricci.ir.intrinsics import Action
from ricci.ir.prims import Prim

CACHE_LINE = 64


@dataclass(frozen=True, eq=False)
class Buffer:
    name: str
    dtype: DType
    space: Literal["global", "shared"] = "global"  # shared memory belongs to one block
    writable: bool = False
    aligned: bool = True
    count: int = 0  # of a shared buffer's elements
    boundary: int = CACHE_LINE  # the bytes that a shared buffer's address is a multiple of
    # Where memory is arrays of words: those in each element of the array, and whether atomics change them.
    cell: int = 1
    is_atomic: bool = False

    def load(self, offset: Expr, mask: Expr = ops.TRUE) -> Expr:
        return ops.make(Prim.LOAD, self.dtype, (offset, mask), self)

    def address(self, offset: Expr) -> Expr:
        return ops.make(Prim.ADDRESS, UINT32 if self.space == "shared" else UINT64, (offset,), self)


@dataclass(frozen=True)
class View:
    """Part of a buffer as an array of three dimensions, innermost first, from which boxes are copied."""

    name: str
    buffer: Buffer
    dtype: DType  # to which a load rounds
    start: Expr
    extents: tuple[Expr, ...]
    strides: tuple[Expr, ...]  # of all but the innermost dimension
    box: tuple[int, int]  # a line's length, by which it is swizzled, and the number of lines
    is_passing: bool = False  # whether each element is used once, so that caches should not keep it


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
    atomic: Prim | None = None  # combines with the old value, indivisibly; WHERE takes bits and their mask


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
    unroll: int = 1  # 1 leaves it to the compiler, and 0 forbids it


@dataclass(frozen=True)
class If:
    condition: Expr
    body: Body


@dataclass(frozen=True)
class Barrier:
    """Waits for every thread of the block, and makes their stores to shared memory visible."""

    orders_global: bool = False  # and those to global memory, within the block


@dataclass(frozen=True)
class Call:
    action: Action
    operands: tuple[Expr, ...] = ()
    registers: tuple[Expr, ...] = ()  # that it may change
    attr: Any = None


Step: TypeAlias = Let | Assign | Store | Prefetch | For | If | Barrier | Call
Body: TypeAlias = tuple[Step, ...]


@dataclass(frozen=True)
class Kernel:
    buffers: tuple[Buffer, ...]  # the parameters: these,
    numbers: tuple[Expr, ...]  # then these sizes and scalars
    shared: tuple[Buffer, ...]
    body: Body
    threads: int = 1
    resident_blocks: int = 1  # how many must fit on a core at once; this caps a thread's registers
    cluster: int = 1  # consecutive blocks that run together, and can reach each other's shared memory
    waits: bool = False  # whether it first waits for the kernel before it, and so may be started early

    @property
    def views(self) -> tuple[View, ...]:
        """Its last parameters."""
        calls = (step for step in steps(self.body) if isinstance(step, Call))
        return tuple(dict.fromkeys(call.attr for call in calls if isinstance(call.attr, View)))

    @property
    def shared_offsets(self) -> list[int]:
        """The byte at which each shared buffer starts, and where the last one ends."""
        offsets, end = [], 0
        for buffer in self.shared:
            offsets.append(end + -end % buffer.boundary)
            end = offsets[-1] + buffer.count * buffer.dtype.size
        return [*offsets, end + -end % CACHE_LINE]

    @property
    def is_pooled(self) -> bool:
        """Whether its shared buffers are cut from one pool, which the launch provides."""
        return any(buffer.boundary > CACHE_LINE for buffer in self.shared)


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
        case Call():
            return step.operands
    return ()


def with_operands(step: Step, new: Iterable[Expr]) -> Step:
    if (new := tuple(new)) == operands(step):
        return step
    match step, new:
        case Let(), (value,):
            return replace(step, value=value)
        case Assign(), values:
            return replace(step, values=values)
        case Store(), (offset, value, mask):
            if step.offset.lanes == value.lanes == 1:  # a run keeps its length if its value has folded
                value = ops.splat(value, step.value.lanes)
            return replace(step, offset=offset, value=value, mask=mask)
        case Prefetch(), (offset,):
            return replace(step, offset=offset)
        case For(), (start, stop):
            return replace(step, start=start, stop=stop)
        case If(), (condition,):
            return replace(step, condition=condition)
        case Call(), values:
            return replace(step, operands=values)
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


def numbers_in(body: Body) -> tuple[Expr, ...]:
    return tuple(node for node in nodes(body) if node.op in (Prim.SIZE, Prim.SCALAR))


def vector_lengths(body: Body) -> set[int]:
    return {expr.lanes for expr in nodes(body)} - {1}
