"""Runs an operator on the CPU, and says so once."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ricci.pytorch.backend.plan import leaves, mapped
from ricci.pytorch.device.memory import TENSORS
from ricci.pytorch.device.transfers import download, repeats_elements, upload

_warned: set[str] = set()


def on_cpu(operator: Any, reason: str, written: Sequence[Tensor], args: Any, kwargs: Any) -> Any:
    """If the arguments are wrong, this raises PyTorch's own error, and does not warn."""
    copies: dict[int, Tensor] = {}

    def moved(value: Any) -> Any:
        if isinstance(value, Tensor) and value.device == TENSORS.where:
            if id(value) not in copies:
                values = download(value)  # only a clone can be resized
                copies[id(value)] = values if repeats_elements(value) else values.clone()
            return copies[id(value)]
        is_own = isinstance(value, torch.device) and value.type == TENSORS.where.type
        return torch.device("cpu") if is_own else value

    results = operator(*mapped(moved, args), **mapped(moved, kwargs))
    if (name := str(operator.overloadpacket)) not in _warned:
        message = f"{name} runs on the CPU, not on {TENSORS.target}, since {reason}"
        warnings.warn(message, stacklevel=_first_frame_outside())
        _warned.add(name)
    changed = {id(copies[id(tensor)]): tensor for tensor in leaves(written) if id(tensor) in copies}
    for tensor in changed.values():
        values = copies[id(tensor)]
        target = tensor.detach() if tensor.shape == values.shape else tensor.resize_(values.shape)
        once = tuple(slice(None if step else 1) for step in target.stride())
        upload(target[once], values[once])

    def returned(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        return changed[id(value)] if id(value) in changed else value.to(TENSORS.where)

    return mapped(returned, results)


def _first_frame_outside() -> int:
    """The level of the user's own line, for a warning from this function's caller."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("ricci", "torch"):
        frame, level = frame.f_back, level + 1
    return level
