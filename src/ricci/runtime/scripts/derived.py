"""Scripts that are made from another script, and not from text."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ricci.errors import ArgumentError
from ricci.ir import ops
from ricci.ir.expr import Expr
from ricci.ir.tensor import Fault, Program, Requirement, Tensor
from ricci.notation.script import Parameter, Script
from ricci.notation.values import Value


class DerivedScript(Script):
    """It starts as a copy of `base`. A subclass changes the parameters, the outputs and `elaborate`."""

    def __init__(self, base: Script) -> None:
        vars(self).update(vars(base))
        self.base, self.parameters = base, dict(base.parameters)

    def add_tensors(self, names: Iterable[str]) -> list[str]:
        """Further parameters, under names that are made distinct."""
        added = []
        for name in names:
            while name in self.parameters:
                name += "_"
            self.parameters[name] = Parameter(name, "tensor", None, None)
            added.append(name)
        return added

    def elaborate_base(
        self, tensors: Mapping[str, Tensor], numbers: Mapping[str, Value], sizes: Mapping[Expr, int] | None
    ) -> Program:
        own = {name: tensor for name, tensor in tensors.items() if name in self.base.parameters}
        return self.base.elaborate(own, numbers, sizes)


def shaped_like(given: Tensor, model: Tensor) -> tuple[Tensor, Requirement]:
    """The tensor in terms of the model's sizes, so that their axes match; and the check that allows this."""
    sizes = [part for size in model.shape for part in (", ", size)][1:]
    fault = Fault(ArgumentError, (f"`{given.name}` must have the shape of `{model.name}`, [", *sizes, "]"))
    holds = ops.all_of(map(ops.equal, given.shape, model.shape))
    if len(given.shape) != len(model.shape) or holds is ops.FALSE:
        raise fault.exception(str)
    return replace(given, shape=model.shape), Requirement(holds, fault)
