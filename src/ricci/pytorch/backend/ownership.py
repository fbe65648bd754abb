"""Whether a tensor may be overwritten: only if dropping it would free its memory."""

import sys
from functools import cache

import torch
from torch.utils._python_dispatch import _disable_current_modes

from ricci.pytorch.backend.slots import Slots, strided_copy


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
