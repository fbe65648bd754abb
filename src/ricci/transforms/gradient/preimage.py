"""Turns an index map round: which points of a statement read a given element?

With that answer an element can gather its gradient, so a convolution's gradient is a convolution.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ricci.ir import index, ops
from ricci.ir.expr import Expr, Rewriter, substitute, walk
from ricci.ir.prims import Prim
from ricci.ir.prover import of_sizes, proves
from ricci.ir.tensor import volume

_MOST_WASTE = 32  # points visited for each that counts, as a stride causes; beyond it scattering is cheaper


@dataclass
class Preimage:
    """The points `values`, for every point of the `free` axes at which all `conditions` hold."""

    values: dict[Expr, Expr]  # for each axis of the statement
    free: list[Expr]
    conditions: list[Expr] = field(default_factory=list)
    equations: list[tuple[Expr, Expr]] = field(default_factory=list)  # that are yet to be solved

    def replace(self, axis: Expr, value: Expr, *new: Expr) -> None:
        change, place = Rewriter(known={axis: value}), self.free.index(axis)
        self.free[place : place + 1] = new
        self.values = {old: change(own) for old, own in self.values.items()}
        self.conditions = [*map(change, self.conditions), value >= 0, value < ops.extent(axis)]
        self.equations = [(change(left), change(right)) for left, right in self.equations]

    def split_divided_axis(self) -> bool:
        """`H // 4` has no inverse, but it is one of the two digits of `H`."""
        for node in walk(left for left, _ in self.equations):
            if node.op in (Prim.FLOORDIV, Prim.MOD) and node.args[1].is_const and node.args[1].attr > 1:
                base = node.args[1]
                for axis, factor in index.parts(node.args[0])[0].items():
                    if axis in self.free and factor % base.attr and axis.high >= base.attr:
                        high = ops.axis(f"{axis.attr.name}.high", ops.ceil_divide(ops.extent(axis), base))
                        low = ops.axis(f"{axis.attr.name}.low", base)
                        self.replace(axis, high * base + low, high, low)
                        return True
        return False

    def _difficulty(self, left: Expr) -> tuple[bool, int]:
        unknown = left.free.intersection(self.free)
        return bool(unknown) and all(_slope(left, axis) is None for axis in unknown), len(unknown)

    def solve_one(self, insists: bool) -> bool:
        left, right = chosen = min(self.equations, key=lambda equation: self._difficulty(equation[0]))
        self.equations.remove(chosen)
        unknown = [axis for axis in self.free if axis in left.free]
        if not unknown:
            self.conditions.append(ops.equal(left, right))
            return True
        slopes = {axis: slope for axis in unknown if (slope := _slope(left, axis)) is not None}
        origin = substitute(left, dict.fromkeys(unknown, ops.ZERO))
        for axis, slope in slopes.items():
            lower = left - origin - axis * slope
            if len(unknown) > 1 and slope.low > 0 and proves((lower >= 0) & (lower < slope)):
                self.equations.append((lower, (right - origin) % slope))
                self.replace(axis, (right - origin) // slope)
                return True
        if not slopes:
            self.conditions.append(ops.equal(left, right))
            return insists
        axis = max(slopes, key=lambda axis: ops.hint(ops.extent(axis)))
        distance = right - (left - axis * slopes[axis])
        self.conditions.append(ops.equal(distance % slopes[axis], 0))
        self.replace(axis, distance // slopes[axis])
        return True


def _slope(value: Expr, axis: Expr) -> Expr | None:
    rest = substitute(value, {axis: ops.ZERO})
    slope = substitute(value, {axis: ops.ONE}) - rest
    is_linear = of_sizes(slope) and (slope.low > 0 or slope.high < 0) and rest + slope * axis is value
    return slope if is_linear else None


def preimage(
    indices: Sequence[Expr], domain: Sequence[Expr], element: Sequence[Expr], insists: bool = False
) -> Preimage | None:
    """`element` has an axis for each index. None if there is no cheap inverse, unless it `insists`."""
    apart = {axis: ops.axis(f"{axis.attr.name}?", ops.extent(axis)) for axis in domain}
    found = Preimage(
        apart, list(apart.values()), [], [(substitute(i, apart), e) for i, e in zip(indices, element)]
    )
    while found.split_divided_axis():
        pass
    while found.equations:
        if not found.solve_one(insists):
            return None
    taken = {axis.attr.name for axis in element}
    for axis in list(found.free):
        name = axis.attr.name.replace("?", "")
        while name in taken:
            name += "'"
        taken.add(name)
        found.replace(axis, *[ops.axis(name, ops.extent(axis))] * 2)
    visited, needed = ops.hint(volume([*element, *found.free])), ops.hint(volume(domain) + volume(element))
    return found if insists or visited <= _MOST_WASTE * needed else None
