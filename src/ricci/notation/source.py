"""A program's text, and messages that point into it."""

import ast
import difflib
import sys
import traceback
import warnings
from bisect import bisect
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, takewhile
from typing import NamedTuple, TypeAlias

from ricci.errors import Error, NotationError
from ricci.ir.expr import Expr
from ricci.ir.tensor import Fault

_CONTEXT = 70  # characters shown on each side of the caret
_LONGEST_GUESSED = 40  # characters of a name; comparing two takes time in their square
# A call passes through decorators, and through Dynamo, to hide the compiler from it.
_OWN_MODULES = ("ricci.", "contextlib", "torch._dynamo.")


class Span(NamedTuple):
    start: int
    stop: int


Place: TypeAlias = Span | ast.expr | ast.keyword


def span_of(place: Place) -> Span:
    """The parser rewrites each node's columns to offsets in the whole text."""
    return place if isinstance(place, Span) else Span(place.col_offset, place.end_col_offset or 0)


@dataclass(frozen=True)
class Source:
    text: str

    @cached_property
    def _line_starts(self) -> list[int]:
        """Every read gets an excerpt for its fault, so counting lines each time would be quadratic."""
        return list(accumulate((len(line) + 1 for line in self.text.split("\n")), initial=0))

    def quote(self, place: Place) -> str:
        start, stop = span_of(place)
        return " ".join(self.text[start:stop].split())

    def excerpt(self, place: Place, cure: str = "") -> str:
        start, stop = span_of(place)
        number = bisect(self._line_starts, min(start, len(self.text)))
        opening, closing = self._line_starts[number - 1], self._line_starts[number] - 1
        left, stop = max(opening, start - _CONTEXT), min(stop, closing, start + _CONTEXT)
        before = self.text[left:start].lstrip()
        line = before + self.text[start : min(closing, stop + _CONTEXT)]
        label = f"  line {number}: "
        shown = "".join(c if c.isprintable() else " " for c in line).rstrip()
        caret = " " * len(label + before) + "^" * max(1, stop - start)
        return f"\n{label}{shown}\n{caret}" + (f"\n  {cure}" if cure else "")

    def error(self, place: Place, problem: str, cure: str = "", kind: type[Error] = NotationError) -> Error:
        return kind(problem + self.excerpt(place, cure))

    def warn(self, place: Place, problem: str, cure: str) -> None:
        """The warning is charged to the code that called Ricci, however deep the expression is."""
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        own = takewhile(lambda frame: frame.f_globals.get("__name__", "").startswith(_OWN_MODULES), frames)
        warnings.warn(problem + self.excerpt(place, cure), stacklevel=len(list(own)) + 1)

    def fault(self, kind: type[Error], place: Place, *problem: str | Expr, cure: str = "") -> Fault:
        return Fault(kind, (*problem, self.excerpt(place, cure)))


def nearest(name: str, known: Iterable[str], otherwise: str = "", longest: int = _LONGEST_GUESSED) -> str:
    """A cure for a name that is not known."""
    matches = difflib.get_close_matches(name, list(known), 1) if len(name) <= longest else []
    return f"Did you mean `{matches[0]}`?" if matches else otherwise
