"""The array libraries that ops speak: NumPy here, PyTorch in `tensors`, and any other through DLPack."""

import contextlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ricci.errors import ArgumentError, ArgumentTypeError
from ricci.host import host_threads
from ricci.ir.dtypes import TENSOR_TYPES, DType
from ricci.runtime.arrays.layouts import Layout, Place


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


class Resident:
    """An array that Ricci keeps itself."""

    library: ClassVar[Library]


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
    from ricci.runtime.arrays.tensors import LIBRARIES, TORCH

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
