"""Which keys a block of rows can skip, and which need no mask. It serves any sizes of block.

    skipping = Skipping(form)
    reach = skipping.reach(batch, first_row, rows)
    first, full_first, full_stop, stop = reach.blocks(keys)
    for block in range(first, stop):
        if reach.may_be_live(block * keys, keys):
            terms = skipping.unmasked if full_first <= block < full_stop else form.tile

Rows and keys are numbered as `form.left.space` and `form.right.space` number them. Every expression that
comes back depends only on the arguments, on sizes, scalars and loads: any thread can evaluate it.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import product

from ricci.ir import index, ops
from ricci.ir.dtypes import BOOL
from ricci.ir.expr import Expr, Operand
from ricci.schedules.layout import Point
from ricci.schedules.streaming import Streaming, Terms
from ricci.transforms.live_blocks import CELL
from ricci.transforms.masks import as_affine, find_masks

Span = tuple[Expr, Expr]  # start and stop


class Skipping:
    def __init__(self, form: Streaming) -> None:
        self.form = form
        scores = {symbol for fold in form.folds for symbol in fold.state}
        masks = find_masks(form.tile.deciding, form.tile.unit, lambda expr: expr.free.isdisjoint(scores))
        axes = form.left.axes + form.right.axes
        forms = {mask: as_affine(mask, axes) for mask in masks if len(form.right.axes) == 1}
        self.bounds = {mask: affine for mask, affine in forms.items() if affine}
        # The terms of a full block. Conditions that are not affine, such as mask tensors, remain in them.
        self.unmasked = form.tile.at(Point({m.node: ops.const(m.wanted, BOOL) for m in self.bounds}))

    def versions(self, is_full: Expr, keys: int) -> list[tuple[Expr, Terms, bool]]:
        """The branches for a block: each with its condition, its terms, and whether keys may be padding."""
        is_ragged = self.form.right.space.count % keys is not ops.ZERO
        if not is_ragged and not self.bounds:
            return [(ops.TRUE, self.unmasked, False)]
        return [(is_full, self.unmasked, False), (~is_full, self.form.tile, is_ragged)]

    def reach(self, batch: Point, first_row: Expr, rows: int) -> "Reach":
        """For `rows` rows from `first_row`, which must exist. The later ones may be padding."""
        box, count = self._box(first_row, rows), self.form.right.space.count
        live, full = [(ops.ZERO, count)], [(ops.ZERO, count)]
        for affine in self.bounds.values():
            ends = box | {self.form.right.axes[0]: (ops.ZERO, count - 1)}
            exact = ops.all_of(_extreme(batch(limit), ends, upper=True) < 0 for limit in affine.unwrapped)
            for value in map(batch, affine.negative):
                start, stop = self._solved(_extreme(value, box, upper=False))
                live.append((ops.where(exact, start, 0), ops.where(exact, stop, count)))
                start, stop = self._solved(_extreme(value, box, upper=True))
                full.append((start, ops.where(exact, stop, 0)))
        return Reach(self.form, batch, box, rows, _common(live, count), _common(full, count))

    def _box(self, first_row: Expr, rows: int) -> dict[Expr, Span]:
        """The least and the greatest value of each left axis."""
        space = self.form.left.space
        low, high = space.corner(first_row), space.corner(ops.minimum(first_row + rows, space.count) - 1)
        box, level = {}, ops.TRUE
        for axis in space.axes:
            whole = ops.ZERO, ops.extent(axis) - 1
            box[axis] = ops.where(level, low[axis], whole[0]), ops.where(level, high[axis], whole[1])
            level &= high[axis] <= low[axis]
        return box

    def _solved(self, value: Expr) -> Span:
        """The keys at which it is negative."""
        (key,), count = self.form.right.axes, self.form.right.space.count
        slope = index.parts(value)[0].get(key, 0)
        rest = value - key * slope
        if slope > 0:
            return ops.ZERO, (-rest - 1) // slope + 1
        return (rest // -slope + 1, count) if slope else (ops.ZERO, ops.where(rest < 0, count, 0))


def _extreme(value: Expr, box: dict[Expr, Span], upper: bool) -> Expr:
    slopes = {axis: slope for axis, slope in index.parts(value)[0].items() if axis in box}
    return value + sum(((box[a][(s > 0) == upper] - a) * s for a, s in slopes.items()), ops.ZERO)


def _clamped(value: Expr, low: Expr, high: Expr) -> Expr:
    return ops.maximum(ops.minimum(value, high), low)


def _common(spans: list[Span], count: Expr) -> Span:
    starts, stops = zip(*spans)
    start, stop = reduce(ops.maximum, starts), reduce(ops.minimum, stops)
    return ops.minimum(start, count), ops.maximum(stop, 0)


@dataclass(frozen=True)
class Reach:
    """Both spans lie within the keys that exist. One is empty if its stop is not above its start."""

    form: Streaming
    batch: Point
    box: dict[Expr, Span]
    rows: int
    live: Span  # outside these keys every term is the identity
    full: Span  # inside these the affine masks hold for every row

    def blocks(self, keys: int, share: Expr = ops.ZERO, shares: int = 1) -> tuple[Expr, Expr, Expr, Expr]:
        """Four numbers of blocks of `keys` keys, none below the one before: the first that may be live, the
        first that is full, the stop of the full ones, and the stop of all. A full block has no padding keys.

        With shares, the live blocks are dealt out evenly, and a share may get none.
        """
        first, stop = self.live[0] // keys, ops.ceil_divide(self.live[1], keys)
        if shares > 1:
            each = ops.ceil_divide(ops.maximum(stop - first, 0), shares)
            first, stop = first + share * each, ops.minimum(first + (share + 1) * each, stop)
        stop = ops.maximum(stop, first)
        full_first = _clamped(ops.ceil_divide(self.full[0], keys), first, stop)
        return first, full_first, _clamped(self.full[1] // keys, full_first, stop), stop

    def may_be_live(self, first_key: Operand, keys: int) -> Expr:
        """False only if the other masks leave nothing of the block. It is TRUE where there is no table."""
        live = self.form.live
        if live is ops.TRUE:
            return live
        (key,), start = self.form.right.axes, ops.lift(first_key)
        spans = {axis: (*self.box[axis], self.rows) for axis in self.box if axis in live.free}
        spans[key] = start, ops.minimum(start + keys, ops.extent(key)) - 1, keys
        if len(self.box) > 1:  # the rows may wrap round an inner axis, and then span all of it
            if any(ops.extent(axis).high > 4 * CELL for axis in spans if axis is not key):
                return ops.TRUE
            spans |= {a: (*self.box[a], ops.extent(a).high + CELL) for a in spans if a is not key}
        samples = [_one_in_each_cell(*span) for span in spans.values()]
        return ops.any_of((self.batch | Point(dict(zip(spans, at))))(live) for at in product(*samples))


def _one_in_each_cell(low: Expr, high: Expr, length: int) -> list[Expr]:
    aligned = index.known_factor(low) % min(length, CELL) == 0 and CELL % min(length, CELL) == 0
    return [
        low,
        *(ops.minimum(low + i, high) for i in range(CELL, length, CELL)),
        *([] if aligned else [high]),
    ]
