"""What wgpu's C library offers, and its Python interface lacks or makes slow."""

from collections.abc import Callable, Sequence
from typing import Any


def trusted_module(device: Any, text: str) -> Any:
    """Otherwise wgpu clamps each index into shared memory, and adds a counter of 64 bits to each loop.

    Kernels check their own indices, as they do on every other target.
    """
    from wgpu.backends.wgpu_native._api import GPUShaderModule, ffi, lib, libf

    code = ffi.new("char[]", content := text.encode())
    chain = {"sType": lib.WGPUSType_ShaderSourceWGSL}
    source = ffi.new("WGPUShaderSourceWGSL *", {"chain": chain, "code": (code, len(content))})
    described = ffi.new("WGPUShaderModuleDescriptor *", {"nextInChain": ffi.addressof(source.chain)})
    checks = lib.WGPUShaderRuntimeChecks_None
    module = libf.wgpuDeviceCreateShaderModuleTrusted(device._internal, described, checks)
    return GPUShaderModule("", module, device)


def bind_group(device: Any, layout: Any, parts: Sequence[tuple[Any, int, int]]) -> Any:
    """Each part is a buffer, an offset and a size."""
    from wgpu.backends.wgpu_native._api import GPUBindGroup, ffi, libf

    listed = [(ffi.NULL, n, buffer._internal, offset, size) for n, (buffer, offset, size) in enumerate(parts)]
    entries = ffi.new("WGPUBindGroupEntry[]", listed)
    fields = {"layout": layout._internal, "entryCount": len(listed), "entries": entries}
    group = libf.wgpuDeviceCreateBindGroup(device._internal, ffi.new("WGPUBindGroupDescriptor *", fields))
    return GPUBindGroup("", group, device)


def dispatch_recorder() -> Callable[[Any, Any, Any, int, tuple[int, int]], None]:
    """It takes a pass, a pipeline, a bind group, that group's dynamic offset and a grid.

    It checks nothing, since wgpu reports a pass's errors when the pass or its encoder ends.
    """
    from wgpu.backends.wgpu_native._api import ffi, lib

    offsets, set_pipeline = ffi.new("uint32_t[1]"), lib.wgpuComputePassEncoderSetPipeline
    set_group, dispatch = lib.wgpuComputePassEncoderSetBindGroup, lib.wgpuComputePassEncoderDispatchWorkgroups

    def record(work: Any, pipeline: Any, group: Any, offset: int, grid: tuple[int, int]) -> None:
        encoder, offsets[0] = work._internal, offset
        set_pipeline(encoder, pipeline._internal)
        set_group(encoder, 0, group._internal, 1, offsets)
        dispatch(encoder, grid[0], grid[1], 1)

    return record


def wait_until_idle(device: Any) -> None:
    from wgpu.backends.wgpu_native._api import ffi, libf

    libf.wgpuDevicePoll(device._internal, True, ffi.NULL)


def tick_seconds(device: Any) -> float:
    from wgpu.backends.wgpu_native._ffi import lib

    return float(lib.wgpuQueueGetTimestampPeriod(device.queue._internal)) / 1e9
