"""The operators that no kernel serves: they allocate, make views, or cross to and from the host."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from ricci.errors import ArgumentError, UnsupportedError
from ricci.pytorch.backend.choices import objection
from ricci.pytorch.backend.lowerings.table import aten
from ricci.pytorch.device.memory import TENSORS, metadata_kernel, point_at, reach
from ricci.pytorch.device.operators import operator_for
from ricci.pytorch.device.transfers import download, is_dense, upload

_VIEWS = aten.as_strided, aten.view, aten._reshape_alias, aten.unfold, aten.view_as_real, aten.view_as_complex
_copy_kernel, _clone_kernel = operator_for(aten.copy_.default), operator_for(aten.clone.default)


@lru_cache(4096)
def _maker(shape: tuple[int, ...], strides: Any, dtype: torch.dtype, order: Any) -> Callable[[], Tensor]:
    """A tensor on the meta device checks the arguments, and knows PyTorch's strides."""
    if strides is None:
        like = torch.empty(shape, dtype=dtype, device="meta", memory_format=order)
    else:
        like = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
    return TENSORS.maker(shape, like.stride(), dtype)


def _empty(
    shape: Sequence[int],
    strides: Sequence[int] | None = None,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
    memory_format: torch.memory_format | None = None,
    **_: Any,
) -> Tensor:
    if device is not None and device.index:
        raise ArgumentError(f"there is no device {device}. Ricci has only {TENSORS.where}.")
    steps = None if strides is None else tuple(strides)
    return _maker(tuple(shape), steps, dtype or torch.get_default_dtype(), memory_format)()


def _resize(tensor: Tensor, shape: Sequence[int], *, memory_format: Any = None) -> Tensor:
    """A storage cannot grow, so the tensor may leave its other views for a new one."""
    if tuple(shape) == tensor.shape and memory_format is None:
        return tensor
    strides = torch.empty(shape, device="meta", memory_format=memory_format).stride()
    storage, start = tensor.untyped_storage(), int(tensor.storage_offset())
    if (needed := (start + reach(shape, strides)) * tensor.element_size()) > storage.nbytes():
        old, storage = storage, TENSORS.storage(needed)
        if old.nbytes():
            _bytes_of(storage)[: old.nbytes()].copy_(_bytes_of(old))
    point_at(tensor, storage, start, shape, strides)
    return tensor


def _bytes_of(storage: torch.UntypedStorage) -> Tensor:
    return _set_storage(_empty((0,), dtype=torch.uint8), storage)


def _set_storage(tensor: Tensor, storage: Any) -> Tensor:
    point_at(tensor, storage, 0, (storage.nbytes() // tensor.element_size(),), (1,))
    return tensor


def _set_tensor(tensor: Tensor, source: Tensor) -> Tensor:
    point_at(tensor, source.untyped_storage(), source.storage_offset(), source.shape, source.stride())
    return tensor


def _copy(target: Tensor, source: Any, non_blocking: bool = False) -> Tensor:
    if not isinstance(source, Tensor):
        source = torch.tensor(source, dtype=target.dtype, device="cpu")
    if target.device != TENSORS.where:
        return target.copy_(download(source))
    if source.device != TENSORS.where:
        upload(target, source.cpu())
    elif source.is_neg():  # PyTorch resolves the pending sign of `z.conj().imag` by a copy or a clone
        _copy(target, source._neg_view().neg())
    elif target.is_neg():
        _copy(target._neg_view(), source.to(target.dtype).neg())
    elif _has_kernel(target, source):
        _copy_kernel(target, source)
    else:
        upload(target, download(source))
    return target


def _has_kernel(target: Tensor, source: Tensor) -> bool:
    """Else a copy goes through the host. A conversion then counts as an operator, and so warns."""
    return target.dtype is not source.dtype or not objection(target, target.device)


def _to_copy(source: Tensor, **options: Any) -> Tensor:
    if options.get("layout") not in (None, torch.strided):
        raise UnsupportedError(f"{TENSORS.where} has only dense tensors, not {options['layout']}")
    device, order = options.get("device") or source.device, options.get("memory_format")
    dtype = options.get("dtype") or source.dtype
    if order in (None, torch.preserve_format) and is_dense(source):
        target = torch.empty_strided(source.size(), source.stride(), dtype=dtype, device=device)
    else:
        target = torch.empty_like(source, dtype=dtype, device=device, memory_format=order)
    return target.copy_(source) if target.numel() else target  # a lazy module's parameter has no `shape`


def _clone(source: Tensor, **options: Any) -> Tensor:
    return _to_copy(source, **options) if source.is_neg() else _clone_kernel(source, **options)


def _equal(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and bool((a == b).all())


BASICS: dict[Any, Callable[..., Any]] = {
    **{view.default: metadata_kernel(view.default) for view in _VIEWS},
    aten.empty.memory_format: _empty,
    aten.empty_strided.default: _empty,
    aten.resize_.default: _resize,
    aten.set_.source_Storage_storage_offset: point_at,
    aten.set_.source_Storage: _set_storage,
    aten.set_.source_Tensor: _set_tensor,
    aten.set_.default: lambda tensor: _set_storage(tensor, TENSORS.storage(0)),
    aten.is_set_to.default: metadata_kernel(aten.is_set_to.default),
    aten.record_stream.default: lambda tensor, stream: None,  # there is only one
    aten.copy_.default: _copy,
    aten._copy_from.default: lambda source, target, non_blocking=False: _copy(target, source),
    aten._to_copy.default: _to_copy,
    aten.clone.default: _clone,
    aten._local_scalar_dense.default: lambda tensor: download(tensor).item(),
    aten._efficientzerotensor.default: aten.zeros.default,
    aten.equal.default: _equal,
}
