"""Tensors in a target's memory. Its buffers have no addresses, so each storage gets a made-up one.

That address is a number for the buffer, then the offset in it. PyTorch adds offsets to it, and reads nothing.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import Tensor

from ricci import targets
from ricci.errors import ArgumentError, LimitError
from ricci.ir.dtypes import DType
from ricci.ir.tensor import BOUNDARY
from ricci.pytorch.backend.lowerings.table import aten
from ricci.runtime.arrays.layouts import Layout, Place
from ricci.runtime.arrays.spares import Spares
from ricci.runtime.arrays.tensors import Torch
from ricci.runtime.fault_words import FaultWord
from ricci.targets.device import Accelerator, Handle
from ricci.targets.shifts import Shifted

OFFSET_BITS = 38
_MOST_VIEWS = 256  # whose handles a buffer remembers
_C: Any = torch._C
_ON_CPU = _C.DispatchKeySet(_C.DispatchKey.CPU)
_address = Tensor.data_ptr


def metadata_kernel(operator: Any) -> Callable[..., Any]:
    """The CPU's, for an operator that touches no element."""
    return partial(operator._handle.redispatch_boxed, _ON_CPU)


point_at = metadata_kernel(aten.set_.source_Storage_storage_offset)


def reach(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The elements from the first to the last."""
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))


def _size_class(size: int) -> int:
    """Eight to each power of two, so that tensors of changing sizes find a spare buffer."""
    step = max(BOUNDARY, 1 << max(0, size.bit_length() - 4))
    return max(step, size + -size % step)


class _Lease:
    """A storage holds it, and so its buffer, until PyTorch drops that storage."""

    __slots__ = ("number", "owner")

    def __init__(self, owner: "DeviceTensors", number: int) -> None:
        self.owner, self.number = owner, number

    def __del__(self) -> None:
        self.owner.release(self.number)


class DeviceTensors(Torch):
    alignment = BOUNDARY
    target = ""  # until it is opened
    device: Accelerator
    where: torch.device
    _spares: Spares

    def __init__(self) -> None:
        self._buffers: dict[int, tuple[Handle, int]] = {}  # by number, each with its size
        self._numbers, self._free_numbers = count(1), list[int]()
        self._whole: dict[int, Handle] = {}  # by address: the buffers that a kernel can take whole
        self._views: dict[int, dict[tuple[int, int], Handle]] = {}  # by number, then by start and end
        self._unchecked: set[FaultWord] = set()
        self.defer_check = self._unchecked.add

    def open(self, target: str) -> None:
        device = targets.find_device(target)
        assert isinstance(device, Accelerator)
        self._whole[0] = device.allocate(BOUNDARY)  # a tensor without elements has no address
        # A training step drops all its activations, in sizes that differ between its passes.
        self.target, self.device, self._spares = target, device, Spares(device, times_peak=2)

    def storage(self, size: int) -> torch.UntypedStorage:
        return self._storage(size, _size_class(size))

    def _storage(self, size: int, rounded: int) -> torch.UntypedStorage:
        if rounded >> OFFSET_BITS:
            raise LimitError(f"a tensor of {size:,} bytes is past the limit of {self.device.description}")
        memory = self._spares.take(rounded)
        try:
            number = self._free_numbers.pop()
        except IndexError:
            number = next(self._numbers)
        self._buffers[number], address = (memory, rounded), number << OFFSET_BITS
        if rounded <= self.device.largest_array:
            self._whole[address] = memory
        storage: torch.UntypedStorage = _C._construct_storage_from_data_pointer(address, self.where, size)
        storage._lease = _Lease(self, number)  # type: ignore[attr-defined]
        return storage

    def release(self, number: int) -> None:
        memory, size = self._buffers.pop(number)
        self._whole.pop(number << OFFSET_BITS, None)
        self._views.pop(number, None)
        self._free_numbers.append(number)
        self._spares.give(size, memory)

    def maker(self, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Callable[[], Tensor]:
        size = reach(shape, strides) * dtype.itemsize
        rounded, new_storage, new_tensor = _size_class(size), self._storage, _C._acc.create_empty_tensor
        return lambda: point_at(new_tensor((0,), dtype), new_storage(size, rounded), 0, shape, strides)

    def allocator(self, dtype: DType, shape: tuple[int, ...], place: Place) -> Callable[[], Any]:
        strides = Layout.dense(dtype, tuple(max(1, n) for n in shape)).strides
        return self.maker(shape, strides, getattr(torch, dtype.name))

    @property
    def handle(self) -> Callable[[Any], Any]:
        return self._handle

    def _handle(self, tensor: Tensor) -> Handle:
        whole = self._whole.get(_address(tensor))
        return self._view(tensor) if whole is None else whole

    def _view(self, tensor: Tensor) -> Handle:
        number, start = divmod(_address(tensor), 1 << OFFSET_BITS)
        if number not in self._buffers:
            raise ArgumentError(f"a tensor on {self.where} has memory that Ricci did not allocate")
        memory, end = self._buffers[number]
        if end > self.device.largest_array:
            end = start + reach(tensor.shape, tensor.stride()) * tensor.element_size()
        views = self._views.setdefault(number, {})
        if (start, end) not in views:
            if len(views) >= _MOST_VIEWS:
                views.clear()
            shift = start % BOUNDARY
            part = self.device.part(memory, start - shift, end - start + shift)
            views[start, end] = Shifted(part, shift) if shift else part
        return views[start, end]

    def place_of(self, device: torch.device) -> Place:
        return Place(self.target)

    def queue(self, place: Place) -> Callable[[], Any]:
        return lambda: 0

    def check_faults(self) -> None:
        while self._unchecked:
            self._unchecked.pop().check()


TENSORS = DeviceTensors()
