"""What the registered operator does at each level of PyTorch's dispatcher."""

from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

from ricci.errors import ArgumentError, UnsupportedError
from ricci.pytorch import registered
from ricci.pytorch.forward_mode import has_tangent, with_tangents
from ricci.pytorch.registered import CALL, LIBRARY, Operands, written_aside
from ricci.pytorch.reverse_mode import Recording
from ricci.pytorch.shapes import Shapes
from ricci.runtime.arguments import check_apart
from ricci.runtime.arrays.layouts import Memory
from ricci.runtime.arrays.libraries import library_of
from ricci.runtime.arrays.tensors import TORCH, wants_gradient
from ricci.runtime.op import Op
from ricci.runtime.scripts.batched import BatchedScript


def _run(*given: Any) -> list[torch.Tensor]:
    operands = Operands(*given)
    op, args = operands.op, operands.args
    script = op._script
    if not script.written:
        return _listed(op._run(args))
    named = dict(zip(script.parameters, args))
    written = {name: named[name] for name in sorted(script.written)}
    check_apart({n: Memory(library_of(t).address(t), TORCH.layout(n, t)) for n, t in written.items()})
    named |= {name: TORCH.copy(tensor) for name, tensor in written.items()}
    return [*_listed(op._run(list(named.values()))), *map(named.__getitem__, written_aside(script))]


def _listed(results: Any) -> list[torch.Tensor]:
    return list(results) if type(results) is tuple else [results]


def _fake(*given: Any) -> list[torch.Tensor]:
    operands = Operands(*given)
    if len(devices := {str(tensor.device) for tensor in operands.tensors}) > 1:
        raise ArgumentError(f"the arguments are on different devices: {sorted(devices)}. Move them to one.")
    script = operands.op._script
    shapes = Shapes(script, operands.args)
    program = script.elaborate(shapes.signature.tensors, shapes.signature.numbers)
    results = [*program.outputs, *map(shapes.signature.tensors.__getitem__, written_aside(script))]
    return [
        operands.tensors[0].new_empty(list(map(shapes.value, t.shape)), dtype=getattr(torch, t.dtype.name))
        for t in results
    ]


def _below_autograd(op: Op, args: list[Any]) -> list[torch.Tensor]:
    with torch._C._AutoDispatchBelowAutograd():
        return registered.call(op, args)


def _differentiable(*given: Any) -> list[torch.Tensor]:
    """Like the kernel of one of PyTorch's own operators, this serves one level of torch.func at a time."""
    operands = Operands(*given)
    is_tracked = any(map(wants_gradient, operands.tensors))
    is_dual = any(map(has_tangent, operands.tensors))
    if not (is_tracked or is_dual):
        with torch._C._AutoDispatchBelowAutograd():
            return list(CALL(*given))
    op, args = operands.op, operands.args
    if written := op._script.written:
        raise UnsupportedError(f"the op writes `{min(written)}` in place, so it cannot be differentiated")
    if not is_tracked:
        return with_tangents(op, args, _below_autograd(op, args))
    # Kept tensors serve only a first derivative, and a transform cannot tell whether another will follow.
    recording = Recording(op, args, keeps=not (is_dual or torch._C._are_functorch_transforms_active()))
    results = _below_autograd(recording.forward, args)
    with enable_single_level_autograd_function(), forward_ad._set_fwd_grad_enabled(False):
        outputs = _listed(recording.attach(args, tuple(results)))
    return with_tangents(op, args, outputs) if is_dual else outputs


def _batched(info: Any, dimensions: tuple[Any, ...], *given: Any) -> tuple[list[torch.Tensor], list[int]]:
    operands = Operands(*given)
    op, args, places = operands.op, operands.args, iter(Operands(*dimensions).tensors)
    script, names = op._script, []
    for position, (name, value) in enumerate(zip(script.parameters, args)):
        place: Any = next(places) if isinstance(value, torch.Tensor) else None
        if place is not None:
            args[position] = value.movedim(place, 0)
        elif name in script.written:
            args[position] = value.expand(info.batch_size, *value.shape)
        else:
            continue
        names.append(name)
    results = registered.call(op._derived(BatchedScript, tuple(names)), args)
    return results, [0] * len(results)


def register() -> None:
    LIBRARY.impl(CALL, _run, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    LIBRARY.impl(CALL, _differentiable, "Autograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake(CALL, _fake, lib=LIBRARY)
    torch.library.register_vmap(CALL, _batched, lib=LIBRARY)
