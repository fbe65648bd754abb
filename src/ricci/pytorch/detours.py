"""Chooses the cheapest way to the kernels that gives PyTorch all that it is owed for a call."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from ricci.errors import ArgumentTypeError, UnsupportedError
from ricci.ir.dtypes import SIGNED
from ricci.pytorch import autocast, registered
from ricci.pytorch.reverse_mode import Recording
from ricci.runtime.arrays.libraries import NUMPY, adopt
from ricci.runtime.arrays.tensors import check_dense, is_watched, is_wrapper, wants_gradient
from ricci.runtime.op import Detour, Op


def find_detour(op: Op, args: Sequence[Any], out: Any) -> Detour | None:
    """None if the kernels' results are all that is needed."""
    script = op._script
    outs = [given for given in (out if isinstance(out, tuple | list) else [out]) if given is not None]
    named = [*zip(script.parameters, args), *(("out", given) for given in outs)]
    tensors = [(name, value) for name, value in named if isinstance(value, torch.Tensor)]
    for name, tensor in tensors:
        check_dense(name, tensor)
    tracked = [name for name, tensor in tensors if wants_gradient(tensor)]
    if tracked and (script.written or outs):
        raise UnsupportedError(
            f"`{tracked[0]}` requires a gradient, which `out=` or a write in place would lose. "
            "Call under `torch.no_grad()`."
        )
    dispatched = is_watched() or not all(_holds_data(tensor) for _, tensor in tensors)
    casts = autocast.casts(script, args) if not outs else {}
    if not (tracked or dispatched or casts):
        return None
    roles = [parameter.role for parameter in script.parameters.values()]
    if any(role == "tensor" and not isinstance(value, torch.Tensor) for role, value in zip(roles, args)):
        return Detour(partial(_call_with_tensors, op))
    if casts:
        return Detour(partial(_call_with_casts, op, casts), is_repeatable=out is None and not dispatched)
    if dispatched:
        return Detour(partial(registered.call_as_op, op))
    return Detour(Recording(op, args, keeps=True).call, is_repeatable=out is None)


def _holds_data(tensor: torch.Tensor) -> bool:
    return not (is_wrapper(tensor) or tensor.is_meta or tensor._is_zerotensor())


def _call_with_casts(op: Op, casts: dict[int, torch.dtype], args: Sequence[Any], out: Any) -> Any:
    return op(*[value.to(casts[p]) if p in casts else value for p, value in enumerate(args)])


def _call_with_tensors(op: Op, args: Sequence[Any], out: Any) -> Any:
    parameters, written = op._script.parameters.values(), op._script.written
    args = [
        _as_tensor(p.name, v, p.name in written) if p.role == "tensor" else v
        for p, v in zip(parameters, args)
    ]
    return op(*args, out=out)


def _as_tensor(name: str, value: Any, is_written: bool) -> torch.Tensor:
    """Another library's array is copied, since nothing would notice a change before the backward pass."""
    if isinstance(value, torch.Tensor):
        return value
    if is_written:
        raise ArgumentTypeError(f"`{name}` is written while PyTorch traces, so it must be a torch tensor")
    if isinstance(array := adopt(name, value), torch.Tensor):
        return array.clone()
    copy = NUMPY.copy(NUMPY.plain(name, array))
    if not (dtype := NUMPY.layout(name, copy).dtype).is_narrow:
        return torch.from_numpy(copy)
    return torch.from_numpy(copy.view(SIGNED[dtype.bits].numpy)).view(getattr(torch, dtype.name))
