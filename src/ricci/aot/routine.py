"""What a package runs on one target, as plain data: named parameters, and executables that work on them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from ricci.compilation.executable import Executable
from ricci.ir import ops
from ricci.ir.dtypes import DType
from ricci.ir.expr import Expr

Role: TypeAlias = Literal[
    "input",
    "updated",  # an input that is written
    "output",
    "scalar",
    "size",  # a number that shapes depend on
    "weight",  # held by an instance: it must be in the weights file, and is always saved
    "state",  # held too: it may be in that file, and is saved on request
]


@dataclass(frozen=True)
class Parameter:
    """A number, or a dense tensor in row-major order.

    Each size symbol must make up some dimension of an input, or some size, as `a * symbol + b`. A call's
    sizes are read there, and checked everywhere else.
    """

    name: str  # any text
    role: Role
    dtype: DType
    shape: tuple[Expr, ...] = ()
    value: Expr | None = None  # of a size
    initial: bytes | None = None  # of state that the file lacks; without it, zeros
    aliases: tuple[str, ...] = ()  # a tied weight is found under any of its names, and saved under all
    strides: tuple[int, ...] | None = None  # where an instance holds it with its dimensions in another order

    @property
    def declaration(self) -> str:
        """Such as `float32[N, 128]`."""
        return str(self.dtype) if self.is_number else f"{self.dtype}[{', '.join(map(str, self.shape))}]"

    @property
    def size_in_bytes(self) -> Expr:
        return ops.ZERO if self.is_number else ops.product(self.shape) * self.dtype.size

    @property
    def is_held(self) -> bool:
        return self.role in ("weight", "state")

    @property
    def is_number(self) -> bool:
        return self.role in ("scalar", "size")


@dataclass(frozen=True)
class Step:
    executable: Executable
    # Names for its inputs, then its results. One that is no parameter's gets a place in the arena.
    tensors: tuple[str, ...]
    scalars: Mapping[str, str] = field(default_factory=dict)  # parameters, where a symbol's name is not one


@dataclass(frozen=True, eq=False)
class Routine:
    """It serves the calls whose sizes fit its shapes, the bounds of its symbols, and its guards.

    A package is a list of routines whose parameters differ only in their variable sizes. A call runs the
    first one of its target that serves it. So the most general comes last, and explains what none serves.
    """

    target: str
    parameters: tuple[Parameter, ...]
    steps: tuple[Step, ...]
    guards: tuple[Expr, ...] = ()

    @property
    def arguments(self) -> tuple[Parameter, ...]:
        """What a call passes, in order."""
        return tuple(parameter for parameter in self.parameters if not parameter.is_held)

    @property
    def held(self) -> tuple[Parameter, ...]:
        return tuple(parameter for parameter in self.parameters if parameter.is_held)
