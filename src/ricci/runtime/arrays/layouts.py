"""Where an array lies, and how its elements are laid out there."""

import math
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ricci.ir.dtypes import DType

# These back ends reach PyTorch's memory by another way than their own.
_TORCH_TARGETS = {"mps": "metal:mps", "xpu": "sycl:xpu"}


class Place(NamedTuple):
    kind: str
    ordinal: int = 0

    def __str__(self) -> str:
        return self.kind if self.kind == "cpu" else f"{self.kind}:{self.ordinal}"

    @property
    def target(self) -> str:
        return _TORCH_TARGETS.get(self.kind, self.kind)

    @staticmethod
    def of(target: str) -> "Place":
        """Where the target's arrays lie."""
        kinds = {name: kind for kind, name in _TORCH_TARGETS.items()}
        return Place(kinds.get(target) or target.partition(":")[0])


HOST = Place("cpu")
_MOST_OVERLAP_WORK: Any = 100_000  # NumPy's annotations allow only 0 and -1


@dataclass(frozen=True)
class Layout:
    """All that a kernel depends on in an array."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    aligned: bool = True
    place: Place = HOST

    @staticmethod
    def dense(dtype: DType, shape: tuple[int, ...]) -> "Layout":
        return Layout(dtype, shape, tuple(math.prod(shape[d + 1 :]) for d in range(len(shape))))

    @property
    def is_row_major(self) -> bool:
        dense = Layout.dense(self.dtype, self.shape).strides
        return 0 in self.shape or all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, dense))

    @property
    def overlaps_itself(self) -> bool:
        """May say so wrongly of an array whose dimensions interleave."""
        reach = 0
        for stride, size in sorted((abs(s), n) for s, n in zip(self.strides, self.shape) if n > 1):
            if stride <= reach:
                return 0 not in self.shape
            reach += stride * (size - 1)
        return False


class Memory(NamedTuple):
    """Where an array lies."""

    address: int  # any bits above 64 name its buffer, on a device without one space of addresses
    layout: Layout

    @property
    def span(self) -> range:
        """The bytes from its first element to its last."""
        layout, size = self.layout, self.layout.dtype.size
        if 0 in layout.shape:
            return range(0)
        reaches = [stride * (count - 1) * size for stride, count in zip(layout.strides, layout.shape)]
        below, above = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
        return range(self.address + below, self.address + above + size)

    def is_near(self, other: "Memory") -> bool:
        """Whether their spans meet, as those of interleaved views do too."""
        a, b = self.span, other.span
        return max(a.start, b.start) < min(a.stop, b.stop)

    def shares_elements(self, other: "Memory") -> bool:
        if not self.is_near(other):
            return False
        try:
            return np.shares_memory(self._outline(), other._outline(), max_work=_MOST_OVERLAP_WORK)
        except np.exceptions.TooHardError:
            return True

    def _outline(self) -> NDArray[Any]:
        """For NumPy's overlap solver, which reads no element, so the memory may be a device's."""
        size = self.layout.dtype.size
        interface = {
            "data": (self.address % 2**64, True),
            "shape": self.layout.shape,
            "strides": tuple(stride * size for stride in self.layout.strides),
            "typestr": f"|V{size}",
            "version": 3,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))
