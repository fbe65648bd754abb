"""The programs of a gradient: a backward one, and a forward one that keeps what is dear to make again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ricci.ir import ops
from ricci.ir.dtypes import DType
from ricci.ir.expr import Expr, Rewriter
from ricci.ir.faults import without_checks
from ricci.ir.monoids import SUM
from ricci.ir.prims import Prim
from ricci.ir.tensor import Map, Program, Reduce, Statement, Tensor, Write, own_indices, tensor_over
from ricci.ir.verify import verify_program
from ricci.transforms.gradient.primal import Primal, axes_of, prepare
from ricci.transforms.gradient.recompute import recompute
from ricci.transforms.gradient.reverse import Reverse, Source
from ricci.transforms.inline import inline_maps
from ricci.transforms.sides import find_sides
from ricci.transforms.simplify import drop_unused


@dataclass(frozen=True)
class Saved:
    name: str  # of a tensor of the forward program
    output: int | None  # the output that holds it already, if any


def _reversed(
    primal: Primal, sources: Mapping[str, Source], gradients: Sequence[Tensor]
) -> tuple[Program, Reverse]:
    program, reverse = primal.program, Reverse(primal)
    reverse.run(dict(zip(program.outputs, gradients)))
    outputs = tuple(reverse.gradient(source, name) for name, source in sources.items())
    statements = (*program.statements, *reverse.statements)
    return Program((*program.inputs, *gradients), statements, outputs, program.requirements), reverse


def backward(
    program: Program,
    sources: Mapping[str, Source],
    gradients: Sequence[Tensor],
    saved: Mapping[str, Tensor] | None = None,
) -> Program:
    """`sources` are by the names of their gradients. With `saved`, every index has been checked."""
    whole, reverse = _reversed(prepare(program, sources.values(), saved or ()), sources, gradients)
    if saved is not None:
        made = {result for statement in reverse.primal.program.statements for result in statement.results}

        def from_saved(old: Expr, new: Expr) -> Expr:
            is_saved = old.op is Prim.READ and old.attr in made and old.attr.name in saved
            return ops.cast(saved[old.attr.name].read(new.args), old.dtype) if is_saved else new

        change, unchecked = Rewriter(from_saved), without_checks()
        statements = tuple(s.mapped(change).mapped(unchecked) for s in whole.statements)
        whole = replace(whole, inputs=(*program.inputs, *saved.values(), *gradients), statements=statements)
    later = {statement.results[0] for statement in reverse.statements}
    verify_program(whole)
    return recompute(inline_maps(drop_unused(whole)), reverse.transient, later)


def worth_saving(program: Program, sources: Mapping[str, Source]) -> list[Saved]:
    """The reductions and outputs that the gradient reads. Maps and large products are made again."""
    primal = prepare(program, sources.values())
    whole, reverse = _reversed(
        primal, sources, [replace(output, replaces=None) for output in primal.program.outputs]
    )
    later = set(reverse.statements)
    needed = {source for s in drop_unused(whole).statements if s in later for source in s.sources}
    holders = {output: place for place, output in enumerate(primal.program.outputs)}
    for statement in primal.program.statements:
        if statement.results[0] in holders and (rounded := _rounded_tensor(statement)):
            holders.setdefault(rounded, holders[statement.results[0]])
    found = []
    for statement in reversed(primal.program.statements):
        for result in needed.intersection(statement.results):
            if result in holders or (
                not isinstance(statement, Map | Write) and result not in primal.transient
            ):
                found.append(Saved(result.name, holders.get(result)))
            else:
                needed.update(statement.sources)
    return sorted(found, key=lambda saved: saved.name)


def _rounded_tensor(statement: Statement) -> Tensor | None:
    value = statement.values[0]
    if (
        isinstance(statement, Map)
        and value.op is Prim.CAST
        and value.dtype.is_narrow
        and value.args[0].op is Prim.READ
    ):
        read = value.args[0]
        return (
            read.attr
            if read.args == own_indices(statement.axes) and read.attr.shape == statement.results[0].shape
            else None
        )
    return None


def _saved_type(result: Tensor, maker: Statement, readers: Sequence[Statement]) -> DType:
    """A product of narrow operands is kept narrow, unless it could then pass a maximum that is kept too."""
    if isinstance(maker, Reduce) and maker.monoid is SUM and maker.precision and maker.precision.is_narrow:
        is_compared = any(isinstance(reader, Reduce) and reader.monoid is not SUM for reader in readers)
        return maker.precision if find_sides(maker) and not is_compared else result.dtype
    return result.dtype


def forward(program: Program, sources: Mapping[str, Source], names: Sequence[str]) -> Program:
    """With the named tensors as further outputs."""
    program = prepare(program, sources.values(), names).program
    makers = {
        result.name: (result, statement) for statement in program.statements for result in statement.results
    }
    readers = program.readers()
    extra: list[Map] = []
    for result, maker in map(makers.__getitem__, names):
        dtype, axes = _saved_type(result, maker, readers[result]), axes_of(result)
        value = ops.cast(result.read(own_indices(axes)), dtype)
        extra.append(
            Map((tensor_over(f"{result.name}.saved", dtype, axes),), axes, (value,), origins=maker.origins)
        )
    outputs = (*program.outputs, *(statement.results[0] for statement in extra))
    return replace(program, statements=(*program.statements, *extra), outputs=outputs)
