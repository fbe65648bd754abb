"""The file that `ricci plan` reads and writes: a row of `id,lower,upper,size` for each buffer."""

import re
import warnings
from collections.abc import Sequence
from itertools import islice

from ricci.cli import whole_numbers
from ricci.cli.sheet import Row, Sheet, printable
from ricci.errors import ArgumentError, LimitError
from ricci.memory.planning import MOST_BLOCKS
from ricci.memory.problem import Block
from ricci.notation.characters import remark_on

_NUMBERS = ("lower", "upper", "size")
_COLUMNS = ("id", *_NUMBERS)
_MOST_COMPLAINTS = 10
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


class BufferTable:
    def __init__(self, path: str) -> None:
        self.sheet = sheet = Sheet(path, _COLUMNS)
        self.columns = {name: column for name in _COLUMNS if (column := sheet.column(name)) is not None}
        self.has_offsets = sheet.column("offset") is not None
        self.rows = list(islice(sheet.rows(), MOST_BLOCKS + 1))
        if len(self.rows) > MOST_BLOCKS:
            raise LimitError(f"{sheet.name} has more than the limit of {MOST_BLOCKS:,} buffers")
        self.ids = [self._cell(row, "id") for row in self.rows]
        self.blocks = self._blocks()
        self._refuse_totals()
        if "alignment" in sheet.names:
            warnings.warn(
                "the column `alignment` is not obeyed. Offsets are sums of sizes, so round those up.",
                stacklevel=1,
            )

    def with_offsets(self, offsets: Sequence[int]) -> bytes:
        return self.sheet.with_column("offset", self.rows, offsets)

    def _cell(self, row: Row, name: str) -> str:
        return row.cells[self.columns[name]].strip() if self.columns[name] < len(row.cells) else ""

    def _blocks(self) -> list[Block]:
        marks = whole_numbers.decimal_marks(self._cell(row, name) for row in self.rows for name in _NUMBERS)
        blocks, complaints = [], []
        first_lines: dict[str, int] = {}
        for row, name in zip(self.rows, self.ids):
            try:
                blocks.append(self._block(row, marks))
                if (first := first_lines.setdefault(name, row.line)) != row.line:
                    raise ValueError(f"the id `{printable(name)}` is on line {first} too")
            except ValueError as error:
                complaints.append(f"{self.sheet.name}, line {row.line}: {error}")
        if (more := len(complaints) - _MOST_COMPLAINTS) > 0:
            complaints[_MOST_COMPLAINTS:] = [f"and {more:,} more"]
        if complaints:
            raise ArgumentError("\n".join(complaints))
        return blocks

    def _refuse_totals(self) -> None:
        """A row of sums is a valid buffer, and would double the peak."""
        everything = sum(block.size for block in self.blocks)
        for row, name, block in zip(self.rows, self.ids, self.blocks):
            if len(self.rows) > 2 and 0 < 2 * block.size == everything and _TOTAL.fullmatch(name):
                raise ArgumentError(
                    f"{self.sheet.name}, line {row.line}: it looks like a row of totals. "
                    "Remove it, or give it another id if it is a buffer."
                )

    def _block(self, row: Row, marks: str) -> Block:
        if any(cell.strip() for cell in row.cells[len(self.sheet.names) :]):
            raise ValueError(
                f"it has {len(row.cells)} cells, and the header {len(self.sheet.names)}. "
                f"Name each column, and quote a cell that holds {self.sheet.delimiter!r}."
                + remark_on("".join(re.findall("[\u201c-\u201f]", "".join(row.cells))))
            )
        if empty := [name for name in _COLUMNS if not self._cell(row, name)]:
            raise ValueError(f"it has no {', '.join(empty)}")
        lower, upper, size = (self._number(row, name, marks) for name in _NUMBERS)
        if upper <= lower:
            raise ValueError(
                f"upper ({upper}) must be more than lower ({lower}), as a life ends just before it"
            )
        if size < 0:
            raise ValueError(f"size ({size}) is negative")
        return Block(lower, upper, size)

    def _number(self, row: Row, name: str, marks: str) -> int:
        cell = self._cell(row, name)
        try:
            return whole_numbers.parse(cell, marks)
        except ValueError as error:
            remark = remark_on(re.sub(r"\s", " ", cell))
            raise ValueError(f"{name} `{printable(cell)}` {error}{remark and '.'}{remark}") from None
