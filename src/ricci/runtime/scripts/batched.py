"""The script of an op that runs on a batch of examples."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ricci.errors import ArgumentError
from ricci.ir import ops
from ricci.ir.expr import Expr
from ricci.ir.tensor import Fault, Program, Requirement, Tensor
from ricci.notation.declarations import Dimension
from ricci.notation.script import Script
from ricci.notation.values import Value
from ricci.runtime.scripts.derived import DerivedScript
from ricci.transforms.batching import add_batch_axis


class BatchedScript(DerivedScript):
    """The named inputs and all outputs have a further first dimension."""

    def __init__(self, base: Script, names: Sequence[str]) -> None:
        super().__init__(base)
        self.names = tuple(names)
        self.depth: int = getattr(base, "depth", 0) + 1  # of nested batches, whose sizes need distinct names
        batch = Dimension(f"batch {self.depth}", None)
        for parameter in map(base.parameters.__getitem__, names):
            if old := parameter.declaration:
                new = replace(old, shape=(batch, *(old.shape or ())))
                self.parameters[parameter.name] = replace(parameter, declaration=new)

    def elaborate(
        self,
        tensors: Mapping[str, Tensor],
        numbers: Mapping[str, Value],
        sizes: Mapping[Expr, int] | None = None,
    ) -> Program:
        size, *others = (tensors[name].shape[0] for name in self.names)
        same_size = ops.all_of(ops.equal(size, other) for other in others)
        examples = {n: Tensor(n, tensors[n].dtype, tensors[n].shape[1:]) for n in self.names}
        program = self.elaborate_base({**tensors, **examples}, numbers, sizes)
        # The base may have restated an input's sizes, so it is found by its name.
        batches = {
            t: replace(tensors[t.name], shape=(size, *t.shape)) for t in program.inputs if t.name in examples
        }
        check = Requirement(same_size, Fault(ArgumentError, ("the batches differ in size",)))
        return add_batch_axis(replace(program, requirements=(check, *program.requirements)), batches)
