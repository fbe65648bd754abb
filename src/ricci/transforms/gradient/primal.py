"""The forward program, in the form that is differentiated: it changes no tensor, and it names its winners."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

from ricci.ir import monoids, ops
from ricci.ir.dtypes import smallest_int
from ricci.ir.expr import Expr, Rewriter
from ricci.ir.faults import without_checks
from ricci.ir.prims import Prim
from ricci.ir.tensor import (
    Map,
    Program,
    Ragged,
    Reduce,
    Scan,
    Statement,
    Tensor,
    Write,
    own_indices,
    place_among,
    span_in,
    tensor_over,
    volume,
)
from ricci.transforms.gradient.stabilisers import find_stabilisers
from ricci.transforms.inline import inline_maps
from ricci.transforms.sides import find_sides
from ricci.transforms.simplify import drop_trivial_axes, drop_unused
from ricci.transforms.streams import candidates

S = TypeVar("S", bound=Statement)
_DEEPEST_RECOMPUTED = 256  # terms of a product that is cheaper to make again than to keep


@dataclass(frozen=True)
class Primal:
    program: Program
    active: set[Tensor | Expr]  # the tensors and scalars that have gradients
    transient: set[Tensor]  # large products, which the backward pass makes again wherever it needs them


def axes_of(tensor: Tensor) -> tuple[Expr, ...]:
    return tuple(ops.axis(f"{tensor.name}.{dimension}", size) for dimension, size in enumerate(tensor.shape))


def copied_for_writing(
    name: str, value: Expr, axes: tuple[Expr, ...], origins: tuple[str, ...]
) -> tuple[Map, Tensor]:
    """A map, and the version of its result that a write makes."""
    before = tensor_over(name, value.dtype, axes)
    return Map((before,), axes, (value,), origins=origins), replace(before, replaces=before)


def prepare(program: Program, sources: Collection[Tensor | Expr], saved: Collection[str] = ()) -> Primal:
    """The tensors named in `saved` are sure to remain."""
    program = drop_trivial_axes(drop_unused(_without_mutation(program)))
    constants = find_stabilisers(program)
    remaining = [r for s in program.statements for r in s.results if r in constants or r.name in saved]
    program = replace(
        inline_maps(replace(program, outputs=(*program.outputs, *remaining))), outputs=program.outputs
    )
    active, statements = set(sources), []
    for statement in program.statements:
        scalars = (symbol for value in statement.exprs for symbol in value.free)
        if not (active.isdisjoint(statement.sources) and active.isdisjoint(scalars)):
            active.update(r for r in statement.results if r.dtype.is_float and r not in constants)
        statements.append(with_winner(statement) if statement.results[0] in active else statement)
    program = program.with_statements(statements)
    return Primal(program, active, set(_transient(program)))


def _without_mutation(program: Program) -> Program:
    """Each write goes to a copy, so that the backward pass can read every version."""
    versions: dict[Tensor, Tensor] = {}
    statements: list[Statement] = []
    current = Rewriter(
        lambda old, new: (
            versions[old.attr].read(new.args) if old.op is Prim.READ and old.attr in versions else new
        )
    )
    for statement in program.statements:
        renamed = statement.mapped(current) if versions else statement
        if isinstance(renamed, Write):
            old, axes = versions.get(renamed.target, renamed.target), axes_of(renamed.target)
            copy, new = copied_for_writing(f"{old.name}'", old.read(own_indices(axes)), axes, renamed.origins)
            versions[renamed.results[0]] = new = replace(new, name=f"{old.name}''")
            statements.append(copy)
            renamed = replace(renamed, results=(new,))
        statements.append(renamed)
    return replace(
        program, statements=tuple(statements), outputs=tuple(versions.get(t, t) for t in program.outputs)
    )


def with_winner(statement: S) -> S:
    if not isinstance(statement, Reduce | Ragged | Scan) or statement.monoid not in (
        monoids.MAX,
        monoids.MIN,
    ):
        return statement
    over = (statement.along,) if isinstance(statement, Scan) else statement.reduced
    place = ops.cast(
        without_checks()(place_among(over, span_in(statement))), smallest_int(0, volume(over).high)
    )
    winner = tensor_over(f"{statement.results[0].name}.winner", place.dtype, statement.axes)
    monoid = monoids.ARGMAX if statement.monoid is monoids.MAX else monoids.ARGMIN
    return replace(
        statement, results=(*statement.results, winner), values=(*statement.values, place), monoid=monoid
    )


def _transient(program: Program) -> Iterator[Tensor]:
    readers, kept = program.readers(), program.kept
    for stream in candidates(program.statements, readers, kept):
        yield from (product.results[0] for product in stream.products)
    for statement in program.statements:
        result = statement.results[0]
        if (
            isinstance(statement, Reduce)
            and statement.monoid is monoids.SUM
            and result not in kept
            and ops.hint(volume(statement.reduced)) <= _DEEPEST_RECOMPUTED
            and all(ops.hint(result.count) > 4 * ops.hint(t.count) for t in (*program.inputs, *kept))
            and find_sides(statement)
        ):
            yield result
