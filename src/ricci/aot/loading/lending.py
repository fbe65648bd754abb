"""Lends wgpu's Vulkan device to packages' libraries. `c/vulkan.c` has the structure, which never changes."""

import ctypes
import itertools
import threading
from collections.abc import Callable
from ctypes import POINTER, c_int, c_uint64
from functools import cache, lru_cache
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from ricci.targets.device import Entry, Handle
from ricci.targets.webgpu.runtime import VULKAN, Part, WebGpuDevice

_N, _LIST = c_uint64, POINTER(c_uint64)
_FUNCTIONS: dict[str, list[Any]] = {
    "allocate": [_N, _LIST],
    "release": [_N],
    "upload": [_N, _N, _N],
    "download": [_N, _N, _N],
    "wait": [],
    "dispatch": [_N, _N, _N, _N, _N, _N, _LIST, _LIST, _N],
}
_OFFSET_BITS = 38
_NUMBERS = 1 << 64 - _OFFSET_BITS


class LentDevice:
    """An address is a buffer's number and an offset in it."""

    def __init__(self) -> None:
        self._device = WebGpuDevice.of(VULKAN)
        self._buffers: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._numbers: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        self._counter, self._numbering = itertools.count(), threading.RLock()
        self._allocated: dict[int, Part] = {}
        self._nothing = self._device.allocate(0)  # an empty array is bound to this
        self._thread = threading.local()
        self._callbacks = [self._callback(getattr(self, f"_{f}"), types) for f, types in _FUNCTIONS.items()]
        self.functions = (ctypes.c_void_p * len(_FUNCTIONS))(
            *(ctypes.cast(callback, ctypes.c_void_p) for callback in self._callbacks)
        )

    def _callback(self, method: Callable[..., None], types: list[Any]) -> Any:
        def guarded(*arguments: Any) -> int:
            try:
                method(*arguments)
            except BaseException as error:  # none can pass through C, not even Ctrl-C
                self._thread.error = error
                return 1
            return 0

        return ctypes.CFUNCTYPE(c_int, *types)(guarded)

    def take_error(self) -> BaseException | None:
        """What made this thread's latest call of the library fail, if it was the device."""
        error: BaseException | None = vars(self._thread).pop("error", None)
        return error

    def address_of(self, memory: Handle) -> int:
        """It holds while the buffer lives."""
        with self._numbering:
            while memory.buffer not in self._numbers:
                if (number := next(self._counter) % _NUMBERS) and number not in self._buffers:
                    self._numbers[memory.buffer], self._buffers[number] = number, memory.buffer
            return (self._numbers[memory.buffer] << _OFFSET_BITS) + int(memory.offset)

    def _part(self, address: int, size: int) -> Handle:
        if not size:
            return self._nothing
        number, offset = divmod(address, 1 << _OFFSET_BITS)
        return self._device.part(Part(self._buffers[number], 0, 0), offset, size)

    def _allocate(self, size: int, result: Any) -> None:
        memory = self._device.allocate(size)
        result[0] = address = self.address_of(memory)
        self._allocated[address] = memory

    def _release(self, address: int) -> None:
        self._device.free(self._allocated.pop(address))

    def _upload(self, address: int, host: int, size: int) -> None:
        self._device.upload(self._part(address, size), _bytes_at(host, size))

    def _download(self, host: int, address: int, size: int) -> None:
        self._device.download(_bytes_at(host, size), self._part(address, size))

    def _wait(self) -> None:
        self._device.synchronize()

    def _dispatch(self, text: int, text_bytes: int, columns: int, rows: int, *arguments: Any) -> None:
        constants, constant_bytes, addresses, sizes, count = arguments
        dispatch = self._device.dispatcher(_entry(text, text_bytes, count), (columns, rows))
        parts = list(map(self._part, addresses[:count], sizes[:count]))
        dispatch(ctypes.string_at(constants, constant_bytes), parts)


_opening, _open = threading.Lock(), cache(LentDevice)


def lent_device() -> LentDevice:
    """There is one, and it lasts, since a library keeps its functions."""
    with _opening:
        return _open()


@lru_cache(4096)
def _entry(text: int, size: int, buffers: int) -> Entry:
    """By the text's address, since no library is ever closed."""
    return Entry(ctypes.string_at(text, size).decode(), buffers, (), threads=0, shared_bytes=0)


def _bytes_at(address: int, size: int) -> NDArray[np.uint8]:
    memory: Any = (ctypes.c_char * size).from_address(address)
    return np.frombuffer(memory, np.uint8)
