"""A compiled program as plain data. Sizes, offsets and grids are expressions, evaluated at the call."""

from dataclasses import dataclass

from ricci.ir.dtypes import DType
from ricci.ir.expr import Expr
from ricci.ir.kernel import View
from ricci.ir.tensor import Fault, Requirement, Tensor
from ricci.ir.work import Work
from ricci.targets.device import Entry


@dataclass(frozen=True)
class Region:
    """An intermediate's place, in bytes."""

    offset: Expr
    size: Expr
    host: int | None = None  # the handle of the input or result that it lies in; else it is in the arena


@dataclass(frozen=True)
class Provenance:
    """Where a kernel came from, for reports."""

    statements: tuple[str, ...]
    schedule: str
    parameters: str
    reductions: tuple[str, ...]
    reduced: tuple[Expr, ...]
    missed: tuple[str, ...]
    work: Work
    matrix_type: DType | None
    site: int  # the fused group that it belongs to; a split one has several kernels


@dataclass(frozen=True)
class Launch:
    entry: Entry
    blocks: Expr
    buffers: tuple[int, ...]  # handles
    numbers: tuple[Expr, ...]  # sizes and scalars
    provenance: Provenance
    views: tuple[tuple[int, View], ...] = ()  # each with the place of its buffer among the arguments


@dataclass(frozen=True, eq=False)
class Executable:
    """Handles count through the inputs, the new results, the regions, and last the word for faults.

    The inputs' strides and the bounds of their size symbols are its guards: a call that they do not
    describe needs another executable.
    """

    target: str
    inputs: tuple[Tensor, ...]
    requirements: tuple[Requirement, ...]
    results: tuple[Tensor, ...]  # allocated for each call
    regions: tuple[Region, ...]
    arena_bytes: Expr
    launches: tuple[Launch, ...]
    faults: tuple[Fault, ...]
    outputs: tuple[int, ...]  # handles
    written: tuple[int, ...]  # the inputs that it changes
