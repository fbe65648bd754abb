"""Asks the drivers other than CUDA's whether they can run a variant. Each raises a TargetError if not."""

import ctypes
from collections.abc import Callable, Iterable
from contextlib import suppress
from ctypes import byref, c_size_t, c_uint, c_uint64, c_void_p

from ricci.aot.manifest import Variant
from ricci.errors import TargetError

_OPENCL_DRIVERS = ("libOpenCL.so.1", "libOpenCL.so", "libGLES_mali.so")
_OPENCL_TYPES = (1 << 2, 1 << 1 | 1 << 3)  # GPUs are numbered first
_OPENCL_LIMITS = (0x1004, 0x1023, 0x1019)  # MAX_WORK_GROUP_SIZE, LOCAL_MEM_SIZE and MEM_BASE_ADDR_ALIGN
_EXTENSIONS = 0x1030
_PART_ALIGNMENT = 512  # bytes, of the places in an arena
_MOST_LISTED = 64


def _opened(names: Iterable[str], lack: str) -> ctypes.CDLL:
    for name in names:
        with suppress(OSError):
            return ctypes.CDLL(name)
    raise TargetError(lack)


def _check_limits(variant: Variant, threads: int, shared_bytes: int, buffers: int) -> None:
    for needed, offered, unit in (
        (variant.threads, threads, "threads in a block"),
        (variant.shared_bytes, shared_bytes, "bytes of shared memory"),
        (variant.buffers, buffers, "arrays in a kernel"),
    ):
        if needed > offered:
            raise TargetError(f"it needs {needed} {unit}, and this device has {offered}")


def _opencl(variant: Variant, ordinal: int) -> None:
    driver = _opened(_OPENCL_DRIVERS, "no OpenCL driver was found")

    def listed(function: Callable[..., int], *arguments: object) -> list[c_void_p]:
        handles, count = (c_void_p * _MOST_LISTED)(), c_uint()
        has_failed = function(*arguments, _MOST_LISTED, handles, byref(count))
        return [] if has_failed else list(map(c_void_p, handles[: count.value]))

    platforms = listed(driver.clGetPlatformIDs)
    devices = [
        d for t in _OPENCL_TYPES for p in platforms for d in listed(driver.clGetDeviceIDs, p, c_uint64(t))
    ]
    if ordinal >= len(devices):
        raise TargetError("no OpenCL device was found")

    def fact(name: int) -> bytes:
        driver.clGetDeviceInfo(devices[ordinal], name, c_size_t(0), None, byref(size := c_size_t()))
        content = ctypes.create_string_buffer(size.value)
        driver.clGetDeviceInfo(devices[ordinal], name, size, content, None)
        return content.raw

    if lacking := [name for name in variant.features if name.encode() not in fact(_EXTENSIONS)]:
        raise TargetError(f"its device lacks {' and '.join(lacking)}")
    threads, shared_bytes, alignment_bits = (int.from_bytes(fact(name), "little") for name in _OPENCL_LIMITS)
    if alignment_bits > 8 * _PART_ALIGNMENT:
        raise TargetError(f"this device cannot divide a buffer at multiples of {_PART_ALIGNMENT} bytes")
    _check_limits(variant, threads, shared_bytes, variant.buffers)


def _hip(variant: Variant, ordinal: int) -> None:
    from ricci.targets.hip.driver import open_driver

    driver = open_driver()
    driver.call("starting", "hipInit", 0)
    if variant.target != f"hip:{(own := driver.properties(ordinal).architecture)}":
        raise TargetError(f"this GPU is {own}")


def _sycl(variant: Variant, ordinal: int) -> None:
    """Its runtime speaks only C++, so the devices are left to the package."""
    for name in (name for name in variant.features if name.startswith("libsycl")):
        _opened([name], f"{name} was not found: install oneAPI's runtime, and run its setvars.sh")


def _vulkan(variant: Variant, ordinal: int) -> None:
    from ricci.targets.webgpu.runtime import VULKAN, WebGpuDevice

    device = WebGpuDevice.of(VULKAN).target.capabilities
    _check_limits(variant, device.block_threads, device.shared_bytes, device.buffers)


PROBES = {"hip": _hip, "sycl": _sycl, "opencl": _opencl, "vulkan": _vulkan}
