"""Why CUTLASS could not build or run an instance, found without compiling it."""

import math
from collections.abc import Iterator

from ricci.cutlass.instances import AMPERE, BY_CUTLASS, FLOAT8, NONE, WIDEST_BYTES, Instance, size_of

_AMPERE_SHARED_BYTES, _HOPPER_SHARED_BYTES = 163 << 10, 227 << 10
_MOST_REGISTERS = 255
_WARPGROUP = 128  # threads


def objection(instance: Instance) -> str | None:
    """For a settled instance."""
    own = _on_ampere if instance.architecture == AMPERE else _on_hopper
    return next(_of_types(instance), None) or next(own(instance), None)


def waste(instance: Instance) -> str | None:
    """Why a sweep should leave out an instance that could be built."""
    m, n, _ = instance.tile
    held = _warpgroups(instance) * _WARPGROUP * _MOST_REGISTERS
    spills = instance.architecture != AMPERE and m * n * size_of(instance.accumulator) // 4 > held
    return "the tile's sums do not fit in the registers" if spills else None


def _of_types(i: Instance) -> Iterator[str]:
    if i.a != i.b and not {i.a, i.b} <= set(FLOAT8):
        yield "A and B must have one type, or both be float8"
    accumulators = {"int8": ["int32"], "float16": ["float32", "float16"]}.get(i.a, ["float32"])
    if i.accumulator not in accumulators:
        yield f"{i.a} accumulates in {' or '.join(accumulators)}"
    if i.a != "int8" and {i.c, i.d} & {"int8", "int32"}:
        yield "C and D can be integers only if A and B are"
    if i.d == "int32" and (i.is_fused or i.c not in (NONE, "int32")):
        yield "a D of int32 takes no scales, no bias, and no C of another type"
    if i.fast_accumulation and i.a not in FLOAT8:
        yield "fast accumulation is for float8"
    if size_of(i.a) == 1 and (i.layout_a, i.layout_b) != ("row", "column"):
        yield "operands of 8 bits must be contiguous along K: A by rows, and B by columns"
    if i.alignment * size_of(i.a) not in (4, 8, WIDEST_BYTES):
        yield "the alignment must come to 4, 8 or 16 bytes"


def _on_ampere(i: Instance) -> Iterator[str]:
    m, n, k = i.tile
    if {i.a, i.c, i.d} & set(FLOAT8):
        yield "sm_80 has no float8"
    if i.cluster != (1, 1, 1):
        yield "sm_80 has no clusters"
    if (i.mainloop, i.epilogue) != (BY_CUTLASS, BY_CUTLASS):
        yield "sm_80 has only one mainloop and one epilogue"
    if i.c not in (NONE, i.d):
        yield "on sm_80, C must have D's type"
    if not {m, n} <= {32, 64, 128, 256} or not 64 * 64 <= m * n <= 128 * 256:
        yield "on sm_80, a tile's M and N are 32, 64, 128 or 256, and come to between 64x64 and 128x256"
    if k * size_of(i.a) not in (64, 128):
        yield "on sm_80, a tile's K must come to 64 or 128 bytes"
    if i.stages < 3:
        yield "sm_80's pipeline needs at least 3 stages"
    if i.stages * i.stage_bytes > _AMPERE_SHARED_BYTES:
        yield "the stages do not fit in sm_80's 163 KiB of shared memory"


def _on_hopper(i: Instance) -> Iterator[str]:
    m, n, k = i.tile
    if m % 64 or n % 8 or k * size_of(i.a) % 32:
        yield "on sm_90a, a tile's M is a multiple of 64, its N of 8, and its K of 32 bytes"
    if n < 16 or max(i.tile) > 256:
        yield "on sm_90a, a tile's N is at least 16, and each size goes up to 256"
    if math.prod(i.cluster) not in (1, 2, 4, 8) or i.cluster[2] != 1:
        yield "a cluster has 1, 2, 4 or 8 blocks, and 1 along K"
    if n % (8 * i.cluster[0]):
        yield "the blocks of a cluster cannot share a tile of B in parts of 8 columns"
    if i.mainloop == "cooperative" and m % 128:
        yield "the cooperative mainloop needs a tile whose M is a multiple of 128"
    if i.scheduler == "stream_k" and i.mainloop != "cooperative":
        yield "stream-K needs the cooperative mainloop"
    if i.mainloop == BY_CUTLASS and (i.fast_accumulation or i.epilogue == "tma"):
        yield "CUTLASS's own choice of mainloop has neither fast accumulation nor the TMA epilogue"
    if not i.is_aligned:
        yield from _without_tma(i)
    if i.is_fused and i.epilogue != "tma":
        yield "scales and a bias need the TMA epilogue"
    if i.epilogue == "tma" and n % 16:
        yield "the TMA epilogue needs a tile whose N is a multiple of 16"
    if i.stages == 1:
        yield "the pipeline needs at least 2 stages"
    if max(2, i.stages) * i.stage_bytes + _epilogue_bytes(i) > _HOPPER_SHARED_BYTES:
        yield "the stages and the epilogue do not fit in sm_90a's 227 KiB of shared memory"


def _without_tma(i: Instance) -> Iterator[str]:
    cause = "an alignment below 16 bytes means cp.async"
    if i.cluster != (1, 1, 1) or i.fast_accumulation:
        yield f"{cause}, which has neither clusters nor a choice of accumulation"
    if i.is_fused or i.epilogue == "tma":
        yield f"{cause}, which has no TMA epilogue, and so neither scales nor a bias"
    (m, n, k), threads = i.tile, _WARPGROUP * (1 if i.mainloop in ("pingpong", "cooperative") else 2)
    for lines, length in (
        (m, k) if i.layout_a == "row" else (k, m),
        (k, n) if i.layout_b == "row" else (n, k),
    ):
        abreast = min(threads, length // i.alignment)
        if threads % abreast or lines % (threads // abreast):
            yield f"{cause}, whose {threads} threads cannot divide this tile evenly"


def _warpgroups(i: Instance) -> int:
    """That share a tile."""
    return 1 + (i.mainloop == "cooperative" or (i.mainloop == BY_CUTLASS and i.is_aligned and i.tile[0] > 64))


def _epilogue_bytes(i: Instance) -> int:
    """As CUTLASS's builder stages C and D, and a little for barriers, scales and the bias."""
    (m, n, _), c, d, groups = i.tile, size_of(i.c), size_of(i.d), _warpgroups(i)
    if i.epilogue != "tma":
        return 1024
    part = 64 * groups * math.gcd(n, 64 if d == groups == 1 else 32)
    loads, stores = min(m * n // part, 4), min(m * n // part, 2)
    return part * (max(loads, stores + 1) * c if c == d > 1 else loads * c + stores * d) + 2048
