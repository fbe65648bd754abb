"""Scans on SIMD cores. Either each lane has a row, or the lanes scan neighbouring columns with shuffles."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ricci.ir import ops
from ricci.ir.builder import Builder
from ricci.ir.expr import Expr, node
from ricci.ir.monoids import Monoid, State
from ricci.ir.prims import Prim
from ricci.ir.tensor import length
from ricci.schedules.folding import in_all_lanes
from ricci.schedules.rows.vectors import VectorMapping, VectorParameters, VectorRows, lanes_for
from ricci.schedules.scan import (
    ScanMapping,
    Stretch,
    build_scan,
    combined,
    traffic_of_shares,
    with_useful_shares,
)


class VectorScan(VectorRows):
    name = "scan"

    def default(self) -> VectorParameters:
        """Lanes that would be mostly padding cost more than they save."""
        usual, axes = super().default(), self.nest.axes
        usual, along = usual if self.nest.scans else replace(usual, shares=1), axes[usual.along]
        if ops.extent(along).high >= lanes_for(self.nest, self.device):
            return usual
        return replace(usual, along=-1, tile=tuple(max(1, length(a)) if a is along else 1 for a in axes))

    def choices(self) -> Mapping[str, Sequence[Any]]:
        return with_useful_shares(self.nest, super().choices())

    def estimate(self, parameters: VectorParameters) -> float:
        return super().estimate(parameters) * traffic_of_shares(parameters)

    def build(self, parameters: VectorParameters) -> Builder:
        return build_scan(self.nest, _VectorScanMapping(self.nest, self.device, parameters))


class _VectorScanMapping(VectorMapping, ScanMapping):
    @property
    def places(self) -> list[list[Expr]]:
        if self.along in self.nest.columns:
            return [[first + ops.lane(self.lanes)] for first in range(0, self.step, self.lanes)]
        return [list(map(ops.const, range(self.step)))]

    @property
    def step(self) -> int:
        return self._step(*self.nest.columns)

    def join(self, monoid: Monoid, scans: list[list[State]]) -> list[Stretch]:
        if self.along in self.nest.columns:
            return [self._across_lanes(monoid, terms) for (terms,) in scans]
        return [Stretch(own, own[-1]) for own in scans]

    def total(self, state: State) -> State:
        if self.along not in self.nest.columns:
            return state
        return tuple(self.b.let(node(Prim.EXTRACT, part.dtype, (part,), 0, 1)) for part in state)

    def _across_lanes(self, monoid: Monoid, terms: State) -> Stretch:
        """In each round, the upper half of every block of lanes takes in the total of the lower half."""
        b, lanes, identity = self.b, self.lanes, monoid.identity([term.dtype for term in terms])

        def moved(state: State, sources: list[int]) -> State:
            order = tuple(sources)
            return tuple(
                b.let(node(Prim.SHUFFLE, p.dtype, (p, unit), order)) for p, unit in zip(state, identity)
            )

        state = in_all_lanes(b, terms, lanes)
        for half in (1 << bit for bit in range(lanes.bit_length() - 1)):
            lower = moved(state, [(i & -half) - 1 if i & half else lanes + i for i in range(lanes)])
            state = combined(b, monoid, lower, state)
        return Stretch([state], moved(state, [lanes - 1] * lanes))
