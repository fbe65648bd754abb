"""Range analysis: settles each bound now, at the call, or in the kernel, whichever is earliest."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import prod

import numpy as np

from ricci.ir import ops
from ricci.ir.dtypes import BOOL, INDEX
from ricci.ir.expr import Expr, substitute, walk
from ricci.ir.interpreter import evaluate
from ricci.ir.prims import Prim
from ricci.ir.prover import proves
from ricci.ir.tensor import Fault, Requirement

_MOST_POINTS_TRIED = 2**20


class Ranges:
    """For one statement."""

    def __init__(self, requirements: list[Requirement], spell: Callable[[Expr], str] = str) -> None:
        self.requirements, self.spell = requirements, spell
        self.domain: list[Expr] = []
        self.guards: list[Expr] = []
        self.facts = [requirement.holds for requirement in requirements]

    @contextmanager
    def assuming(self, guard: Expr) -> Iterator[None]:
        self.guards.append(guard)
        try:
            yield
        finally:
            self.guards.pop()

    def require(self, holds: Expr, fault: Fault, unless: Expr = ops.FALSE) -> None:
        """A condition on sizes."""
        if unless | holds is ops.FALSE:
            raise fault.exception(self.spell)
        if not proves(unless | holds, self.facts):
            self.requirements.append(Requirement(unless | holds, fault))
            self.facts.append(holds)

    def checked(
        self, value: Expr, ok: Expr, fault: Fault, certain: Sequence[tuple[Expr, Fault]] = ()
    ) -> Expr:
        """`value`, where `ok` must hold. `certain` has its parts, with errors for failures on any data."""
        empty = ops.any_of(ops.extent(axis) <= 0 for axis in self.domain)
        if empty is ops.TRUE or proves(ok, self.facts + self.guards):
            return value
        skipped = ~ops.all_of(self.guards)
        holds, parts = skipped | ok, [(skipped | part, error) for part, error in certain or [(ok, fault)]]
        if not any(e.op in (Prim.READ, Prim.SCALAR, Prim.CHECK) for e in walk([holds])):
            axes = [axis for axis in self.domain if axis in holds.free]
            # Any one point gives a necessary condition. For a monotonic index, the corners' suffice too.
            is_opaque = any(e.dtype not in (INDEX, BOOL) and e.free & set(axes) for e in walk([holds]))
            for corner in _corners(value, axes):
                for part, error in parts:
                    # The kernel checks floats and bits anyway, and a package's host cannot compute them.
                    if (there := substitute(part, corner)).is_const or not is_opaque:
                        self.require(there, error, unless=empty)
            if not axes or proves(ok, self.facts + self.guards):
                return value
            if _has_few_points(holds, axes):
                for part, error in parts:
                    self.require(_at_all_points(part, axes), error, unless=empty)
                return value
        return ops.make(Prim.CHECK, value.dtype, (value, ok), fault)


def _corners(value: Expr, axes: list[Expr]) -> Iterator[dict[Expr, Expr]]:
    """The points at which `value` would be largest and smallest, if it is monotonic along each axis."""
    origin = dict.fromkeys(axes, ops.ZERO)
    last = {axis: ops.extent(axis) - 1 for axis in axes}
    start = ops.hint(substitute(value, origin))
    rises = {axis: ops.hint(substitute(value, {**origin, axis: last[axis]})) >= start for axis in axes}
    for top in (True, False):
        yield {axis: last[axis] if rises[axis] == top else ops.ZERO for axis in axes}


def _has_few_points(holds: Expr, axes: list[Expr]) -> bool:
    extents = [ops.extent(axis) for axis in axes]
    if holds.free != set(axes) or not all(extent.is_const for extent in extents):
        return False
    return bool(prod(extent.attr for extent in extents) <= _MOST_POINTS_TRIED)


def _at_all_points(holds: Expr, axes: list[Expr]) -> Expr:
    grid = np.ix_(*(np.arange(ops.extent(axis).attr) for axis in axes))
    return ops.TRUE if evaluate([holds], dict(zip(axes, grid)))[0].all() else ops.FALSE
