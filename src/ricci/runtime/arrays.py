"""The array libraries that ops speak: NumPy here, PyTorch in `torch_arrays`, and any other through DLPack."""

import contextlib
import math
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ricci.errors import ArgumentError, ArgumentTypeError
from ricci.ir.dtypes import TENSOR_TYPES, DType

# These back ends reach PyTorch's memory by another way than their own.
_TORCH_TARGETS = {"mps": "metal:mps", "xpu": "sycl:xpu"}


class Place(NamedTuple):
    kind: str
    ordinal: int = 0

    def __str__(self) -> str:
        return self.kind if self.kind == "cpu" else f"{self.kind}:{self.ordinal}"

    @property
    def target(self) -> str:
        return _TORCH_TARGETS.get(self.kind, self.kind)

    @staticmethod
    def of(target: str) -> "Place":
        """Where the target's arrays lie."""
        kinds = {name: kind for kind, name in _TORCH_TARGETS.items()}
        return Place(kinds.get(target) or target.partition(":")[0])


HOST = Place("cpu")
_MOST_OVERLAP_WORK: Any = 100_000  # NumPy's annotations allow only 0 and -1


@dataclass(frozen=True)
class Layout:
    """All that a kernel depends on in an array."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    aligned: bool = True
    place: Place = HOST

    @staticmethod
    def dense(dtype: DType, shape: tuple[int, ...]) -> "Layout":
        return Layout(dtype, shape, tuple(math.prod(shape[d + 1 :]) for d in range(len(shape))))

    @property
    def is_row_major(self) -> bool:
        dense = Layout.dense(self.dtype, self.shape).strides
        return 0 in self.shape or all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, dense))

    @property
    def overlaps_itself(self) -> bool:
        """May say so wrongly of an array whose dimensions interleave."""
        reach = 0
        for stride, size in sorted((abs(s), n) for s, n in zip(self.strides, self.shape) if n > 1):
            if stride <= reach:
                return 0 not in self.shape
            reach += stride * (size - 1)
        return False


class Memory(NamedTuple):
    """Where an array lies."""

    address: int  # any bits above 64 name its buffer, on a device without one space of addresses
    layout: Layout

    @property
    def span(self) -> range:
        """The bytes from its first element to its last."""
        layout, size = self.layout, self.layout.dtype.size
        if 0 in layout.shape:
            return range(0)
        reaches = [stride * (count - 1) * size for stride, count in zip(layout.strides, layout.shape)]
        below, above = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
        return range(self.address + below, self.address + above + size)

    def is_near(self, other: "Memory") -> bool:
        """Whether their spans meet, as those of interleaved views do too."""
        a, b = self.span, other.span
        return max(a.start, b.start) < min(a.stop, b.stop)

    def shares_elements(self, other: "Memory") -> bool:
        if not self.is_near(other):
            return False
        try:
            return np.shares_memory(self._outline(), other._outline(), max_work=_MOST_OVERLAP_WORK)
        except np.exceptions.TooHardError:
            return True

    def _outline(self) -> NDArray[Any]:
        """For NumPy's overlap solver, which reads no element, so the memory may be a device's."""
        size = self.layout.dtype.size
        interface = {
            "data": (self.address % 2**64, True),
            "shape": self.layout.shape,
            "strides": tuple(stride * size for stride in self.layout.strides),
            "typestr": f"|V{size}",
            "version": 3,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))


def element_type(name: str, spelled: str) -> DType:
    if spelled not in TENSOR_TYPES:
        raise ArgumentTypeError(
            f"`{name}` has type {spelled}, which Ricci lacks. It has {', '.join(TENSOR_TYPES)}."
        )
    return TENSOR_TYPES[spelled]


class Library(ABC):
    address: Callable[[Any], int]
    # Where reading a word for faults waits for the device, this takes it, to be read when an array is.
    defer_check: Callable[[Any], None] | None = None

    @property
    def handle(self) -> Callable[[Any], Any]:
        """Gives what a launch takes for an array."""
        return self.address

    @staticmethod
    @abstractmethod
    def key(array: Any) -> Hashable:
        """Quick to get, and equal only for arrays that a call treats alike."""

    @staticmethod
    def context() -> Hashable:
        """The part of the library's state that decides how a call is treated."""
        return False

    def recognizer(self, arrays: Sequence[Any]) -> Callable[[Sequence[Any]], bool] | None:
        """A test, quicker than `key`, that accepts only arguments with the same keys as these arrays."""
        return None

    @abstractmethod
    def plain(self, name: str, array: Any) -> Any:
        """The array itself if kernels can address it, else a copy that they can."""

    @abstractmethod
    def layout(self, name: str, array: Any) -> Layout: ...

    @abstractmethod
    def allocator(self, dtype: DType, shape: tuple[int, ...], place: Place) -> Callable[[], Any]: ...

    @abstractmethod
    def queue(self, place: Place) -> Callable[[], Any]:
        """A function that gives the queue to launch on."""

    @abstractmethod
    def as_numpy(self, array: Any) -> NDArray[Any]:
        """A view of a host array."""

    @abstractmethod
    def copy(self, array: Any) -> Any: ...

    @abstractmethod
    def assign(self, target: Any, source: Any) -> None: ...

    @abstractmethod
    def check_writable(self, name: str, array: Any) -> None: ...

    def mark_changed(self, array: Any) -> None:  # noqa: B027
        """Called after a kernel wrote to the array."""


def threads_asked_for() -> int:
    """By the environment. 0 if it names no number."""
    chosen = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return int(chosen) if chosen.isdecimal() else 0


class Resident:
    """An array that Ricci keeps itself."""

    library: ClassVar[Library]


@cache
def _default_threads() -> int:
    from ricci.targets.cpu.machine import cores

    return threads_asked_for() or cores()


def host_threads() -> int:
    """PyTorch's setting once it is loaded, since the two share their threads."""
    torch_threads = getattr(sys.modules.get("torch"), "get_num_threads", None)
    return torch_threads() if torch_threads else _default_threads()


def is_capturing() -> bool:
    """Whether PyTorch's current stream is being recorded into a graph."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return bool(cuda and cuda.is_initialized() and cuda.is_current_stream_capturing())


class _NumPy(Library):
    @staticmethod
    def address(array: NDArray[Any]) -> int:
        return array.ctypes.data

    @staticmethod
    def key(array: NDArray[Any]) -> Hashable:
        return array.dtype, array.shape, array.strides, array.flags.aligned

    def plain(self, name: str, array: Any) -> Any:
        if hasattr(array, "mask"):
            raise ArgumentTypeError(f"`{name}` is a masked array. Pass `{name}.filled(value)`.")
        array = np.asarray(array)
        size = element_type(name, array.dtype.name).size
        whole_elements = all(stride % size == 0 for stride in array.strides)
        if array.flags.aligned and array.dtype.isnative and whole_elements:
            return array
        return array.astype(array.dtype.newbyteorder("="), order="C")

    def layout(self, name: str, array: Any) -> Layout:
        dtype = element_type(name, array.dtype.name)
        return Layout(dtype, array.shape, tuple(stride // dtype.size for stride in array.strides))

    def allocator(self, dtype: DType, shape: tuple[int, ...], place: Place) -> Callable[[], Any]:
        return partial(np.empty, shape, dtype.numpy)

    def queue(self, place: Place) -> Callable[[], Any]:
        return lambda: host_threads

    def as_numpy(self, array: Any) -> NDArray[Any]:
        return np.asarray(array)

    def copy(self, array: Any) -> Any:
        return array.copy()

    def assign(self, target: Any, source: Any) -> None:
        target[...] = library_of(source).as_numpy(source)

    def check_writable(self, name: str, array: Any) -> None:
        if not array.flags.writeable:
            raise ArgumentError(f"`{name}` is written, but it is read-only. Pass a copy.")


NUMPY = _NumPy()
_DLPACK_GPUS = (2, 10, 14)  # CUDA, ROCm and oneAPI


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | Resident) or hasattr(value, "__dlpack__")


def is_torch(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def library_of(array: Any) -> Library:
    if not is_torch(array):
        return array.library if isinstance(array, Resident) else NUMPY
    from ricci.runtime.torch_arrays import LIBRARIES, TORCH

    return TORCH if array.is_cpu or array.is_cuda else LIBRARIES.get(array.device.type, TORCH)


def adopt(name: str, value: Any, written: bool = False) -> Any:
    """The value as an array of one of the libraries here, that shares its memory."""
    array = value if isinstance(value, np.ndarray | Resident) or is_torch(value) else _foreign(name, value)
    if written:
        library_of(array).check_writable(name, array)
    return array


def _foreign(name: str, value: Any) -> Any:
    if isinstance(value, np.generic):
        array = np.asarray(value)
        array.flags.writeable = False  # it is a copy, so a write would be lost
        return array
    if not is_array(value):
        raise ArgumentTypeError(
            f"`{name}` is a tensor, so it takes a NumPy, torch or DLPack array, not {type(value).__name__}"
        )
    try:
        if value.__dlpack_device__()[0] not in _DLPACK_GPUS:
            return np.from_dlpack(value)
        from torch.utils.dlpack import from_dlpack

        return from_dlpack(value)
    except ImportError:
        raise ArgumentTypeError(f"`{name}` is in GPU memory, and taking such arrays needs PyTorch") from None
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentTypeError(f"`{name}` cannot be read through DLPack: {error}") from None


def like(given: Sequence[Any], result: Any) -> Any:
    """The result for these arguments: torch's if any is, else the first other library's that can take it."""
    if isinstance(result, Resident) or any(map(is_torch, given)):
        return result
    for value in given:
        if not isinstance(value, np.ndarray | np.generic):
            package = sys.modules.get(type(value).__module__.split(".")[0])
            namespace = value.__array_namespace__() if hasattr(value, "__array_namespace__") else package
            if convert := getattr(namespace, "from_dlpack", None):
                with contextlib.suppress(BufferError, RuntimeError, TypeError):  # it lacks the element type
                    return convert(result)
    return result
