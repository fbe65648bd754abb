"""Copies between the host and the device."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ricci.pytorch.backend.choices import objection
from ricci.pytorch.device.memory import TENSORS, reach
from ricci.targets.shifts import Shifted

_WORD = 4  # bytes; wgpu writes only whole ones
_MOST_WASTE = 1 << 20  # bytes between a view's elements that are read, rather than packed by a kernel


def _span(tensor: Tensor) -> tuple[Any, int, int]:
    """The memory from the boundary before the tensor, and the bytes at which it starts and ends there."""
    handle = TENSORS.handle(tensor)
    memory, start = handle if type(handle) is Shifted else (handle, 0)
    return memory, start, start + reach(tensor.shape, tensor.stride()) * tensor.element_size()


def _laid_over(content: NDArray[np.uint8], start: int, like: Tensor) -> Tensor:
    storage, shift = torch.from_numpy(content).untyped_storage(), start // like.element_size()
    values = torch.empty(0, dtype=like.dtype, device="cpu").set_(storage, shift, like.shape, like.stride())
    values = values.conj() if like.is_conj() else values
    return values._neg_view() if like.is_neg() else values


def is_dense(tensor: Tensor) -> bool:
    return tensor.is_contiguous() or bool(torch.ops.aten.is_non_overlapping_and_dense(tensor))


def repeats_elements(tensor: Tensor) -> bool:
    return tensor.numel() > 0 and any(n > 1 and not step for n, step in zip(tensor.shape, tensor.stride()))


def download(tensor: Tensor) -> Tensor:
    """A tensor on the CPU with these values. It waits for the device, and raises what kernels reported."""
    if not tensor.numel():
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    gaps = (reach(tensor.shape, tensor.stride()) - tensor.numel()) * tensor.element_size()
    if gaps > _MOST_WASTE and not objection(tensor, tensor.device):
        tensor = tensor.detach().contiguous()
    memory, start, end = _span(tensor)
    TENSORS.device.download(content := np.empty(end, np.uint8), memory)
    TENSORS.check_faults()
    return _laid_over(content, start, tensor)


def upload(target: Tensor, source: Tensor) -> None:
    """The source is on the CPU. It is converted and broadcast, as by `copy_`."""
    source = source.detach()
    if not target.numel():
        torch.empty(target.shape, dtype=target.dtype, device="cpu").copy_(source)  # for its errors
        return
    memory, start, end = _span(target)
    is_last = (target.storage_offset() * target.element_size() + end) == target.untyped_storage().nbytes()
    if not start and is_dense(target) and (is_last or not end % _WORD):
        content = np.empty(end, np.uint8)
    elif objection(target, target.device) or repeats_elements(target):
        # No kernel can move it, so its neighbours go there and back.
        TENSORS.device.download(content := np.empty(end + -end % _WORD, np.uint8), memory)
    else:
        upload(whole := torch.empty(target.shape, dtype=target.dtype, device=target.device), source)
        target.detach().copy_(whole)
        return
    _laid_over(content, start, target).copy_(source)
    TENSORS.device.upload(memory, content)
