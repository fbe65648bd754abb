"""Puts tensors from outside into slots. Kernels read them as tracing foretold, so they must be so."""

from collections.abc import Callable, Container, Iterable, Sequence
from functools import wraps
from typing import Any

import torch

from ricci.errors import ArgumentError
from ricci.pytorch.backend.plan import Promised, Slot
from ricci.pytorch.backend.slots import Sizes, Slots, strided_copy, values_of, with_strides
from ricci.runtime.arrays.tensors import is_wrapper


def setter_of(
    template: Any, giver: object, device: torch.device, read: Container[int], sizes: Sizes
) -> Callable[[Slots, Any], None]:
    """Only the slots in `read` reach kernels. The others may hold anything, such as a workspace."""
    if isinstance(template, Promised):
        shape, strides = values_of(template.shape, sizes), values_of(template.strides, sizes)
        number, kind = template.number, (template.dtype, shape, device, True)

        def put(slots: Slots, tensor: torch.Tensor | None) -> None:
            if tensor is not None and _kind(tensor) == kind:
                tensor = resolved(tensor)
                tensor = tensor if tensor.stride() == strides else with_strides(tensor, shape, strides)
            elif number in read:
                found = None if tensor is None else _described(*_kind(tensor))
                raise ArgumentError(f"{giver} gave {found}, but the graph needs {_described(*kind)}")
            slots[number] = tensor

        return put
    if isinstance(template, Slot):
        return lambda slots, value: slots.__setitem__(template.number, value)
    keys = list(template if isinstance(template, dict) else range(len(template)))
    setters = [(key, setter_of(template[key], giver, device, read, sizes)) for key in keys]

    def put_each(slots: Slots, values: Any) -> None:
        for key, setter in setters:
            setter(slots, values[key])

    return put_each


def resolved(tensor: torch.Tensor) -> torch.Tensor:
    """With its values in its memory. PyTorch may leave a sign pending, or give zeros no memory."""
    return tensor.clone() if tensor.is_neg() or tensor._is_zerotensor() else tensor


def with_zeros_stored(compiled: Callable[..., Any], inputs: Sequence[Any]) -> Callable[..., Any]:
    """Tracing does not see that an input has no memory. But Dynamo guards on it, so the examples tell."""
    places = {place for place, x in enumerate(inputs) if isinstance(x, torch.Tensor) and x._is_zerotensor()}

    @wraps(compiled)
    def run(*args: Any) -> Any:
        return compiled(*(strided_copy(x, x.stride()) if i in places else x for i, x in enumerate(args)))

    return run if places else compiled


def _kind(tensor: torch.Tensor) -> tuple[torch.dtype, torch.Size, torch.device, bool]:
    is_plain = tensor.layout is torch.strided and (type(tensor) is torch.Tensor or not is_wrapper(tensor))
    return tensor.dtype, tensor.shape, tensor.device, is_plain


def _described(dtype: torch.dtype, shape: Iterable[int], device: torch.device, is_plain: bool) -> str:
    described = f"{str(dtype).removeprefix('torch.')}{list(shape)} on {device}"
    return described if is_plain else f"{described}, sparse or as a subclass"
