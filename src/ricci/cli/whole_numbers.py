"""Reads whole numbers as spreadsheets write them: `1024`, `1024.00`, `1 024`, `1.048.576`."""

import re
from collections.abc import Iterable
from decimal import Decimal

_MOST_DIGITS = 18  # fits 64 bits
_LONGEST = 64  # characters of a cell that are worth matching
_PLAIN = re.compile(rf"[-+]?[0-9]{{1,{_MOST_DIGITS}}}")
_FORMS = {
    point: re.compile(
        rf"(?P<whole>[-+]?(?:[0-9]+|(?!.*[eE])[1-9][0-9]{{0,2}}(?:[{group}\s'\u2019_][0-9]{{3}})+))"
        rf"(?:[{point}](?P<fraction>[0-9]*))?(?:[eE](?P<power>[-+]?[0-9]{{1,3}}))?"
    )
    for point, group in (".,", ",.")
}


def decimal_marks(cells: Iterable[str]) -> str:
    """The one mark that the cells show to be their decimal point, or else both."""
    shown = set()
    for cell in cells:
        if len(cell) <= _LONGEST and ("." in cell or "," in cell):
            fitting = [point for point, form in _FORMS.items() if form.fullmatch(cell)]
            if len(fitting) == 1:
                shown.add(fitting[0])
    return shown.pop() if len(shown) == 1 else ".,"


def parse(cell: str, marks: str) -> int:
    """A ValueError says what is wrong, as the end of a sentence about the cell."""
    if _PLAIN.fullmatch(cell):
        return int(cell)
    matches = [match for point in marks if len(cell) <= _LONGEST and (match := _FORMS[point].fullmatch(cell))]
    if not matches:
        raise ValueError("is not a whole number")
    if len({_value(match) for match in matches}) > 1:
        raise ValueError("has a mark that may part thousands or decimals. Write the number without it")
    value, match = _value(matches[0]), matches[0]
    if value != int(value):
        raise ValueError("is not a whole number")
    if abs(value) >= 10**_MOST_DIGITS:
        raise ValueError(f"has more than {_MOST_DIGITS} digits")
    if int(match["power"] or 0) > len(match["fraction"] or ""):
        raise ValueError("may have been rounded by a spreadsheet. Write all its digits")
    return int(value)


def _value(match: re.Match[str]) -> Decimal:
    whole = re.sub(r"[^-0-9]", "", match["whole"])
    return Decimal(f"{whole}.{match['fraction'] or 0}e{match['power'] or 0}")
