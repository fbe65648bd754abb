"""Expressions as the formulas of `launches.json`. Users store these, so a spelling never changes."""

from ricci.aot.guards import Guards
from ricci.aot.printing.c_text import c_name
from ricci.errors import UnsupportedError
from ricci.ir.dtypes import BOOL, FLOAT64, INT64, DType
from ricci.ir.expr import Expr, walk
from ricci.ir.prims import Prim

_LONGEST = 60  # characters; a longer formula gets a name, or nested ones would double in length
_INFIX = {
    **{Prim.ADD: "+", Prim.SUB: "-", Prim.MUL: "*", Prim.PRODUCT: "*", Prim.DIV: "/"},
    **{Prim.FLOORDIV: "//", Prim.MOD: "%", Prim.AND: "and", Prim.OR: "or"},
    **{Prim.LT: "<", Prim.LE: "<=", Prim.EQ: "==", Prim.NE: "!="},
}
_OTHERS = {
    **{Prim.NEG: "(-{0})", Prim.NOT: "(not {0})", Prim.NEGATIVE: "({0} < 0)", Prim.CAST: "{0}"},
    **{Prim.WHERE: "({1} if {0} else {2})", Prim.FMA: "({0} * {1} + {2})", Prim.RSQRT: "(1 / sqrt({0}))"},
}
_FUNCTIONS = "min max abs sqrt exp exp2 expm1 log log2 log1p pow sin cos tan tanh erf atan2 floor ceil rint"


class Formulas:
    """`values` has the names that they use, each after those that it needs."""

    def __init__(self, guards: Guards) -> None:
        self.values: dict[str, int | str] = {}
        self._texts = {symbol: str(symbol) for symbol in guards.given}
        for symbol, solution in guards.solutions.items():
            self._texts[symbol] = self._named(c_name(str(symbol)), self.of(solution))

    def of(self, root: Expr) -> int | str:
        if root.is_const and not root.dtype.is_float:
            return int(root.attr)
        for expr in walk([root], self._texts):
            text = _spelled(expr, [self._texts[arg] for arg in expr.args])
            self._texts[expr] = self._named("part", _bare(text)) if len(text) > _LONGEST else text
        return _bare(self._texts[root])

    def _named(self, stem: str, formula: int | str) -> str:
        """The number keeps it apart from the others, and from functions."""
        self.values[name := f"{stem}_{len(self.values)}"] = formula
        return name


def _bare(text: str) -> str:
    """Only a bracket round the whole can come first."""
    return text[1:-1] if text.startswith("(") else text


def _spelled(expr: Expr, args: list[str]) -> str:
    if expr.is_const or expr.op is Prim.SCALAR:
        return str(expr.attr if expr.is_const else expr.attr.name)
    if expr.op is Prim.POLY:
        factors, constant = expr.attr
        terms = [
            {1: arg, -1: f"-{arg}"}.get(factor, f"{factor} * {arg}") for factor, arg in zip(factors, args)
        ]
        return f"({' + '.join(terms + [str(constant)] * bool(constant))})".replace("+ -", "- ")
    if expr.op in _INFIX:
        text = f"({f' {_INFIX[expr.op]} '.join(args)})"
    elif expr.op in _OTHERS:
        text = _OTHERS[expr.op].format(*args)
    elif expr.op in _FUNCTIONS.split():
        text = f"{expr.op}({', '.join(map(_bare, args))})"
    else:
        raise UnsupportedError(
            f"a shader's launch parameters cannot hold `{expr}`. Pass its value as a scalar."
        )
    dtype = _widened(expr.dtype)
    is_plain = (
        dtype is _widened(expr.args[0].dtype) if expr.op is Prim.CAST else dtype in (BOOL, INT64, FLOAT64)
    )
    return text if is_plain else f"{dtype}({_bare(text)})"


def _widened(dtype: DType) -> DType:
    return INT64 if dtype.kind == "index" else dtype
