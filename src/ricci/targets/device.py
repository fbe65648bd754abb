"""What a back end provides: a target to generate for, and a device to run on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from ctypes import c_int32
from dataclasses import dataclass
from typing import Any, TypeAlias

from numpy.typing import NDArray

from ricci.ir.dtypes import DType
from ricci.ir.kernel import Kernel
from ricci.schedules.capabilities import Capabilities
from ricci.targets.dialect import Dialect
from ricci.targets.legalize import legalize

Handle: TypeAlias = Any  # of device memory: an address, where the device has addresses
# Takes the kernel's buffers and numbers, and a queue: a stream, or a function that counts threads.
Launcher: TypeAlias = Callable[[Sequence[Any], Any], None]


@dataclass(frozen=True)
class Target:
    name: str  # with its architecture, such as cuda:sm_90a
    capabilities: Capabilities
    dialect: Dialect

    def source(self, kernel: Kernel) -> str:
        return self.dialect.print(legalize(kernel, self.dialect))


@dataclass(frozen=True)
class Entry:
    """What a launcher must know about a kernel."""

    source: str
    buffers: int
    numbers: tuple[DType, ...]
    threads: int
    shared_bytes: int

    @property
    def slots(self) -> str:
        """The arguments' `struct` format. Each fills 8 bytes, and a smaller number takes the first 4."""
        codes = {"float32": "f4x", "float64": "d", "int32": "i4x"}
        return "<" + "Q" * self.buffers + "".join(codes.get(dtype.name, "q") for dtype in self.numbers)


class Device(ABC):
    target: Target

    def __init__(self) -> None:
        self._loaded: dict[str, Any] = {}

    @property
    @abstractmethod
    def description(self) -> str:
        """For people. Raises a TargetError if something that it needs is missing."""

    def load(self, entry: Entry) -> Any:
        """The kernel, compiled or from the cache. It stays loaded for the life of the process."""
        if entry.source not in self._loaded:
            self._loaded.setdefault(entry.source, self._load(entry))
        return self._loaded[entry.source]

    @abstractmethod
    def _load(self, entry: Entry) -> Any: ...

    @abstractmethod
    def launcher(self, entry: Entry, blocks: int) -> Launcher: ...

    def part(self, memory: Handle, offset: int, size: int) -> Handle:
        return memory + offset


class Accelerator(Device):
    """A device with memory of its own."""

    default_queue: Any = 0

    @abstractmethod
    def allocate(self, size: int) -> Handle: ...

    @abstractmethod
    def free(self, memory: Handle) -> None: ...

    @abstractmethod
    def upload(self, memory: Handle, array: NDArray[Any]) -> None:
        """The array is contiguous and not empty. Both copies wait for the work on the default queue."""

    @abstractmethod
    def download(self, array: NDArray[Any], memory: Handle) -> None: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    def mapped_word(self) -> tuple[Handle, c_int32]:
        """A word that kernels can write and the host can read without waiting."""
        raise NotImplementedError
