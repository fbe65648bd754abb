"""Independent kernels as one, whose blocks are divided among them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ricci.ir import kernel, ops
from ricci.ir.builder import Builder
from ricci.ir.expr import Expr, Rewriter
from ricci.ir.kernel import Body, Buffer, Kernel
from ricci.ir.prims import Prim

_MOST_BLOCKS = 2**62  # the bound on a product of variable sizes fits no machine's integer


def abreast(parts: Sequence[tuple[Kernel, Expr]]) -> tuple[Kernel, Expr]:
    """Each comes with its number of blocks, which are equal or of one thread. Their buffers stay in order."""
    widest = max((part for part, _ in parts), key=lambda part: part.threads)
    b = Builder(sum((blocks for _, blocks in parts), ops.ZERO), widest.threads)
    buffers: list[Buffer] = []
    start = ops.ZERO
    for number, (part, blocks) in enumerate(parts):
        renamed = {old: replace(old, name=f"{old.name}_{number}") for old in part.buffers + part.shared}
        buffers += renamed.values()
        for _ in b.when((b.block >= start) & (b.block < start + blocks) & (b.thread < part.threads)):
            last = min(blocks.high, _MOST_BLOCKS) - 1
            own = ops.minimum(ops.maximum(b.block - start, 0), last)  # to keep its range
            b.body += _moved(part.body, renamed, own)
        start += blocks
    body = tuple(b.body)
    whole = replace(
        widest,
        buffers=tuple(buffer for buffer in buffers if buffer.space == "global"),
        numbers=kernel.numbers_in(body),
        shared=tuple(buffer for buffer in buffers if buffer.space == "shared"),
        body=body,
    )
    return whole, b.blocks


def _moved(body: Body, renamed: dict[Buffer, Buffer], block: Expr) -> Body:
    def move(_: Expr, new: Expr) -> Expr:
        if new.op in (Prim.LOAD, Prim.ADDRESS):
            return ops.make(new.op, new.dtype, new.args, renamed[new.attr])
        return block if new.op is Prim.BLOCK else new

    def redirect(run: Body) -> Iterator[kernel.Step]:
        for step in run:
            if isinstance(step, kernel.Store | kernel.Prefetch):
                step = replace(step, buffer=renamed[step.buffer])
            yield step

    return kernel.map_bodies(kernel.map_exprs(body, Rewriter(move)), redirect)
