"""Convolutions of any rank, and their gradients. Each is a contraction whose operands have index maps."""

from collections.abc import Sequence
from typing import Any

import torch

from ricci.ir import ops
from ricci.ir.dtypes import DType
from ricci.ir.expr import Expr
from ricci.pytorch.backend.arrays import Array, Shape
from ricci.pytorch.backend.context import Context
from ricci.pytorch.backend.lowerings.products import precision
from ricci.pytorch.backend.lowerings.reductions import result, total
from ricci.pytorch.backend.lowerings.table import aten, lowers
from ricci.pytorch.backend.lowerings.views import padded
from ricci.pytorch.backend.lowerings.windows import Slide, slides


class _Geometry:
    """The weight's first dimension is that of the narrow end, which a plain convolution makes."""

    def __init__(self, c: Context, weight: Array, settings: Sequence[Any], groups: int) -> None:
        self.c, self.weight, self.groups = c, weight, groups
        self.slides: list[Slide] = slides(weight.shape[2:], weight.rank - 2, *settings)
        self.narrow, self.wide = weight.shape[0] // groups, weight.shape[1]  # channels in a group
        self.precision: DType | None = precision(weight.dtype, torch.backends.cudnn.conv)  # type: ignore[attr-defined]

    def _group(self, channel: Expr, width: Expr) -> Expr:
        return ops.ZERO if self.groups == 1 else channel // width

    def _sum(self, shape: Shape, channels: Expr, taps: Sequence[Expr], like: Array, term: Any) -> Array:
        """`term` takes the point, a channel and the taps. What is contiguous in `like` goes innermost."""
        window, rank = like.window, len(shape)
        if window and window.strides[1] is ops.ONE:
            return self.c.product(
                shape, (*taps, channels), lambda *i: term(i[:rank], i[-1], i[rank:-1]), self.precision
            )
        return self.c.product(
            shape, (channels, *taps), lambda *i: term(i[:rank], i[rank], i[rank + 1 :]), self.precision
        )

    def narrowed(self, x: Array, shape: Shape) -> Array:
        def term(point: Sequence[Expr], channel: Expr, taps: Sequence[Expr]) -> Expr:
            n, o, *positions = point
            sources = map(Slide.source, self.slides, positions, taps)
            image = padded(x, [n, self._group(o, self.narrow) * self.wide + channel, *sources])
            return image * self.weight[o, channel, *taps]

        return self._sum(shape, self.wide, self.weight.shape[2:], x, term)

    def widened(self, y: Array, shape: Shape) -> Array:
        def term(point: Sequence[Expr], channel: Expr, numbers: Sequence[Expr]) -> Expr:
            n, i, *elements = point
            positions, taps, exist = zip(*map(Slide.reader, self.slides, elements, numbers))
            group = self._group(i, self.wide)
            o, is_tap = group * self.narrow + channel, ops.all_of(exist)
            weight = self.weight[o, i - group * self.wide, *taps]
            return ops.where(is_tap, padded(y, [n, o, *positions]), 0) * ops.where(is_tap, weight, 0)

        return self._sum(shape, self.narrow, [slide.overlaps for slide in self.slides], y, term)

    def weight_gradient(self, x: Array, y: Array) -> Array:
        def term(*i: Expr) -> Expr:
            (o, channel, *taps), (n, *positions) = i[: x.rank], i[x.rank :]
            sources = map(Slide.source, self.slides, positions, taps)
            return y[n, o, *positions] * padded(
                x, [n, self._group(o, self.narrow) * self.wide + channel, *sources]
            )

        return self.c.product(self.weight.shape, (y.shape[0], *y.shape[2:]), term, self.precision)


@lowers(aten.convolution.default, operands=(0, 1))
def _convolution(c: Context, x: Array, weight: Array, bias: Array | None, *args: Any) -> Array:
    *settings, is_transposed, _, groups = args
    geometry = _Geometry(c, weight, settings, groups)
    y = (geometry.widened if is_transposed else geometry.narrowed)(x, c.shape)
    return c.map(lambda *i: y[i] if bias is None else y[i] + bias[i[1]])


@lowers(aten.convolution_backward.default, operands=(0, 1, 2))
def _convolution_backward(
    c: Context, gradient: Array, x: Array, weight: Array, _: Any, *args: Any
) -> list[Any]:
    *settings, is_transposed, _, groups, wanted = args
    geometry, others = _Geometry(c, weight, settings, groups), [d for d in range(x.rank) if d != 1]
    ends = (gradient, x) if is_transposed else (x, gradient)
    return [
        (geometry.narrowed if is_transposed else geometry.widened)(gradient, x.shape) if wanted[0] else None,
        geometry.weight_gradient(*ends) if wanted[1] else None,
        result(c, gradient, others, total(c, gradient.shape, others, gradient.value), 2)
        if wanted[2]
        else None,
    ]
