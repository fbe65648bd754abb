"""Host arrays are normally copied to a device, so nothing looks at where they start."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest import mock

from ricci.ir.tensor import ALIGNMENT
from ricci.runtime.arrays.libraries import NUMPY


@contextmanager
def true_alignment() -> Iterator[None]:
    """Describes NumPy arrays as tensors on a GPU are described, for the stand-in that runs on them."""
    describe = NUMPY.layout

    def layout(name: str, array: Any) -> Any:
        return replace(describe(name, array), aligned=array.ctypes.data % ALIGNMENT == 0)

    with mock.patch.object(NUMPY, "layout", layout):
        yield
