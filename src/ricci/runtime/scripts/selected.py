"""The script of an op that returns only some of another's outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ricci.ir.expr import Expr
from ricci.ir.tensor import Program, Tensor
from ricci.notation.script import Script
from ricci.notation.values import Value
from ricci.runtime.scripts.derived import DerivedScript


class SelectedScript(DerivedScript):
    def __init__(self, base: Script, positions: Sequence[int]) -> None:
        super().__init__(base)
        self.positions = tuple(positions)
        self.outputs = tuple(base.outputs[position] for position in positions)

    def elaborate(
        self,
        tensors: Mapping[str, Tensor],
        numbers: Mapping[str, Value],
        sizes: Mapping[Expr, int] | None = None,
    ) -> Program:
        program = self.elaborate_base(tensors, numbers, sizes)
        return replace(program, outputs=tuple(program.outputs[position] for position in self.positions))
