"""Streams on matrix units: what may be chosen, and what each choice is expected to cost."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any

from ricci.ir import ops
from ricci.ir.builder import Builder
from ricci.ir.dtypes import FLOAT32
from ricci.schedules.access import ceil_ratio, instructions_in
from ricci.schedules.capabilities import Capabilities
from ricci.schedules.matrix import costs
from ricci.schedules.matrix.operands import Source, missed_paths, team_counts
from ricci.schedules.matrix.pipeline import SUBGROUP
from ricci.schedules.matrix.products import Products, find_products
from ricci.schedules.matrix.results import Results
from ricci.schedules.matrix.streaming_kernel import Plan, StreamKernel, StreamParameters
from ricci.schedules.matrix.units import Arrangement
from ricci.schedules.nest import Nest
from ricci.schedules.schedule import Schedule
from ricci.schedules.streaming import Streaming
from ricci.schedules.streaming.blocks import Skipping
from ricci.transforms.matrix_operands import narrowed

_MOST_STAGES = 4
_SOFTMAX_INSTRUCTIONS = 8


def _arrangements(group: int) -> Iterator[Arrangement]:
    if group > SUBGROUP:
        for groups, keys in product((2, 3, 1), (128, 96, 64, 32)):
            yield Arrangement(group, (groups, 1), 1, keys)
    for (groups, strips), keys in product(((8, 1), (4, 2), (4, 1), (1, 1)), (128, 64, 32)):
        yield Arrangement(SUBGROUP, (groups, 1), strips, keys)


class MatrixStreaming(Schedule[StreamParameters]):
    name = "matrix streaming"

    def __init__(self, nest: Nest, device: Capabilities, form: Streaming, products: Products) -> None:
        super().__init__(nest, device)
        assert device.matrix
        self.form, self.products, self.units = form, products, device.matrix
        self.matrix_type = products.lefts[0].value.dtype
        self.values = [
            Source(
                narrowed(part, dtype),
                form.values.space,
                form.right.space,
                self.units,
                tuple(form.values.checks),
            )
            for part, dtype in zip(form.values.parts, form.precisions)
            if dtype and dtype.is_narrow
        ]
        self.results = Results(form.wide_puts, form.left.space, form.values.space, self.units)
        self.batch, skipping = max(1, ops.hint(form.batch.count)), Skipping(form)
        self.instructions = _SOFTMAX_INSTRUCTIONS + instructions_in(skipping.unmasked.exprs)
        self.is_bounded = bool(skipping.bounds)

    @classmethod
    def of(cls, nest: Nest, device: Capabilities) -> "MatrixStreaming | None":
        form = Streaming(nest)
        products = find_products(form, device.matrix)
        if not products or form.right.space.count.low < 1 or form.values.space.count.low < 1:
            return None
        found = cls(nest, device, form, products)
        is_narrow = len(found.values) == len(form.values.parts) and all(
            e.dtype is FLOAT32 for e in form.tile.exprs
        )
        return found if is_narrow and found._fitting else None

    def _plan(self, parameters: StreamParameters) -> Plan:
        return Plan(self.form, self.products, self.values, self.results, self.units, parameters)

    @cached_property
    def _fitting(self) -> list[Arrangement]:
        plain = (
            StreamParameters(1, shape, 1, 1, False, False, False) for shape in _arrangements(self.units.group)
        )
        return [parameters.arrangement for parameters in plain if self._plan(parameters).fits]

    def _items(self, shape: Arrangement) -> int:
        return self.batch * ceil_ratio(self.form.left.length, shape.tile[0])

    def _shares(self, shape: Arrangement) -> list[int]:
        return costs.share_counts(
            self._items(shape), self.form.right.length // (2 * shape.columns), self.device.cores
        )

    @cached_property
    def _default(self) -> StreamParameters:
        teams = team_counts(self.products.sources + self.values)
        options = (
            StreamParameters(
                shares,
                shape,
                _MOST_STAGES,
                count,
                overlaps,
                True,
                self.is_bounded and self._items(shape) > self.device.cores,
            )
            for shape in self._fitting
            for shares, count, overlaps in product(self._shares(shape), teams, (False, True))
        )
        best = min(options, key=self.estimate)
        return replace(best, stages=self._plan(best).stages[1])

    def default(self) -> StreamParameters:
        return self._default

    def choices(self) -> Mapping[str, Sequence[Any]]:
        default = self.default()
        return {
            "shares": sorted({1, 2, 3, 2 * default.shares, *self._shares(default.arrangement)}),
            "arrangement": self._fitting,
            "stages": range(1, _MOST_STAGES + 1),
            "teams": team_counts(self.products.sources + self.values),
            **dict.fromkeys(("overlaps", "alternates", "pairs"), (False, True)),
        }

    def estimate(self, parameters: StreamParameters) -> float:
        """Cycles on the busiest core. A bounding mask is taken to be causal."""
        plan, shape, cores = self._plan(parameters), parameters.arrangement, self.device.cores
        if not plan.fits or plan.staffing.teams != parameters.teams or plan.overlaps != parameters.overlaps:
            return math.inf
        (rows, keys), (_, key_feeds, value_feeds) = shape.tile, plan.feeds
        deep = plan.depth * self.products.element_bytes * len(self.products.pairs) + 2 * plan.width * len(
            self.values
        )
        volume = rows * keys * deep
        units = max(
            costs.multiplying(self.units, shape, volume), costs.sharing(shape, volume, keys, key_feeds)
        )
        weighing = rows * keys * self.instructions / min(costs.INSTRUCTIONS, shape.threads) + 150
        # A group waits for its own products and then weighs; only the other groups fill those gaps.
        sharing = max(1, shape.threads // 128)
        chain = (units * (0.5 if plan.overlaps else 1) + weighing) / sharing + 250
        feeding = costs.feeding(
            [(feed, 1.0) for feed in key_feeds + value_feeds], parameters.teams, plan.stages[1]
        )
        streamed = (
            sum(feed.tile.bytes for feed in key_feeds + value_feeds if feed.is_passing) / costs.MEMORY_BYTES
        )
        block = costs.slowest([units, weighing, chain, *feeding, streamed]) + 150
        block *= 1.5 if plan.stages[1] == 1 else 1
        block *= 1 if parameters.alternates else 1.02
        length = self.form.right.length
        reach = (
            max(length / 2, length - self.form.left.length / 2) + (rows + keys) / 4
            if self.is_bounded
            else length
        )
        each = 1 + (parameters.pairs and self.form.left.length > rows)
        trips = ceil_ratio(ceil_ratio(self._items(shape), each) * parameters.shares, cores) * each
        blocks = max(1, ceil_ratio(length, keys * parameters.shares) * min(1, reach / length))
        results = self.batch * self.form.left.length * plan.width * 3
        return (
            costs.LAUNCH + trips * (blocks * block + 1500) + costs.merging(results, parameters.shares, cores)
        )

    def build(self, parameters: StreamParameters) -> Builder:
        return StreamKernel(self.nest, self.device, self._plan(parameters)).build()

    def missed(self, parameters: StreamParameters) -> list[str]:
        return missed_paths(self.products.sources + self.values, self.nest)
