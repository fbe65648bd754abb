"""A fused group as schedules see it: folds and stores over axes, with every read a safe load.

A load is masked by whichever of its bounds cannot be proved. So it never touches stray memory, and
schedules may evaluate any expression anywhere, without regard to the choices that surround it.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from ricci.ir import index, ops
from ricci.ir.dtypes import FLOAT32, INT32, DType
from ricci.ir.expr import Expr, Rewriter, find
from ricci.ir.faults import failures
from ricci.ir.kernel import Buffer
from ricci.ir.monoids import EXP_SUM, SUM, Monoid, Plain, State
from ricci.ir.prims import Prim
from ricci.ir.prover import proves
from ricci.ir.tensor import Fault, Ragged, Reduce, Scan, Span, Statement, Tensor, Write, span_in
from ricci.schedules.access import Access
from ricci.transforms.fusion import Group
from ricci.transforms.histories import History
from ricci.transforms.sides import Sides

FAULT = Buffer("fault", INT32, writable=True)  # a kernel leaves a fault's number here, counting from 1
AFTER_ALL_ROWS = 1000  # the level of what needs a sum down the columns


@dataclass(frozen=True)
class Fold:
    monoid: Monoid
    terms: State
    state: State  # symbols that stand for its result
    level: int  # how many folds must finish, one after another, before it can start
    precision: DType | None = None  # these two as in `Reduce`
    live: Expr = ops.TRUE
    start: State = ()  # as in `Scan`

    @property
    def identity(self) -> State:
        return self.monoid.identity([term.dtype for term in self.terms])

    def mapped(self, change: Callable[[Expr], Expr]) -> Fold:
        terms, start = tuple(map(change, self.terms)), tuple(map(change, self.start))
        return replace(self, terms=terms, live=change(self.live), start=start)


@dataclass(frozen=True)
class Put:
    buffer: Buffer
    offset: Expr
    value: Expr
    mask: Expr
    level: int
    per_column: bool  # else once for a row
    monoid: Plain | None = None  # combines with what is there

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return self.offset, self.value, self.mask

    def mapped(self, change: Callable[[Expr], Expr]) -> Put:
        return replace(self, offset=change(self.offset), value=change(self.value), mask=change(self.mask))


@dataclass(frozen=True)
class Steps:
    """Makes a nest one step of a recurrence. Its reads of earlier steps are left for the schedule."""

    history: History
    value: Expr  # of the new state; this and the next two as in a `Put`
    level: int
    per_column: bool
    facts: Sequence[Expr]


@dataclass(frozen=True)
class Nest:
    rows: tuple[Expr, ...]
    columns: tuple[Expr, ...]
    folds: tuple[Fold, ...]
    puts: tuple[Put, ...]
    tensors: dict[Buffer, Tensor]
    sides: Sides | None
    share: Expr | None
    scatters: bool  # whether its columns are axes along which stores may collide
    width: tuple[Expr, ...] = ()  # if it is a stream: the further axes of its second products
    scans: bool = False  # whether its fold's state stands for the result so far, at each column
    steps: Steps | None = None
    span: Span | None = None  # of one of its columns
    colliding: tuple[Expr, ...] = ()  # of a ragged write, whose rows are all its other axes

    @property
    def axes(self) -> tuple[Expr, ...]:
        return self.rows + self.columns + self.width

    @property
    def shares(self) -> int:
        return 1 if self.share is None else int(ops.extent(self.share).attr)

    @property
    def exprs(self) -> list[Expr]:
        stored = [expr for put in self.puts for expr in put.exprs]
        hints = [fold.live for fold in self.folds if fold.live is not ops.TRUE]
        hints += [*(self.span.exprs if self.span else ()), *([self.steps.value] if self.steps else ())]
        return stored + [term for fold in self.folds for term in fold.terms + fold.start] + hints

    def mapped(self, change: Callable[[Expr], Expr]) -> Nest:
        folds, puts = (fold.mapped(change) for fold in self.folds), (put.mapped(change) for put in self.puts)
        steps = self.steps and replace(self.steps, value=change(self.steps.value))
        return replace(
            self,
            folds=tuple(folds),
            puts=tuple(puts),
            steps=steps,
            span=self.span and self.span.mapped(change),
        )

    @cached_property
    def accesses(self) -> list[Access]:
        """Stores first, then loads."""
        stores = [Access(put.buffer, put.offset, True) for put in self.puts if put.buffer is not FAULT]
        return stores + [Access(load.attr, load.args[0], False) for load in find(self.exprs, Prim.LOAD)]


def lower(group: Group, stored: Container[Tensor], facts: Sequence[Expr], faults: list[Fault]) -> Nest:
    """`facts` are the requirements on sizes. The faults that the kernel may report are added to `faults`."""
    lowering = _Lowering(group, facts, faults)
    for statement in group.statements:
        lowering.add(statement, stored)
    rows, columns, first = group.rows, group.columns, group.statements[0]
    scatters = isinstance(first, Write) and bool(first.colliding)
    if isinstance(first, Write):
        rows, columns = tuple(axis for axis in rows if axis not in first.colliding), first.colliding
    span = (own := span_in(first)) and own.mapped(lowering.lowered)
    tensors = {buffer: tensor for tensor, buffer in lowering.buffers.items()}
    folds, puts = tuple(lowering.folds), _overwriting_together(lowering.puts)
    nest = Nest(
        rows, columns, folds, puts, tensors, group.sides, group.share, scatters, group.width, group.scans
    )
    if history := group.history:
        value, per_column = lowering.local[history.result], not set(columns).isdisjoint(history.own)
        level = max(lowering.level_of([value]), 0 if per_column else len(folds[:1]))
        return _order_axes(replace(nest, steps=Steps(history, value, level, per_column, facts)))
    if span:
        nest = replace(nest, span=span)
        if isinstance(first, Write):
            rows = tuple(axis for axis in group.rows if axis is not span.axis)
            nest = replace(nest, rows=rows, columns=(span.axis,), colliding=first.colliding)
        return _order_axes(nest)
    if group.stream and (grouped := group.stream.grouped):
        nest = _with_members_left(nest, *grouped)
    return _merge_axes(_order_axes(nest))


def old_values(puts: Sequence[Put]) -> list[Expr]:
    """Their loads from the buffers that they store to."""
    buffers = {put.buffer for put in puts}
    return [load for load in find((e for put in puts for e in put.exprs), Prim.LOAD) if load.attr in buffers]


def _overwriting_together(puts: Sequence[Put]) -> tuple[Put, ...]:
    """Stores that need old values, or replace them, get one level. There all loads come before any store."""
    changed = {load.attr for load in old_values(puts)}
    tied = [
        put
        for put in (puts if changed else ())
        if put.buffer in changed or any(load.attr in changed for load in find(put.exprs, Prim.LOAD))
    ]
    last = max((put.level for put in tied), default=0)
    return tuple(replace(put, level=last) if put in tied else put for put in puts)


class _Lowering:
    def __init__(self, group: Group, facts: Sequence[Expr], faults: list[Fault]) -> None:
        self.group, self.facts, self.faults = group, facts, faults
        self.written = {result.storage for result in group.results}
        self.made = {result for result in group.results if not result.replaces}
        self.buffers: dict[Tensor, Buffer] = {}
        self.local: dict[Tensor, Expr] = {}
        self.levels: dict[Expr, int] = {}
        self.folds: list[Fold] = []
        self.puts: list[Put] = []
        self.lowered = Rewriter(self._rule)

    def _rule(self, old: Expr, new: Expr) -> Expr:
        if old.op is Prim.READ:
            if old.attr in self.local:
                return self.local[old.attr]
            if old.attr in self.made:  # by an earlier step
                return new
            buffer, offset, inside = self._locate(old.attr, new.args)
            return buffer.load(offset, inside)
        if new.op is Prim.CHECK:
            return new.args[0]
        if new.op is Prim.CAST and new.dtype is FLOAT32 and new.args[0].op is Prim.SCALAR:
            return ops.symbol(Prim.SCALAR, new.args[0].attr.name, FLOAT32)  # the device may lack float64
        if new.op is Prim.DIV and self._is_repeated(*new.args):
            return new.args[0] * (1 / new.args[1])
        return new

    def _is_repeated(self, dividend: Expr, divisor: Expr) -> bool:
        """A divisor made of a row's sums, or its length. A maximum over itself must stay exactly 1."""
        columns = self.group.columns
        if self.group.scans or dividend.free.isdisjoint(columns) or not divisor.free.isdisjoint(columns):
            return False
        lengths = [ops.cast(ops.extent(axis), divisor.dtype) for axis in columns]
        sums = [fold.state[-1] for fold in self.folds if fold.monoid in (SUM, EXP_SUM)]
        return divisor in lengths or not divisor.free.isdisjoint(sums)

    def _locate(self, tensor: Tensor, indices: Sequence[Expr]) -> tuple[Buffer, Expr, Expr]:
        storage = tensor.storage
        if storage not in self.buffers:
            name, writable = f"p{len(self.buffers)}", storage in self.written
            self.buffers[storage] = Buffer(name, storage.dtype, writable=writable, aligned=storage.aligned)
        offset = index.weighted_sum([(1, i * stride) for i, stride in zip(indices, storage.strides)])
        inside = ops.all_of(bound for bound in tensor.contains(indices) if not proves(bound, self.facts))
        return self.buffers[storage], offset, inside

    def level_of(self, exprs: Iterable[Expr]) -> int:
        return max((self.levels.get(symbol, 0) for expr in exprs for symbol in expr.free), default=0)

    def add(self, statement: Statement, stored: Container[Tensor]) -> None:
        values = tuple(map(self.lowered, statement.values))
        level, columns = self.level_of(values), self.group.columns
        if self.group.sides:  # its phases are fixed, whatever the simplifier left of their dependences
            level = 0 if not set(columns).isdisjoint(statement.domain) else self.folds[-1].level + 1
            level = min(level, 1) if isinstance(statement, Reduce) else level
        is_scatter = isinstance(statement, Write) and not statement.is_pointwise
        for condition, fault in failures(statement):
            if fault not in self.faults:
                self.faults.append(fault)
            number, failed = ops.const(self.faults.index(fault) + 1, INT32), self.lowered(condition)
            per_column = is_scatter or not set(columns).isdisjoint(statement.domain)
            per_column &= not _is_of_offsets(statement, condition, fault)
            self.puts.append(
                Put(FAULT, ops.ZERO, number, failed, max(level, self.level_of([failed])), per_column)
            )
        if isinstance(statement, Write):
            buffer, offset, inside = self._locate(
                statement.target, list(map(self.lowered, statement.indices))
            )
            mask = self.lowered(statement.guard) & inside
            self.puts.append(Put(buffer, offset, values[0], mask, level, is_scatter, statement.monoid))
            return
        state = tuple(
            ops.symbol(Prim.VALUE, f"s{len(self.folds)}.{i}", v.dtype) for i, v in enumerate(values)
        )
        if isinstance(statement, Scan):
            start = tuple(map(self.lowered, statement.start))
            self.folds.append(Fold(statement.monoid, values, state, level, start=start))
            values = state
        if isinstance(statement, Reduce):
            live = self.lowered(statement.live)
            if self.group.sums_columns and self.group.runs_down(statement):
                level = AFTER_ALL_ROWS - 1
            self.folds.append(Fold(statement.monoid, values, state, level, statement.precision, live))
        if isinstance(statement, Ragged):
            self.folds.append(Fold(statement.monoid, values, state, level))
        if isinstance(statement, Reduce | Ragged):
            values, level = state, level + 1
            self.levels.update(dict.fromkeys(state, level))
        indices = [ops.ZERO if ops.extent(axis) is ops.ONE else axis for axis in statement.axes]
        for result, value in zip(statement.results, values):
            self.local[result] = value
            if result in stored:
                buffer, offset, _ = self._locate(result, indices)
                self.puts.append(
                    Put(buffer, offset, value, ops.TRUE, level, not set(columns).isdisjoint(indices))
                )


def _is_of_offsets(statement: Statement, condition: Expr, fault: Fault) -> bool:
    """Such a check is made once for a row, even one without terms."""
    span = span_in(statement)
    if not span or not condition.free.isdisjoint(
        set(statement.domain).difference(span.keys_among(statement.domain))
    ):
        return False
    return any(check.attr == fault for check in find(span.exprs, Prim.CHECK))


def _with_members_left(nest: Nest, axis: Expr, size: int) -> Nest:
    """Heads that share their keys become rows of one tile, which reads those keys once."""
    assert nest.sides
    group = ops.axis(f"{axis.attr.name}.group", ops.extent(axis) // size)
    member = ops.axis(f"{axis.attr.name}.member", ops.const(size))
    groups = () if ops.extent(group) is ops.ONE else (group,)
    return replace(
        nest.mapped(Rewriter(known={axis: sum(groups, ops.ZERO) * size + member})),
        rows=tuple(new for old in nest.rows for new in ((*groups, member) if old is axis else (old,))),
        sides=Sides(nest.sides.left | {member}, nest.sides.right),
    )


def _order_axes(nest: Nest) -> Nest:
    """Outermost in memory first. A contraction keeps its columns as written, which argmax relies on."""
    largest_first = sorted(nest.accesses, key=lambda access: -access.points)

    def stride(axis: Expr) -> float:
        return next(
            (access.stride(axis) for access in largest_first if axis in access.offset.free), float("inf")
        )

    def ordered(axes: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return tuple(sorted(axes, key=stride, reverse=True)) if len(axes) > 1 else axes

    return replace(
        nest, rows=ordered(nest.rows), columns=nest.columns if nest.sides else ordered(nest.columns)
    )


def _merge_axes(nest: Nest) -> Nest:
    """Neighbouring axes that occur only as `outer * extent + inner` become one."""
    for outer, inner in (*pairwise(nest.rows), *pairwise(nest.columns)):
        sides = [nest.sides.left, nest.sides.right] if nest.sides else []
        if any((outer in side) != (inner in side) for side in sides) or not _are_one(nest, outer, inner):
            continue
        merged = ops.axis(f"{outer.attr.name}.{inner.attr.name}", ops.extent(outer) * ops.extent(inner))
        change = Rewriter(known={outer: ops.ZERO, inner: merged})
        rows, columns = ([change(a) for a in axes if a is not outer] for axes in (nest.rows, nest.columns))
        return _merge_axes(
            replace(
                nest.mapped(change),
                rows=tuple(rows),
                columns=tuple(columns),
                sides=Sides(*(frozenset(map(change, side - {outer})) for side in sides)) if sides else None,
            )
        )
    return nest


def _are_one(nest: Nest, outer: Expr, inner: Expr) -> bool:
    # These range over more than the axes do, so the simplifier cannot lean on the axes' extents.
    a, b = (ops.counter(Prim.VALUE, name, 0, 2**62) for name in "ab")
    stepped = Rewriter(known={outer: a + 1, inner: b})
    carried = Rewriter(known={outer: a, inner: b + ops.extent(inner)})
    return all(stepped(expr) is carried(expr) for expr in nest.exprs)
