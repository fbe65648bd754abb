"""One of each of a model's kernels, as a program to tune.

Each has inputs of its own. Through a whole model, a change of rounding would grow until it looked wrong.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ricci.compilation.blueprints import draft_of
from ricci.compilation.forms import Form
from ricci.ir import ops
from ricci.ir.expr import Expr, Rewriter, find
from ricci.ir.prims import Prim
from ricci.ir.tensor import Map, Program, Reduce, Statement, Tensor
from ricci.runtime.problem import Problem
from ricci.targets.device import Target
from ricci.tuning import records


def untuned_kernels(forms: Iterable[Form], target: Target) -> Problem | None:
    inputs, statements, outputs = list[Tensor](), list[Statement](), list[Tensor]()
    for number, form in enumerate(dict.fromkeys(forms)):
        is_program = form.group.steps is None  # the steps of a recurrence make sense only in their group
        if is_program and not records.recorded(draft_of(form, target).schedule, target):
            copies = dict(_copies(form, number))
            statements += (_on(copies, statement) for statement in form.group.statements)
            outputs += (copies[result] for result in form.group.results if result in form.stored)
    made = {result for statement in statements for result in statement.results}
    inputs += dict.fromkeys(source for s in statements for source in s.sources if source not in made)
    exprs = [
        expr for statement in statements for expr in (*statement.exprs, *map(ops.extent, statement.domain))
    ]
    exprs += (size for tensor in inputs for size in (*tensor.shape, *tensor.strides))
    sizes = {size: ops.hint(size) for size in find(exprs, Prim.SIZE)}
    scalars = {scalar.attr.name: 1 for scalar in find(exprs, Prim.SCALAR)}
    return (
        Problem(Program(tuple(inputs), tuple(statements), tuple(outputs)), sizes, scalars) if made else None
    )


def _copies(form: Form, number: int) -> Iterator[tuple[Tensor, Tensor]]:
    fresh = {
        t: replace(t, name=f"{t.name}#{number}.{i}") for i, t in enumerate(form.tensors) if not t.replaces
    }
    for tensor in form.tensors:
        first = fresh[tensor.storage]
        yield (
            tensor,
            replace(first, replaces=first) if tensor.replaces and tensor in form.group.results else first,
        )


def _on(copies: dict[Tensor, Tensor], statement: Statement) -> Statement:
    def redirect(_: Expr, new: Expr) -> Expr:
        return copies[new.attr].read(new.args) if new.op is Prim.READ else new

    if isinstance(statement, Reduce):  # a table of live blocks must fit its mask, and so is made again
        statement = replace(statement, live=ops.TRUE)
    if isinstance(statement, Map):
        statement = replace(statement, is_pinned=True)
    return replace(
        statement.mapped(Rewriter(redirect)), results=tuple(map(copies.__getitem__, statement.results))
    )
