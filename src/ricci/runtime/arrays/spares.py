"""Hands the memory of dropped device arrays to new ones.

A driver takes long to allocate, wgpu clears what it allocates, and freeing either waits for the device or is
put off until the device has caught up. Reuse needs no wait, since all work on these arrays is on one queue.
"""

import threading
from contextlib import suppress
from functools import cache

from ricci.errors import AllocationError, Error
from ricci.targets.device import Device, Handle

_MOST_BYTES = 1 << 30
_LEAST_COUNTED = 1 << 20  # bytes, which also bounds the number of spares


class Spares:
    """It keeps a fixed amount, or `times_peak` times the most that was ever in use, if that is more."""

    def __init__(self, device: Device, times_peak: int = 0) -> None:
        self._device, self._times_peak = device, times_peak
        self._used, self._most = 0, _MOST_BYTES
        self._by_size: dict[int, list[Handle]] = {}
        self._dropped = 0  # bytes that are spare, or that the driver may not have taken back yet
        self._lock = threading.RLock()  # the collector may call `give` at any moment

    def take(self, size: int) -> Handle:
        counted = max(size, _LEAST_COUNTED)
        with self._lock:
            if handles := self._by_size.get(size):
                self._dropped, self._used = self._dropped - counted, self._used + counted
                return handles.pop()
        memory = self._allocate(size)
        with self._lock:
            self._used += counted
            self._most = max(self._most, self._times_peak * self._used)
        return memory

    def _allocate(self, size: int) -> Handle:
        with self._device.entered():
            if self._dropped <= self._most:
                with suppress(AllocationError):
                    return self._device.allocate(size)
            self._release()
            return self._device.allocate(size)

    def give(self, size: int, memory: Handle) -> None:
        counted = max(size, _LEAST_COUNTED)
        with self._lock:
            self._dropped, self._used = self._dropped + counted, self._used - counted
            if self._dropped <= self._most:
                self._by_size.setdefault(size, []).append(memory)
                return
        with suppress(Error), self._device.entered():  # a broken device is reported by its next use
            self._device.free(memory)

    def _release(self) -> None:
        with self._lock:
            spare, self._by_size, self._dropped = self._by_size, {}, 0
        for handles in spare.values():
            while handles:
                self._device.free(handles.pop())
        self._device.synchronize()


spares_of = cache(Spares)
