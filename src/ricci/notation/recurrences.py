"""A statement that reads its own result: the type of that result, and the axis along which it grows."""

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from ricci.errors import NotationError
from ricci.ir import index, ops
from ricci.ir.dtypes import BOOL, INDEX, DType
from ricci.ir.expr import Expr
from ricci.ir.faults import without_checks
from ricci.ir.prims import Prim
from ricci.ir.prover import conjuncts, proves
from ricci.ir.tensor import Tensor
from ricci.notation import values
from ricci.notation.expressions import Translator
from ricci.notation.syntax import Assignment, in_text_order
from ricci.notation.values import Value


class Recurrence:
    def __init__(self, assignment: Assignment, translator: Translator, axes: tuple[Expr, ...]) -> None:
        self.assignment, self.translator, self.axes = assignment, translator, axes
        self._candidates = list(axes)  # along which every read so far is earlier
        translator.own_indices = set(
            map(ast.dump, in_text_order(*(read.slice for read in assignment.own_reads)))
        )

    @property
    def along(self) -> Expr:
        return self._candidates[0]

    def type_of(self, step: Callable[[], Value]) -> DType:
        """The result's own elements count as weak numbers, unless the statement is one of truth values."""
        with suppress(NotationError):
            if self._tried(step, Value(ops.symbol(Prim.SCALAR, "earlier", BOOL), BOOL)) is BOOL:
                return BOOL
        return self._tried(step, values.scalar(values.UNTYPED, None))

    def _tried(self, step: Callable[[], Value], earlier: Value) -> DType:
        translator = self.translator
        translator.own = dict.fromkeys(self.assignment.own_reads, lambda _: earlier)
        translator.is_on_trial = True
        try:
            with translator.ranges.assuming(ops.FALSE):  # nothing is read
                return step().dtype
        finally:
            translator.is_on_trial = False

    @contextmanager
    def reading(self, state: Tensor, dtype: DType) -> Iterator[None]:
        reads: Sequence[ast.expr] = self.assignment.own_reads
        self.translator.own = {read: partial(self._read, read, state, dtype) for read in reads}
        yield
        self.translator.own = {}

    def _read(self, read: ast.expr, state: Tensor, dtype: DType, indices: Sequence[Expr]) -> Value:
        ranges, source, strip = self.translator.ranges, self.translator.source, without_checks()
        facts = [_exactly(part) for fact in ranges.facts + ranges.guards for part in conjuncts(strip(fact))]
        if ops.FALSE in facts:  # it is never made
            return Value(ops.const(0, state.dtype), dtype)
        earlier = [a for a, i in zip(self.axes, indices) if proves(_is_below(strip(i), a), facts)]
        common = [axis for axis in self._candidates if axis in earlier]
        if not common:
            along = f" along `{self.along}`, as the reads before it are" if earlier else ""
            problem = f"`{source.quote(read)}` is not provably earlier than the element being made{along}"
            cure = (
                "A statement may read itself at smaller indices along one axis: "
                "`h[T - 1].outside(0.0)`, or `h[P].when(P < T, 0.0)`."
            )
            raise source.error(read, problem, cure)
        self._candidates = common
        return Value(state.read(indices), dtype)


def _exactly(fact: Expr) -> Expr:
    """A comparison of machine integers, in the form that the prover knows."""
    holds, inner = (False, fact.args[0]) if fact.op is Prim.NOT else (True, fact)
    if inner.op not in (Prim.LT, Prim.LE) or not inner.args[0].dtype.is_integer:
        return fact
    exact = ops.apply(inner.op, *(ops.cast(side, INDEX) for side in inner.args))
    return exact if holds else ~exact


def _is_below(place: Expr, axis: Expr) -> Expr:
    """`a // c < b` is `a < c * b`, which the prover can decide."""
    if (
        inner := place.args[0] if place.op is Prim.CAST else place
    ).op is Prim.MIN and not inner.dtype.is_float:
        return ops.any_of(_is_below(ops.cast(option, INDEX), axis) for option in inner.args)
    for term, factor in index.parts(place)[0].items():
        if factor == 1 and term.op is Prim.FLOORDIV and term.args[1].is_const and term.args[1].attr > 0:
            return (place < axis) | (term.args[0] < (axis - place + term) * term.args[1])
    return place < axis
