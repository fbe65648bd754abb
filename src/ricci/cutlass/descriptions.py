"""An instance in `cutlass_library`'s own terms, which give it its name and its C++ types."""

from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path
from typing import Any

from ricci.cutlass.instances import AMPERE, BY_CUTLASS, NONE, TYPES, Instance, size_of
from ricci.errors import TargetError

SCALING_SUFFIXES = {NONE: "", "tensor": "_tensorwise", "row": "_rowwise"}
_WARP_TILE = 64  # the most along M or N
_FEWEST_WARPS = 4
# The 2.x emitter writes DefaultGemmUniversal. Its counterpart for visitors takes two more parameters.
_WITH_VISITOR = {
    "DefaultGemmUniversal": "DefaultGemmWithVisitor",
    "${layout_c},": "${layout_c}, ${align_c},",
    "${element_accumulator},": "${element_accumulator}, float,",
}


@cache
def library() -> Any:
    try:
        import cutlass_library
    except ImportError:
        raise TargetError(
            "this needs NVIDIA's cutlass_library."
            " Install Ricci's `cutlass` extra: pip install 'ricci[cutlass]'."
        ) from None
    return cutlass_library


def headers() -> Path:
    return Path(library().source_path, "include")


def version() -> str:
    try:
        return metadata.version("nvidia-cutlass")
    except metadata.PackageNotFoundError:
        return "unknown"


def _type(name: str) -> Any:
    return library().DataType[TYPES[name]]


def _tensor(dtype: str, layout: str, alignment: int) -> Any:
    return library().TensorDescription(
        _type(dtype), library().LayoutType[f"{layout.title()}Major"], alignment
    )


def _warps(i: Instance) -> list[int]:
    counts = [max(1, size // _WARP_TILE) for size in i.tile[:2]]
    while counts[0] * counts[1] < _FEWEST_WARPS:
        m, n = (size // count for size, count in zip(i.tile, counts))
        counts[(n, counts[0]) >= (m, counts[1])] *= 2  # the longer side of a warp's tile is halved
    return [*counts, 1]


def _tile(i: Instance) -> Any:
    lib, is_ampere = library(), i.architecture == AMPERE
    saturates = is_ampere and i.a == "int8"  # the only integer instruction that the 2.x kernels have
    instruction = lib.MathInstruction(
        [16, 8, 32 // size_of(i.a)] if is_ampere else [0, 0, 0],
        *map(_type, (i.a, i.b, i.accumulator)),
        lib.OpcodeClass.TensorOp,
        lib.MathOperation.multiply_add_saturate if saturates else lib.MathOperation.multiply_add,
    )
    warps, capability = (_warps(i), 80) if is_ampere else ([4, 1, 1], 90)
    return lib.TileDescription(list(i.tile), i.stages, warps, instruction, capability, 1024, list(i.cluster))


def _schedules(i: Instance) -> dict[str, Any]:
    lib, is_stream_k = library(), i.scheduler == "stream_k"
    if i.architecture == AMPERE:
        return {"swizzling_functor": lib.SwizzlingFunctor["StreamK" if is_stream_k else "Identity8"]}
    kind = "" if i.mainloop == "warpspecialized" else i.mainloop.title()
    mainloop = (
        f"{'Tma' if i.is_aligned else 'CpAsync'}WarpSpecialized{kind}{'FP8FastAccum' * i.fast_accumulation}"
    )
    epilogues = {
        BY_CUTLASS: "ScheduleAuto",
        "nosmem": "NoSmemWarpSpecialized",
        "tma": "TmaWarpSpecialized" + "Cooperative" * (i.mainloop == "cooperative"),
    }
    return {
        "D": _tensor(i.d, i.layout_d, i.result_alignment(i.d)),
        "kernel_schedule": lib.KernelScheduleType["ScheduleAuto" if i.mainloop == BY_CUTLASS else mainloop],
        "epilogue_schedule": lib.EpilogueScheduleType[epilogues[i.epilogue]],
        "tile_scheduler": lib.TileSchedulerType["StreamK" if is_stream_k else "Default"],
    }


def _suffix(i: Instance) -> str:
    """What CUTLASS's names do not tell."""
    is_ampere = i.architecture == AMPERE
    stream_k, source = is_ampere and i.scheduler == "stream_k", is_ampere and i.is_fused and i.c != NONE
    return "_stream_k" * stream_k + SCALING_SUFFIXES[i.scaling] + "_bias" * i.bias + "_source" * source


@cache
def _extended() -> Any:
    class Operation(library().gemm_operation.GemmOperation):  # type: ignore[misc]
        suffix = ""

        def procedural_name(self) -> str:
            return f"{super().procedural_name()}{self.suffix}"

    return Operation


@lru_cache(1)
def _operation(i: Instance) -> Any:
    lib, is_ampere = library(), i.architecture == AMPERE
    c = i.d if is_ampere else i.c
    operation = _extended()(
        lib.GemmKind.Universal if is_ampere else lib.GemmKind.Universal3x,
        80 if is_ampere else 90,
        _tile(i),
        _tensor(i.a, i.layout_a, i.alignment),
        _tensor(i.b, i.layout_b, i.alignment),
        _tensor(c, i.layout_d, i.result_alignment(c)),
        _type("int32" if i.d == "int32" else "float32"),
        **_schedules(i),
    )
    operation.suffix = _suffix(i)
    return operation


def name_of(instance: Instance) -> str:
    """For a settled instance that the rules allow."""
    return str(_operation(instance).procedural_name())


def _fused_epilogue(i: Instance) -> str:
    c, d = (library().DataTypeTag[_type(dtype)] for dtype in (i.c, i.d))
    options = f"RICCI_CUTLASS_SCALING_{i.scaling.upper()}, {str(i.bias).lower()}"
    if i.architecture == AMPERE:
        shapes = i.tile, [size // count for size, count in zip(i.tile, _warps(i))]
        tile, warp = (f"cutlass::gemm::GemmShape<{', '.join(map(str, shape))}>" for shape in shapes)
        has_c = str(i.c != NONE).lower()
        return f"ricci::sm80::Fused<{tile}, {warp},\n    {d}, {i.result_alignment(i.d)}, {options}, {has_c}>"
    tile = f"cute::Shape<{', '.join(f'cute::_{size}' for size in i.tile)}>"
    return f"ricci::sm90::Fused<{tile},\n    {c}, {d}, {options}, {str(i.layout_d == 'row').lower()}>"


def source_of(i: Instance) -> str:
    emitters, operation, is_ampere = library().gemm_operation, _operation(i), i.architecture == AMPERE
    emitter = emitters.EmitGemmUniversalInstance() if is_ampere else emitters.EmitGemmUniversal3xInstance()
    if i.is_fused:
        emitter.builtin_epilogue_functor_template = "Fusion::Visitor"
    if i.is_fused and is_ampere:
        for plain, extended in _WITH_VISITOR.items():
            extended = extended.replace("${align_c}", str(i.result_alignment(i.d)))
            emitter.gemm_template = emitter.gemm_template.replace(plain, extended)
    name, launchers = name_of(i), "sm80" if is_ampere else "sm90"
    types = "\n".join(line.rstrip() for line in emitter.emit(operation).splitlines() if line.strip())
    return f"""\
// Written by Ricci, with CUTLASS's emitter.
#include "../{launchers}.cuh"

using Fusion = {_fused_epilogue(i) if i.is_fused else "ricci::Unfused"};

{types}

extern const ricci::Kernel {name}_kernel =
    ricci::{launchers}::kernel<{name}, Fusion>();
"""
