"""Cuts long chains of integer quotients, for compilers whose time doubles or trebles with each link."""

from collections import Counter

from ricci.ir import kernel, ops
from ricci.ir.dtypes import UNSIGNED
from ricci.ir.expr import Expr, Rewriter, node
from ricci.ir.prims import Prim

_LONGEST = 6


def with_short_chains(body: kernel.Body) -> kernel.Body:
    length: Counter[Expr] = Counter()

    def rule(old: Expr, new: Expr) -> Expr:
        if new.op is Prim.BIT_XOR or not new.dtype.is_integer:  # the compiler's algebra stops here too
            return new
        is_link = new.op in (Prim.DIV, Prim.SHR)
        length[new] = max((length[arg] for arg in new.args), default=0) + is_link
        if length[new] <= _LONGEST:
            return new
        word = ops.cast(new, UNSIGNED[max(32, new.dtype.bits)])
        return ops.cast(node(Prim.OPAQUE, word.dtype, (word,)), new.dtype)

    return kernel.map_exprs(body, Rewriter(rule))
