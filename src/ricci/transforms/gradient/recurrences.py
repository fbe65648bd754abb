"""The gradient of a recurrence is a recurrence that runs the other way. A scan is differentiated as one."""

from collections.abc import Mapping
from functools import reduce

from ricci.ir import monoids, ops
from ricci.ir.dtypes import INDEX
from ricci.ir.expr import Expr, Rewriter, substitute
from ricci.ir.faults import without_checks
from ricci.ir.prims import Prim
from ricci.ir.tensor import Map, Recur, Reduce, Scan, Tensor, own_indices, point_at, tensor_over, volume
from ricci.transforms.gradient.derivatives import Adjoint
from ricci.transforms.gradient.preimage import preimage


def as_recurrence(scan: Scan, part: int) -> Recur:
    """For one part of the state, given the others."""
    along, own, term = scan.along, own_indices(scan.axes), scan.values[part]
    now = [result.read(own) for result in scan.results]
    before = [substitute(read, {along: along - 1}) for read in now]
    if isinstance(scan.monoid, monoids.Select):
        value = ops.where((along < 1) | ops.equal(ops.cast(now[1], INDEX), along), term, before[0])
    elif scan.monoid is monoids.EXP_SUM:
        old, new = (
            ops.apply(Prim.EXP, e - monoids.EXP_SUM.shift(now[0])) for e in (before[0], scan.values[0])
        )
        value = ops.where(along < 1, 0, before[part] * old) + term * new
    else:
        (value,) = scan.monoid.combine(scan.monoid.masked((before[0],), along > 0), (term,))
    return Recur((scan.results[part],), scan.axes, (value,), along, origins=scan.origins)


class Backwards:
    """`result` will hold the gradient of each step, the last step first."""

    def __init__(self, result: Tensor, forward: Recur) -> None:
        self.result, self.axes, self.along = result, forward.axes, forward.along
        self._reversed = Rewriter(known={self.along: ops.extent(self.along) - 1 - self.along})
        self._parts: list[tuple[list[Expr], Expr]] = []  # each is summed over its axes

    @property
    def gradient(self) -> Expr:
        return self._reversed(self.result.read(own_indices(self.axes)))

    def gather(self, adjoints: Mapping[Expr, Adjoint], domain: tuple[Expr, ...]) -> None:
        """Takes those of the forward statement's reads of itself."""
        strip = without_checks()
        for read, adjoint in adjoints.items():
            found = preimage(strip(read).args, domain, self.axes, insists=True)
            assert found
            adjoint = adjoint.mapped(Rewriter(known=found.values))
            exists = ops.all_of(dict.fromkeys(found.conditions))
            self._parts.append((found.free, ops.where(exists & adjoint.condition, adjoint.product, 0)))

    def recurrence(self, upstream: Expr) -> Recur:
        axes, sums = self.axes, [(over, term) for over, term in self._parts if over]
        value = sum((term for over, term in self._parts if not over), upstream)
        if not sums:
            return Recur((self.result,), axes, (self._reversed(value),), self.along)
        over, term = sums[0] if len(sums) == 1 else _as_one(sums)
        total = tensor_over(f"{self.result.name}.gathered", term.dtype, axes)
        reduction = Reduce((total,), axes, (self._reversed(term),), tuple(over), monoids.SUM)
        last = Map((self.result,), axes, (self._reversed(value) + total.read(axes),))
        return Recur.of([reduction, last], self.along)


def _as_one(sums: list[tuple[list[Expr], Expr]]) -> tuple[list[Expr], Expr]:
    """A step has one reduction, so several share an axis that is as long as the longest."""
    number = ops.axis("term", reduce(ops.maximum, (volume(over) for over, _ in sums)))
    terms = (
        ops.where(number < volume(over), substitute(term, point_at(number, over)), 0) for over, term in sums
    )
    return [number], reduce(Expr.__add__, terms)
