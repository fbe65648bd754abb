"""Runs kernels through HIP's module API, on the runtime that PyTorch uses too."""

import ctypes
import struct
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_float, c_int, c_void_p
from functools import partial
from typing import Any

from numpy.typing import NDArray

from ricci.errors import LimitError, TargetError
from ricci.targets.device import Accelerator, Entry, Handle, Launcher, MappedWords, Target, Word
from ricci.targets.dialect import ENTRY
from ricci.targets.hip import machine
from ricci.targets.hip.compiler import compile_code_object, find_compiler
from ricci.targets.hip.dialect import Hip
from ricci.targets.hip.driver import MAPPED, RELAXED_CAPTURE, TO_DEVICE, TO_HOST, Driver

_MOST_THREADS = 2**32 - 1  # along one dimension of a grid


class _Event:
    def __init__(self, driver: Driver) -> None:
        self.handle = driver.result("timing a kernel", c_void_p, "hipEventCreate")
        weakref.finalize(self, driver.functions["hipEventDestroy"], self.handle).atexit = False


class HipDevice(Accelerator):
    flush_bytes = 512 << 20  # twice the last-level cache of an MI300, which HIP does not report

    def __init__(
        self,
        driver: Driver,
        architecture: str | None,
        ordinal: int,
        compiler: Callable[..., bytes] = compile_code_object,
    ) -> None:
        super().__init__()
        self.driver, self.ordinal = driver, ordinal
        self._words = MappedWords(self._mapped_page)
        driver.call("starting", "hipInit", 0)
        self._is_alone = driver.result("counting devices", c_int, "hipGetDeviceCount") == 1
        name, wave, cores, own = driver.properties(ordinal)
        if architecture not in (None, own):
            raise TargetError(
                f"this GPU is {own}, and cannot run hip:{architecture}. `source` works for any."
            )
        if not own.startswith("gfx") or wave != machine.wave(own):
            raise TargetError(f"{name} is `{own}` with waves of {wave}, which the hip target does not know")
        self._compile = partial(compiler, architecture=own)
        self.target = Target(f"hip:{own}", machine.capabilities(own, cores), Hip(), name, self._compile)

    @property
    def description(self) -> str:
        return f"{self.target.device}, {find_compiler()}"

    @contextmanager
    def entered(self) -> Iterator[Driver]:
        """Makes the device current. Loading and allocating may go on while a stream is captured."""
        driver, doing, mode = self.driver, "choosing the device", c_int(RELAXED_CAPTURE)
        before = driver.result(doing, c_int, "hipGetDevice")
        driver.call(doing, "hipSetDevice", self.ordinal)
        driver.call(doing, "hipThreadExchangeStreamCaptureMode", byref(mode))
        try:
            yield driver
        finally:
            driver.call(doing, "hipThreadExchangeStreamCaptureMode", byref(mode))
            driver.call(doing, "hipSetDevice", before)

    def _load(self, entry: Entry) -> Any:
        code, doing = self._compile(entry.source), "loading a kernel"
        with self.entered() as driver:
            module = driver.result(doing, c_void_p, "hipModuleLoadData", code)
            # The code is kept, since the runtime may read it only at the first launch.
            return driver.result(doing, c_void_p, "hipModuleGetFunction", module, ENTRY.encode()), code

    def launcher(self, entry: Entry, blocks: int) -> Launcher:
        if (threads := blocks * entry.threads) > _MOST_THREADS:
            raise LimitError(f"the kernel needs {threads:,} threads, and a HIP grid holds {_MOST_THREADS:,}")
        (function, _), layout, lock = self.load(entry), struct.Struct(entry.slots), threading.Lock()
        slots = ctypes.create_string_buffer(layout.size)
        first = ctypes.addressof(slots)
        table = (c_void_p * (layout.size // 8))(*range(first, first + layout.size, 8))
        grid = blocks, 1, 1, entry.threads, 1, 1, 0  # the last is dynamic shared memory
        start = partial(self.driver.call, "launching a kernel", "hipModuleLaunchKernel", function, *grid)

        def launch(arguments: Sequence[Any], stream: int) -> None:
            with lock:
                layout.pack_into(slots, 0, *arguments)
                start(stream, table, None)

        def enter_and_launch(arguments: Sequence[Any], stream: int) -> None:
            with self.entered():
                launch(arguments, stream)

        return launch if self._is_alone else enter_and_launch

    def allocate(self, size: int) -> Handle:
        with self.entered() as driver:
            return driver.result(f"allocating {size:,} bytes", c_void_p, "hipMalloc", max(1, size))

    def free(self, memory: Handle) -> None:
        with self.entered() as driver:
            driver.call("freeing memory", "hipFree", memory)

    def upload(self, memory: Handle, array: NDArray[Any]) -> None:
        with self.entered() as driver:
            driver.call(
                "copying to the device", "hipMemcpy", memory, array.ctypes.data, array.nbytes, TO_DEVICE
            )

    def download(self, array: NDArray[Any], memory: Handle) -> None:
        with self.entered() as driver:
            driver.call(
                "copying from the device", "hipMemcpy", array.ctypes.data, memory, array.nbytes, TO_HOST
            )

    def synchronize(self) -> None:
        with self.entered() as driver:
            driver.call("waiting for the device", "hipDeviceSynchronize")

    def mark(self, queue: Any) -> Any:
        with self.entered() as driver:
            event = _Event(driver)
            driver.call("timing a kernel", "hipEventRecord", event.handle, queue)
        return event

    def seconds_between(self, start: Any, stop: Any) -> float:
        with self.entered() as driver:
            for event in (start, stop):
                driver.call("waiting for a kernel", "hipEventSynchronize", event.handle)
            ms = driver.result("timing a kernel", c_float, "hipEventElapsedTime", start.handle, stop.handle)
        return float(ms) / 1e3

    def is_capturing(self, queue: Any) -> bool:
        status = c_int()
        if queue:
            self.driver.call("asking about a stream", "hipStreamIsCapturing", queue, byref(status))
        return bool(status.value)

    def mapped_word(self) -> tuple[Handle, Word]:
        return self._words.take()

    def _mapped_page(self, size: int) -> tuple[int, int]:
        doing = "allocating mapped memory"
        with self.entered() as driver:
            host = driver.result(doing, c_void_p, "hipHostMalloc", size, MAPPED)
            return driver.result(doing, c_void_p, "hipHostGetDevicePointer", host, 0), host
