"""Splits a program into statements. Expressions go to Python's parser, and are never evaluated."""

import ast
import keyword
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise

from ricci.errors import ArgumentTypeError, LimitError, NotationError
from ricci.notation import characters
from ricci.notation.limits import (
    DEEPEST_NESTING,
    HIGHEST_RANK,
    LONGEST_STATEMENT,
    MOST_CHARACTERS,
    MOST_STATEMENTS,
    suspicion,
)
from ricci.notation.source import Source, Span

REDUCTIONS = {
    **{"+=": "sum", "*=": "product", ">=": "max", "<=": "min", "&=": "all", "|=": "any"},
    **{f"{name}=": name for name in ("max", "min", "argmax", "argmin", "argtop", "logsumexp")},
}
WRITES = {"=": None, "+=": "sum", ">=": "max", "<=": "min", "max=": "max", "min=": "min"}

_NAME = r"[A-Za-z_]\w*"
_TARGET = re.compile(rf"\s*({_NAME})\s*\[")
_ASSIGNMENT = re.compile(rf"\s*(?::\s*({_NAME})\b\s*)?((?:{_NAME}|[-+*/<>&|^%])?=(?!=))(!|\.(?!\d))?")
_EXTENT = re.compile(rf"\s*({_NAME})\s+in\b(?:\s*({_NAME})\s*:)?")
_CLAUSE = r"\bwhere\b(?! *[(\[.])|\bscan\b(?=\s+(?!(?:if|else|where|in|scan)\b)[A-Za-z])"
_RESERVED = ("if", "else", "and", "or", "not", "in", "True", "False")
_KEYWORD = re.compile(rf"\b(\d*)({'|'.join(word for word in keyword.kwlist if word not in _RESERVED)})\b")
_CLOSERS = {"(": ")", "[": "]"}


@dataclass(frozen=True)
class Extent:
    """`axis in value`, or `axis in size:value` where the value is a hint."""

    axis: ast.Name
    size: ast.Name | None
    value: ast.expr


@dataclass(frozen=True)
class Range:
    """`axis in range(start, stop)`"""

    axis: ast.Name
    call: ast.Call


@dataclass(frozen=True)
class Assignment:
    left: ast.Subscript
    dtype: Span | None
    operator: str  # without its `!` or `.`
    operator_span: Span
    writes: bool  # whether it ends in `.`
    right: ast.expr
    extents: tuple[Extent, ...]
    range: Range | None
    scan: ast.Name | None

    @property
    def name(self) -> str:
        return name_of(self.left)

    @cached_property
    def own_reads(self) -> list[ast.Subscript]:
        nodes = in_text_order(self.right)
        return [node for node in nodes if isinstance(node, ast.Subscript) and name_of(node) == self.name]


def name_of(read: ast.Subscript) -> str:
    return read.value.id if isinstance(read.value, ast.Name) else ""


def subscripts(read: ast.Subscript) -> list[ast.expr]:
    return read.slice.elts if isinstance(read.slice, ast.Tuple) else [read.slice]


def is_axis_name(name: str) -> bool:
    return name[0].isupper()


def in_text_order(*roots: ast.expr) -> list[ast.expr]:
    nodes = [node for root in roots for node in ast.walk(root) if isinstance(node, ast.expr)]
    return sorted(nodes, key=lambda node: node.col_offset)


def parse(
    text: str, check_limits: Callable[[Source, Assignment], None] = lambda *_: None
) -> tuple[Source, list[Assignment]]:
    """`check_limits` sees the statements that may pass a limit, before the others are parsed."""
    if not isinstance(text, str):
        raise ArgumentTypeError(f"a program is a string of index notation, not {type(text).__name__}")
    if len(text) > MOST_CHARACTERS:
        raise LimitError(f"the program has {len(text):,} characters; the limit is {MOST_CHARACTERS:,}")
    # An editor shows each of these as the end of a line, so a comment must not run on past it.
    source = Source(re.sub(r"\r\n?|[\x85\u2028\u2029]", "\n", text.removeprefix("\ufeff")))
    parser = _Parser(source)
    spans = parser.statement_spans()
    early: dict[Span, Assignment] = {}
    for span in parser.suspects(spans):
        with suppress(NotationError):  # other faults are reported in the order of the text
            early[span] = parser.statement(span)
            check_limits(source, early[span])
    statements = [early.get(span) or parser.statement(span) for span in spans]
    if not statements:
        raise source.error(Span(0, 0), "the program is empty", "Write a statement such as `y[N] = x[N] + 1`.")
    return source, statements


class _Parser:
    """Works on `code`: the text, changed without moving any character until Python can parse its parts."""

    def __init__(self, source: Source) -> None:
        self.source = source
        code = re.sub(r"#.*|\\[ \t]*\n|[^\S\n ]", lambda m: " " * len(m[0]), source.text)
        if stray := re.search(r"[^\n -~]|[\\{}$?@]", code):
            problem = f"{characters.named(stray[0])} is not part of the notation"
            raise source.error(Span(*stray.span()), problem, "Outside comments, use plain ASCII.")
        code = _KEYWORD.sub(lambda m: m[1] + "_" * len(m[2]), code)
        self.code = code.replace("`", "'")
        self.partners = self._pair_brackets()

    def _pair_brackets(self) -> dict[int, int]:
        partners: dict[int, int] = {}
        opened: list[int] = []
        for bracket in re.finditer(r"[][();]", self.code):
            at = bracket.start()
            if bracket[0] in _CLOSERS:
                opened.append(at)
            elif opened and _CLOSERS[self.code[opened[-1]]] == bracket[0]:
                partners[opened.pop()] = at
            elif opened:
                break
            elif bracket[0] != ";":
                raise self.source.error(Span(at, at + 1), f"this `{bracket[0]}` closes nothing", "Remove it.")
        if opened:
            at, bracket_text = opened[-1], self.code[opened[-1]]
            cure = f"Add a `{_CLOSERS[bracket_text]}`."
            raise self.source.error(Span(at, at + 1), f"this `{bracket_text}` is never closed", cure)
        return partners

    def _outside_brackets(self, pattern: str, span: Span) -> Iterator[re.Match[str]]:
        finder, at = re.compile(rf"[(\[]|{pattern}"), span.start
        while found := finder.search(self.code, at, span.stop):
            at = self.partners.get(found.start(), found.end() - 1) + 1
            if found.start() not in self.partners:
                yield found

    def _split(self, span: Span, cuts: list[re.Match[str]]) -> list[Span]:
        edges = [
            Span(span.start, span.start),
            *(Span(*cut.span()) for cut in cuts),
            Span(span.stop, span.stop),
        ]
        return [Span(before.stop, after.start) for before, after in pairwise(edges)]

    def _head(self, at: int) -> tuple[re.Match[str] | None, re.Match[str] | None]:
        target = _TARGET.match(self.code, at)
        return target, target and _ASSIGNMENT.match(self.code, self.partners[target.end() - 1] + 1)

    def statement_spans(self) -> list[Span]:
        whole = Span(0, len(self.code))
        breaks = self._outside_brackets(r";[;\s]*|\n(?= *\w)", whole)
        cuts = (cut for cut in breaks if cut[0] != "\n" or self._head(cut.end())[1])
        # A statement has at most one cut on each side.
        parts = self._split(whole, list(islice(cuts, 2 * MOST_STATEMENTS + 2)))
        spans = [span for span in parts if self.code[span.start : span.stop].strip()]
        if len(spans) > MOST_STATEMENTS:
            problem = f"the program has more than the limit of {MOST_STATEMENTS:,} statements"
            at = self._trimmed(spans[MOST_STATEMENTS])
            raise self.source.error(at, problem, "Split it into several ops.", LimitError)
        for span in spans:
            if (length := sum(map(len, self.code[span.start : span.stop].split()))) > LONGEST_STATEMENT:
                problem = f"the statement has {length:,} characters; the limit is {LONGEST_STATEMENT:,}"
                cure = "Split it into several statements."
                raise self.source.error(self._trimmed(span), problem, cure, LimitError)
        return spans

    def suspects(self, spans: list[Span]) -> list[Span]:
        """The statements that may pass a limit, the likeliest first."""
        shares = {span: suspicion(self.code[span.start : span.stop]) for span in spans}
        return sorted((span for span in spans if shares[span] > 0.5), key=lambda span: -shares[span])

    def _trimmed(self, span: Span) -> Span:
        part = self.code[span.start : span.stop]
        return Span(span.stop - len(part.lstrip()), span.start + len(part.rstrip())) if part.strip() else span

    def statement(self, span: Span) -> Assignment:
        target, assignment = self._head(span.start)
        if not target or not assignment:
            at = Span(self.partners[target.end() - 1] + 1, span.stop) if target else span
            cure = "A statement looks like `y[N] = ...` or `y[N] +=! ...`; a result of rank 0 is `y[]`."
            raise self.source.error(self._trimmed(at), "expected a tensor and an assignment", cure)
        operator, suffix = self.source.quote(Span(*assignment.span(2))), assignment[3] or ""
        operator_span = Span(assignment.start(2), assignment.end())
        if operator not in (WRITES if suffix == "." else REDUCTIONS) and operator + suffix != "=":
            known = ["=", *(f"{r}!" for r in REDUCTIONS), *(f"{w}." for w in WRITES)]
            cure = f"The assignments are {' '.join(known)}"
            raise self.source.error(operator_span, f"`{operator}{suffix}` is not an assignment", cure)
        rest = Span(assignment.end(), span.stop)
        words = list(self._outside_brackets(_CLAUSE, rest))
        right, *clauses = self._split(rest, words)
        parts: dict[str, list[Span]] = {"where": [], "scan": []}
        for word, clause in zip(words, clauses):
            parts[word[0]] += self._split(clause, list(self._outside_brackets(",", clause)))
        left = self._expression(Span(target.start(1), assignment.start()))
        if not isinstance(left, ast.Subscript) or not name_of(left):
            raise self.source.error(left, f"`{target[1]}` cannot name a tensor", "Choose another name.")
        dtype = Span(*assignment.span(1)) if assignment[1] else None
        value, bounds = self._expression(right), list(map(self._extent, parts["where"]))
        extents, ranges = (
            [b for b in bounds if isinstance(b, Extent)],
            [b for b in bounds if isinstance(b, Range)],
        )
        if ranges[1:]:
            cure = "Give the others extents, or reduce in two statements."
            raise self.source.error(ranges[1].call, "a statement has at most one `range`", cure)
        axes = tuple(extents), next(iter(ranges), None), self._scanned(parts["scan"])
        return Assignment(left, dtype, operator, operator_span, suffix == ".", value, *axes)

    def _scanned(self, spans: list[Span]) -> ast.Name | None:
        for number, span in enumerate(map(self._trimmed, spans)):
            if number or not re.fullmatch(r"[A-Z]\w*", self.code[span.start : span.stop]):
                raise self.source.error(span, "a scan runs along one axis", "Write `... scan T`.")
        return self._name(self._trimmed(spans[0])) if spans else None

    def _extent(self, span: Span) -> Extent | Range:
        found = _EXTENT.match(self.code, span.start, span.stop)
        if not found or not is_axis_name(found[1]):
            cure = "Write `where H in 30, W in 30`; an axis starts with a capital."
            raise self.source.error(self._trimmed(span), "expected an axis and its extent", cure)
        size = self._name(Span(*found.span(2))) if found[2] else None
        axis, value = self._name(Span(*found.span(1))), self._expression(Span(found.end(), span.stop))
        match value:
            case ast.Call(func=ast.Name(id="range"), args=[_] | [_, _], keywords=[]) if not size:
                return Range(axis, value)
            case ast.Call(func=ast.Name(id="range")):
                cure = "Write `J in range(ptr[R], ptr[R + 1])`."
                raise self.source.error(value, "a `range` takes a start and a stop, or only a stop", cure)
        return Extent(axis, size, value)

    def _name(self, span: Span) -> ast.Name:
        return ast.Name(self.source.quote(span), col_offset=span.start, end_col_offset=span.stop)

    def _expression(self, span: Span) -> ast.expr:
        span = self._trimmed(span)
        text = self.code[span.start : span.stop].replace("\n", " ")
        if not text.strip():
            raise self.source.error(span, "an expression is missing", "Write one here.")
        # Python has no empty subscript, so `x[]` is parsed as the call `x()` and turned back below.
        text = re.sub(r"(?<=\w)( *)\[( *)\]", r"\1(\2)", text)
        try:
            root = ast.parse(text, mode="eval").body
        except SyntaxError as error:
            if error.msg.startswith("too many nested"):
                raise self._too_deep(span) from None
            if "int_max_str_digits" in error.msg:
                raise self.source.error(span, "an integer here does not fit int64") from None
            at = span.start + (error.offset - 1 if error.offset else len(text))
            cure = "Look for a missing operand, operator, comma or `;` here."
            if reserved := re.search(rf"\b({'|'.join(_RESERVED)}) *\[", text):
                cure = f"`{reserved[1]}` is a reserved word, which cannot name a tensor."
            raise self.source.error(Span(at, at + 1), error.msg.split(". ")[0], cure) from None
        except (RecursionError, MemoryError):
            raise self._too_deep(span) from None
        return self._restore(root, span, 0)

    def _too_deep(self, span: Span) -> Exception:
        problem = f"the expression nests more than {DEEPEST_NESTING} operations deep"
        return self.source.error(span, problem, "Split it into several statements.", LimitError)

    def _restore(self, node: ast.AST, span: Span, depth: int) -> ast.expr:
        """Gives each node its place in the whole text and its name as written."""
        if depth > DEEPEST_NESTING:
            raise self._too_deep(span)
        for field, value in ast.iter_fields(node):
            if isinstance(value, ast.AST):
                setattr(node, field, self._restore(value, span, depth + 1))
            elif isinstance(value, list):
                value[:] = [self._restore(v, span, depth + 1) if isinstance(v, ast.AST) else v for v in value]
        if isinstance(node, ast.expr | ast.keyword):
            at = Span(span.start + node.col_offset, span.start + (node.end_col_offset or 0))
            node.col_offset, node.end_col_offset = at
            if isinstance(node, ast.Name):
                node.id = self.source.quote(at)
            elif isinstance(node, ast.Subscript) and (rank := len(subscripts(node))) > HIGHEST_RANK:
                raise self.source.error(
                    at, f"the rank is {rank}, above the limit of {HIGHEST_RANK}", kind=LimitError
                )
            elif isinstance(node, ast.Call) and self.code[at.stop - 1] == "]":
                empty = ast.copy_location(ast.Tuple([]), node)
                node = ast.copy_location(ast.Subscript(node.func, empty), node)
        return node  # type: ignore[return-value]
