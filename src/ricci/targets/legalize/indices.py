"""Gives each exact integer a machine type: 32 bits where its range is proved to fit, else 64."""

from dataclasses import replace
from functools import reduce

from ricci.ir import index, kernel, ops
from ricci.ir.dtypes import INDEX, INDEX32, INDEX64, INT64, UNSIGNED, DType
from ricci.ir.expr import Expr, node, walk
from ricci.ir.prims import Prim

_MARGIN = 2**31 - 1  # strictly below it, a loop's bound fits its counter's type as well


def machine_indices(body: kernel.Body, cheap_int64: bool) -> kernel.Body:
    typed = _Typing(cheap_int64)

    def symbols(step: kernel.Step) -> kernel.Step:
        match step:
            case kernel.For():
                return replace(step, counter=typed(step.counter))
            case kernel.Let(symbol, value) if symbol.dtype is INDEX:
                return kernel.Let(typed(symbol), ops.cast(value, typed(symbol).dtype))
            case kernel.Assign(registers, values) if registers[0].dtype is INDEX:
                registers = tuple(map(typed, registers))
                return kernel.Assign(
                    registers, tuple(ops.cast(v, r.dtype) for r, v in zip(registers, values))
                )
        return step

    return kernel.map_bodies(kernel.map_exprs(body, typed), lambda run: map(symbols, run))


class _Typing:
    def __init__(self, cheap_int64: bool) -> None:
        self.cheap_int64 = cheap_int64
        self.done: dict[Expr, Expr] = {}

    def __call__(self, root: Expr) -> Expr:
        for expr in walk([root], self.done):
            self.done[expr] = self._typed(expr)
        return self.done[root]

    def _type(self, lanes: int, reach: int) -> DType:
        if reach >= 2**63:  # it may wrap, which compilers assume that an index never does
            return INT64
        return INDEX32 if reach < _MARGIN and (lanes > 1 or not self.cheap_int64) else INDEX64

    def _typed(self, expr: Expr) -> Expr:
        if expr.op is Prim.NEGATIVE:
            return self._negative(expr.args[0])
        if expr.dtype is not INDEX:
            return ops.rebuild(expr, tuple([self.done[arg] for arg in expr.args]))
        if expr.op is Prim.POLY:
            return self._polynomial(expr)
        exact = [arg for arg in expr.args if arg.dtype is INDEX]
        dtype = self._type(expr.lanes, max(map(index.reach, [expr, *exact])))
        if expr.op is Prim.SIZE:  # every size is passed in 64 bits
            return ops.cast(node(Prim.SIZE, INDEX64, (), expr.attr), dtype)
        if expr.is_const:
            return ops.const(expr.attr, dtype)
        if not expr.args:
            return node(expr.op, dtype, (), expr.attr, expr.lanes)
        args = [
            ops.cast(self.done[arg], dtype) if arg.dtype is INDEX else self.done[arg] for arg in expr.args
        ]
        if expr.op is Prim.PRODUCT:
            return reduce(Expr.__mul__, args)
        if expr.op in (Prim.FLOORDIV, Prim.MOD) and exact[0].low >= 0 < exact[1].low:
            a, b = (ops.cast(arg, UNSIGNED[dtype.bits]) for arg in args)
            return ops.cast(ops.apply(expr.op, a, b), dtype)
        return ops.make(expr.op, dtype, tuple(args), expr.attr)

    def _polynomial(self, expr: Expr) -> Expr:
        """Scalar terms come first and the constant last, so that neighbours share most of the sum."""
        terms, offset = index.parts(expr)
        dtype = self._type(expr.lanes, abs(offset) + sum(abs(f) * index.reach(m) for m, f in terms.items()))
        total = ops.const(0, dtype)
        for monomial, factor in sorted(
            terms.items(), key=lambda term: (term[0].lanes, term[1] < 0, -abs(term[1]))
        ):
            scaled = ops.cast(self.done[monomial], dtype) * abs(factor)
            total = total + scaled if factor > 0 else total - scaled
        return total + offset if offset > 0 else total - -offset

    def _negative(self, value: Expr) -> Expr:
        op, left, right = index.comparison(value)
        dtype = self._type(value.lanes, max(index.reach(left), index.reach(right)))
        return ops.apply(op, ops.cast(self(left), dtype), ops.cast(self(right), dtype))
