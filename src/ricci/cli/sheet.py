"""A CSV file as a spreadsheet saves it, which can be written back unchanged but for one column."""

import codecs
import csv
import io
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ricci.errors import ArgumentError, LimitError
from ricci.notation.characters import remark_on

MOST_BYTES = 64 * 2**20
MOST_LINES = 2_000_000  # a spreadsheet may save all of its 2**20 rows, though they are blank
LONGEST_LINE = 1_000_000
_MOST_TITLE_LINES = 1_000
_DELIMITERS = ",;\t|"
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


class Row(NamedTuple):
    line: int  # from 1
    last_line: int  # later, if a quoted cell holds line breaks
    cells: list[str]


class Sheet:
    """The header is the first line with all the `required` names, which are in lower case."""

    def __init__(self, path: str, required: Sequence[str]) -> None:
        self.name = "standard input" if path == "-" else f"`{path}`"
        content = self._read(path)
        self.mark = next((mark for mark in _MARKS if content.startswith(mark)), b"")
        self.encoding = _MARKS.get(self.mark, "utf-8")
        try:
            # Bytes of another encoding pass through as they are, so none need be guessed.
            text = content[len(self.mark) :].decode(self.encoding, "surrogateescape")
        except UnicodeError:
            text = "\0"
        if "\0" in text:
            raise ArgumentError(f"{self.name} is not a text file. Save it as CSV, in UTF-8.")
        if max(text.count("\n"), text.count("\r")) > MOST_LINES:
            raise LimitError(f"{self.name} has more than the limit of {MOST_LINES:,} lines")
        self.lines = io.StringIO(text, newline="").readlines()
        if max(map(len, self.lines), default=0) > LONGEST_LINE:
            raise LimitError(f"{self.name} has a line of more than the limit of {LONGEST_LINE:,} characters")
        first, self.delimiter = self._find_header(required)
        self.header = next(self._rows_from(first))
        self.names = _names(self.header.cells)

    def column(self, name: str) -> int | None:
        if self.names.count(name) > 1:
            raise ArgumentError(f"{self.name}, line {self.header.line}: two columns are named `{name}`")
        return self.names.index(name) if name in self.names else None

    def rows(self) -> Iterator[Row]:
        """Those below the header, but for blank ones and `# comments`."""
        for row in self._rows_from(self.header.last_line):
            filled = [cell for cell in row.cells if cell.strip()]
            if len(filled) > 1 or (filled and not filled[0].startswith("#")):
                yield row

    def with_column(self, name: str, rows: Sequence[Row], values: Sequence[int]) -> bytes:
        """The file, with the values in the column of that name, which is added if there is none."""
        cells = [(row, str(value)) for row, value in zip(rows, values, strict=True)]
        if (column := self.column(name)) is None:
            cells.append((self.header, name))
            column = max(len(row.cells) for row, _ in cells)
        lines = self.lines.copy()
        for row, value in cells:
            blanks = [""] * (row.last_line - row.line)
            lines[row.line - 1 : row.last_line] = [self._set(row, column, value), *blanks]
        return self.mark + "".join(lines).encode(self.encoding, "surrogateescape")

    def _set(self, row: Row, column: int, value: str) -> str:
        text = "".join(self.lines[row.line - 1 : row.last_line])
        body = text.rstrip("\r\n")
        # Cells are cut from the text, since a CSV writer would change their quotes and spaces.
        pieces = iter(body.split(self.delimiter))
        spelt = [
            self.delimiter.join(next(pieces) for _ in range(cell.count(self.delimiter) + 1))
            for cell in row.cells
        ]
        spelt += [""] * (column + 1 - len(spelt))
        spelt[column] = value
        return self.delimiter.join(spelt) + text[len(body) :]

    def _read(self, path: str) -> bytes:
        try:
            if path == "-":
                content = sys.stdin.buffer.read(MOST_BYTES + 1)
            else:
                with Path(os.path.expanduser(path)).open("rb") as file:
                    content = file.read(MOST_BYTES + 1)
        except OSError as error:
            raise ArgumentError(f"cannot read {self.name}: {error.strerror or error}") from None
        if len(content) > MOST_BYTES:
            raise LimitError(f"{self.name} is larger than the limit of {MOST_BYTES >> 20} MiB")
        return content

    def _find_header(self, required: Sequence[str]) -> tuple[int, str]:
        nearest, hint = 0, ""
        for number, line in enumerate(self.lines[:_MOST_TITLE_LINES]):
            if not any(name in line.casefold() for name in required):
                continue
            for delimiter in _DELIMITERS:
                onward = (self.lines[later] for later in range(number, len(self.lines)))
                try:
                    names = _names(next(csv.reader(onward, delimiter=delimiter, skipinitialspace=True)))
                except csv.Error:
                    continue
                if not (missing := [name for name in required if name not in names]):
                    return number, delimiter
                if (found := len(required) - len(missing)) > nearest:
                    nearest, hint = found, f". Line {number + 1} lacks {', '.join(missing)}.{remark_on(line)}"
        raise ArgumentError(f"{self.name} has no header with the columns {', '.join(required)}{hint}")

    def _rows_from(self, first: int) -> Iterator[Row]:
        # Without `strict`, a quote that is never closed would swallow the rows below it.
        reader = csv.reader(self.lines[first:], delimiter=self.delimiter, skipinitialspace=True, strict=True)
        start = first
        try:
            for cells in reader:
                yield Row(start + 1, first + reader.line_num, cells)
                start = first + reader.line_num
        except csv.Error as error:
            raise ArgumentError(f"{self.name}, line {start + 1}: {error}. Check its quotes.") from None


def _names(cells: Sequence[str]) -> list[str]:
    return [cell.strip().lstrip("# ").casefold() for cell in cells]


def printable(cell: str, most: int = 40) -> str:
    """Safe for a terminal and for XML, whatever bytes the file held."""
    shown = "".join(letter if letter.isprintable() else "?" for letter in cell[:most])
    return shown + "..." * (len(cell) > most)
