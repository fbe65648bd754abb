"""The chain rule across statements: from the last to the first, each hands its gradient to what it reads."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from ricci.ir import monoids, ops
from ricci.ir.dtypes import INDEX, INT32, INT64, DType
from ricci.ir.expr import Expr, Rewriter, find, substitute, walk
from ricci.ir.faults import without_checks
from ricci.ir.monoids import Monoid
from ricci.ir.prims import Prim
from ricci.ir.prover import conjuncts, proves
from ricci.ir.tensor import (
    Map,
    Ragged,
    Recur,
    Reduce,
    Scan,
    Span,
    Statement,
    Tensor,
    Write,
    own_indices,
    point_at,
    position,
    span_in,
    tensor_over,
    volume,
)
from ricci.transforms.factors import Factors
from ricci.transforms.gradient.derivatives import Adjoint, backpropagate, total
from ricci.transforms.gradient.preimage import preimage
from ricci.transforms.gradient.primal import Primal, axes_of, copied_for_writing, with_winner
from ricci.transforms.gradient.recurrences import Backwards, as_recurrence
from ricci.transforms.sides import find_sides

Source = Tensor | Expr  # a tensor, or a scalar
_PARTIAL = (Prim.DIV, Prim.POW, Prim.SQRT, Prim.RSQRT, Prim.LOG, Prim.LOG2, Prim.LOG1P)


@dataclass(frozen=True)
class _Scatter:
    axes: tuple[Expr, ...]
    indices: tuple[Expr, ...]
    adjoint: Adjoint
    span: Span | None = None


class Reverse:
    def __init__(self, primal: Primal) -> None:
        program = primal.program
        self.primal, self.transient = primal, set(primal.transient)
        self.statements: list[Statement] = []
        self._facts = [requirement.holds for requirement in program.requirements]
        self._axes: dict[Source, tuple[Expr, ...]] = {
            r: axes_of(r) if isinstance(s, Write) else s.axes for s in program.statements for r in s.results
        }
        self._gathered: dict[Source, list[Adjoint]] = {}  # in terms of those axes
        self._scattered: dict[Source, list[_Scatter]] = {}
        self._computed: set[Expr] = set()  # the gradients that are no plain read
        self._origins: tuple[str, ...] = ()
        self._span: Span | None = None  # of the statement at hand

    def run(self, gradients: Mapping[Tensor, Tensor]) -> None:
        """Takes a gradient for each output."""
        for output, gradient in gradients.items():
            if output in self.primal.active:
                given = ops.cast(gradient.read(own_indices(self._axes[output])), output.dtype.computed)
                self._gathered.setdefault(output, []).append(Adjoint(given.dtype, (given,)))
        for statement in reversed(self.primal.program.statements):
            self._origins = tuple(f"d{name}" for name in statement.origins)
            self._visit(statement)

    def _visit(self, statement: Statement) -> None:
        self._span = span_in(statement)
        for part, result in enumerate(statement.results):
            if result in self._gathered or result in self._scattered:
                self._differentiate(statement, part, self._upstream(result))

    def gradient(self, source: Source, name: str) -> Tensor:
        """In the source's own type, once `run` has gathered it."""
        self._origins, axes = (
            (name,),
            self._axes.setdefault(source, axes_of(source) if isinstance(source, Tensor) else ()),
        )
        result = tensor_over(name, source.dtype, axes)
        was_scattered, value = source in self._scattered, ops.cast(self._summed(source), source.dtype)
        if was_scattered and value.op is Prim.READ:
            written: Tensor = value.attr
            return written
        self.statements.append(Map((result,), axes, (value,), origins=self._origins))
        return result

    def _tensor(self, dtype: DType, axes: Iterable[Expr]) -> Tensor:
        return tensor_over(f"{self._origins[-1]}.{len(self.statements)}", dtype, axes)

    def _map(self, axes: tuple[Expr, ...], value: Expr, pinned: bool = False) -> Expr:
        result = self._tensor(value.dtype, axes)
        self.statements.append(Map((result,), axes, (value,), pinned, origins=self._origins))
        return result.read(own_indices(axes))

    def _reduce(
        self,
        axes: Sequence[Expr],
        reduced: Sequence[Expr],
        term: Expr,
        monoid: Monoid,
        precision: DType | None = None,
    ) -> Expr:
        result = self._tensor(term.dtype, axes)
        how = (result,), tuple(axes), (term,), tuple(reduced), monoid
        if self._span and self._span.axis in reduced:
            self.statements.append(Ragged(*how, self._span, origins=self._origins))
        else:
            self.statements.append(Reduce(*how, precision, origins=self._origins))
        return result.read(own_indices(axes))

    def _written(
        self, axes: tuple[Expr, ...], start: Expr, writes: Iterable[_Scatter], monoid: monoids.Plain
    ) -> Tensor:
        copy, after = copied_for_writing(self._tensor(start.dtype, ()).name, start, axes, self._origins)
        self.statements.append(copy)
        for write in writes:
            how = (
                write.axes,
                (write.adjoint.product,),
                write.indices,
                write.adjoint.condition,
                monoid,
                write.span,
            )
            self.statements.append(Write((after,), *how, origins=self._origins))
            after = replace(after, replaces=after)
        assert after.replaces
        return after.replaces

    def _summed(self, source: Source) -> Expr:
        parts, axes = self._gathered.pop(source, []), self._axes[source]
        value = total(parts).value if parts else ops.const(0, source.dtype.computed)
        if scatters := self._scattered.pop(source, []):
            return self._written(axes, value, scatters, monoids.SUM).read(own_indices(axes))
        return value

    def _upstream(self, result: Tensor) -> Expr:
        value = self._summed(result)
        is_plain = (value.args[0] if value.op is Prim.CAST else value).op is Prim.READ
        if not is_plain:
            self._computed.add(value := self._map(self._axes[result], value))
        return value

    def _differentiate(self, statement: Statement, part: int, upstream: Expr) -> None:
        g = Adjoint(upstream.dtype, (upstream,))
        if isinstance(statement, Write):
            self._write(statement, upstream)
        elif isinstance(statement, Map):
            self._hand_on(statement.axes, [(statement.values[0], g)])
        elif isinstance(statement, Scan | Recur):
            self._recurrence(
                as_recurrence(statement, part) if isinstance(statement, Scan) else statement, upstream
            )
        elif isinstance(statement, Reduce) and statement.monoid is monoids.SUM:
            self._sum(statement, upstream)
        elif isinstance(statement.monoid, monoids.Select):
            self._select(statement, g)
        else:
            self._hand_on(statement.domain, self._to_terms(statement, part, g))

    def _to_terms(self, statement: Reduce | Ragged, part: int, g: Adjoint) -> list[tuple[Expr, Adjoint]]:
        """From the gradient of one part of a reduction's state, those of its terms."""
        term, state = statement.values[part], [r.read(own_indices(statement.axes)) for r in statement.results]
        if statement.monoid is monoids.PRODUCT:
            return [(term, g.times(self._product_of_others(statement)))]
        if statement.monoid is monoids.EXP_SUM:  # its peak is a constant to us
            g = g.times(ops.apply(Prim.EXP, statement.values[0] - monoids.EXP_SUM.shift(state[0])))
            return [(statement.values[0], g.times(term)), (term, g)]
        if isinstance(statement.monoid, monoids.Select):
            return [(term, g.when(ops.equal(position(statement.reduced), ops.cast(state[1], INDEX))))]
        return [(term, g)]

    def _recurrence(self, statement: Recur, upstream: Expr) -> None:
        """A recurrence in the other direction gathers the whole gradient of each step. The rest is usual."""
        (result,), (*reductions, last), active = statement.results, statement.step, self.primal.active
        reduction = next((with_winner(s) for s in reductions if isinstance(s, Reduce)), None)
        totals = [] if reduction is None else [t for t in reduction.results if t.dtype.is_float]
        if reduction:
            self.statements.append(reduction)
            self._axes |= dict.fromkeys(reduction.results, reduction.axes)
            totals = totals[reduction.monoid is monoids.EXP_SUM :]
        backwards = Backwards(self._tensor(upstream.dtype, statement.axes), statement)
        g = Adjoint(upstream.dtype, (backwards.gradient,))
        for read, adjoint in backpropagate([(last.values[0], g)], {result, *totals}).items():
            if reduction and read.attr is not result:
                seeds = self._to_terms(reduction, reduction.results.index(read.attr), adjoint)
                backwards.gather(backpropagate(seeds, {result}), reduction.domain)
            else:
                backwards.gather({read: adjoint}, last.axes)
        self.statements.append(replace(backwards.recurrence(upstream), origins=self._origins))
        active.discard(result)
        active.update(totals)
        self._hand_on(last.axes, [(last.values[0], g)])
        if reduction:
            self._visit(reduction)

    def _sum(self, statement: Reduce, upstream: Expr) -> None:
        (term,), (result,), axes = statement.values, statement.results, statement.axes
        if not find_sides(statement):
            if upstream in self._computed and not self.transient.isdisjoint(statement.sources):
                upstream = self._map(
                    axes, upstream, pinned=True
                )  # or a stream would compute it for each block
            self._hand_on(statement.domain, [(term, Adjoint(term.dtype, (upstream,)))], statement.precision)
            return
        # The gradient of a divisor, or of a subtracted exponent, follows from the result alone.
        whole, factors = (
            Adjoint(term.dtype, (upstream, result.read(own_indices(axes)), ops.const(-1, term.dtype))),
            Factors.of(term),
        )
        divisors = [d for d in factors.below if d.free.isdisjoint(statement.reduced) and find([d], Prim.READ)]
        outer = [(divisor, whole.times(1 / divisor)) for divisor in divisors]
        held: dict[Expr, Expr] = {}
        for power in (
            factor for factor in factors.above if factor.op is Prim.EXP and factors.above.count(factor) == 1
        ):
            if (shifted := power.args[0]).op is Prim.SUB and shifted.args[1].free.isdisjoint(
                statement.reduced
            ):
                outer.append((shifted.args[1], whole))
                held[power] = shifted.args[0]
        has_terms = self._have_points(statement.reduced)
        self._hand_on(axes, [(value, adjoint.when(has_terms)) for value, adjoint in outer])
        scaled = reduce(Expr.__truediv__, (ops.where(has_terms, d, 1) for d in divisors), upstream)
        if (divisors or upstream in self._computed) and result not in self.transient:
            # Several products read it, and they are fastest if it has no prologue.
            narrow = (
                statement.precision if statement.precision and statement.precision.is_narrow else term.dtype
            )
            scaled = ops.cast(self._map(axes, ops.cast(scaled, narrow), pinned=True), term.dtype)
        g = Adjoint(term.dtype, (scaled,))
        inner = [*factors.above, *(1 / d for d in factors.below if d not in divisors)]
        seeds = [
            (held[factor], g.times(*inner))
            if factor in held
            else (factor, g.times(*inner[:i], *inner[i + 1 :]))
            for i, factor in enumerate(inner)
        ]
        self._hand_on(statement.domain, seeds, statement.precision)

    def _product_of_others(self, statement: Reduce | Ragged) -> Expr:
        """Zeros are counted, not divided by. They stay in `zeros` as values, for the second derivative."""
        (x,), over = statement.values, (statement.axes, statement.reduced)
        is_zero = ops.equal(x, 0)
        count = self._reduce(*over, ops.cast(is_zero, INT32), monoids.SUM)
        zeros = self._reduce(*over, ops.where(is_zero, x, 0), monoids.SUM)
        rest = self._reduce(*over, ops.where(is_zero, 1, x), monoids.PRODUCT)
        others, other_zeros = count - ops.cast(is_zero, INT32), zeros - ops.where(is_zero, x, 0)
        return (
            rest / ops.where(is_zero, 1, x) * ops.where(others < 1, 1, ops.where(others < 2, other_zeros, 0))
        )

    def _select(self, statement: Reduce | Ragged, g: Adjoint) -> None:
        """An element that many results compete for gets a scatter through their winners."""
        winner = ops.cast(statement.results[1].read(own_indices(statement.axes)), INDEX)
        at_winner = point_at(winner, statement.reduced)
        if span := self._span:
            at_winner[span.axis] += span.start
            g = g.when(span.start < span.stop)
        for read, adjoint in backpropagate([(statement.values[0], g)], self.primal.active).items():
            if not span and read.free.issuperset(axis for axis in statement.axes if axis.high > 0):
                wins = ops.equal(position(statement.reduced), winner)
                self._add(read, adjoint.when(wins), statement.domain)
            else:
                change = Rewriter(known=at_winner)
                self._add(change(read), adjoint.mapped(change), statement.axes)

    def _write(self, write: Write, upstream: Expr) -> None:
        """Where points compete for an element, the old value comes first, and then they do, in order."""
        (new,), (value,), axes = write.results, write.values, self._axes[write.results[0]]
        g, old = Adjoint(upstream.dtype, (upstream,)), write.target.read(own_indices(axes))
        at_point = Rewriter(known=dict(zip(axes, write.indices)))
        stays, lands = ops.TRUE, write.guard
        if write.monoid is not monoids.SUM:
            number, last = ops.cast(position(write.axes), INT64), INT64.limits[1]
            start = ops.const(last, INT64)
            if write.monoid:  # the target is a copy, and is gone
                copy = next(s for s in self.primal.program.statements if write.target in s.results)
                before = substitute(copy.values[0], dict(zip(copy.axes, axes)))
                start = ops.where(_are_alike(before, new.read(own_indices(axes))), -1, start)
            survives = write.guard & _are_alike(ops.cast(value, new.dtype), new.read(write.indices))
            claims = [_Scatter(write.axes, write.indices, Adjoint(INT64, (number,), survives), write.span)]
            owners = self._written(axes, start, claims, monoids.MIN)
            owner = owners.read(own_indices(axes))
            stays, lands = (
                (owner < 0) | ops.equal(owner, last),
                write.guard & ops.equal(owners.read(write.indices), number),
            )
        if write.target in self.primal.active:
            self._add(old, g.when(stays), axes)
        self._hand_on(write.axes, [(value, g.mapped(at_point).when(lands))])

    def _hand_on(
        self, domain: tuple[Expr, ...], seeds: Sequence[tuple[Expr, Adjoint]], precision: DType | None = None
    ) -> None:
        for read, adjoint in backpropagate(seeds, self.primal.active).items():
            self._add(read, adjoint, domain, precision)

    def _add(
        self, read: Expr, adjoint: Adjoint, domain: tuple[Expr, ...], precision: DType | None = None
    ) -> None:
        """Every point of the domain adds to the gradient of the element that it reads."""
        source = read.attr if read.op is Prim.READ else read
        own = self._axes.setdefault(source, _named_after(read))
        if self._span and self._span.axis in domain:
            return self._add_ragged(read, adjoint, domain, self._span)
        indices = list(map(without_checks(), read.args))
        found = preimage(indices, domain, own)
        if found is None:
            kept = tuple(axis for axis in domain if axis in read.free)
            others = [axis for axis in domain if axis not in kept]
            summed = self._summed_over(others, kept, adjoint, precision)
            is_guarded = set(conjuncts(adjoint.condition)) <= {ops.TRUE, *conjuncts(summed.condition)}
            if others and not is_guarded and self._may_stray(read, summed.condition):
                summed = summed.when(self._anywhere(adjoint.condition, kept, others))
            self._scattered.setdefault(source, []).append(_Scatter(kept, read.args, summed))
            return
        at = Rewriter(known=found.values)
        checks = (check for index in read.args for check in find([index], Prim.CHECK))
        adjoint = adjoint.when(ops.all_of(check >= 0 for check in checks)).mapped(at)
        exists = ops.all_of(c for c in dict.fromkeys(found.conditions) if not proves(c, self._facts))
        adjoint = _masked(adjoint, exists, found.free)
        if adjoint.condition is not ops.FALSE:
            before = len(self.statements)
            self._gathered.setdefault(source, []).append(
                self._summed_over(found.free, own, adjoint, precision)
            )
            if source in self.transient:
                self.transient.update(statement.results[0] for statement in self.statements[before:])

    def _may_stray(self, read: Expr, condition: Expr) -> bool:
        """Where a read is not made, its index may be any number."""
        inside = ops.all_of(read.attr.contains(read.args))
        return bool(find(read.args, Prim.CHECK)) or not proves(inside, [*self._facts, condition])

    def _add_ragged(self, read: Expr, adjoint: Adjoint, domain: tuple[Expr, ...], span: Span) -> None:
        """Spans may overlap or leave gaps, so what is read along one gets a scatter. It keeps guards."""
        if span.axis in read.free or (read.op is Prim.READ and self._may_stray(read, ops.TRUE)):
            source = read.attr if read.op is Prim.READ else read
            self._scattered.setdefault(source, []).append(_Scatter(domain, read.args, adjoint, span))
            return
        kept = tuple(axis for axis in domain if axis in read.free or axis in span.keys_among(domain))
        total = self._reduce(kept, [axis for axis in domain if axis not in kept], adjoint.value, monoids.SUM)
        self._add(read, Adjoint(total.dtype, (total,)), kept)

    def _have_points(self, axes: Iterable[Expr]) -> Expr:
        """Guards what leaves a sum over them. Without terms it may be NaN, and its indices are unchecked."""
        conditions = (ops.extent(axis) > 0 for axis in axes)
        return ops.all_of(condition for condition in conditions if not proves(condition, self._facts))

    def _anywhere(self, condition: Expr, kept: Sequence[Expr], reduced: Sequence[Expr]) -> Expr:
        return self._reduce(
            [axis for axis in kept if axis in condition.free], reduced, condition, monoids.ANY
        )

    def _summed_over(
        self, reduced: Sequence[Expr], kept: Sequence[Expr], adjoint: Adjoint, precision: DType | None
    ) -> Adjoint:
        """Only what depends on the reduced axes stays in the sum, so that a product is seen as one."""
        if units := {axis: ops.ZERO for axis in reduced if ops.extent(axis) is ops.ONE}:
            adjoint = adjoint.mapped(Rewriter(known=units))
        if not (reduced := [axis for axis in reduced if axis not in units]):
            return adjoint

        def part(inside: bool) -> Adjoint:
            factors = (f for f in adjoint.factors if f.free.isdisjoint(reduced) != inside)
            conditions = (c for c in conjuncts(adjoint.condition) if c.free.isdisjoint(reduced) != inside)
            return Adjoint(adjoint.dtype, tuple(factors), ops.all_of(conditions))

        inner, outer = part(True), part(False)
        if find([adjoint.value], Prim.CHECK):  # a check needs all its guards
            inner, outer = adjoint, Adjoint(adjoint.dtype)
        outer = outer.when(self._have_points(reduced))
        if inner.value.is_const and inner.condition is ops.TRUE:  # no term differs from another
            return outer.times(inner.value * ops.cast(volume(reduced), adjoint.dtype))
        if inner.condition is not ops.TRUE and any(map(_axes_in, outer.factors)):
            # Where no term is chosen they may be NaN, which the zero of the sum would not hide.
            outer = outer.when(self._anywhere(inner.condition, kept, reduced))
        axes = [axis for axis in kept if axis in inner.value.free]
        if reads := find(inner.factors[:1], Prim.READ):  # in the order of the gradient's own dimensions
            reduced.sort(
                key=lambda axis: max((d for d, i in enumerate(reads[-1].args) if axis in i.free), default=-1)
            )
        return outer.times(self._reduce(axes, reduced, inner.value, monoids.SUM, precision))


def _named_after(read: Expr) -> tuple[Expr, ...]:
    """Axes for the read tensor. With the user's names, the gradients of two operands can be seen to match."""
    if read.op is not Prim.READ:
        return ()
    fresh = axes_of(read.attr)
    is_own = (
        i.op is Prim.AXIS and ops.extent(i) is ops.extent(a) and read.args.count(i) == 1
        for i, a in zip(read.args, fresh)
    )
    return tuple(i if own else axis for i, axis, own in zip(read.args, fresh, is_own))


def _masked(adjoint: Adjoint, exists: Expr, reduced: Sequence[Expr]) -> Adjoint:
    """Of two arrays only the one that is read past its edge is masked, as in a padded convolution."""
    arrays = [factor for factor in adjoint.factors if not factor.is_const]
    edged = [factor for factor in arrays if _axes_in(exists) <= factor.free]
    is_product = len(arrays) == 2 and len(edged) == 1
    is_product &= not any(part.free.isdisjoint(reduced) for part in (exists, *arrays))
    if not is_product or adjoint.condition is not ops.TRUE or find(arrays, Prim.CHECK):
        return replace(adjoint, condition=exists & adjoint.condition)
    masks, other = {edged[0]: exists}, arrays[arrays[0] is edged[0]]
    if _has_poles(other):  # past its own edge it may be infinite, which a zero beside it would not hide
        masks[other] = ops.all_of(c for c in conjuncts(exists) if _axes_in(c) <= other.free)
    factors = (ops.where(masks[f], f, 0) if f in masks else f for f in adjoint.factors)
    return replace(adjoint, factors=tuple(factors))


def _axes_in(value: Expr) -> set[Expr]:
    return {symbol for symbol in value.free if symbol.op is Prim.AXIS}


def _has_poles(value: Expr) -> bool:
    """Whether harmless operands, such as the zeros of padding, may make it infinite or NaN."""
    return any(
        node.op in _PARTIAL and node.dtype.is_float and _axes_in(node.args[1 if node.op is Prim.DIV else 0])
        for node in walk([value])
    )


def _are_alike(a: Expr, b: Expr) -> Expr:
    a, b = (ops.cast(value, value.dtype.computed) for value in (a, b))
    return ops.equal(a, b) | (ops.is_nan(a) & ops.is_nan(b))
