"""Finds whether the copy engine can make an access: it takes strides, where kernels take any index map."""

from collections import Counter
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

from ricci.ir import index, ops
from ricci.ir.builder import Builder
from ricci.ir.dtypes import DType
from ricci.ir.expr import Expr, substitute
from ricci.ir.kernel import Buffer, View
from ricci.ir.prims import Prim
from ricci.ir.prover import extreme, of_sizes
from ricci.ir.tensor import ALIGNMENT
from ricci.schedules.layout import Tiling

_LONGEST = 2**31 - 2**10  # a box's corner has 32 bits, and may lie a few tiles past the end
_WIDEST_STRIDE = 2**40  # bytes


@dataclass(frozen=True)
class Strided:
    """offset = start + position + line * strides[0] + layer * strides[1]"""

    buffer: Buffer
    start: Expr
    extents: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    layer: Expr  # of the batch axes

    def view(self, b: Builder, dtype: DType, box: tuple[int, int], is_passing: bool = False) -> View:
        return b.named(View("", self.buffer, dtype, self.start, self.extents, self.strides, box, is_passing))


def strided(buffer: Buffer, offset: Expr, lines: Tiling, positions: Tiling) -> Strided | None:
    unit = ops.const(ALIGNMENT // buffer.dtype.size)
    step, pitch = _stride(offset, positions.axes), _stride(offset, lines.axes) if lines.axes else unit
    if step is not ops.ONE or pitch is None or not buffer.aligned:
        return None
    terms, constant = index.parts(substitute(offset, dict.fromkeys(lines.axes + positions.axes, ops.ZERO)))
    start = index.polynomial({m: factor for m, factor in terms.items() if of_sizes(m)}, constant)
    layer, spacing = _layers({m: factor for m, factor in terms.items() if not of_sizes(m)}, unit)
    extents = positions.count, lines.count, extreme(layer, upper=True) + 1
    fits = (
        all(index.known_factor(part) % unit.attr == 0 for part in (start, pitch, spacing))
        and all(
            stride.low > 0 and stride.high * buffer.dtype.size < _WIDEST_STRIDE for stride in (pitch, spacing)
        )
        and all(extent.low > 0 and extent.high < _LONGEST for extent in extents)
        and layer.low >= 0
    )
    return Strided(buffer, start, extents, (pitch, spacing), layer) if fits else None


def _stride(offset: Expr, axes: tuple[Expr, ...]) -> Expr | None:
    """The step along the axes' row-major numbering, if it is the same everywhere."""
    strides = []
    for axis in axes:
        rest = substitute(offset, {axis: ops.ZERO})
        strides.append(substitute(offset, {axis: ops.ONE}) - rest)
        if not of_sizes(strides[-1]) or rest + strides[-1] * axis is not offset:
            return None
    nested = all(
        outer is inner * ops.extent(axis) for (outer, inner), axis in zip(pairwise(strides), axes[1:])
    )
    return strides[-1] if strides and nested else None


def _layers(terms: index.Terms, unit: Expr) -> tuple[Expr, Expr]:
    """The terms as a number of layers, times the largest spacing that they share."""
    if not terms:
        return ops.ZERO, unit
    atoms = [Counter(m.args if m.op is Prim.PRODUCT else [m]) for m in terms]
    common = Counter({a: n for a, n in reduce(Counter.__and__, atoms).items() if of_sizes(a)})
    factor = index.known_factor(index.polynomial(terms))
    rest = [(f // factor, ops.product((own - common).elements())) for f, own in zip(terms.values(), atoms)]
    return index.weighted_sum(rest), ops.product(common.elements()) * factor
