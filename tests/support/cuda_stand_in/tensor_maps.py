"""The stand-in's cuTensorMapEncodeTiled: the documented limits, and the format that boxes.cpp reads."""

import ctypes
import struct
from typing import Any

from ricci.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, TFLOAT32, UINT8
from ricci.targets.device import BoundView

_SEAL = b"TnsorMap"
MAP_BYTES = 128
_TYPES = {
    0: UINT8,
    1: FLOAT16,
    2: FLOAT32,
    4: FLOAT64,
    11: TFLOAT32,
}  # by CUtensorMapDataType


def encode(view: BoundView, buffer_address: int) -> bytes:
    address, size, box = buffer_address + view.start, view.dtype.size, (*view.box, 1)
    swizzle = box[0] * size
    limits = {
        "address is misaligned": address % 16 == 0,
        "rank is not 3": len(view.extents) == len(view.strides) + 1 == 3,
        "extents are out of range": all(0 < extent <= 1 << 32 for extent in view.extents),
        "strides are misaligned or out of range": all(s % 16 == 0 and 0 <= s < 1 << 40 for s in view.strides),
        "box is out of range": all(0 < extent <= 256 for extent in box),
        "lines fit no swizzle": swizzle in (32, 64, 128),
    }
    for problem, holds in limits.items():
        assert holds, f"a tensor map's {problem}: {view}"
    fields = address, size, swizzle, view.dtype is TFLOAT32, *view.extents, size, *view.strides, *box
    return struct.pack("<8s13Q", _SEAL, *fields).ljust(MAP_BYTES, b"\0")


def encode_tiled(into: ctypes.c_void_p, kind: int, rank: int, address: ctypes.c_void_p, *rest: Any) -> int:
    """With the driver's own parameters."""
    extents, strides, box, steps, interleave, swizzle, _, fill = rest
    assert into.value % 64 == 0 and rank == len(extents) and set(steps) == {box[2]} == {1}
    assert not interleave and not fill and 16 << swizzle == box[0] * _TYPES[kind].size
    view = BoundView(0, _TYPES[kind], 0, tuple(extents), tuple(strides), tuple(box[:2]))
    ctypes.memmove(into, encode(view, address.value), MAP_BYTES)
    return 0
