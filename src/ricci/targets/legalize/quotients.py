"""Cuts long chains of integer quotients, for compilers whose time doubles or trebles with each link.

One may also run through the state of a loop that the compiler unrolls. It is cut where the state is set.
"""

from collections import Counter
from dataclasses import replace

from ricci.ir import kernel, ops
from ricci.ir.dtypes import UNSIGNED
from ricci.ir.expr import Expr, Rewriter, node
from ricci.ir.prims import Prim

_LONGEST = 6


def with_short_chains(body: kernel.Body) -> kernel.Body:
    chains = _Chains(body)
    return kernel.map_bodies(kernel.map_exprs(body, chains.cut), lambda run: map(chains.cut_at_state, run))


class _Chains:
    def __init__(self, body: kernel.Body) -> None:
        steps = list(kernel.steps(body))
        stored = {step.buffer for step in steps if isinstance(step, kernel.Store)}
        loads = [e for e in kernel.nodes(body) if e.op in (Prim.LOAD, Prim.LOAD_RUN) and e.attr in stored]
        registers = [r for step in steps if isinstance(step, kernel.Assign) for r in step.registers]
        self.buffers, self.states = {load.attr for load in loads}, {*loads, *registers}
        self.length: Counter[Expr] = Counter()
        self.since_state: dict[Expr, int] = {}  # the links since then, for what is made of a state
        self.cut = Rewriter(self._rule)
        for step in steps:
            if isinstance(step, kernel.Let):
                self._follow(step.symbol, (self.cut(step.value),), 0)

    def _follow(self, expr: Expr, sources: tuple[Expr, ...], links: int) -> None:
        self.length[expr] = max(self.length[source] for source in sources) + links
        if since := [self.since_state[source] for source in sources if source in self.since_state]:
            self.since_state[expr] = max(since) + links

    def _rule(self, old: Expr, new: Expr) -> Expr:
        if new.op is Prim.BIT_XOR or not new.dtype.is_integer:  # the compiler's algebra stops here too
            return new
        if new.args:
            self._follow(new, new.args, new.op in (Prim.DIV, Prim.SHR))
        if old in self.states:
            self.since_state[new] = 0
        return _opaque(new) if self.length[new] > _LONGEST else new

    def cut_at_state(self, step: kernel.Step) -> kernel.Step:
        def kept(value: Expr) -> Expr:
            return _opaque(value) if self.since_state.get(value) else value

        if isinstance(step, kernel.Assign):
            return replace(step, values=tuple(map(kept, step.values)))
        if isinstance(step, kernel.Store) and step.buffer in self.buffers:
            return replace(step, value=kept(step.value))
        return step


def _opaque(value: Expr) -> Expr:
    if value.lanes > 1:
        return value
    word = ops.cast(value, UNSIGNED[max(32, value.dtype.bits)])
    return ops.cast(node(Prim.OPAQUE, word.dtype, (word,)), value.dtype)
