"""Shares the longest rows of a ragged reduction out among blocks, so that no block gets most of the work.

The ragged axis is cut into equal cells. A row that is longer than a cell is long, so a cell meets at most
two: one that has begun by its start, and one that begins in it. Each of those is a piece, reduced apart.
A long row then reduces its pieces in place of its terms.
"""

from collections.abc import Sequence
from dataclasses import replace

from ricci.ir import ops
from ricci.ir.dtypes import INDEX, smallest_int
from ricci.ir.expr import Expr, Rewriter, substitute
from ricci.ir.faults import without_checks
from ricci.ir.tensor import ENDLESS, Map, Program, Ragged, Span, Statement, tensor_over

_CELL = 3072  # terms, unless that makes too many cells
_FEWEST_CELLS = 32  # with fewer, one block takes the longest row sooner than two more kernels start
_CELLS_A_BLOCK = 6  # so a row that one block takes is a small part of its work
_RADIX = 8  # of a search, whose time is that of its rounds


def share_long_rows(program: Program, blocks: int) -> Program:
    """`blocks` run at once."""
    return program.with_statements(new for old in program.statements for new in _shared(old, blocks))


def _shared(statement: Statement, blocks: int) -> Sequence[Statement]:
    if not isinstance(statement, Ragged) or (terms := ops.extent(statement.span.axis)) is ENDLESS:
        return [statement]
    span, cells = (
        statement.span.mapped(without_checks()),
        min(_CELLS_A_BLOCK * blocks, -(-ops.hint(terms) // _CELL)),
    )
    keys = span.keys_among(statement.axes)
    if (
        cells < _FEWEST_CELLS
        or len(keys) != 1
        or substitute(span.start, {keys[0]: keys[0] + 1}) is not span.stop
    ):
        return [statement]
    (row,), name, length = keys, statement.results[0].name, ops.maximum(ops.ceil_divide(terms, cells), 1)

    def is_long(own: Span) -> Expr:
        return own.stop - own.start > ops.where(
            terms < 2 * cells, terms, length
        )  # the axis must count pieces

    piece, search = ops.axis(f"{name}.piece", ops.const(2 * cells)), list[Statement]()
    first, is_second = piece // 2 * length, piece % 2 > 0

    def tabled(role: str, value: Expr, most: int) -> Expr:
        """Most pieces are empty, and their blocks should learn that from one load."""
        table = tensor_over(f"{name}.{role}", smallest_int(0, most), [piece])
        search.append(
            Map((table,), (piece,), (ops.cast(value, table.dtype),), True, origins=statement.origins)
        )
        return ops.cast(table.read([piece]), INDEX)

    owner = tabled("owners", _row_at(first + piece % 2 * (length - 1), span.start, row), row.high)
    at_owner = Rewriter(known={row: owner})
    owned = _clamped(span.mapped(at_owner))
    counts = is_long(owned) & ops.where(is_second, owned.start > first, owned.start <= first)
    start = tabled("starts", ops.minimum(ops.maximum(owned.start, first), terms), terms.high)
    stop = ops.where(counts, ops.maximum(ops.minimum(owned.stop, first + length), start), start)
    within = Span(span.axis, start, tabled("stops", stop, terms.high))
    others = tuple(axis for axis in statement.domain if axis not in (row, span.axis))
    partials = tuple(tensor_over(f"{r.name}.pieces", r.dtype, (piece, *others)) for r in statement.results)
    how = tuple(map(at_owner, statement.values)), (span.axis,), statement.monoid
    pieces = Ragged(partials, (piece, *others), *how, within, origins=statement.origins)

    own = _clamped(statement.span)
    start = ops.where(is_long(own), own.start // length + ops.ceil_divide(own.start, length), own.start)
    stop = ops.where(is_long(own), 2 * ops.ceil_divide(own.stop, length) - 1, own.stop)
    merged = (partial.read((span.axis, *others)) for partial in partials)
    values = tuple(ops.where(is_long(_clamped(span)), *pair) for pair in zip(merged, statement.values))
    return [*search, pieces, replace(statement, values=values, span=Span(span.axis, start, stop))]


def _clamped(span: Span) -> Span:
    """Bad offsets are reported, but only after the kernel has run."""
    return Span(span.axis, *(ops.minimum(ops.maximum(end, 0), ops.extent(span.axis)) for end in span.exprs))


def _row_at(place: Expr, start: Expr, row: Expr) -> Expr:
    """The last row that starts at or before it."""
    found, step = ops.ZERO, 1
    while step * _RADIX <= row.high:
        step *= _RADIX
    while step:
        tried = [found + digit * step for digit in range(1, _RADIX) if digit * step <= row.high]
        passed = [(i < ops.extent(row)) & (substitute(start, {row: i}) <= place) for i in tried]
        found, step = (
            ops.minimum(found + step * sum(ops.where(p, 1, 0) for p in passed), row.high),
            step // _RADIX,
        )
    return found
