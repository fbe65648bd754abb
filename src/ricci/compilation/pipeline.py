"""The one way through: tensor IR, passes, groups, schedules, kernel IR, text, executable."""

import gc
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from ricci import transforms
from ricci.compilation.blueprints import draft_of
from ricci.compilation.bundles import bundled, is_small
from ricci.compilation.crew import decisions_ahead
from ricci.compilation.executable import Executable
from ricci.compilation.forms import Form
from ricci.compilation.linker import Scheduled, link_in_parts
from ricci.compilation.poison import poisoned
from ricci.compilation.scheduler import Scheduler
from ricci.compilation.tracing import is_poisoning, is_tracing, trace
from ricci.ir.printer import show_program
from ricci.ir.tensor import Program, Tensor
from ricci.ir.verify import verify_program
from ricci.schedules.schedule import Parameters, Schedule
from ricci.targets.device import FEWEST_CHAINED, Device, Target
from ricci.transforms.footprint import ordered_for_memory
from ricci.transforms.overwriting import in_place

Plan = tuple[Parameters, ...]  # for each site: each fused group, in order
_FEWEST_BUNDLED = 8  # groups


@contextmanager
def collector_paused() -> Iterator[None]:
    """Many short-lived nodes would set off a full collection, which walks all of PyTorch too."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def compile_program(
    program: Program, target: Target, plan: Plan | None = None, device: Device | None = None
) -> Executable:
    """Without a plan, parameters come from tuning records, else from the schedules.

    With a device, threads start to compile and load the kernels. Nothing waits for one until it is bound.
    """
    (executable,) = compile_parts(program, target, plan, device)
    return executable


@collector_paused()
def compile_parts(
    program: Program,
    target: Target,
    plan: Plan | None = None,
    device: Device | None = None,
    spent: Set[Tensor] = frozenset(),
) -> list[Executable]:
    """They may overwrite `spent` inputs. There are several if it pays for the caller to free those early."""
    if is_tracing():
        draft_of.cache_clear()  # so that every stage runs
    program, scheduler, forms, hosts = _grouped(program, target, spent)
    scheduler.waits = target.capabilities.overlaps_kernels and len(forms) >= FEWEST_CHAINED
    if device and not (plan or is_tracing()):
        scheduler.decisions = decisions_ahead(scheduler, forms)
    made: Iterable[Scheduled] = (
        replace(scheduled, tensors=[t and hosts.get(t, t) for t in scheduled.tensors]) if hosts else scheduled
        for site, form in enumerate(forms)
        for scheduled in scheduler.kernels(form, site, plan[site] if plan else None)
    )
    if len(forms) >= _FEWEST_BUNDLED and not (plan or target.capabilities.vector_bytes):
        # The sites of a trial are timed apart. Large kernels stay as they are, so their compiler can start.
        made = bundled(_loading(made, device, unless=is_small), target)
    if is_poisoning():
        made = poisoned(list(made), {t.storage for t in (*program.inputs, *program.outputs)}, scheduler)
    kernels = list(_loading(made, device))
    return link_in_parts(program, target, kernels, tuple(scheduler.faults), spent)


def _loading(
    kernels: Iterable[Scheduled], device: Device | None, unless: Callable[[Scheduled], bool] | None = None
) -> Iterator[Scheduled]:
    for scheduled in kernels:
        if device and not (unless and unless(scheduled)):
            device.load_ahead(scheduled.blueprint.entry)
        yield scheduled


def forms_of(program: Program, target: Target, spent: Set[Tensor] = frozenset()) -> list[Form]:
    """One for each site."""
    return _grouped(program, target, spent).forms


def schedules_of(program: Program, target: Target) -> list[Schedule[Any]]:
    return [draft_of(form, target).schedule for form in forms_of(program, target)]


class _Grouped(NamedTuple):
    program: Program
    scheduler: Scheduler
    forms: list[Form]
    hosts: dict[Tensor, Tensor]  # for a tensor that is made in another's place


def _grouped(program: Program, target: Target, spent: Set[Tensor] = frozenset()) -> _Grouped:
    program = _transformed(program, target)
    scheduler = Scheduler(tuple(requirement.holds for requirement in program.requirements), target)
    groups, stored = scheduler.groups(program.statements, program.kept)
    results = {output.storage for output in program.outputs}.difference(program.inputs)
    inner = {tensor.storage for tensor in stored}.difference(program.inputs, results)
    # Results are allocated before the first kernel, unless the program is cut into parts.
    counted = inner | spent | results if spent else inner
    groups, hosts = in_place(ordered_for_memory(groups, counted, results), counted, results, spent)
    stored |= {result for group in groups for result in group.results if result.replaces}
    return _Grouped(program, scheduler, [scheduler.form(group, stored) for group in groups], hosts)


def _transformed(program: Program, target: Target) -> Program:
    trace("tensor IR", show_program, program)
    verify_program(program)
    for transform in transforms.passes(target.capabilities.for_passes):
        before, program = program, transform(program)
        if program != before:
            trace(f"after {getattr(transform, 'func', transform).__name__}", show_program, program)
            verify_program(program, verified=before)
    return program
