"""Brings writes into a form that any number of threads can carry out at once."""

from collections.abc import Iterator
from dataclasses import replace

from ricci.ir import ops
from ricci.ir.dtypes import FLOAT32, INDEX, INT32, INT64
from ricci.ir.expr import Expr, Rewriter, find
from ricci.ir.prims import Prim
from ricci.ir.tensor import Map, Program, Statement, Tensor, Write, own_indices, tensor_over


def read_old_values(program: Program) -> Program:
    """What a write reads from its target is computed first, unless each point reads just its own element."""
    statements: list[Statement] = []
    for statement in program.statements:
        statements += _isolated(statement) if isinstance(statement, Write) else [statement]
    return program.with_statements(statements)


def _isolated(write: Write) -> list[Statement]:
    earlier: list[Statement] = []
    if write.span:
        return _from_a_copy(write)

    def computed_first(expr: Expr, needed: Expr) -> Expr:
        reads = [read for read in find([expr], Prim.READ) if read.attr is write.target]
        if not any(write.colliding or read.args != write.indices for read in reads):
            return expr
        value = ops.cast(ops.where(needed, expr, 0), INT64 if expr.dtype is INDEX else expr.dtype)
        old = tensor_over(f"{write.target.name}.old{len(earlier)}", value.dtype, write.axes)
        earlier.append(Map((old,), write.axes, (value,), origins=write.origins))
        return ops.cast(old.read(own_indices(write.axes)), expr.dtype)

    guard = computed_first(write.guard, ops.TRUE)
    indices = tuple(computed_first(index, guard) for index in write.indices)
    value = computed_first(write.values[0], guard)
    return [*earlier, replace(write, guard=guard, indices=indices, values=(value,))]


def _from_a_copy(write: Write) -> list[Statement]:
    """A tensor over all the axes of a ragged write would be far larger than its target."""
    target = write.target
    if not any(read.attr is target for read in write.reads):
        return [write]
    axes = tuple(ops.axis(f"D{dimension}", size) for dimension, size in enumerate(target.shape))
    old = tensor_over(f"{target.name}.old", target.dtype, axes)
    redirect = Rewriter(
        lambda _, new: old.read(new.args) if new.op is Prim.READ and new.attr is target else new
    )
    return [
        Map((old,), axes, (target.read(own_indices(axes)),), origins=write.origins),
        write.mapped(redirect),
    ]


def widen_accumulation(program: Program) -> Program:
    """Colliding updates to a small type go to a 32-bit copy: it rounds once, and it has atomics."""
    return program.with_statements(new for old in program.statements for new in _widened(old))


def _widened(write: Statement) -> Iterator[Statement]:
    if not (isinstance(write, Write) and write.monoid and write.colliding and write.target.dtype.bits < 32):
        yield write
        return
    target, origins = write.target, write.origins
    dtype = FLOAT32 if target.dtype.is_float else INT32
    axes = tuple(ops.axis(f"D{dimension}", size) for dimension, size in enumerate(target.shape))
    indices = own_indices(axes)
    before = Tensor(f"{target.name}.wide", dtype, target.shape)
    after = replace(before, replaces=before)
    yield Map((before,), axes, (ops.cast(target.read(indices), dtype),), origins=origins)
    yield replace(write, results=(after,), values=(ops.cast(write.values[0], dtype),))
    narrowed = ops.cast(after.read(indices), target.dtype)
    yield Write(write.results, axes, (narrowed,), indices, ops.TRUE, None, origins=origins)
