"""Estimates of how a kernel walks through memory. They guide parameters, and never affect results."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from ricci.ir import index, ops
from ricci.ir.expr import Expr, Rewriter, find, walk
from ricci.ir.kernel import Buffer
from ricci.ir.prims import TRANSCENDENTALS, Prim
from ricci.ir.tensor import length

FAR = 1e18  # the stride of an access that follows data
_STEPS_SAMPLED = 8
# A division branches, so it does not overlap with its neighbours.
_INSTRUCTIONS = {Prim.DIV: 40, **dict.fromkeys(TRANSCENDENTALS, 10), Prim.ERF: 14, Prim.TANH: 18}
_INSTRUCTIONS[Prim.PHILOX] = 20


def ceil_ratio(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two_above(number: int) -> int:
    return 1 << max(0, number - 1).bit_length()


def dividing(axis: Expr, most: int) -> int:
    """The largest power of two up to `most` that is known to divide the axis' extent."""
    factor = index.known_factor(ops.extent(axis))
    return max(1, min(factor & -factor, 1 << most.bit_length() - 1))


@dataclass(frozen=True)
class Access:
    buffer: Buffer
    offset: Expr
    is_store: bool

    @cached_property
    def points(self) -> int:
        return length(*(symbol for symbol in self.offset.free if symbol.op is Prim.AXIS))

    def stride(self, axis: Expr) -> float:
        """The mean step in elements along the axis."""
        if axis not in self.offset.free:
            return 0
        if any(axis in load.free for load in find([self.offset], Prim.LOAD)):
            return FAR
        ends = []
        for place in (0, _STEPS_SAMPLED):
            known = {s: ops.const(place if s is axis else s.attr.hint, s.dtype) for s in self.offset.free}
            at = Rewriter(lambda _, new: ops.const(0, new.dtype) if new.op is Prim.LOAD else new, known)
            ends.append(at(self.offset).high)
        return float(abs(ends[1] - ends[0]) / _STEPS_SAMPLED)

    def is_dense(self, axis: Expr) -> bool:
        return self.stride(axis) == 1


def contiguous_axis(accesses: Sequence[Access], axes: Sequence[Expr], lanes: int) -> Expr:
    """The axis along which `lanes` neighbours move memory most cheaply. Ties go to the later one."""

    def cost(axis: Expr) -> float:
        total = 0.0
        for access in accesses:
            stride = access.stride(axis)
            scattered = 1 if stride in (0, 1) else lanes * (1.5 if access.is_store else 1)
            total += access.points * scattered
        size = max(1, length(axis))
        return total * (ceil_ratio(size, lanes) * lanes / size)

    return min(reversed(axes), key=cost)


def period(exprs: Iterable[Expr], axis: Expr) -> int:
    """The smallest power of two by which the axis is divided, as when it indexes packed weights; else 1."""
    divisions = [e for e in walk(exprs) if e.op in (Prim.FLOORDIV, Prim.MOD) and e.args[0] is axis]
    divisors = [e.args[1].attr for e in divisions if e.args[1].is_const]
    return min((d for d in divisors if d == power_of_two_above(d)), default=1)


def instructions_in(exprs: Iterable[Expr]) -> int:
    """For one point, apart from its indices."""
    computed = (e for e in walk(exprs) if e.args and e.dtype.kind not in ("index", "bool"))
    return sum(_INSTRUCTIONS.get(e.op, 1) for e in computed)
