"""One graph of ATen operators becomes a plan."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import torch
from torch.fx import GraphModule
from torch.utils._python_dispatch import _disable_current_modes

from ricci import forks
from ricci.compilation import crew
from ricci.compilation.pipeline import compile_parts, forms_of
from ricci.errors import Error
from ricci.ir.tensor import Program, Tensor
from ricci.pytorch.backend.choices import device_among
from ricci.pytorch.backend.execution import open_device, target_of
from ricci.pytorch.backend.options import Options
from ricci.pytorch.backend.partition import ACTIVATION
from ricci.pytorch.backend.plan import Call, Kernels, Plan, Promised, leaves, slots_in
from ricci.pytorch.backend.translation import Translation
from ricci.runtime.measuring import tuner
from ricci.runtime.measuring.specimens import untuned_kernels

_FEWEST_NODES = 150  # a graph of so many is likely to have kernels enough for several processes


def is_large(module: GraphModule) -> bool:
    return len(module.graph.nodes) >= _FEWEST_NODES


def expect(module: GraphModule, options: Options) -> None:
    """Readies the processes that will schedule it, unless they would miss new tuning records."""
    if is_large(module) and not options.tune:
        values = leaves([node.meta.get("val", node.meta.get("example_value")) for node in module.graph.nodes])
        device = device_among(values)
        with suppress(Error):  # the graph may need no kernels
            crew.assemble(open_device(device).target)


@forks.held_off()
@crew.standing_by()
def plan_for(module: GraphModule, options: Options) -> Plan:
    expect(module, options)
    with _disable_current_modes():
        translation = Translation(module, options)
        stages, outputs = translation.run()
    activations = {node.name for node in module.graph.nodes if node.meta.get(ACTIVATION)}
    staged = list(zip(stages, _spent(stages, outputs, translation, activations)))
    if options.tune:
        _tune(staged, translation.device, options.tune)
    steps: list[Kernels | Call] = []
    for stage, spent in staged:
        steps += _kernels(stage, translation, spent) if isinstance(stage, Program) else [stage]
    slots, measures = len(translation.stages), tuple(translation.measures)
    unguarded = tuple(_unguarded(module, translation))
    return Plan(translation.device, slots, translation.constants, measures, tuple(steps), outputs, unguarded)


def _unguarded(module: GraphModule, translation: Translation) -> Iterator[Promised]:
    for slot, node in enumerate(module.graph.find_nodes(op="placeholder")):
        if ACTIVATION in node.meta and (expected := translation.expected(node.meta.get("val"))):
            yield Promised(slot, node.meta["val"].dtype, expected.shape, expected.strides)


def _spent(
    stages: Sequence[Call | Program], outputs: Any, translation: Translation, activations: set[str]
) -> list[set[Tensor]]:
    """For each stage, the activations that it is the last to read."""
    needed, spent, slot = set(slots_in(outputs)), list[set[Tensor]](), translation.stages.slot
    for stage in reversed(stages):
        inputs = stage.inputs if isinstance(stage, Program) else ()
        spent.append({t for t in inputs if t.name in activations and slot(t) not in needed})
        needed.update(slots_in([stage.args, stage.kwargs]) if isinstance(stage, Call) else map(slot, inputs))
    return spent[::-1]


def _tune(staged: Sequence[tuple[Call | Program, set[Tensor]]], where: torch.device, trials: int) -> None:
    device, name = open_device(where), target_of(where)
    forms = (forms_of(stage, device.target, spent) for stage, spent in staged if isinstance(stage, Program))
    problem = untuned_kernels(chain.from_iterable(forms), device.target)
    if problem and tuner.tune(problem, device, name, where.index or 0, trials, None).interrupted:
        raise KeyboardInterrupt


def _kernels(program: Program, translation: Translation, spent: set[Tensor]) -> Iterator[Kernels]:
    device, stages = open_device(translation.device), translation.stages
    scalars = stages.scalars_of(program)
    for part in compile_parts(replace(program, lends_results=True), device.target, None, device, spent):
        slots = tuple(map(stages.slot, part.inputs + part.results))
        yield Kernels(part, slots, scalars, tuple(slots[i] for i in part.written if part.inputs[i] in spent))
