"""Compares a result with the interpreter's."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ricci.ir.dtypes import TENSOR_TYPES, DType
from ricci.runtime.measuring.workbench import TOLERANCES


@dataclass(frozen=True)
class Comparison:
    name: str
    elements: int
    mismatches: int
    first_mismatch: str | None
    absolute_error: float  # the largest, among elements that are finite on both sides
    relative_error: float
    tolerance: float
    not_finite: int  # in the interpreter's result

    def __str__(self) -> str:
        errors = f"error {self.relative_error:.1e} relative, {self.absolute_error:.1e} absolute"
        parts = [f"{errors}, tolerance {self.tolerance:g}" if self.tolerance else "compared exactly"]
        if self.not_finite:
            parts.append(f"{self.not_finite:,} of {self.elements:,} values are NaN or infinite")
        if self.mismatches:
            parts.append(f"{self.mismatches:,} of {self.elements:,} differ, first {self.first_mismatch}")
        return f"{self.name}, {'; '.join(parts)}"


def default_tolerance(dtypes: Iterable[DType]) -> float:
    """A result is no more precise than the narrowest float that went into it."""
    return max((TOLERANCES.get(dtype.name, 0.0) for dtype in dtypes), default=0.0)


def compare(name: str, actual: NDArray[Any], expected: NDArray[Any], tolerance: float) -> Comparison:
    """Integers must be equal. NaN matches only NaN, and an infinity only itself."""
    is_float = TENSOR_TYPES[expected.dtype.name].is_float
    got, wanted = actual.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
    finite = np.isfinite(got) & np.isfinite(wanted)
    # Terms that cancel leave a small value with a large one's error, so a typical value is the least scale.
    magnitudes = np.abs(np.where(finite, wanted, 0))
    typical = np.median(magnitudes[magnitudes > 0]) if magnitudes.any() else 1.0
    largest = np.finfo(np.float64).max
    with np.errstate(all="ignore"):
        absolute = np.minimum(np.abs(np.where(finite, got - wanted, 0)), largest)
        relative = np.minimum(absolute / np.maximum(magnitudes, typical), largest)
    if is_float:
        same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
        wrong = np.where(finite, relative > tolerance, ~same)
    else:
        wrong = (actual != expected).ravel()
    first = None
    if wrong.any():
        place = np.unravel_index(wrong.argmax(), expected.shape)
        first = f"{name}[{', '.join(map(str, place))}] = {actual[place]!s}, expected {expected[place]!s}"
    return Comparison(
        name=name,
        elements=expected.size,
        mismatches=int(wrong.sum()),
        first_mismatch=first,
        absolute_error=float(absolute.max(initial=0)),
        relative_error=float(relative.max(initial=0)),
        tolerance=tolerance if is_float else 0.0,
        not_finite=int((~np.isfinite(wanted)).sum()),
    )
