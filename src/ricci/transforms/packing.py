"""Stores the operands of matrix units in the type and the layout in which copy engines take them.

An intermediate is stored rounded, by the kernel that makes it. An array whose rows are misaligned or run
the wrong way is copied first, if it is used often enough to pay for that. Neither changes a result.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter

from ricci.ir import index, ops
from ricci.ir.dtypes import TFLOAT32, DType
from ricci.ir.expr import Expr, Rewriter, find, substitute
from ricci.ir.monoids import SUM
from ricci.ir.prims import Prim
from ricci.ir.tensor import (
    ALIGNMENT,
    Map,
    Program,
    Reduce,
    Statement,
    Tensor,
    Write,
    own_indices,
    tensor_over,
    volume,
)
from ricci.transforms.factors import separate
from ricci.transforms.matrix_operands import factorise, narrowed
from ricci.transforms.sides import Sides, find_sides
from ricci.transforms.streams import Stream, find_streams

_LONG_LINE = 512  # elements; a longer line is padded to whole lines of the cache
_SHORTEST_RUN, _SHORT_LINE = 4, 32  # elements
_FEWEST_USES = 256  # of each element; a copy costs as much as some 600 multiply-adds on it
_FEWEST_PRODUCTS = 2**28  # to pay for a launch


@dataclass(frozen=True)
class _Operand:
    """`value` is a function of one point of a tensor, or zero where `guard` fails."""

    read: Expr
    value: Expr  # in terms of `axes`
    guard: Expr
    axes: tuple[Expr, ...]  # the tensor's

    @classmethod
    def of(cls, operand: Expr) -> "_Operand | None":
        value, guard = operand.args[0] if operand.dtype is TFLOAT32 and operand.args else operand, ops.TRUE
        while value.op is Prim.WHERE and value.args[2] is ops.const(0, value.dtype):
            value, guard = value.args[1], guard & value.args[0]
        reads = find([value], Prim.READ)
        if not reads or find([value], Prim.CHECK):
            return None
        read = max(reads, key=lambda read: ops.hint(read.attr.count))
        axes = tuple(ops.axis(f"{read.attr.name}.{d}", size) for d, size in enumerate(read.attr.shape))
        own = {i: axis for i, axis in zip(read.args, own_indices(axes)) if not i.is_const}
        value = substitute(value, own | {read: read.attr.read(own_indices(axes))})
        is_pointwise = all(symbol in axes for symbol in value.free if symbol.op is Prim.AXIS)
        is_whole = all(not i.is_const or size is ops.ONE for i, size in zip(read.args, read.attr.shape))
        return cls(read, value, guard, axes) if is_pointwise and is_whole else None

    @property
    def tensor(self) -> Tensor:
        tensor: Tensor = self.read.attr
        return tensor

    @property
    def unit(self) -> int:
        return ALIGNMENT // self.value.dtype.size

    def dimension(self, axis: Expr) -> int | None:
        """The only one that the axis indexes, if it steps through it from an aligned start."""
        used = [d for d, i in enumerate(self.read.args) if axis in i.free]
        if (
            len(used) != 1
            or axis in self.guard.free
            or index.known_factor(self.read.args[used[0]] - axis) % self.unit
        ):
            return None
        return None if axis in (self.read.args[used[0]] - axis).free else used[0]

    @cached_property
    def dense(self) -> int | None:
        return next(
            (d for d, s in enumerate(self.tensor.strides) if s is ops.ONE and self.tensor.shape[d].high > 1),
            None,
        )

    @property
    def is_aligned(self) -> bool:
        steps = [
            s for s, size in zip(self.tensor.strides, self.tensor.shape) if s is not ops.ONE and size.high > 1
        ]
        return self.tensor.storage.aligned and all(
            s.low >= 0 == index.known_factor(s) % self.unit for s in steps
        )

    def lines(self, summed: Sequence[Expr], inner: Expr) -> int | None:
        """The dimension along which it should be contiguous. Units transpose only 16-bit types."""
        across = (
            self.dimension(axis) for axis in self.read.free if axis.op is Prim.AXIS and axis not in summed
        )
        if self.value.dtype.size == 2 and self.dense is not None and self.dense in across:
            return self.dense
        return self.dimension(inner)


class _Packer:
    def __init__(self, program: Program, types: Collection[DType]) -> None:
        self.types, self.copies = types, dict[tuple[Expr, int | None], Map]()
        self.makers = {r: s for s in program.statements for r in s.results if not isinstance(s, Write)}

    def _is_made_wide(self, operand: _Operand) -> bool:
        """Whether the kernel that makes the tensor could store the operand in its place."""
        is_smaller = operand.value.dtype.size < operand.tensor.dtype.size
        return operand.tensor in self.makers and (is_smaller or operand.value.op is not Prim.READ)

    def _copy(self, operand: _Operand, last: int | None) -> Expr:
        """Its read. With `last`, that dimension moves to the end and is padded with zeros."""
        order = sorted(range(len(operand.axes)), key=lambda d: d == last)
        if (operand.value, last) not in self.copies:
            axes, value = [operand.axes[d] for d in order], operand.value
            if last is not None:
                size = ops.extent(axes[-1])
                padded = _padded(axes[-1], operand.unit)
                axes[-1], value = padded, ops.where(padded < size, substitute(value, {axes[-1]: padded}), 0)
            tensor = tensor_over(f"{operand.tensor.name}.packed", value.dtype, axes)
            maker = self.makers.get(operand.tensor)
            origins = maker.origins if maker else (operand.tensor.name,)
            self.copies[operand.value, last] = Map((tensor,), tuple(axes), (value,), origins=origins)
        read = self.copies[operand.value, last].results[0].read(operand.read.args[d] for d in order)
        return ops.where(operand.guard, read, 0)

    def _packed(self, given: Expr, summed: Sequence[Expr], inner: Expr, products: int) -> Expr:
        operand = _Operand.of(given)
        if operand is None:
            return given
        last, is_wide = operand.lines(summed, inner), self._is_made_wide(operand)
        is_ready = last == operand.dense and operand.is_aligned
        if (
            last is not None
            and not is_ready
            and _pays(products, operand)
            and (is_wide or operand.value.op is Prim.READ)
        ):
            return self._copy(operand, last)
        return self._copy(operand, None) if is_wide else given

    def product(self, statement: Reduce, sides: Sides) -> Reduce:
        (term, *_), summed, products = statement.values, statement.reduced, ops.hint(volume(statement.domain))
        found = statement.monoid is SUM and factorise(
            term, (sides.left, sides.right, set(summed)), statement.precision, self.types
        )
        if not found or (found.left.dtype is TFLOAT32 and statement.precision is not TFLOAT32):
            return statement
        given = found.left, found.right
        operands = [operand for value in given if (operand := _Operand.of(value))]
        inner = _innermost(operands, summed, products) if len(operands) == 2 else summed[-1]
        reduced = tuple(sorted(summed, key=lambda axis: axis is inner))
        if len(operands) == 2 and _needs_padding(operands, reduced, products):
            padded = _padded(inner, operands[0].unit)
            packed = [substitute(self._copy(o, o.dimension(inner)), {inner: padded}) for o in operands]
            reduced = (*reduced[:-1], padded)
        else:
            packed = [self._packed(value, summed, inner, products) for value in given]
        if tuple(packed) == given:
            return statement
        left, right = (_widened(value, term.dtype) for value in packed)
        return replace(statement, values=(left * right * found.scale,), reduced=reduced)

    def widened_side(self, statement: Reduce, sides: Sides) -> list[Statement]:
        """Among a side's axes, an odd innermost one misaligns every run, as an image's 3 channels do.

        The product is made for the padding of the operand's copy too, and a map leaves that out.
        """
        copies = {copy.results[0] for (_, last), copy in self.copies.items() if last is not None}
        for read in (read for read in statement.reads if read.attr in copies):
            axis, others = read.args[-1], [other for other in statement.reads if other is not read]
            is_inner = any(axis in side and len(side) > 1 for side in (sides.left, sides.right))
            if (
                is_inner
                and axis.high < _SHORT_LINE
                and axis.high % 2 == 0
                and all(axis not in o.free for o in others)
            ):
                wide = statement.mapped(Rewriter(known={axis: _padded(axis, _SHORTEST_RUN)}))
                result = tensor_over(f"{statement.results[0].name}.wide", wide.values[0].dtype, wide.axes)
                kept = (result.read(own_indices(statement.axes)),)
                return [
                    replace(wide, results=(result,)),
                    Map(statement.results, statement.axes, kept, origins=statement.origins),
                ]
        return [statement]

    def fold(self, statement: Reduce, stream: Stream) -> Reduce:
        """One of a stream's second products, or a sum that needs none."""
        factor, operand = separate(statement.values[-1], stream.width)
        if operand is None or not statement.precision or not statement.precision.is_narrow:
            return statement
        given = narrowed(operand, statement.precision)
        packed = self._packed(given, stream.keys, stream.keys[-1], ops.hint(volume(statement.domain)))
        weight = factor * _widened(packed, operand.dtype)
        return statement if packed is given else replace(statement, values=(*statement.values[:-1], weight))


def _padded(axis: Expr, unit: int) -> Expr:
    unit *= 8 if ops.hint(ops.extent(axis)) > _LONG_LINE else 1
    return ops.axis(axis.attr.name, ops.ceil_divide(ops.extent(axis), unit) * unit)


def _widened(operand: Expr, dtype: DType) -> Expr:
    return operand.args[0] if operand.dtype is TFLOAT32 else narrowed(operand, dtype)


def _pays(products: int, *operands: _Operand) -> bool:
    return products >= max(_FEWEST_PRODUCTS, _FEWEST_USES * sum(ops.hint(o.tensor.count) for o in operands))


def _innermost(operands: Sequence[_Operand], summed: Sequence[Expr], products: int) -> Expr:
    """The summed axis that both can run along, such as a convolution's channels."""
    common = [axis for axis in summed if all(operand.dimension(axis) is not None for operand in operands)]
    if not common or summed[-1] in common or not _pays(products, *operands):
        return summed[-1]
    return max(common, key=lambda axis: ops.hint(ops.extent(axis)))


def _needs_padding(operands: Sequence[_Operand], summed: Sequence[Expr], products: int) -> bool:
    """Among several summed axes, an odd innermost one misaligns every run after its first."""
    inner = summed[-1]
    return (
        len(summed) > 1
        and index.known_factor(ops.extent(inner)) % operands[0].unit != 0
        and all(
            (d := o.dimension(inner)) is not None
            and o.read.args[d] is inner
            and o.tensor.shape[d] is ops.extent(inner)
            for o in operands
        )
        and any(o.lines(summed, inner) == o.dimension(inner) for o in operands)
        and _pays(products, *operands)
    )


def pack_operands(program: Program, types: Collection[DType]) -> Program:
    """`types` are those that the device's matrix units take."""
    if not types or not any(isinstance(statement, Reduce) for statement in program.statements):
        return program
    packer, changed = _Packer(program, types), dict[Tensor, list[Statement]]()
    for stream in find_streams(program.statements, program.readers(), program.kept):
        changed |= {s.results[0]: [packer.product(s, stream.sides)] for s in stream.products}
        changed |= {s.results[0]: [packer.fold(s, stream)] for s in stream.folds}
    for statement in program.statements:
        if (
            isinstance(statement, Reduce)
            and statement.results[0] not in changed
            and (sides := find_sides(statement))
        ):
            changed[statement.results[0]] = packer.widened_side(packer.product(statement, sides), sides)
    statements = [new for old in program.statements for new in changed.get(old.results[0], [old])]
    return program.with_statements(_merged(statements, packer.copies.values())) if packer.copies else program


def _merged(statements: list[Statement], copies: Iterable[Map]) -> Iterator[Statement]:
    """Each copy comes as early as it can, so that it joins its maker and parts no siblings."""
    ready = {result: place for place, s in enumerate(statements, 1) for result in s.results}
    placed = [(max((ready.get(source, 0) for source in copy.sources), default=0), copy) for copy in copies]
    return (statement for _, statement in sorted([*placed, *enumerate(statements)], key=itemgetter(0)))
