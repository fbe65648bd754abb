"""A `ricci.op` in a graph: its statements join the graph's, and so fuse with their neighbours."""

from dataclasses import replace
from typing import Any

from ricci.errors import UnsupportedError
from ricci.ir import ops
from ricci.ir.expr import Expr, Rewriter
from ricci.ir.prims import Prim
from ricci.ir.tensor import Map, Program, Reduce, Statement, Tensor, own_indices, volume
from ricci.pytorch.backend.arrays import Array, converted
from ricci.pytorch.backend.context import Context
from ricci.pytorch.backend.lowerings.table import lowers
from ricci.pytorch.registered import CALL, Operands, written_aside
from ricci.runtime.arrays.layouts import Layout
from ricci.runtime.signature import symbolic_signature

_MOST_REREADS = 8  # of each element, before an operand is better stored than computed


@lowers(CALL)
def _call(c: Context, *given: Any) -> list[Array]:
    operands = Operands(*given)
    op, script = operands.op, operands.op._script
    if op._variants.target:
        raise UnsupportedError("the op names a target of its own")
    named = dict(zip(script.parameters, operands.args))
    signature = symbolic_signature(
        script, [_described(p.role, named[n]) for n, p in script.parameters.items()]
    )
    program = script.elaborate(signature.tensors, signature.numbers)
    c.requirements += program.requirements
    splice = _Splice(c, named)
    # A gradient or a batch restates the sizes of some inputs, which makes them other tensors.
    tensors = {**signature.tensors, **{tensor.name: tensor for tensor in program.inputs}}
    for name, tensor in tensors.items():
        splice.bind(tensor, named[name], program, is_written=name in script.written)
    for statement in program.statements:
        splice.add(statement)
    newest = {result.storage: result for statement in program.statements for result in statement.results}
    aside = [newest.get(tensor := tensors[name], tensor) for name in written_aside(script)]
    return [splice.array(tensor) for tensor in (*program.outputs, *aside)]


def _described(role: str, value: Any) -> Any:
    if isinstance(value, Array):
        shape: Any = tuple(n.attr if n.is_const else n for n in value.shape)
        return Layout(value.dtype, shape, ())
    return 1 if role == "scalar" and isinstance(value, Expr) else value


class _Splice:
    def __init__(self, c: Context, named: dict[str, Any]) -> None:
        self.c, self.named = c, named
        self.arrays: dict[Tensor, Array] = {}  # for the op's tensors that are no tensors of the graph
        self.rewrite = Rewriter(self._rule)

    def bind(self, tensor: Tensor, array: Array, program: Program, is_written: bool) -> None:
        array = array.expanded(tensor.shape)
        if is_written:
            axes = tuple(ops.axis(f"D{d}", size) for d, size in enumerate(tensor.shape))
            value = ops.cast(array[own_indices(axes)], tensor.dtype)
            self.c.statements.append(Map((tensor,), axes, (value,), origins=(self.c.name,)))
            return
        many = _MOST_REREADS * max(1, ops.hint(array.count))
        readers = [
            s for s in program.statements if tensor in s.sources and ops.hint(volume(s.domain)) >= many
        ]
        if readers and array.reads and array.plain_read is None:
            # For other readers than products, the pass that inlines maps weighs the cost.
            array = self.c.store(array, range(array.rank), any(isinstance(s, Reduce) for s in readers))
        self.arrays[tensor] = array

    def _rule(self, old: Expr, new: Expr) -> Expr:
        if old.op is Prim.SCALAR:
            given = self.named[old.attr.name]
            return ops.cast(converted(ops.lift(given, old.dtype), old.dtype), old.dtype)
        if old.op is not Prim.READ or old.attr not in self.arrays:
            return new
        array, checks = self.arrays[old.attr], [i for i in new.args if i.op is Prim.CHECK]
        value = ops.cast(array[(i.args[0] if i in checks else i for i in new.args)], old.dtype)
        for check in checks:
            value = ops.make(Prim.CHECK, value.dtype, (value, check.args[1]), check.attr)
        return value

    def add(self, statement: Statement) -> None:
        statement = replace(statement.mapped(self.rewrite), origins=(self.c.name,))
        if isinstance(statement, Reduce):
            self.c.depths |= dict.fromkeys(statement.results, volume(statement.reduced))
            self.c.products.update(statement.results)
        self.c.statements.append(statement)

    def array(self, tensor: Tensor) -> Array:
        return self.arrays.get(tensor) or Array.reading(tensor)
