"""Whether tensors may share memory, judged by the range from the first element of each to its last."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate

from torch import Tensor

from ricci.pytorch.device.memory import reach


def _span(tensor: Tensor) -> tuple[int, int]:
    start = tensor.data_ptr()
    return start, start + reach(tensor.shape, tensor.stride()) * tensor.element_size()


class Footprint:
    def __init__(self, tensors: Iterable[Tensor]) -> None:
        spans = sorted(map(_span, tensors))
        self._starts = [start for start, _ in spans]
        self._ends = list(accumulate((end for _, end in spans), max))  # the furthest so far

    @property
    def overlaps(self) -> bool:
        """Whether its own tensors meet."""
        return any(start < end for start, end in zip(self._starts[1:], self._ends))

    def meets(self, tensor: Tensor) -> bool:
        start, end = _span(tensor)
        earlier = bisect_left(self._starts, end)
        return earlier > 0 and start < self._ends[earlier - 1]
