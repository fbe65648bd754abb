"""What a back end provides: a target to generate for, and a device to run on."""

import ctypes
import os
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NoReturn, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ricci import forks
from ricci.errors import AllocationError
from ricci.ir.dtypes import DType
from ricci.ir.kernel import Kernel
from ricci.schedules.capabilities import Capabilities
from ricci.targets.dialect import Dialect
from ricci.targets.legalize import legalize
from ricci.targets.legalize.host_numbers import HostNumbers
from ricci.targets.shifts import Shift

_PAGE = 4096
_compilers = ThreadPoolExecutor(os.cpu_count(), "ricci-compiler")
_loading: dict[tuple["Device", str], threading.Lock] = {}  # by source, so that none is compiled twice


@forks.in_child
def _forget_threads() -> None:
    global _compilers
    _compilers = ThreadPoolExecutor(os.cpu_count(), "ricci-compiler")
    _loading.clear()


Handle: TypeAlias = Any  # of device memory: an address, where the device has addresses
# Takes the kernel's buffers and numbers, and a queue: a stream, or a function that counts threads.
Launcher: TypeAlias = Callable[[Sequence[Any], Any], None]
# Takes the values that a call gives to a chain, and a queue. Says whether it launched the chain.
ChainLauncher: TypeAlias = Callable[[Sequence[Any], Any], bool]

FEWEST_CHAINED = 4  # kernels; fewer are launched as quickly one by one


@dataclass(frozen=True)
class Target:
    name: str  # with its architecture, such as cuda:sm_90a
    capabilities: Capabilities
    dialect: Dialect = field(compare=False)
    device: str = ""  # the model that it describes, if any; tuning records belong to one
    # Puts a source's code in the cache, without a device.
    precompile: Callable[[str], bytes] | None = field(default=None, compare=False)
    is_for_any_device: bool = field(default=False, compare=False)  # then other models' records serve too
    # What `source` shows, where that is the platform's own language and Ricci runs another.
    native: "Target | None" = field(default=None, compare=False)
    has_addresses: bool = True  # else a kernel takes buffers, and `shifts` says where arrays start in them

    def source(self, kernel: Kernel) -> str:
        return self.dialect.print(legalize(kernel, self.dialect))


@dataclass(frozen=True)
class BoundView:
    """A kernel's `View`, at known sizes. Its start and strides are in bytes."""

    buffer: int  # among the arguments
    dtype: DType
    start: int
    extents: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, int]


class Foreign(Protocol):
    """A routine of another library. It takes the inputs, the results and a workspace."""

    @property
    def workspace_bytes(self) -> int: ...

    def launcher(self, device: "Device") -> Launcher: ...


@dataclass(frozen=True)
class Entry:
    """What a launcher must know about a kernel."""

    source: str
    buffers: int
    numbers: tuple[DType, ...]
    threads: int
    shared_bytes: int
    is_pooled: bool = False  # whether the launch provides the shared memory
    cluster: int = 1
    waits: bool = False  # as in `Kernel`
    views: tuple[BoundView, ...] = ()  # once the sizes are known
    host_numbers: HostNumbers | None = None  # if `numbers` are not those that a launch passes
    shifts: tuple[Shift, ...] = ()  # they make the last of `numbers`
    foreign: Foreign | None = None  # what runs in place of the source

    @property
    def slots(self) -> str:
        return slots(self.buffers, self.numbers)


def slots(buffers: int, numbers: Sequence[DType]) -> str:
    """The `struct` format of arguments. Each fills 8 bytes, and a smaller number takes the first 4."""
    codes = {"float32": "f4x", "float64": "d", "int32": "i4x"}
    return "<" + "Q" * buffers + "".join(codes.get(dtype.name, "q") for dtype in numbers)


@dataclass(frozen=True, eq=False)
class Wiring:
    """How a chain's kernels come by their arguments, at any sizes.

    They pick them from one list: the handles and the numbers that a call gives, then parts of those handles.
    """

    handles: int
    numbers: tuple[DType, ...]
    hosts: tuple[int, ...]  # for each part, the handle that it lies in
    steps: tuple[tuple[int, tuple[int, ...]], ...]  # which kernel, and its arguments' places in the list


@dataclass(frozen=True)
class Chain:
    """Kernels that run one after another, at known sizes."""

    wiring: Wiring
    kernels: Sequence[tuple[Entry, int]]  # each with its blocks, which may be none
    offsets: Sequence[int]  # of the parts


class Device(ABC):
    target: Target
    most_kept = sys.maxsize  # kernels that stay loaded though no launcher holds them

    def __init__(self) -> None:
        self._loaded: dict[str, Any] = {}
        self._allocated: dict[int, NDArray[Any]] = {}

    @property
    @abstractmethod
    def description(self) -> str:
        """For people. Raises a TargetError if something that it needs is missing."""

    def has_loaded(self, entry: Entry) -> bool:
        return entry.source in self._loaded

    def load(self, entry: Entry) -> Any:
        """The kernel, compiled or from the cache."""
        if (kernel := self._loaded.get(entry.source)) is None:
            with forks.held_off(is_awaited=True), _loading.setdefault((self, entry.source), threading.Lock()):
                if (kernel := self._loaded.get(entry.source)) is None:
                    kernel = self._loaded[entry.source] = self._load(entry)
            for oldest in list(self._loaded)[: -self.most_kept] if len(self._loaded) > self.most_kept else ():
                self._loaded.pop(oldest, None)
                _loading.pop((self, oldest), None)
        return kernel

    def load_ahead(self, entry: Entry) -> None:
        """On another thread. If that fails, `load` tries again and raises the error."""
        if (self, entry.source) not in _loading:
            _loading.setdefault((self, entry.source), threading.Lock())
            _compilers.submit(self.load, entry)

    @abstractmethod
    def _load(self, entry: Entry) -> Any: ...

    @abstractmethod
    def launcher(self, entry: Entry, blocks: int) -> Launcher: ...

    def chain_launcher(self, chain: Chain) -> ChainLauncher | None:
        """A quicker way than one kernel at a time, if the device has any."""
        return None

    def entered(self) -> AbstractContextManager[object]:
        """For launching from a thread that may not have used the device."""
        return nullcontext()

    def part(self, memory: Handle, offset: int, size: int) -> Handle:
        return memory + offset

    # Memory and time. What is given here serves a device that computes in the host's memory, at once.

    flush_bytes = 0  # writing so many empties its cache; 0 where kernels are timed with warm caches

    def allocate(self, size: int) -> Handle:
        try:
            memory = np.empty(size + _PAGE, np.uint8)
        except (MemoryError, ValueError):
            raise AllocationError(f"cannot allocate {size:,} bytes") from None
        address = -(-memory.ctypes.data // _PAGE) * _PAGE
        self._allocated[address] = memory
        return address

    def free(self, memory: Handle) -> None:
        del self._allocated[memory]

    def upload(self, memory: Handle, array: NDArray[Any]) -> None:
        """The array is contiguous and not empty. Both copies wait for the work on the default queue."""
        ctypes.memmove(memory, array.ctypes.data, array.nbytes)

    def download(self, array: NDArray[Any], memory: Handle) -> None:
        ctypes.memmove(array.ctypes.data, memory, array.nbytes)

    def synchronize(self) -> None:  # noqa: B027
        """Waits for all its work."""

    def mark(self, queue: Any) -> Any:
        """The moment at which the work that is on the queue now will be done."""
        return time.perf_counter()

    def seconds_between(self, start: Any, stop: Any) -> float:
        return float(stop - start)

    def is_capturing(self, queue: Any) -> bool:
        """Whether work on the queue is being recorded into a graph, and not run."""
        return False

    def theoretical(self) -> dict[str, float]:
        """The peaks that follow from what the device reports, named as in `Peaks`."""
        return {}


class Word(Protocol):
    value: int


class Accelerator(Device):
    """A device with memory of its own, to which host arrays must be copied."""

    default_queue: Any = 0
    is_gpu = True  # and no driver that computes on the CPU
    largest_array = 2**63  # bytes that a kernel can take as one array

    def mapped_word(self) -> tuple[Handle, Word]:
        """A word that kernels can write and the host can read: at once, where memory can be mapped."""
        word = CopiedWord(self)
        return word.handle, word

    def disown(self) -> None:
        """For a forked child. Its methods are replaced, so that no ordinary call pays for a check."""

        def refuse(*_: object) -> NoReturn:
            raise forks.refusal(self.target.name)

        vars(self).update(dict.fromkeys(["entered", "load", "allocate", "upload", "download"], refuse))
        vars(self)["synchronize"] = lambda: None


class CopiedWord:
    def __init__(self, device: Device) -> None:
        self._device, self.handle = device, device.allocate(4)
        self.value = 0

    @property
    def value(self) -> int:
        self._device.download(word := np.zeros(1, np.int32), self.handle)
        return int(word[0])

    @value.setter
    def value(self, number: int) -> None:
        self._device.upload(self.handle, np.array([number], np.int32))


class MappedWords:
    """Cuts words from pages of the host's memory that a device can write."""

    def __init__(self, new_page: Callable[[int], tuple[int, int]]) -> None:
        """It takes the size, and gives the page's address on the device and on the host."""
        self._new_page, self._free = new_page, list[tuple[int, int]]()

    def take(self) -> tuple[Handle, Word]:
        if not self._free:
            device, host = self._new_page(_PAGE)
            ctypes.memset(host, 0, _PAGE)
            self._free += [(device + offset, host + offset) for offset in range(0, _PAGE, 4)]
        device, host = self._free.pop()
        return device, ctypes.c_int32.from_address(host)
