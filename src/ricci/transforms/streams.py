"""Recognises streams: products whose result is only ever reduced again, by further products.

In attention the first product makes a tile of scores over queries and keys. Folds over the keys consume
it: a maximum, a sum, and a product with the values, whose further axes are the stream's width.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ricci.ir import index, monoids, ops
from ricci.ir.expr import Expr, Rewriter, find
from ricci.ir.faults import failures
from ricci.ir.prims import Prim
from ricci.ir.tensor import Program, Reduce, Statement, Tensor, length, volume
from ricci.transforms.factors import separate
from ricci.transforms.sides import SHORTEST_SIDE, Sides

Readers = Mapping[Tensor, Sequence[Statement]]

# Of the depth and the width. Beyond it a row's operands and sums crowd a core, and two kernels are faster.
_WIDEST = 256
_WIDEST_SOFTMAX = 640  # which would take a third kernel
_MOST_PRODUCTS = 2  # of each kind, first and second
_LONG_SIDE = 128  # an axis this long fills a tile alone


@dataclass(frozen=True)
class Stream:
    """Its statements are in terms of common axes."""

    products: tuple[Reduce, ...]
    folds: tuple[Reduce, ...]

    @property
    def statements(self) -> tuple[Reduce, ...]:
        return self.products + self.folds

    @property
    def results(self) -> set[Tensor]:
        return {result for statement in self.statements for result in statement.results}

    @property
    def tile(self) -> tuple[Expr, ...]:
        return proper(self.products[0].axes)

    @property
    def depth(self) -> tuple[Expr, ...]:
        return self.products[0].reduced

    @property
    def keys(self) -> tuple[Expr, ...]:
        return self.folds[0].reduced

    @cached_property
    def width(self) -> tuple[Expr, ...]:
        axes = (axis for fold in self.folds for axis in proper(fold.axes))
        return tuple(dict.fromkeys(axis for axis in axes if axis not in self.tile))

    @property
    def is_softmax(self) -> bool:
        return any(fold.monoid is not monoids.SUM for fold in self.folds)

    def reads_results(self, expr: Expr) -> bool:
        return not self.results.isdisjoint(read.attr for read in find([expr], Prim.READ))

    @cached_property
    def _operands(self) -> list[Expr]:
        weights = (weight for fold in self.folds for weight in fold.values)
        return [operand for weight in weights if (operand := separate(weight, self.width)[1]) is not None]

    @cached_property
    def _staged(self) -> list[Expr]:
        """What is computed once for a key, however many queries use it."""
        checks = [condition for statement in self.statements for condition, _ in failures(statement)]
        reads = [read for product in self.products for read in product.reads]
        along = self.keys + self.width
        return self._operands + [part for part in reads + checks if not part.free.isdisjoint(along)]

    @cached_property
    def sides(self) -> Sides:
        """The left side may be short or empty, as in decoding."""
        used = {axis for part in self._staged for axis in part.free}.union(self.keys)
        left = [axis for axis in self.tile if axis not in used]
        longest = max(reversed(left), key=length, default=None)
        if longest is not None and length(longest) >= _LONG_SIDE:
            left = [longest]
        return Sides(frozenset(left), frozenset(self.keys))

    @property
    def grouped(self) -> tuple[Expr, int] | None:
        """A batch axis, and how many of its neighbouring points share keys, if the left side needs them."""
        if length(*self.sides.left) >= _LONG_SIDE:
            return None
        for axis, size in (quotient.args for quotient in find(self._staged, Prim.FLOORDIV)):
            is_batch = axis in self.tile and axis not in self.keys
            if is_batch and size.is_const and index.known_factor(ops.extent(axis)) % max(1, size.attr) == 0:
                member = ops.axis(f"{axis.attr.name}.member", size)
                split = Rewriter(known={axis: axis * size + member})
                if size.attr > 1 and not any(member in split(part).free for part in self._staged):
                    return axis, size.attr
        return None

    @property
    def fits(self) -> bool:
        """Whether it is of a size and shape to gain from one kernel."""
        wide = [fold for fold in self.folds if self.width and self.width[0] in fold.axes]
        widest = _WIDEST_SOFTMAX if self.is_softmax else _WIDEST
        return (
            0 < len(wide) <= _MOST_PRODUCTS >= len(self.products)
            and max(length(*self.depth), length(*self.width)) <= widest
            and volume(self.tile + self.width) is not ops.ZERO
            and all(value.dtype.is_float for fold in self.folds for value in fold.values)
        )

    @property
    def runs_in_one_sweep(self) -> bool:
        """Whether its folds are sums, all plain or all under one exponent, that need no other's result."""
        made = {result for fold in self.folds for result in fold.results}
        kinds = {(f.monoid, f.values[0] if f.monoid is monoids.EXP_SUM else None) for f in self.folds}
        (monoid, exponent), *others = kinds
        checks = [condition for fold in self.folds for condition, _ in failures(fold)]
        if others or monoid not in (monoids.SUM, monoids.EXP_SUM):
            return False
        if exponent is None and length(*self.sides.left) < SHORTEST_SIDE:
            return False
        return (
            all(made.isdisjoint(statement.sources) for statement in self.statements)
            and all(self.results.isdisjoint(product.sources) for product in self.products)
            and (exponent is None or exponent.free.isdisjoint(self.width))
            and bool(self._operands)
            and not any(map(self.reads_results, self._operands + checks))
        )


def proper(axes: Sequence[Expr]) -> tuple[Expr, ...]:
    return tuple(axis for axis in axes if ops.extent(axis) is not ops.ONE)


def candidates(statements: Sequence[Statement], readers: Readers, kept: set[Tensor]) -> Iterator[Stream]:
    """They may overlap, and the most promising come first."""
    products = {
        s.results[0]: s
        for s in statements
        if isinstance(s, Reduce) and isinstance(s.monoid, monoids.Plain) and s.results[0] not in kept
    }
    found = [stream for seed in products.values() if (stream := _Search(products, readers).around(seed))]
    return iter(sorted(found, key=lambda stream: (not stream.is_softmax, -length(*stream.tile))))


def find_streams(statements: Sequence[Statement], readers: Readers, kept: set[Tensor]) -> list[Stream]:
    """Those that can be one kernel as they stand: with no other statement between theirs."""
    places = {statement.results[0]: place for place, statement in enumerate(statements)}
    found, taken = [], set[int]()
    for stream in candidates(statements, readers, kept):
        own = {places[statement.results[0]] for statement in stream.statements}
        if max(own) - min(own) < len(own) and taken.isdisjoint(own) and stream.runs_in_one_sweep:
            found.append(stream)
            taken |= own
    return found


def streamed_results(program: Program) -> set[Tensor]:
    streams = find_streams(program.statements, program.readers(), program.kept)
    return {result for stream in streams for result in stream.results}


class _Search:
    """Collects a product's readers, and the other products that they read, in the axes of the first."""

    def __init__(self, products: Mapping[Tensor, Reduce], readers: Readers) -> None:
        self.known, self.readers = products, readers
        self.products: list[Reduce] = []
        self.folds: dict[Tensor, Reduce] = {}
        self.width: tuple[Expr, ...] = ()

    def around(self, seed: Reduce) -> Stream | None:
        self.products.append(seed)
        for product in self.products:  # which grows
            for reader in self.readers[product.results[0]]:
                if reader.results[0] not in self.folds and not self._add_fold(reader, product):
                    return None
        stream = Stream(tuple(self.products), tuple(self.folds.values()))
        own = {product.results[0]: proper(product.axes) for product in self.products}
        at_own_point = all(
            tuple(i for i in read.args if i is not ops.ZERO) == own[read.attr]
            for fold in stream.folds
            for read in fold.reads
            if read.attr in own
        )
        same_keys = all(set(fold.reduced) == set(stream.keys) for fold in stream.folds)
        return stream if at_own_point and same_keys and stream.fits else None

    def _add_fold(self, reader: Statement, product: Reduce) -> bool:
        if not isinstance(reader, Reduce):
            return False
        renaming = _pairing(next(r for r in reader.reads if r.attr is product.results[0]), product)
        if renaming is None or not set(reader.reduced) <= renaming.keys():
            return False
        if further := [axis for axis in proper(reader.axes) if axis not in renaming]:
            self.width = self.width or tuple(map(self._apart, further))
            if list(map(ops.extent, further)) != list(map(ops.extent, self.width)):
                return False
        fold = reader.mapped(Rewriter(known=renaming | dict(zip(further, self.width))))
        self.folds[fold.results[0]] = fold
        for read in fold.reads:
            if read.attr in self.known and all(read.attr not in p.results for p in self.products):
                self._add_product(self.known[read.attr], read)
        return True

    def _add_product(self, product: Reduce, read: Expr) -> None:
        seed, pairs = self.products[0], _pairing(read, product)
        same_depth = list(map(ops.extent, product.reduced)) == list(map(ops.extent, seed.reduced))
        if pairs is not None and pairs.keys() == set(proper(seed.axes)) and same_depth:
            renaming = {own: common for common, own in pairs.items()} | dict(
                zip(product.reduced, seed.reduced)
            )
            self.products.append(product.mapped(Rewriter(known=renaming)))

    def _apart(self, axis: Expr) -> Expr:
        """Users often give the depth and the width one name."""
        return ops.axis(f"{axis.attr.name}'", ops.extent(axis)) if axis in self.products[0].domain else axis


def _pairing(read: Expr, producer: Reduce) -> dict[Expr, Expr] | None:
    """The producer's axis for each index, if the read visits every point once."""
    pairs = [(i, axis) for i, axis in zip(read.args, producer.axes) if ops.extent(axis) is not ops.ONE]
    bare = all(i.op is Prim.AXIS and ops.extent(i) is ops.extent(axis) for i, axis in pairs)
    return dict(pairs) if bare and len(dict(pairs)) == len(pairs) else None
