"""Puts an op's call into autograd's graph, and runs its gradient when the backward pass gets there."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from ricci.notation.script import Script
from ricci.pytorch.shapes import Shapes
from ricci.runtime.arrays.tensors import wants_gradient
from ricci.runtime.op import Op
from ricci.runtime.scripts.derived import DerivedScript
from ricci.runtime.scripts.gradients import GradientScript
from ricci.runtime.scripts.selected import SelectedScript


def gradient_through(op: Op, outputs: Sequence[int], wrt: Sequence[str]) -> Op:
    """The other outputs are left out. A zero gradient would not do: an infinite slope makes it NaN."""
    is_whole = len(outputs) == len(op._script.outputs)
    return (op if is_whole else op._derived(SelectedScript, tuple(outputs))).grad(wrt)


def _is_gradient(script: Script) -> bool:
    return isinstance(script, GradientScript) or (
        isinstance(script, DerivedScript) and _is_gradient(script.base)
    )


class Recording:
    """What calls with like arguments have in common. With `keeps`, the forward op saves its work."""

    def __init__(self, op: Op, args: Sequence[Any], keeps: bool) -> None:
        names = list(op._script.parameters)
        self.op, self.count = op, len(args)
        self.tensors = [p for p, value in enumerate(args) if isinstance(value, torch.Tensor)]
        self.numbers = [p for p in range(len(args)) if p not in self.tensors]
        self.tracked = [p for p in self.tensors if wants_gradient(args[p])]
        self.wrt = tuple(names[p] for p in self.tracked)
        keeps = keeps and not _is_gradient(op._script)  # its text alone may not say how many outputs it has
        self.training = op._training_for(self.wrt, Shapes(op._script, args).signature) if keeps else None
        self.forward = self.training.forward if self.training else op
        self.kept = self.training.kept if self.training else ()
        self.extras = len(self.forward._script.outputs) - len(op._script.outputs)

    def call(self, args: Sequence[Any], out: Any) -> Any:
        results = self.forward._run(args)
        return _apply(*args, (self, results if type(results) is tuple else (results,)))

    def attach(self, args: Sequence[Any], results: tuple[torch.Tensor, ...]) -> Any:
        """The outputs among the forward op's results, now with a history: one bare, several as a tuple."""
        return _apply(*args, (self, results))


class RicciOp(torch.autograd.Function):
    """The results are made beforehand: `forward` runs with gradients off, even for outer transforms."""

    @staticmethod
    def forward(context: Any, *args: Any) -> Any:
        recording, results = args[-1]
        outputs = results[: -recording.extras] if recording.extras else results
        context.save_for_backward(
            *map(args.__getitem__, recording.tensors), *map(results.__getitem__, recording.kept)
        )
        context.recording = recording
        context.numbers = tuple(map(args.__getitem__, recording.numbers))
        context.set_materialize_grads(False)
        if len(outputs) == 1:
            return outputs[0]
        context.integers = [None if output.is_floating_point() else output for output in outputs]
        return outputs

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        recording: Recording = context.recording
        placed: list[torch.Tensor | None] = [None] * (recording.count + 1)
        used = [position for position, gradient in enumerate(gradients) if gradient is not None]
        if not used:
            return tuple(placed)
        saved = list(context.saved_tensors)
        for position, number in zip(recording.numbers, context.numbers):
            saved.insert(position, number)
        given = gradients if len(used) == len(gradients) else _completed(gradients, context.integers)
        # Kept tensors have no history and no tangents, so a second derivative would miss them.
        if given and recording.training and not torch.is_grad_enabled() and forward_ad._current_level < 0:
            found = recording.training.backward(*saved, *given)
        else:
            gradient_op = gradient_through(recording.op, used, recording.wrt)
            found = gradient_op(*saved[: recording.count], *map(gradients.__getitem__, used))
        for position, gradient in zip(recording.tracked, found if type(found) is tuple else (found,)):
            placed[position] = gradient
        return tuple(placed)


def _completed(gradients: Sequence[Any], integers: Sequence[Any]) -> Sequence[torch.Tensor] | None:
    """An integer output stands in for its own gradient, which is never read. None if a float is unused."""
    given = [own if gradient is None else gradient for gradient, own in zip(gradients, integers)]
    return None if any(gradient is None for gradient in given) else given


# `Function.apply` spends microseconds on torch.func, which is served by the registered operator.
_apply: Any = super(torch.autograd.Function, RicciOp).apply
