"""Reads COMPUTE_V1, which Antares runs as Python. Here its syntax tree is interpreted, and nothing is run."""

import ast
import operator
import re
import warnings
from collections.abc import Callable
from typing import Any

from ricci.compat.computation import Computation
from ricci.errors import Error, LimitError, NotationError
from ricci.notation.source import Source, Span, nearest

MOST_CHARACTERS = 200_000
DEEPEST_NESTING = 100
INTEGER_BITS = 64
MOST_ELEMENTS = 2_000_000  # characters and items, over all the strings and lists that are computed

_CALL = "einstein_v2"
_PARAMETERS = ("exprss", "input_dict", "extra_outputs", "comments")
_EXAMPLE = 'Write `- einstein_v2("y[N] = x[N] + 1", {"x": {"dtype": "float32", "shape": [8]}})`.'
_KNOWN = f"It takes assignments, literals, arithmetic, subscripts, f-strings and one call of `{_CALL}`."
_OPERATORS: dict[type, Any] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Pow: operator.pow},
    **{ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod},
    **{ast.LShift: operator.lshift, ast.RShift: operator.rshift},
    **{ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor},
    **{ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert},
}
_CONVERSIONS: dict[int, Callable[[Any], Any]] = {
    -1: lambda x: x,
    ord("s"): str,
    ord("r"): repr,
    ord("a"): ascii,
}
_SEQUENCES = (str, list, tuple)


def read(text: str) -> Computation:
    if len(text) > MOST_CHARACTERS:
        raise LimitError(f"COMPUTE_V1 has {len(text):,} characters; the limit is {MOST_CHARACTERS:,}")
    code = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")).strip().removeprefix("-").lstrip()
    return _Interpreter(code).run()


class _Interpreter:
    def __init__(self, code: str) -> None:
        self.code = code
        self.names: dict[str, Any] = {}
        self.elements = 0

    def run(self) -> Computation:
        found = None
        for statement in self._parse().body:
            match statement:
                case ast.Assign():
                    value = self._value(statement.value, 0)
                    for target in statement.targets:
                        self._assign(target, value)
                case ast.AugAssign(target=ast.Name() as name):
                    operands = self._value(name, 0), self._value(statement.value, 0)
                    if isinstance(operands[0], list):  # Python would change it under its other names too
                        raise self._error(statement, "a list cannot be changed", "Write `a = a + b`.")
                    self.names[name.id] = self._binary(statement, statement.op, *operands)
                case ast.Expr(value=ast.Call(func=ast.Name(id="einstein_v2")) as call) if not found:
                    found = self._computation(call)
                case _:
                    raise self._error(statement, "Ricci does not run this statement", _KNOWN)
        if not found:
            raise NotationError(f"COMPUTE_V1 never calls `{_CALL}`. {_EXAMPLE}")
        return found

    def _parse(self) -> ast.Module:
        try:
            with warnings.catch_warnings(action="ignore"):  # of a backslash that escapes nothing
                return ast.parse(self.code)
        except SyntaxError as error:
            raise NotationError(f"COMPUTE_V1, line {error.lineno or 1}: {error.msg}. {_EXAMPLE}") from None
        except ValueError as error:
            raise NotationError(f"COMPUTE_V1 is not text: {error}") from None
        except (RecursionError, MemoryError):
            raise LimitError(f"COMPUTE_V1 nests more than {DEEPEST_NESTING} levels deep") from None

    def _error(
        self,
        node: ast.stmt | ast.expr | ast.keyword,
        problem: str,
        cure: str = "",
        kind: type[Error] = NotationError,
    ) -> Error:
        *before, line = self.code.split("\n")[: node.lineno]
        opening, encoded = sum(len(earlier) + 1 for earlier in before), line.encode()
        ends = node.col_offset, node.end_col_offset if node.end_lineno == node.lineno else None
        span = Span(*(opening + len(encoded[:end].decode(errors="ignore")) for end in ends))
        return Source(self.code).error(span, f"COMPUTE_V1: {problem}", cure, kind)

    def _computation(self, call: ast.Call) -> Computation:
        if len(call.args) > 3:
            raise self._error(call.args[3], f"`{_CALL}` takes at most three arguments by position")
        given = {name: self._value(node, 0) for name, node in zip(_PARAMETERS, call.args)}
        for keyword in call.keywords:
            if keyword.arg in given:
                raise self._error(keyword, f"`{keyword.arg}` is given twice")
            if keyword.arg not in _PARAMETERS:
                raise self._error(
                    keyword, f"`{_CALL}` has no such argument", f"It has {', '.join(_PARAMETERS)}."
                )
            given[keyword.arg] = self._value(keyword.value, 0)
        if lacking := [name for name in _PARAMETERS[:2] if name not in given]:
            raise self._error(call, f"`{_CALL}` lacks `{lacking[0]}`", _EXAMPLE)
        inputs = given["input_dict"]
        for described in inputs.values() if isinstance(inputs, dict) else ():
            # Many inputs may share one long shape.
            parts = described.values() if isinstance(described, dict) else ()
            for part in (part for part in parts if isinstance(part, _SEQUENCES)):
                self._spend(call, len(part))
                self._spend(call, sum(len(item) for item in part if isinstance(item, str)))
        return Computation.checked(given["exprss"], inputs, given.get("extra_outputs", []))

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(id=name):
                self.names[name] = value
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                if not isinstance(value, list | tuple) or len(value) != len(parts):
                    raise self._error(target, f"these names need a tuple of {len(parts)} values")
                for part, item in zip(parts, value):
                    self._assign(part, item)
            case _:
                raise self._error(target, "only names can be assigned to")

    def _value(self, node: ast.expr, depth: int) -> Any:
        if depth > DEEPEST_NESTING:
            raise self._error(node, f"this nests more than {DEEPEST_NESTING} levels deep", kind=LimitError)

        def inner(part: ast.expr) -> Any:
            return self._value(part, depth + 1)

        match node:
            case ast.Constant(value=int() | float() | str() | None):
                return self._bounded(node, node.value)
            case ast.Name(id=name):
                if name not in self.names:
                    raise self._error(node, f"nothing defines `{name}`", nearest(name, self.names))
                return self.names[name]
            case ast.List():
                return list(map(inner, node.elts))
            case ast.Tuple():
                return tuple(map(inner, node.elts))
            case ast.Dict() if None not in node.keys:
                keys = [inner(key) for key in node.keys if key]
                if not all(isinstance(key, str) for key in keys):
                    raise self._error(node, "the keys of a dictionary must be strings")
                return dict(zip(keys, map(inner, node.values)))
            case ast.UnaryOp() if type(node.op) in _OPERATORS:
                return self._apply(node, _OPERATORS[type(node.op)], inner(node.operand))
            case ast.BinOp():
                return self._binary(node, node.op, inner(node.left), inner(node.right))
            case ast.Subscript():
                container, key = inner(node.value), inner(node.slice)
                if not isinstance(key, int | str):
                    raise self._error(node, "a subscript must be an integer or a string")
                return self._apply(node, operator.getitem, container, key)
            case ast.JoinedStr():
                return "".join(map(inner, node.values))
            case ast.FormattedValue():
                return self._formatted(
                    node, inner(node.value), inner(node.format_spec) if node.format_spec else ""
                )
        raise self._error(node, "Ricci does not compute this", _KNOWN)

    def _binary(self, node: ast.stmt | ast.expr, kind: ast.operator, a: Any, b: Any) -> Any:
        """The size of a result is known before it is made."""
        lengths = [len(x) for x in (a, b) if isinstance(x, _SEQUENCES)]
        integers = [x for x in (a, b) if isinstance(x, int)]
        if isinstance(kind, ast.Add) and lengths:
            self._spend(node, sum(lengths))
        elif isinstance(kind, ast.Mult) and lengths and integers:
            self._spend(node, lengths[0] * max(integers[0], 0))
        elif type(kind) not in _OPERATORS or not all(isinstance(x, int | float) for x in (a, b)):
            problem = f"this operator does not take {type(a).__name__} and {type(b).__name__}"
            raise self._error(node, problem, "To build text, use an f-string.")
        grows = (isinstance(kind, ast.Pow) and abs(a) > 1) or (isinstance(kind, ast.LShift) and a)
        if grows and len(integers) == 2 and b > INTEGER_BITS:
            raise self._too_large(node)
        return self._apply(node, _OPERATORS[type(kind)], a, b)

    def _formatted(self, node: ast.FormattedValue, value: Any, specification: str) -> str:
        if not isinstance(value, int | float | str):
            raise self._error(node, f"an f-string takes numbers and strings, not {type(value).__name__}")
        if len(specification) > 20 or re.search(r"\d{4}", specification):
            raise self._error(node, "this format is too wide", kind=LimitError)
        text: str = self._apply(node, format, _CONVERSIONS[node.conversion](value), specification)
        self._spend(node, len(text))
        return text

    def _apply(self, node: ast.stmt | ast.expr, function: Callable[..., Any], *operands: Any) -> Any:
        try:
            result = function(*operands)
        except KeyError as error:
            raise self._error(node, f"there is no key {error!s:.60}") from None
        except (ArithmeticError, IndexError, TypeError, ValueError) as error:
            raise self._error(node, f"{error!s:.200}") from None
        if isinstance(result, complex):
            raise self._error(node, "the result is not a real number")
        return self._bounded(node, result)

    def _bounded(self, node: ast.stmt | ast.expr, value: Any) -> Any:
        if isinstance(value, int) and value.bit_length() > INTEGER_BITS:
            raise self._too_large(node)
        return value

    def _too_large(self, node: ast.stmt | ast.expr) -> Error:
        return self._error(node, f"this integer has more than {INTEGER_BITS} bits", kind=LimitError)

    def _spend(self, node: ast.stmt | ast.expr, elements: int) -> None:
        self.elements += elements
        if self.elements > MOST_ELEMENTS:
            problem = f"the strings and lists that it computes pass {MOST_ELEMENTS:,} elements"
            raise self._error(node, problem, kind=LimitError)
