"""Arrays that stay in a device's memory between ops, for targets that no array library serves."""

import ctypes
import math
import threading
import weakref
from collections.abc import Callable, Hashable
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ricci import targets
from ricci.host import host_threads
from ricci.ir.dtypes import DType
from ricci.runtime.arrays.layouts import HOST, Layout, Place
from ricci.runtime.arrays.libraries import Library, Resident, adopt, element_type, is_torch, library_of
from ricci.runtime.arrays.spares import spares_of
from ricci.targets.device import Accelerator


class DeviceArray(Resident):
    """A row-major array in a device's memory. Make one with `ricci.asarray`; ops on such arrays give them."""

    _numbering, _next_address = threading.Lock(), 1 << 12

    def __init__(self, dtype: DType, shape: tuple[int, ...], place: Place) -> None:
        self._layout = Layout(dtype, shape, Layout.dense(dtype, shape).strides, place=place)
        self._device, self._bytes = (
            targets.find_device(place.target, place.ordinal),
            dtype.size * math.prod(shape),
        )
        spares = spares_of(self._device)
        self._handle = spares.take(self._bytes)
        weakref.finalize(self, spares.give, self._bytes, self._handle).atexit = False
        with self._numbering:  # a handle need not be a number, and no two of these arrays overlap
            self._address = DeviceArray._next_address
            DeviceArray._next_address += self._bytes + 1

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._layout.dtype.numpy

    @property
    def target(self) -> str:
        return self._layout.place.target

    def numpy(self) -> NDArray[Any]:
        """A copy in the host's memory. It waits for the device."""
        copy = np.empty(self.shape, self.dtype)
        if self._bytes:
            with self._device.entered():
                self._device.download(copy, self._handle)
        return copy

    def _fill(self, values: NDArray[Any]) -> "DeviceArray":
        if self._bytes:
            with self._device.entered():
                self._device.upload(self._handle, np.ascontiguousarray(values))
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy needs memory of its own: a second holder of the handle would outlive it."""
        return asarray, (self.numpy(), self.target)

    def __repr__(self) -> str:
        return f"<ricci array {self._layout.dtype}{list(self.shape)} on {self.target}>"


class _DeviceArrays(Library):
    address = attrgetter("_address")
    handle = attrgetter("_handle")

    @staticmethod
    def key(array: DeviceArray) -> Hashable:
        return array._layout

    def plain(self, name: str, array: Any) -> Any:
        return array

    def layout(self, name: str, array: DeviceArray) -> Layout:
        return array._layout

    def allocator(self, dtype: DType, shape: tuple[int, ...], place: Place) -> Callable[[], Any]:
        return partial(DeviceArray, dtype, shape, place)

    def queue(self, place: Place) -> Callable[[], Any]:
        device = targets.find_device(place.target, place.ordinal)
        queue = device.default_queue if isinstance(device, Accelerator) else host_threads
        return lambda: queue

    def as_numpy(self, array: DeviceArray) -> NDArray[Any]:
        memory: Any = (ctypes.c_char * array._bytes).from_address(array._handle)
        memory.owner = array
        return np.frombuffer(memory, array.dtype).reshape(array.shape)

    def copy(self, array: DeviceArray) -> Any:
        return DeviceArray(array._layout.dtype, array.shape, array._layout.place)._fill(array.numpy())

    def assign(self, target: DeviceArray, source: Any) -> None:
        target._fill(_on_host("the result", source))

    def check_writable(self, name: str, array: Any) -> None:
        """All are."""


DeviceArray.library = _DeviceArrays()


def _on_host(name: str, value: Any) -> NDArray[Any]:
    if isinstance(value, DeviceArray):
        return value.numpy()
    array = adopt(name, value)
    array = array.detach().cpu() if is_torch(array) else array
    library = library_of(array)
    return library.as_numpy(library.plain(name, array))


def asarray(x: Any, target: str) -> DeviceArray:
    """`x` in the memory of the target's device, so that a chain of ops copies nothing.

    Args:
        x: A NumPy, torch or DLPack array, which is copied; or an array of Ricci's, which is copied only
            if it is elsewhere.
        target: Such as ``vulkan``, ``opencl`` or ``cuda``.
    """
    targets.check_name(target)
    place = HOST if target == targets.REFERENCE else Place.of(target)
    if isinstance(x, DeviceArray) and x._layout.place == place:
        return x
    values = _on_host("x", x)
    return DeviceArray(element_type("x", values.dtype.name), values.shape, place)._fill(values)
