"""Readies saved tensors for a backward pass. No guard covers them, and hooks may have replaced them."""

import sys
from collections.abc import Iterable
from functools import cache

import torch
from torch.utils._python_dispatch import _disable_current_modes

from ricci.errors import ArgumentError
from ricci.pytorch.backend.plan import Saved
from ricci.pytorch.backend.slots import Action, Sizes, Slots, strided_copy, values_of, with_strides


def restorer_of(saved: Iterable[Saved], device: torch.device, sizes: Sizes) -> Action:
    """Gives each the strides that it was traced with."""
    expected = [
        (s.number, (s.dtype, values_of(s.shape, sizes), device), values_of(s.strides, sizes)) for s in saved
    ]

    def restore(slots: Slots) -> None:
        for number, kind, strides in expected:
            tensor = slots[number]
            if (found := (tensor.dtype, tensor.shape, tensor.device)) != kind:
                raise ArgumentError(
                    f"a tensor was saved as {_described(*kind)}, but came back as {_described(*found)}"
                )
            if tensor.stride() != strides:
                slots[number] = with_strides(tensor.detach(), tensor.shape, strides)

    return restore


def _described(dtype: torch.dtype, shape: Iterable[int], device: torch.device) -> str:
    return f"{str(dtype).removeprefix('torch.')}{list(shape)} on {device}"


def make_private(slots: Slots, number: int) -> None:
    """Copies the slot's tensor if another can still see it, as a retained graph or a hook can."""
    if _holders(slots, number) != _holders_of_a_new_tensor(slots[number].device):
        slots[number] = strided_copy(slots[number].detach(), slots[number].stride())


def _holders(slots: Slots, number: int) -> tuple[int, ...]:
    """Those in Python and in C++, of the tensor and of its storage. Borrowed memory cannot be resized."""
    storage = (tensor := slots[number]).untyped_storage()
    in_python = sys.getrefcount(tensor), sys.getrefcount(storage)
    in_native = tensor._use_count(), torch._C._storage_Use_Count(storage._cdata)
    return *in_python, *in_native, not storage.resizable()


@cache
def _holders_of_a_new_tensor(device: torch.device) -> tuple[int, ...]:
    """The counts differ between versions of Python and of PyTorch."""
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        return _holders([torch.empty(1, device=device)], 0)
