"""Schedules, legalises and prints each form of group once in a process, whichever programs it stands in."""

from collections.abc import Set
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from ricci import schedules
from ricci.compilation.executable import Provenance
from ricci.compilation.forms import Form
from ricci.compilation.tracing import trace
from ricci.errors import LimitError
from ricci.ir.expr import Expr
from ricci.ir.kernel import Kernel, View
from ricci.ir.printer import show_kernel
from ricci.ir.tensor import Ragged, Reduce, Tensor, inputs_of
from ricci.ir.verify import verify_kernel
from ricci.ir.work import work_of
from ricci.schedules.nest import FAULT, lower
from ricci.schedules.schedule import Parameters, Schedule
from ricci.targets.device import Entry, Target
from ricci.targets.legalize.host_numbers import needs_float64, with_host_numbers
from ricci.targets.shifts import with_shifts
from ricci.transforms.fusion import Group
from ricci.transforms.shares import Split, split

REMEMBERED = 1024  # several times the distinct kernels of a large model's training step


@dataclass(frozen=True, eq=False)
class Draft:
    """The first group of its form that was met, which stands for all."""

    form: Form
    target: Target
    schedule: Schedule[Any]


@dataclass(frozen=True, eq=False)
class Blueprint:
    """A kernel, and what is known of it without its tensors."""

    kernel: Kernel
    entry: Entry
    blocks: Expr
    views: tuple[tuple[int, View], ...]
    # For each buffer: its place among the form's tensors, then its split's results. None is the fault word.
    places: tuple[int | None, ...]
    provenance: Provenance  # in the draft's names

    def tensors(self, form: Form, steps: Split) -> list[Tensor | None]:
        listed = [*form.tensors, *steps.results]
        return [None if place is None else listed[place] for place in self.places]


@lru_cache(REMEMBERED)
def draft_of(form: Form, target: Target) -> Draft:
    return Draft(form, target, _schedule(form, form.group, form.stored, target))


def _schedule(form: Form, group: Group, stored: Set[Tensor], target: Target) -> Schedule[Any]:
    return schedules.schedule_for(lower(group, stored, form.facts, list(form.faults)), target.capabilities)


@lru_cache(REMEMBERED)
def blueprint_of(draft: Draft, parameters: Parameters, waits: bool) -> Blueprint:
    """Where the parameters split the group, that of the step whose blocks take shares."""
    form, schedule = draft.form, draft.schedule
    steps = split(form.group, parameters.shares)
    group, stored = steps.group, form.stored | inputs_of(steps.rest)
    if parameters.shares > 1:
        schedule = _schedule(form, group, stored, draft.target)
        if schedule.nest.axes != draft.schedule.nest.axes:  # without the later statements, more may merge
            parameters = replace(schedule.default(), shares=parameters.shares)
    built = schedule.build(parameters)
    kernel = replace(
        schedules.finish(schedule.nest, built, form.cut_short), waits=waits and not built.needs_idle_cores
    )
    listed = [*form.tensors, *steps.results]
    provenance = Provenance(
        statements=(),
        schedule=schedule.name,
        parameters=str(parameters),
        reductions=tuple(s.monoid.name for s in group.statements if isinstance(s, Reduce | Ragged)),
        reduced=(),
        missed=tuple(schedule.missed(parameters)),
        work=work_of(group.statements, stored),
        matrix_type=schedule.matrix_type,
        site=0,
    )
    return Blueprint(
        kernel=kernel,
        entry=entry_of(kernel, draft.target),
        blocks=built.blocks,
        views=tuple((kernel.buffers.index(view.buffer), view) for view in kernel.views),
        places=tuple(None if b is FAULT else listed.index(schedule.nest.tensors[b]) for b in kernel.buffers),
        provenance=provenance,
    )


def entry_of(kernel: Kernel, target: Target) -> Entry:
    trace("kernel IR", show_kernel, kernel)
    verify_kernel(kernel)
    device, needed = target.capabilities, kernel.shared_offsets[-1]
    most = device.matrix.shared_bytes if device.matrix and kernel.is_pooled else device.shared_bytes
    if needed > most > 0:
        raise LimitError(f"a kernel needs {needed:,} bytes of shared memory, of {most:,}")
    if (count := len(kernel.buffers)) > device.buffers > 0:
        raise LimitError(
            f"a kernel takes {count} arrays, but {target.name} binds {device.buffers}. Divide the op."
        )
    kernel, on_host = (kernel, None) if device.has_float64 else with_host_numbers(kernel)
    if device.has_float64 is False and needs_float64(kernel):
        lacking = target.device or target.name
        raise LimitError(f"this kernel needs float64, which {lacking} lacks. Use float32 tensors and casts.")
    kernel, shifts = (kernel, ()) if target.has_addresses else with_shifts(kernel)
    source, types = target.source(kernel), tuple(number.dtype for number in kernel.numbers)
    trace("source", str, source)
    block = kernel.threads, needed, kernel.is_pooled, kernel.cluster
    return Entry(
        source, len(kernel.buffers), types, *block, kernel.waits, host_numbers=on_host, shifts=shifts
    )
