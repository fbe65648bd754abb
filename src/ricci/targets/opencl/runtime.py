"""Runs kernels on one OpenCL device: a GPU if there is one, or the one that PYOPENCL_CTX names."""

import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ricci import cache as disk
from ricci.errors import AllocationError, LimitError, TargetError
from ricci.schedules.capabilities import Capabilities
from ricci.targets.device import Accelerator, Entry, Handle, Launcher, Target
from ricci.targets.dialect import ENTRY
from ricci.targets.opencl.dialect import OpenCL, extensions

_MOST_SHARED_BYTES = (48 << 10) - 64  # NVIDIA's driver reports 48 KiB, and takes a word of it for itself


def target_for(
    cores: int = 32, block_threads: int = 256, shared_bytes: int = 32 << 10, has_float64: bool | None = True
) -> Target:
    # A larger block may be refused once the driver knows how many registers the kernel needs.
    threads = min(256, 1 << block_threads.bit_length() - 1)
    shared_bytes = min(_MOST_SHARED_BYTES, shared_bytes)
    capabilities = Capabilities(
        cores,
        128,
        block_threads=threads,
        core_threads=2048,
        shared_bytes=shared_bytes,
        has_float64=has_float64,
    )
    return Target("opencl", capabilities, OpenCL(), has_addresses=False)


def _choose_device(cl: Any) -> Any:
    try:
        if os.environ.get("PYOPENCL_CTX"):
            return cl.choose_devices(interactive=False)[0]
        devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
        return max(devices, key=lambda device: bool(device.type & cl.device_type.GPU))
    except (cl.Error, ValueError, RuntimeError) as error:
        cure = "Install your GPU's OpenCL driver, or PoCL for the CPU (`apt install pocl-opencl-icd`)."
        raise TargetError(f"the opencl target found no device ({error}). {cure}") from None


class Part(NamedTuple):
    """Some bytes of a buffer."""

    buffer: Any
    offset: int
    size: int


def _start(memory: Handle) -> tuple[Any, int]:
    return memory[:2] if type(memory) is Part else (memory, 0)


def _buffers(handles: Sequence[Handle]) -> list[Any]:
    """Parts become sub-buffers for one launch, and those that start together share the longest.

    NVIDIA's driver crashes on releasing a sub-buffer while a shorter one with the same start is alive.
    """
    sizes: dict[tuple[Any, int], int] = {}
    for handle in handles:
        if type(handle) is Part:
            sizes[handle[:2]] = max(handle.size, sizes.get(handle[:2], 0))
    made = {(buffer, offset): buffer.get_sub_region(offset, size) for (buffer, offset), size in sizes.items()}
    return [made[handle[:2]] if type(handle) is Part else handle for handle in handles]


class OpenCLDevice(Accelerator):
    most_kept = 2048

    def __init__(self) -> None:
        super().__init__()
        try:
            import pyopencl
        except ImportError:
            raise TargetError(
                "the opencl target needs pyopencl."
                " Install Ricci's `opencl` extra: pip install 'ricci[opencl]'."
            ) from None
        self.cl: Any = pyopencl
        # NVIDIA's compiler has a remark for every kernel, even with `-w`.
        warnings.filterwarnings("ignore", "Non-empty compiler output", pyopencl.CompilerWarning, append=True)
        self.device = device = _choose_device(pyopencl)
        limits = device.max_compute_units, device.max_work_group_size, device.local_mem_size
        target = target_for(*limits, "cl_khr_fp64" in device.extensions)
        self.target = replace(target, device=f"{self.description}, {device.max_compute_units} units")
        self.is_gpu = bool(device.type & pyopencl.device_type.GPU)
        self.flush_bytes = min(256 << 20, device.max_mem_alloc_size) * self.is_gpu
        # A kernel object holds its arguments, and NVIDIA's driver can crash if threads share a queue.
        self._lock = threading.RLock()

    @property
    def description(self) -> str:
        return f"{self.device.name.strip()} ({self.device.platform.name.strip()})"

    @cached_property
    def _context(self) -> Any:
        """Held here, since Intel's runtime voids one that only a queue refers to."""
        return self.cl.Context([self.device])

    @cached_property
    def _queue(self) -> Any:
        with self._reporting("opening the device"):
            return self.cl.CommandQueue(
                self._context, properties=self.cl.command_queue_properties.PROFILING_ENABLE
            )

    @contextmanager
    def _reporting(self, doing: str) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except self.cl.Error as error:
            kind = AllocationError if isinstance(error, self.cl.MemoryError) else TargetError
            raise kind(f"OpenCL failed while {doing}: {str(error)[:2000]}") from None

    def _load(self, entry: Entry) -> Any:
        cl, device = self.cl, self.device
        if lacking := [name for name in extensions(entry.source) if name not in device.extensions]:
            raise LimitError(f"this kernel needs {lacking[0]}, which {self.description} lacks")
        exact = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        options = ["-w", *["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(exact)]
        with self._reporting("building a kernel"):
            context, fresh = self._context, []

            def build() -> bytes:
                fresh.append(cl.Program(context, entry.source).build(options, cache_dir=False))
                return bytes(fresh[0].binaries[0])

            identity = [self.description, device.version, device.driver_version]
            binary = disk.cached([*identity, *options, entry.source], build)
            return cl.Kernel(
                fresh[0] if fresh else cl.Program(context, [device], [binary]).build(options), ENTRY
            )

    def launcher(self, entry: Entry, blocks: int) -> Launcher:
        if blocks * entry.threads >= 2**self.device.address_bits:
            raise LimitError(f"the kernel needs more threads than {self.description} can number")
        kernel = self.load(entry)

        def enqueue(arguments: Sequence[Any]) -> None:
            for index, argument in enumerate(arguments):
                kernel.set_arg(index, argument)
            self.cl.enqueue_nd_range_kernel(self._queue, kernel, (blocks * entry.threads,), (entry.threads,))

        def launch(arguments: Sequence[Any], queue: Any) -> None:
            numbers = [np.array(n, t.numpy)[()] for n, t in zip(arguments[entry.buffers :], entry.numbers)]
            with self._reporting("launching a kernel"):
                enqueue([*_buffers(arguments[: entry.buffers]), *numbers])

        return launch

    def allocate(self, size: int) -> Handle:
        if size > (most := self.device.max_mem_alloc_size):
            raise LimitError(
                f"a buffer of {size:,} bytes is past the limit of {self.description}, {most:,} bytes"
            )
        with self._reporting(f"allocating {size:,} bytes"):
            cl, queue = self.cl, self._queue
            memory = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, max(1, size))
            # Until a buffer has been on the device, NVIDIA's driver copies each of its parts there and back.
            cl.enqueue_migrate_mem_objects(queue, [memory], cl.mem_migration_flags.CONTENT_UNDEFINED)
            return memory

    def part(self, memory: Handle, offset: int, size: int) -> Handle:
        buffer, start = _start(memory)
        return Part(buffer, start + offset, size) if size else memory

    def free(self, memory: Handle) -> None:
        with self._reporting("freeing a buffer"):
            memory.release()

    def upload(self, memory: Handle, array: NDArray[Any]) -> None:
        buffer, start = _start(memory)
        with self._reporting("copying to the device"):
            self.cl.enqueue_copy(self._queue, buffer, array.reshape(-1).view(np.uint8), dst_offset=start)

    def download(self, array: NDArray[Any], memory: Handle) -> None:
        buffer, start = _start(memory)
        with self._reporting("copying from the device"):
            self.cl.enqueue_copy(self._queue, array.reshape(-1).view(np.uint8), buffer, src_offset=start)

    def mark(self, queue: Any) -> Any:
        with self._reporting("timing a kernel"):
            return self.cl.enqueue_marker(self._queue)

    def seconds_between(self, start: Any, stop: Any) -> float:
        with self._reporting("timing a kernel"):
            self.cl.wait_for_events([start, stop])
            return float(stop.profile.end - start.profile.end) / 1e9

    def synchronize(self) -> None:
        with self._reporting("waiting for the device"):
            self._queue.finish()
