"""How a routine reads its sizes from a call, and what it checks in them."""

from typing import NamedTuple

from ricci.aot.routine import Parameter, Routine
from ricci.errors import ArgumentError
from ricci.ir import index, ops
from ricci.ir.expr import Expr
from ricci.ir.prims import Prim
from ricci.ir.tensor import Fault, Requirement
from ricci.notation.limits import LARGEST_SIZE


class _Given(NamedTuple):
    symbol: Expr  # what the call has
    expected: Expr
    parameter: Parameter
    label: str


class Guards:
    """A call gives its inputs' dimensions and its sizes, in order. `checks` must be tried in order too,
    since each is simplified on the assumption that the earlier ones hold."""

    def __init__(self, routine: Routine) -> None:
        self._given = _given_by(routine)
        self.given = [given.symbol for given in self._given]
        self.solutions: dict[Expr, Expr] = {}  # each from the given numbers, and from the symbols before it
        self.checks: list[Requirement] = []
        self._not_one: list[tuple[Expr, _Given]] = []
        pending = list(self._given)
        while solvable := next((given for given in pending if self._unknown_in(given.expected)), None):
            pending.remove(solvable)
            self._solve(solvable)
        for given in pending:
            self._check(ops.equal(given.symbol, given.expected), given, "must be ", given.expected)
        # A model's size of 1 has a routine of its own, so any other fault is the likelier reason to be here.
        for symbol, given in self._not_one:
            self._check(self.solutions[symbol] >= 2, given, "the package needs ", f"{symbol} >= 2")
        for guard in routine.guards:
            symbols = sorted(guard.free, key=str)
            values = [part for symbol in symbols for part in (f", and {symbol} is ", symbol)]
            self.checks.append(
                Requirement(guard, Fault(ArgumentError, (f"the package needs {guard}", *values)))
            )

    def _unknown_in(self, size: Expr) -> tuple[Expr, int] | None:
        """Its one unsolved symbol and that symbol's factor, if it is linear in it."""
        unknown, (terms, _) = size.free - self.solutions.keys(), index.parts(size)
        monomials = [monomial for monomial in terms if monomial.free & unknown]
        return (
            (monomials[0], terms[monomials[0]]) if len(monomials) == 1 and monomials[0] in unknown else None
        )

    def _solve(self, given: _Given) -> None:
        found = self._unknown_in(given.expected)
        assert found
        symbol, factor = found
        multiple = given.symbol - (given.expected - symbol * factor)
        solution = self.solutions[symbol] = multiple // factor
        if symbol.low == 2:
            self._check(solution > 0, given, "the package needs ", f"{symbol} > 0")
            self._not_one.append((symbol, given))
        else:
            self._check(solution >= symbol.low, given, "the package needs ", f"{symbol} >= {symbol.low}")
        self._check(solution <= symbol.high, given, "the package needs ", f"{symbol} <= {symbol.high}")
        self._check(ops.equal(multiple % factor, 0), given, "must have the form ", str(given.expected))

    def _check(self, holds: Expr, given: _Given, problem: str, detail: str | Expr) -> None:
        if holds is not ops.TRUE:
            parameter = given.parameter
            declared = f": `{parameter.name}` is declared {parameter.declaration}" * bool(parameter.shape)
            text = f"{given.label} is ", given.symbol, f", but {problem}", detail, declared
            self.checks.append(Requirement(holds, Fault(ArgumentError, text)))


def _given_by(routine: Routine) -> list[_Given]:
    sizes: list[tuple[Expr, Parameter, str]] = []
    for parameter in routine.arguments:
        if parameter.value is not None:
            sizes.append((parameter.value, parameter, f"`{parameter.name}`"))
        elif parameter.role != "output":
            sizes += [
                (n, parameter, f"dimension {d} of `{parameter.name}`") for d, n in enumerate(parameter.shape)
            ]
    return [
        _Given(ops.counter(Prim.SIZE, f"given[{number}]", 0, LARGEST_SIZE), *size)
        for number, size in enumerate(sizes)
    ]
