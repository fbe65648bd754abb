"""The one way through: tensor IR, passes, groups, schedules, kernel IR, text, executable."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ricci import transforms
from ricci.ir import ops
from ricci.ir.faults import failures
from ricci.ir.printer import show_program
from ricci.ir.tensor import Fault, Program, Reduce, Statement, Tensor, inputs_of, volume
from ricci.ir.verify import verify_program
from ricci.runtime.blueprints import Draft, blueprint_of, draft_of
from ricci.runtime.bundles import bundled
from ricci.runtime.executable import Executable
from ricci.runtime.forms import Form
from ricci.runtime.linker import Scheduled, link
from ricci.runtime.tracing import is_tracing, trace
from ricci.schedules.schedule import Parameters, Schedule
from ricci.targets.device import FEWEST_CHAINED, Device, Entry, Target
from ricci.transforms.column_sums import absorb_column_sums
from ricci.transforms.fusion import Group, fuse
from ricci.transforms.shares import split
from ricci.tuning import records

Plan = tuple[Parameters, ...]  # for each site: each fused group, in order
_FEWEST_BUNDLED = 8  # groups


def choose_parameters(schedule: Schedule[Any], target: Target) -> Parameters:
    parameters: Parameters = records.recorded(schedule, target) or schedule.default()
    return parameters


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Many short-lived nodes would set off a full collection, which walks all of PyTorch too."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def _loading_ahead(device: Device | None) -> Iterator[Callable[[Entry], None]]:
    """Compilers work on threads, while Python schedules the next kernel."""
    started: dict[Entry, Future[Any]] = {}
    with ThreadPoolExecutor(os.cpu_count()) as compilers:

        def start(entry: Entry) -> None:
            if device and entry not in started:
                started[entry] = compilers.submit(device.load, entry)

        yield start
        for loading in started.values():
            loading.result()


@_collector_paused()
def compile_program(
    program: Program, target: Target, plan: Plan | None = None, device: Device | None = None
) -> Executable:
    """Without a plan, parameters come from tuning records, else from the schedules.

    With a device, the kernels are compiled and loaded as well.
    """
    if is_tracing():
        draft_of.cache_clear()  # so that every stage runs
    program = _transformed(program, target)
    scheduler = _Scheduler(program, target)
    groups, stored = scheduler.groups(program.statements, program.kept)
    scheduler.waits = target.capabilities.overlaps_kernels and len(groups) >= FEWEST_CHAINED
    kernels: list[Scheduled] = []
    made: Iterable[Scheduled] = (
        scheduled
        for site, group in enumerate(groups)
        for scheduled in scheduler.kernels(group, stored, site, plan[site] if plan else None)
    )
    if len(groups) >= _FEWEST_BUNDLED and not (plan or target.capabilities.vector_bytes):
        made = bundled(made, target)  # but the sites of a trial are timed apart
    with _loading_ahead(device) as load:
        for scheduled in made:
            kernels.append(scheduled)
            load(scheduled.blueprint.entry)
        return link(program, target, kernels, tuple(scheduler.faults))


def forms_of(program: Program, target: Target) -> list[Form]:
    """One for each site."""
    program = _transformed(program, target)
    scheduler = _Scheduler(program, target)
    groups, stored = scheduler.groups(program.statements, program.kept)
    return [scheduler.form(group, stored) for group in groups]


def schedules_of(program: Program, target: Target) -> list[Schedule[Any]]:
    return [draft_of(form, target).schedule for form in forms_of(program, target)]


def _transformed(program: Program, target: Target) -> Program:
    trace("tensor IR", show_program, program)
    verify_program(program)
    device = target.capabilities
    for transform in transforms.passes(device.resident_row, device.matrix.types if device.matrix else ()):
        before, program = program, transform(program)
        if program != before:
            trace(f"after {getattr(transform, 'func', transform).__name__}", show_program, program)
            verify_program(program, verified=before)
    return program


class _Scheduler:
    def __init__(self, program: Program, target: Target) -> None:
        self.program, self.target = program, target
        self.facts = tuple(requirement.holds for requirement in program.requirements)
        self.faults: list[Fault] = []
        self.chosen: dict[Draft, Parameters] = {}
        self.waits = False  # whether its kernels are made to overlap in a chain

    def groups(self, statements: Iterable[Statement], kept: set[Tensor]) -> tuple[list[Group], set[Tensor]]:
        """Those with work to do, and the results that reach memory. `kept` are needed afterwards."""
        part = self.program.with_statements(statements)
        groups = fuse(part.statements, part.readers(), kept)
        groups = absorb_column_sums(groups, self.target.capabilities.summed_row)
        stored = kept | {source for group in groups for source in inputs_of(group.statements)}
        return [group for group in groups if volume(group.rows) is not ops.ZERO], stored

    def form(self, group: Group, stored: set[Tensor]) -> Form:
        for statement in group.statements:
            for _, fault in failures(statement):
                if fault not in self.faults:
                    self.faults.append(fault)
        return Form(group, stored, self.facts, self.faults)

    def kernels(
        self, group: Group, stored: set[Tensor], site: int, planned: Parameters | None = None
    ) -> Iterator[Scheduled]:
        form = self.form(group, stored)
        draft = draft_of(form, self.target)
        parameters = planned or self.chosen.get(draft) or choose_parameters(draft.schedule, self.target)
        if not planned and parameters.shares == 1:  # a merge may have the form of what it merges
            self.chosen[draft] = parameters
        blueprint = blueprint_of(draft, parameters, self.waits)
        steps = split(group, parameters.shares)
        for earlier in steps.earlier:
            yield from self.kernels(earlier, set(earlier.results), site)
        group = steps.group
        reduced = (axis for s in group.statements if isinstance(s, Reduce) for axis in s.reduced)
        provenance = replace(
            blueprint.provenance,
            statements=tuple(dict.fromkeys(name for s in group.statements for name in s.origins)),
            reduced=tuple(dict.fromkeys(reduced)),
            missed=tuple(form.reworded(remark, draft.form) for remark in blueprint.provenance.missed),
            site=site,
        )
        yield Scheduled(blueprint, blueprint.tensors(form, steps), provenance)
        if steps.rest:
            groups, stored = self.groups(steps.rest, form.stored)
            for later in groups:
                yield from self.kernels(later, stored, site)
