"""The types and shapes of an op's results, for arguments that hold no data and whose sizes may be symbols."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch

from ricci.errors import UnsupportedError
from ricci.ir import ops
from ricci.ir.expr import Expr, walk
from ricci.ir.prims import Prim
from ricci.notation.script import Script
from ricci.runtime.arguments import as_number
from ricci.runtime.arrays.layouts import Layout
from ricci.runtime.arrays.tensors import dtype_of
from ricci.runtime.signature import EXAMPLE_SIZE, symbolic_signature

_LARGEST = 2**31 - 2  # so that sizes have the type that they have in a call

_ON_SIZES: dict[Prim, Callable[..., Any]] = {
    Prim.PRODUCT: lambda *factors: reduce(operator.mul, factors),
    Prim.FLOORDIV: operator.floordiv,
    Prim.MOD: operator.mod,
    Prim.MAX: torch.sym_max,
    Prim.MIN: torch.sym_min,
    Prim.NEGATIVE: lambda size: size < 0,
    Prim.AND: operator.and_,
    Prim.OR: operator.or_,
    Prim.NOT: torch.sym_not,
    Prim.WHERE: lambda condition, chosen, other: chosen if condition else other,
}


class Shapes:
    """Torch's symbols pass through the program as Ricci's, so that none is fixed to its present value."""

    def __init__(self, script: Script, args: Sequence[Any]) -> None:
        self._sizes: dict[Expr, torch.SymInt] = {}
        described = [
            self._describe(parameter.name, parameter.role, value)
            for parameter, value in zip(script.parameters.values(), args)
        ]
        self.signature = symbolic_signature(script, described)

    def _describe(self, name: str, role: str, value: Any) -> Any:
        if role == "tensor":
            shape: Any = tuple(map(self._symbol, value.shape))
            return Layout(dtype_of(name, value), shape, ())
        if not isinstance(value, torch.SymInt):
            return as_number(name, value)
        return self._symbol(value) if role == "size" else 1  # only a scalar's type matters

    def _symbol(self, size: Any) -> Any:
        if not isinstance(size, torch.SymInt):
            return size
        symbol = ops.counter(Prim.SIZE, str(size), 0, _LARGEST, hint=size.node.hint or EXAMPLE_SIZE)
        self._sizes[symbol] = size
        return symbol

    def value(self, size: Expr) -> Any:
        known: dict[Expr, Any] = dict(self._sizes)
        for expr in walk([size], self._sizes):
            operands = [known[arg] for arg in expr.args]
            if expr.is_const:
                known[expr] = expr.attr
            elif expr.op is Prim.POLY:
                known[expr] = sum(map(operator.mul, expr.attr[0], operands), expr.attr[1])
            elif expr.op in _ON_SIZES:
                known[expr] = _ON_SIZES[expr.op](*operands)
            else:
                raise UnsupportedError(f"PyTorch has no symbol for the size {size}. Use static shapes.")
        return known[size]
