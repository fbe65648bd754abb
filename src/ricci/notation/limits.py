"""The limits on a program, and a guess from its bare text at which statements pass them.

A long program takes seconds to parse, for which a refusal should not wait. The guess only picks the
statements to parse first, and refuses nothing.
"""

import re
from math import inf

MOST_CHARACTERS = 1_000_000
MOST_STATEMENTS = 10_000
LONGEST_STATEMENT = 20_000  # characters, without comments and white space
DEEPEST_NESTING = 150
HIGHEST_RANK = 24
LARGEST_SIZE = 2**40

_OPERATORS = ("if", "not", "< >", "|", "^", "&", "<< >>", "+ -", "* / // %", "~ **", ".")  # loosest first
_BINDING = {mark: place for place, marks in enumerate(_OPERATORS, 1) for mark in marks.split()}
_MARK = re.compile(r"\*\*|//|<<|>>|[-+*/%&|^~<>.,()[\]]|\b(?:if|not)\b")
_SIGN = re.compile(r"([-+*/%&|^~<>=,(\[]\s*|[\d.][eE])[-+]")  # which binds like `~`
_NUMBERS = re.compile(r"\bin\b(?:\s*\w+\s*:)?([-+*<()\s\d_]+)")  # in an extent


def suspicion(statement: str) -> float:
    """About the share of its nearest limit that a statement takes. Its brackets must pair."""
    if any(map(_may_be_large, _NUMBERS.findall(statement))):
        return inf
    marks = _MARK.findall(_SIGN.sub(r"\1~", statement))
    if len(marks) < DEEPEST_NESTING // 2 and marks.count(",") < HIGHEST_RANK:
        return 0
    depth, rank = _shape(marks)
    return max(depth / DEEPEST_NESTING, rank / HIGHEST_RANK)


def _may_be_large(formula: str) -> bool:
    return "**" in formula or "<<" in formula or sum(map(str.isdigit, formula)) >= len(str(LARGEST_SIZE))


def _shape(marks: list[str]) -> tuple[int, int]:
    """The depth of the tree, and the most items in one subscript, by operator precedence."""
    waiting: list[tuple[int, int]] = []  # a binding, 0 for a bracket, and the depth to its left
    items: list[int] = []
    depth = rank = 0
    for mark in ("(", *marks, ")"):
        binding = _BINDING.get(mark, 0)
        if mark in "([":
            items.append(1)
        else:
            while waiting[-1][0] >= (binding or 1):
                depth = max(depth, waiting.pop()[1]) + 1
            if not binding:
                depth = max(depth, waiting.pop()[1])
                items[-1] += mark == ","
        if mark in ")]":
            rank = max(rank, items.pop() * (mark == "]"))
            depth += 1
        else:
            waiting.append((binding, depth))
            depth = 0
    return depth, rank
