"""The scatter schedule: a write whose points may collide.

The axes that index the target bare cannot collide, and are the nest's rows. SIMD cores divide only
those, and take the columns in order, so the result never varies. Threads divide all, and use atomics.
"""

from dataclasses import replace

from ricci.ir.expr import Expr
from ricci.schedules.capabilities import Capabilities
from ricci.schedules.nest import Nest
from ricci.schedules.rows.threads import ThreadRows
from ricci.schedules.rows.vectors import VectorRows
from ricci.transforms.fusion import SHARE


class VectorScatter(VectorRows):
    name = "scatter"

    def candidates(self) -> tuple[Expr, ...]:
        return tuple(axis for axis in self.nest.rows if axis.attr.name != SHARE)  # a share is for a core


class ThreadScatter(ThreadRows):
    name = "scatter"

    def __init__(self, nest: Nest, device: Capabilities) -> None:
        super().__init__(replace(nest, rows=nest.columns + nest.rows, columns=()), device)

    def width(self, along: Expr) -> int:
        # Atomics have no wide form, so neighbouring threads should take neighbouring elements.
        return 1 if any(put.monoid for put in self.nest.puts) else super().width(along)

    def missed(self, parameters: object) -> list[str]:
        return []
