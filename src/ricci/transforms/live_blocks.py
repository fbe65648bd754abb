"""Summarises a stream's mask tensors in a small table, from which its kernel learns which blocks to skip."""

from dataclasses import replace

import numpy as np

from ricci.ir import monoids, ops
from ricci.ir.dtypes import BOOL
from ricci.ir.expr import Expr, substitute
from ricci.ir.faults import without_checks
from ricci.ir.tensor import Program, Reduce, Statement, Tensor, own_indices, tensor_over, volume
from ricci.transforms.masks import as_affine, find_masks
from ricci.transforms.streams import Stream, find_streams

CELL = 64  # points along a query axis or a key axis that one entry covers
_FEWEST_POINTS = 2**20  # of the score matrix, for a table to be worth a kernel of its own
_FEWEST_USES = 8  # of each number of an additive mask


def tabulate_live_blocks(program: Program) -> Program:
    replacements: dict[Tensor, list[Statement]] = {}
    tables: dict[object, Reduce] = {}  # the layers of a model share one, which the first makes
    places = {statement.results[0]: place for place, statement in enumerate(program.statements)}
    streams = find_streams(program.statements, program.readers(), program.kept)
    for stream in sorted(streams, key=lambda stream: places[stream.products[0].results[0]]):
        if found := _table(stream):
            table, indices = found
            known = tables.setdefault((table.axes, table.reduced, table.values), table)
            entry = known.results[0].read(indices)
            replacements |= {statement.results[0]: [] for statement in stream.statements}
            folds = [replace(fold, live=entry) for fold in stream.folds]
            new = [table] if known is table else []
            replacements[stream.products[0].results[0]] = [*new, *stream.products, *folds]
    return program.with_statements(
        new for old in program.statements for new in replacements.get(old.results[0], [old])
    )


def _table(stream: Stream) -> tuple[Reduce, list[Expr]] | None:
    """The statement that makes it, and the indices of a point's entry."""
    if len(stream.keys) > 1 or ops.hint(volume(stream.keys)) < 4 * CELL:
        return None
    (key,), sided = stream.keys, [*stream.sides.left, *stream.keys]
    masks = find_masks(
        [without_checks()(fold.values[0]) for fold in stream.folds],
        -np.inf if stream.is_softmax else 0,
        lambda expr: expr.free.isdisjoint(stream.width) and not stream.reads_results(expr),
    )
    masks = [mask for mask in masks if key in mask.node.free and not as_affine(mask, sided)]
    if not masks or ops.hint(volume(stream.tile)) < _FEWEST_POINTS:
        return None
    condition = ops.all_of(mask.holds for mask in masks)
    used = [axis for axis in stream.tile if axis in condition.free]
    if stream.grouped and stream.grouped[0] in used:
        return None  # the rows of one block would need the entries of several heads
    # A bias that few scores share is rarely a mask, and the table would read it all a second time.
    is_additive = any(mask.node.args and mask.node.args[0].dtype.is_float for mask in masks)
    if is_additive and _FEWEST_USES * ops.hint(volume(used)) > ops.hint(volume(stream.tile)):
        return None
    cut = [axis for axis in used if axis in sided]
    cells = {a: ops.axis(f"{a.attr.name}.cell", ops.ceil_divide(ops.extent(a), CELL)) for a in cut}
    within = {a: ops.axis(f"{a.attr.name}.within", ops.const(CELL)) for a in cut}
    at = {axis: cell * CELL + within[axis] for axis, cell in zip(cut, own_indices(cells.values()))}
    term = ops.all_of(at[axis] < ops.extent(axis) for axis in cut) & substitute(condition, at)
    axes, first = tuple(cells.get(axis, axis) for axis in used), stream.folds[0]
    table = tensor_over(f"{first.results[0].name}.live", BOOL, axes)
    entry = [axis // CELL if axis in cut else axis for axis in used]
    return Reduce((table,), axes, (term,), tuple(within.values()), monoids.ANY, origins=first.origins), entry
