"""PyTorch's symbolic sizes as the IR's."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch

from ricci.errors import UnsupportedError
from ricci.ir import ops
from ricci.ir.division import divided
from ricci.ir.dtypes import INT64
from ricci.ir.expr import Expr
from ricci.ir.prims import Prim
from ricci.notation.limits import LARGEST_SIZE
from ricci.runtime.signature import EXAMPLE_SIZE

_BY_NAME: dict[str, Callable[[Expr, Expr], Expr]] = {
    "Add": Expr.__add__,
    "Mul": Expr.__mul__,
    "Max": ops.maximum,
    "Min": ops.minimum,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), lambda a, b: divided(a // b)),
    **dict.fromkeys(("Mod", "PythonMod"), lambda a, b: divided(a % b)),
}
_ROUNDED: dict[str, Callable[[Expr, Expr], Expr]] = {
    "FloorToInt": _BY_NAME["FloorDiv"],
    "CeilToInt": lambda a, b: divided((a + b - 1) // b),
}


class Sizes:
    def __init__(self) -> None:
        self._known: dict[Any, Expr] = {}  # by SymPy expression

    def of(self, size: int | torch.SymInt) -> Expr:
        """Raises an UnsupportedError unless it is made of declared sizes, by integer arithmetic."""
        return self.of_formula(size.node.expr) if isinstance(size, torch.SymInt) else ops.const(size)

    def declare(
        self, size: int | torch.SymInt, is_extent: bool, name: str = "", most: int = INT64.limits[1]
    ) -> Expr | None:
        """A new symbol, which the caller must give a value, if `of` cannot express this one."""
        try:
            self.of(size)
            return None
        except UnsupportedError:
            assert isinstance(size, torch.SymInt)
        node, (least, limit) = size.node, (0, LARGEST_SIZE) if is_extent else INT64.limits
        known = node.shape_env.bound_sympy(node.expr)
        low, high = int(max(known.lower, least)), int(min(known.upper, limit, most))
        hint = min(max(EXAMPLE_SIZE if node.hint is None else int(node.hint), low), high)
        symbol = ops.counter(Prim.SIZE, name or f"size{len(self._known)}", low, high, hint)
        self._known[node.expr] = symbol
        return None if symbol.is_const else symbol

    def of_formula(self, formula: Any) -> Expr:
        if formula in self._known:
            return self._known[formula]
        name = type(formula).__name__
        if formula.is_Integer:
            return ops.const(int(formula))
        if name in ("Pow", "PowByNatural") and formula.args[1].is_Integer and formula.args[1] >= 0:
            return ops.product([self.of_formula(formula.args[0])] * int(formula.args[1]))
        if name in _ROUNDED and type(formula.args[0]).__name__ == "IntTrueDiv":
            return _ROUNDED[name](*map(self.of_formula, formula.args[0].args))
        if name not in _BY_NAME:
            raise UnsupportedError(f"the size {formula} is no integer expression of known sizes")
        return reduce(_BY_NAME[name], map(self.of_formula, formula.args))
