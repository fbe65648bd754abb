"""Streams on SIMD cores: what may be chosen, and what each choice is expected to cost."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from ricci.ir import ops
from ricci.ir.builder import Builder
from ricci.schedules.access import ceil_ratio
from ricci.schedules.capabilities import Capabilities
from ricci.schedules.folding import flatten
from ricci.schedules.nest import Nest
from ricci.schedules.rows.vectors import WAKING_CYCLES, lanes_for
from ricci.schedules.schedule import Schedule
from ricci.schedules.streaming import Streaming
from ricci.schedules.streaming.vector_kernels import FewRows, PanelParameters, Panels

_FEW_ROWS = 4


class VectorStreaming(Schedule[PanelParameters]):
    name = "streaming"

    def __init__(self, nest: Nest, device: Capabilities) -> None:
        super().__init__(nest, device)
        self.form = Streaming(nest)
        self.lanes = lanes_for(nest, device)

    def rows(self, parameters: PanelParameters) -> int:
        """In a task."""
        length = self.form.left.length
        if parameters.across:
            panel = parameters.micro[1] * self.lanes
            return panel * min(parameters.panels, ceil_ratio(length, panel))
        return ceil_ratio(length, ceil_ratio(length, _FEW_ROWS))

    def _micros(self) -> list[tuple[int, int]]:
        """The tiles that fit the registers."""
        states, left = len(flatten(self.form.identities)), len(self.form.left.parts)
        shapes = product((2, 4, 8), (1, 2, 3, 4))
        return [(m, n) for m, n in shapes if m * n * states + n * left < self.device.registers] or [(1, 1)]

    def estimate(self, parameters: PanelParameters) -> float:
        """Cycles on the busiest core."""
        form, (m, n), rows, keys = self.form, parameters.micro, self.rows(parameters), parameters.keys
        depth, width = ops.hint(form.depth.count), form.values.length
        terms = depth * len(form.folds) + width * len(form.values.parts)
        if parameters.across:
            step = max(4, m * n / 2, (m + n) / 2) + 1  # bound by latency, multiply-adds or loads
            panel = step / m * (terms + 12 * width / keys) + 16 * n + 150 / keys
            crowded = 4 * keys * (depth + width) > self.device.l1_bytes
            spills = 4 * (rows + keys) * (depth + width) > self.device.l2_bytes * 0.6
            key = rows / (n * self.lanes) * panel * (1.08 if crowded else 1) * (1.1 if spills else 1)
            key += 2.5 * terms / self.lanes
        else:
            key = (terms * (2 + 2.5 * rows) + rows * (12 + 400 / keys)) / self.lanes
        tasks = max(1, ops.hint(form.batch.count)) * ceil_ratio(form.left.length, rows) * parameters.shares
        task = key * ceil_ratio(form.right.length, parameters.shares) + 2 * rows * (depth + width)
        merging = tasks * rows * width + 3 * WAKING_CYCLES if parameters.shares > 1 else 0
        return ceil_ratio(tasks, self.device.cores) * task + WAKING_CYCLES * (tasks > 1) + merging

    def default(self) -> PanelParameters:
        shares = sorted({1, self.device.cores})
        options = product(shares, (True, False), self._micros(), range(1, 17), [64])
        return min((PanelParameters(*option) for option in options), key=self.estimate)

    def choices(self) -> Mapping[str, Sequence[Any]]:
        return {
            "shares": sorted({1, 2, 3, self.device.cores}),
            "across": [True, False],
            "micro": self._micros(),
            "panels": [1, 2, 4, 8, 11, 16],
            "keys": [16, 32, 64, 128, 256],
        }

    def build(self, parameters: PanelParameters) -> Builder:
        return (Panels if parameters.across else FewRows)(self, parameters).build()
