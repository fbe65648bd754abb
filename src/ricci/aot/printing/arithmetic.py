"""Prints the C function that computes, from a call's sizes, every number that a routine's tables refer to."""

from functools import reduce

from ricci.aot.guards import Guards
from ricci.aot.printing.c_text import commented
from ricci.errors import InternalError, LimitError, UnsupportedError
from ricci.ir.dtypes import BOOL, INT64
from ricci.ir.expr import Expr, walk
from ricci.ir.prims import Prim

_SPELLINGS = {
    Prim.ADD: "sum(&fits, {}, {})",
    Prim.SUB: "sum(&fits, {}, product(&fits, -1, {}))",
    Prim.MUL: "product(&fits, {}, {})",
    Prim.FLOORDIV: "quotient(&fits, {}, {})",
    Prim.MOD: "modulo({}, {})",
    Prim.MIN: "{0} < {1} ? {0} : {1}",
    Prim.MAX: "{0} > {1} ? {0} : {1}",
    Prim.WHERE: "{} ? {} : {}",
    Prim.NEGATIVE: "{} < 0",
    Prim.LT: "{} < {}",
    Prim.LE: "{} <= {}",
    Prim.EQ: "{} == {}",
    Prim.NE: "{} != {}",
    Prim.AND: "{} && {}",
    Prim.OR: "{} || {}",
    Prim.NOT: "!{}",
}


class Arithmetic:
    def __init__(self, guards: Guards) -> None:
        self._lines: list[str] = []
        self._texts = {symbol: f"given[{number}]" for number, symbol in enumerate(guards.given)}
        self._stored: dict[Expr, int] = {}  # its place among the values
        for symbol, solution in guards.solutions.items():
            self._store(symbol, self._text(solution), f" /* {commented(str(symbol))} */")

    @property
    def count(self) -> int:
        return len(self._lines)

    def value(self, expr: Expr) -> str:
        """As a `Value` in a table."""
        text = self._text(expr)
        if expr.is_const and expr.attr >= 0:
            return text
        if expr not in self._stored:
            self._store(expr, text)
        return f"V({self._stored[expr]})"

    def function(self, name: str) -> str:
        body = "".join(f"  {line}\n" for line in ["bool fits = true;", *self._lines, "return fits;"])
        return f"static bool {name}(const int64_t* given, int64_t* v) {{\n{body}}}"

    def _store(self, expr: Expr, text: str, remark: str = "") -> None:
        self._stored[expr], self._texts[expr] = self.count, f"v[{self.count}]"
        self._lines.append(f"v[{self.count}] = {text};{remark}")

    def _text(self, root: Expr) -> str:
        for expr in walk([root], self._texts):
            if expr.dtype.is_float:
                raise UnsupportedError(f"a package computes sizes in integers, but one depends on `{expr}`")
            if expr.is_const:
                self._texts[expr] = _literal(expr.attr)
            else:
                self._store(expr, _spelled(expr, [self._texts[arg] for arg in expr.args]))
        return self._texts[root]


def _literal(number: int) -> str:
    if not INT64.holds(-abs(number), abs(number)):
        raise LimitError(f"the count {number:,} does not fit 64 bits")
    return str(int(number))


def _spelled(expr: Expr, args: list[str]) -> str:
    plus, times = _SPELLINGS[Prim.ADD].format, _SPELLINGS[Prim.MUL].format
    match expr.op:
        case Prim.POLY:
            factors, constant = expr.attr
            terms = [
                arg if factor == 1 else times(_literal(factor), arg) for factor, arg in zip(factors, args)
            ]
            return reduce(plus, terms + [_literal(constant)] * bool(constant))
        case Prim.PRODUCT:
            return reduce(times, args)
        case Prim.CAST if expr.dtype is BOOL:
            return f"{args[0]} != 0"
        case Prim.CAST if expr.dtype.holds(expr.args[0].low, expr.args[0].high) or expr.dtype.bits == 64:
            return args[0]
        case Prim.SIZE:
            raise InternalError(f"no input gives the size {expr}")
        case op if op in _SPELLINGS:
            return _SPELLINGS[op].format(*args)
    raise UnsupportedError(f"a package cannot compute the size `{expr}`")
