"""Element types, and PyTorch's rules for promoting them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    name: str
    kind: Literal["bool", "int", "uint", "float", "index"]
    bits: int

    def __reduce__(self) -> str:
        return next(name for name, value in globals().items() if value is self)

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def size(self) -> int:
        return self.bits // 8

    @cached_property
    def is_float(self) -> bool:
        return self.kind == "float"

    @cached_property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint", "index")

    @cached_property
    def is_narrow(self) -> bool:
        """Stored in this type, but computed in float32."""
        return self.is_float and self.bits < 32

    @property
    def computed(self) -> "DType":
        return FLOAT32 if self.is_narrow else self

    @cached_property
    def limits(self) -> tuple[Any, Any]:
        if self.is_float:
            return -np.inf, np.inf
        if self.kind in ("bool", "uint"):
            return 0, 1 if self.kind == "bool" else 2**self.bits - 1
        return -(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1

    def wrapped(self, number: int) -> int:
        low: int = self.limits[0]
        return (number - low) % (1 << self.bits) + low

    def holds(self, low: float, high: float) -> bool:
        return bool(self.limits[0] <= low and high <= self.limits[1])

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.kind == "index":
            return np.dtype(f"int{self.bits}")
        if self.is_narrow and self is not FLOAT16:
            import ml_dtypes

            scalar: type[np.generic] = getattr(ml_dtypes, self.name)
            return np.dtype(scalar)
        return np.dtype("float32" if self is TFLOAT32 else self.name)


BOOL = DType("bool", "bool", 8)
INT8, INT16, INT32, INT64 = (DType(f"int{bits}", "int", bits) for bits in (8, 16, 32, 64))
UINT8, UINT16, UINT32, UINT64 = (DType(f"uint{bits}", "uint", bits) for bits in (8, 16, 32, 64))
FLOAT16, FLOAT32, FLOAT64 = (DType(f"float{bits}", "float", bits) for bits in (16, 32, 64))
BFLOAT16 = DType("bfloat16", "float", 16)
FLOAT8_E4M3, FLOAT8_E5M2 = DType("float8_e4m3fn", "float", 8), DType("float8_e5m2", "float", 8)
# Stored as float32, with the digits of float16. Only operands of matrix instructions have this type.
TFLOAT32 = DType("tfloat32", "float", 32)

# An integer that never wraps, so that algebra on it is exact. Each use gets one of the two machine
# types below once its range is known; unlike int32 and int64, they may assume that nothing overflows.
INDEX = DType("index", "index", 64)
INDEX32, INDEX64 = DType("index32", "index", 32), DType("index64", "index", 64)

SIGNED = {t.bits: t for t in (INT8, INT16, INT32, INT64)}
UNSIGNED = {t.bits: t for t in (UINT8, UINT16, UINT32, UINT64)}
_FLOATS = (FLOAT16, BFLOAT16, FLOAT32, FLOAT64, FLOAT8_E4M3, FLOAT8_E5M2)
TENSOR_TYPES = {t.name: t for t in (BOOL, UINT8, *SIGNED.values(), *_FLOATS)}


def promote(a: DType, b: DType) -> DType:
    if a is b or b is BOOL:
        return a
    if a is BOOL:
        return b
    if a.is_float != b.is_float:
        return a if a.is_float else b
    if a.is_float and a.bits == b.bits:
        return FLOAT32
    if a.kind != b.kind:
        signed, unsigned = (a, b) if a.kind == "int" else (b, a)
        return SIGNED[min(64, max(signed.bits, 2 * unsigned.bits))]
    return a if a.bits > b.bits else b


def smallest_int(low: float, high: float) -> DType:
    """int32, unless the range needs int64."""
    return INT32 if INT32.holds(low, high) else INT64
