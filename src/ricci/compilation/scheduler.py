"""Turns groups into kernels: one, or several where a group is split."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ricci.compilation.blueprints import Blueprint, blueprint_of, draft_of
from ricci.compilation.forms import Form
from ricci.compilation.linker import Scheduled
from ricci.ir import ops
from ricci.ir.expr import Expr
from ricci.ir.faults import failures
from ricci.ir.tensor import Fault, Program, Ragged, Reduce, Statement, Tensor, inputs_of, volume
from ricci.schedules.cut_loops import CUT_SHORT, may_loop_long
from ricci.schedules.schedule import Parameters, Schedule
from ricci.targets.device import Target
from ricci.transforms.column_sums import absorb_column_sums
from ricci.transforms.fusion import Group, fuse
from ricci.transforms.shares import split
from ricci.transforms.sides import find_sides, find_simd_sides
from ricci.tuning import records


class Decision(NamedTuple):
    original: Form  # whose names the blueprint uses
    shares: int
    blueprint: Blueprint


def choose_parameters(schedule: Schedule[Any], target: Target) -> Parameters:
    parameters: Parameters = records.recorded(schedule, target) or schedule.default()
    return parameters


class Scheduler:
    def __init__(self, facts: tuple[Expr, ...], target: Target) -> None:
        self.facts, self.target = facts, target
        self.faults: list[Fault] = []
        self.decisions: dict[Form, Decision] = {}
        self.waits = False  # whether its kernels are made to overlap in a chain

    def groups(self, statements: Iterable[Statement], kept: set[Tensor]) -> tuple[list[Group], set[Tensor]]:
        """Those with work to do, and the results that reach memory. `kept` are needed afterwards."""
        part = Program((), tuple(statements), ())
        sides_of = find_simd_sides if self.target.capabilities.vector_bytes else find_sides
        groups = fuse(part.statements, part.readers(), kept, sides_of)
        groups = absorb_column_sums(groups, self.target.capabilities.summed_row)
        stored = kept | {source for group in groups for source in inputs_of(group.statements)}
        histories, room = (
            filter(None, (group.history for group in groups)),
            self.target.capabilities.state_bytes,
        )
        stored |= {history.result for history in histories if history.bytes_each > room}
        return [group for group in groups if volume(group.rows) is not ops.ZERO], stored

    def form(self, group: Group, stored: set[Tensor]) -> Form:
        possible = [fault for statement in group.statements for _, fault in failures(statement)]
        if self.target.capabilities.cuts_loops and may_loop_long(group):
            possible.append(CUT_SHORT)
        for fault in possible:
            if fault not in self.faults:
                self.faults.append(fault)
        return Form(group, stored, self.facts, self.faults)

    def _decide(self, form: Form, planned: Parameters | None) -> Decision:
        draft = draft_of(form, self.target)
        parameters = planned or choose_parameters(draft.schedule, self.target)
        decision = Decision(draft.form, parameters.shares, blueprint_of(draft, parameters, self.waits))
        if not planned:
            self.decisions[form] = decision
        return decision

    def kernels(
        self, form: Form, site: int, planned: Parameters | None = None, within: tuple[Form, ...] = ()
    ) -> Iterator[Scheduled]:
        """A merge may have the form of what it merges, and then needs a decision of its own."""
        known = None if planned or form in within else self.decisions.get(form)
        original, shares, blueprint = known or self._decide(form, planned)
        steps, within = split(form.group, shares), (*within, form)
        for earlier in steps.earlier:
            yield from self.kernels(self.form(earlier, set(earlier.results)), site, None, within)
        statements = steps.group.statements
        provenance = replace(
            blueprint.provenance,
            statements=tuple(dict.fromkeys(name for s in statements for name in s.origins)),
            reduced=tuple(
                dict.fromkeys(a for s in statements if isinstance(s, Reduce | Ragged) for a in s.reduced)
            ),
            missed=tuple(form.reworded(remark, original) for remark in blueprint.provenance.missed),
            site=site,
        )
        yield Scheduled(blueprint, blueprint.tensors(form, steps), provenance)
        if steps.rest:
            groups, stored = self.groups(steps.rest, form.stored)
            for later in groups:
                yield from self.kernels(self.form(later, stored), site, None, within)
