"""Runs kernels in a device's primary context, which PyTorch uses too."""

import ctypes
import struct
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from numpy.typing import NDArray

from ricci.errors import AllocationError, LimitError, TargetError
from ricci.targets.cuda import machine
from ricci.targets.cuda.compiler import INSTALL, compile_image, compiler_name
from ricci.targets.cuda.dialect import Cuda
from ricci.targets.cuda.graphs import Replayer
from ricci.targets.cuda.tensor_maps import TensorMap
from ricci.targets.device import (
    Accelerator,
    Chain,
    ChainLauncher,
    Entry,
    Handle,
    Launcher,
    MappedWords,
    Target,
    Word,
)
from ricci.targets.dialect import ENTRY

_MOST_BLOCKS = 2**31 - 1
# CUlaunchConfig: grid, block, shared bytes, stream, attributes and their number.
_CONFIGURATION, _STREAM_OFFSET = struct.Struct("<7I4xQQI4x"), 32


def _open_driver() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError:
        raise TargetError(f"the cuda target needs cuda-bindings. {INSTALL}") from None
    try:
        (status,) = driver.cuInit(0)
    except Exception:  # the loader's own errors have no common base
        raise TargetError(
            "the cuda target needs an NVIDIA GPU and its driver (580 or later), and found no driver."
        ) from None
    if status:
        raise TargetError(
            f"the NVIDIA driver did not start: {status.name}. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES."
        )
    return driver


def _checked(outcome: tuple[Any, ...], doing: str) -> Any:
    status, *results = outcome
    if status:
        kind = AllocationError if status.name == "CUDA_ERROR_OUT_OF_MEMORY" else TargetError
        raise kind(f"CUDA failed while {doing}: {status.name}")
    return results[0] if results else None


class _Event:
    def __init__(self, driver: Any, handle: Any) -> None:
        self.handle = handle
        weakref.finalize(self, driver.cuEventDestroy, handle).atexit = False


class CudaDevice(Accelerator):
    def __init__(self, architecture: str | None, ordinal: int) -> None:
        super().__init__()
        self.driver = driver = _open_driver()
        self.handle = _checked(driver.cuDeviceGet(ordinal), f"opening device {ordinal}")
        self._context: Any = None
        self._words = MappedWords(self._mapped_page)
        own = 10 * self._attribute("COMPUTE_CAPABILITY_MAJOR") + self._attribute("COMPUTE_CAPABILITY_MINOR")
        self.image = architecture = architecture or f"sm_{own}{'a' * (own == 90)}"
        wanted = machine.version(architecture)
        if wanted > own or (wanted != own and not architecture[-1].isdigit()):
            raise TargetError(
                f"this GPU is sm_{own}, and cannot run cuda:{architecture}. `source` works for any."
            )
        if wanted // 10 != own // 10:  # machine code runs within its major version only
            self.image = f"compute_{wanted}"
        measured = self._attribute("MULTIPROCESSOR_COUNT"), self._attribute("MAX_THREADS_PER_MULTIPROCESSOR")
        name = (
            _checked(driver.cuDeviceGetName(128, self.handle), "describing the device")
            .split(b"\0")[0]
            .decode()
        )
        capabilities, precompile = (
            machine.capabilities(architecture, measured),
            partial(compile_image, architecture=self.image),
        )
        self.target = Target(f"cuda:{architecture}", capabilities, Cuda(wanted), name, precompile)
        self.version, self.flush_bytes = own, 5 * self._attribute("L2_CACHE_SIZE")
        # Whether, in graphs built from now on, a kernel that waits is started while the one before it runs.
        self.overlaps_kernels = capabilities.overlaps_kernels

    def _attribute(self, name: str) -> int:
        attribute = getattr(self.driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(
            _checked(self.driver.cuDeviceGetAttribute(attribute, self.handle), "describing the device")
        )

    @property
    def description(self) -> str:
        return f"{self.target.device}, {compiler_name()}"

    def theoretical(self) -> dict[str, float]:
        # Clocks are in kHz. Memory moves data on both edges, and a multiply-add is two operations.
        bus_bytes, units = (
            self._attribute("GLOBAL_MEMORY_BUS_WIDTH") / 8,
            64 if self.version in (75, 80) else 128,
        )
        arithmetic = 2e3 * self._attribute("CLOCK_RATE") * units * self.target.capabilities.cores
        memory = 2e3 * self._attribute("MEMORY_CLOCK_RATE") * bus_bytes
        return {"bytes_per_second": memory, "float32_per_second": arithmetic, "matmul_per_second": arithmetic}

    @contextmanager
    def entered(self) -> Iterator[Any]:
        """Enters the context. Loading and allocating may go on while a stream is captured."""
        driver = self.driver
        if self._context is None:
            self._context = _checked(driver.cuDevicePrimaryCtxRetain(self.handle), "opening a context")
        _checked(driver.cuCtxPushCurrent(self._context), "entering the context")
        _, mode = driver.cuThreadExchangeStreamCaptureMode(
            driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        )
        try:
            yield driver
        finally:
            driver.cuThreadExchangeStreamCaptureMode(mode)
            driver.cuCtxPopCurrent()

    def _load(self, entry: Entry) -> Any:
        image = compile_image(entry.source, self.image)
        with self.entered() as driver:
            module = _checked(driver.cuModuleLoadData(image), "loading a kernel")
            function = _checked(driver.cuModuleGetFunction(module, ENTRY.encode()), "loading a kernel")
            if entry.is_pooled:
                limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                _checked(driver.cuFuncSetAttribute(function, limit, entry.shared_bytes), "loading a kernel")
            return function

    def launcher(self, entry: Entry, blocks: int) -> Launcher:
        if blocks > _MOST_BLOCKS:
            raise LimitError(f"the kernel needs {blocks:,} blocks, and a CUDA grid holds {_MOST_BLOCKS:,}")
        function, count = ctypes.c_void_p(int(self.load(entry))), entry.buffers + len(entry.numbers)
        maps = self.tensor_maps(entry)
        # A CUlaunchConfig, the arguments, and the table of pointers to them that the driver reads.
        memory = ctypes.create_string_buffer(_CONFIGURATION.size + 16 * count + 8 * len(maps))
        pool = entry.shared_bytes * entry.is_pooled
        _CONFIGURATION.pack_into(memory, 0, blocks, 1, 1, entry.threads, 1, 1, pool, 0, 0, 0)
        first = ctypes.addressof(memory) + _CONFIGURATION.size
        table = (ctypes.c_uint64 * (count + len(maps))).from_address(first + 8 * count)
        table[:] = [*range(first, first + 8 * count, 8), *(tensor_map.address for tensor_map in maps)]
        fill, lock = struct.Struct(f"<Q16x{entry.slots[1:]}").pack_into, threading.Lock()
        start = self._function("cuLaunchKernelEx")

        def attempt(arguments: Sequence[Any]) -> Any:
            for tensor_map in maps:
                if status := tensor_map.aim(arguments):
                    return status
            return start(memory, function, table, None)

        def launch(arguments: Sequence[Any], stream: int) -> None:
            with lock:
                fill(memory, _STREAM_OFFSET, stream, *arguments)
                if attempt(arguments) if maps else start(memory, function, table, None):
                    # Most likely this thread has another context, or none. Asking first slows every call.
                    with self.entered() as driver:
                        status = driver.CUresult(attempt(arguments))
                    _checked((status,), "launching a kernel")

        return launch

    def chain_launcher(self, chain: Chain) -> ChainLauncher:
        return Replayer(self, chain)

    def tensor_maps(self, entry: Entry) -> list[TensorMap]:
        return [TensorMap(view, self._function("cuTensorMapEncodeTiled")) for view in entry.views]

    def address_of(self, name: str, version: int = 12000) -> int:
        """Of the driver's function, with the signature that it had in that version of CUDA."""
        return int(_checked(self.driver.cuGetProcAddress(name.encode(), version, 0), "opening the driver"))

    def _function(self, name: str) -> Any:
        """The driver's function itself: the bindings' wrappers take microseconds to convert arguments."""
        function = ctypes.CFUNCTYPE(ctypes.c_int)(self.address_of(name))
        function.argtypes = None  # type: ignore[assignment]
        return function

    def allocate(self, size: int) -> Handle:
        with self.entered() as driver:
            return int(_checked(driver.cuMemAlloc(max(1, size)), f"allocating {size:,} bytes"))

    def free(self, memory: Handle) -> None:
        with self.entered() as driver:
            driver.cuMemFree(memory)

    def upload(self, memory: Handle, array: NDArray[Any]) -> None:
        with self.entered() as driver:
            _checked(driver.cuMemcpyHtoD(memory, array.ctypes.data, array.nbytes), "copying to the device")

    def download(self, array: NDArray[Any], memory: Handle) -> None:
        with self.entered() as driver:
            _checked(driver.cuMemcpyDtoH(array.ctypes.data, memory, array.nbytes), "copying from the device")

    def synchronize(self) -> None:
        with self.entered() as driver:
            _checked(driver.cuCtxSynchronize(), "waiting for the device")

    def mark(self, queue: Any) -> Any:
        with self.entered() as driver:
            event = _Event(driver, _checked(driver.cuEventCreate(0), "timing a kernel"))
            _checked(driver.cuEventRecord(event.handle, queue), "timing a kernel")
        return event

    def seconds_between(self, start: Any, stop: Any) -> float:
        with self.entered() as driver:
            for event in (start, stop):
                _checked(driver.cuEventSynchronize(event.handle), "waiting for a kernel")
            return (
                float(_checked(driver.cuEventElapsedTime(start.handle, stop.handle), "timing a kernel")) / 1e3
            )

    def is_capturing(self, queue: Any) -> bool:
        return bool(queue and int(_checked(self.driver.cuStreamIsCapturing(queue), "asking about a stream")))

    def mapped_word(self) -> tuple[Handle, Word]:
        return self._words.take()

    def _mapped_page(self, size: int) -> tuple[int, int]:
        doing = "allocating mapped memory"
        with self.entered() as driver:
            flags = driver.CU_MEMHOSTALLOC_DEVICEMAP | driver.CU_MEMHOSTALLOC_PORTABLE
            host = int(_checked(driver.cuMemHostAlloc(size, flags), doing))
            return int(_checked(driver.cuMemHostGetDevicePointer(host, 0), doing)), host
