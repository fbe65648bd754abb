"""Gives each sweep of the backward pass its own copies of the large products, so that none is stored."""

from collections.abc import Collection, Container, Hashable, Sequence
from dataclasses import replace

from ricci.ir import ops
from ricci.ir.expr import Expr, Rewriter, substitute
from ricci.ir.monoids import SUM
from ricci.ir.prims import Prim
from ricci.ir.tensor import Program, Reduce, Statement, Tensor, own_indices, span_in, tensor_over, volume
from ricci.transforms.inline import is_short, unrolled
from ricci.transforms.sides import SHORTEST_SIDE
from ricci.transforms.simplify import drop_unused


def recompute(program: Program, transient: Collection[Tensor], backward: Container[Tensor]) -> Program:
    """Sums over the same axes, with results of one shape, share their copies and become one stream."""
    products = {
        s.results[0]: s for s in program.statements if s.results[0] in transient and isinstance(s, Reduce)
    }
    copies: dict[Hashable, Reduce] = {}
    statements: list[Statement] = []
    for statement in program.statements:
        reads = [read for read in statement.reads if read.attr in products and _is_affine(read)]
        if reads and statement.results[0] in backward and not span_in(statement):
            reduced = statement.reduced if isinstance(statement, Reduce) else ()
            depth, known = _common_depth([products[read.attr] for read in reads]), {}
            for read in reads:
                if is_short(products[read.attr]) and volume(products[read.attr].reduced).attr < SHORTEST_SIDE:
                    known[read] = substitute(
                        unrolled(products[read.attr]).values[0],
                        dict(zip(products[read.attr].axes, read.args)),
                    )
                    continue
                key = read, reduced, statement.results[0].shape, depth
                if key not in copies:
                    copies[key] = _copy(products[read.attr], read, statement.domain, depth, len(copies))
                    statements.append(copies[key])
                known[read] = copies[key].results[0].read(own_indices(copies[key].axes))
            statement = statement.mapped(Rewriter(known=known))
        statements.append(statement)
    return drop_unused(program.with_statements(statements))


def _is_affine(read: Expr) -> bool:
    return all(
        index.op in (Prim.AXIS, Prim.CONST)
        or (index.op is Prim.POLY and all(a.op is Prim.AXIS for a in index.args))
        for index in read.args
    )


def _common_depth(products: Sequence[Reduce]) -> Expr | None:
    """A stream's first products must be equally deep, so the shallower ones are padded with zeros."""
    if any(len(p.reduced) > 1 or p.monoid is not SUM or p.values[0].op is not Prim.MUL for p in products):
        return None
    depths = [ops.extent(product.reduced[0]) for product in products]
    return max(depths, key=lambda depth: depth.high) if all(depth.is_const for depth in depths) else None


def _copy(product: Reduce, read: Expr, domain: Sequence[Expr], depth: Expr | None, number: int) -> Reduce:
    """Over the reader's own axes, in the order in which they index the product."""
    axes = tuple(dict.fromkeys(axis for index in read.args for axis in domain if axis in index.free))
    reduced = tuple(
        ops.axis(f"{a.attr.name}.again", ops.extent(a) if depth is None else depth) for a in product.reduced
    )
    term = substitute(product.values[0], dict(zip(product.domain, read.args + reduced)))
    if depth is not None and depth is not ops.extent(product.reduced[0]):
        inside = reduced[0] < ops.extent(product.reduced[0])
        term = ops.where(inside, term.args[0], 0) * ops.where(inside, term.args[1], 0)
    result = tensor_over(f"{product.results[0].name}.again{number}", term.dtype, axes)
    return replace(product, results=(result,), axes=axes, values=(term,), reduced=reduced)
