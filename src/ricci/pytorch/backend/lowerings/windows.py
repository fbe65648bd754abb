"""The geometry that convolutions and pools share, along one dimension."""

from collections.abc import Sequence
from typing import NamedTuple

from ricci.errors import UnsupportedError
from ricci.ir import ops
from ricci.ir.expr import Expr
from ricci.pytorch.backend.arrays import Number


class Slide(NamedTuple):
    size: Expr  # of the window
    stride: int
    padding: Number
    dilation: int

    def source(self, position: Expr, tap: Expr) -> Expr:
        """The element that a tap of a window reads."""
        return position * self.stride + tap * self.dilation - self.padding

    @property
    def overlaps(self) -> Expr:
        """The most windows that read one element."""
        return ops.ceil_divide(self.size, self.stride) if self.dilation == 1 else self.size

    def reader(self, element: Expr, number: Expr) -> tuple[Expr, Expr, Expr]:
        """One of those: its position, its tap, and whether there is such a tap."""
        distance = element + self.padding
        if self.dilation == 1:
            # Written by the element's phase, so that the phase becomes an axis and nothing is divided.
            shifted = element % self.stride + self.padding
            tap = shifted % self.stride + number * self.stride
            return element // self.stride + shifted // self.stride - number, tap, tap < self.size
        distance -= number * self.dilation
        return distance // self.stride, number, ops.equal(distance % self.stride, 0)


def slides(sizes: Sequence[Number], rank: int, *settings: Sequence[Number] | int) -> list[Slide]:
    """The settings are the strides, paddings and dilations. One number serves for all dimensions."""
    lists = [[given] if isinstance(given, int) else list(given) for given in (sizes, *settings)]
    sizes, strides, paddings, dilations = (given * (rank // len(given)) for given in lists)
    if not all(isinstance(step, int) for step in strides + dilations):
        raise UnsupportedError("its stride is variable")
    return [Slide(ops.lift(n), *rest) for n, *rest in zip(sizes, strides, paddings, dilations)]  # type: ignore[arg-type]
