"""One graph of ATen operators becomes a plan."""

from contextlib import suppress
from dataclasses import replace

import torch
from torch.fx import GraphModule
from torch.utils._python_dispatch import _disable_current_modes

from ricci import forks
from ricci.compilation import crew
from ricci.compilation.pipeline import compile_parts
from ricci.errors import Error
from ricci.ir.tensor import Program
from ricci.pytorch.backend.choices import device_among
from ricci.pytorch.backend.execution import open_device, target_of
from ricci.pytorch.backend.options import Options
from ricci.pytorch.backend.partition import ACTIVATION
from ricci.pytorch.backend.plan import Call, Kernels, Plan, leaves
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
    if options.tune:
        _tune([stage for stage in stages if isinstance(stage, Program)], translation.device, options.tune)
    steps: list[Kernels | Call] = []
    activations = {node.name for node in module.graph.nodes if node.meta.get(ACTIVATION)}
    for stage in stages:
        steps += _kernels(stage, translation, activations) if isinstance(stage, Program) else [stage]
    slots, measures = len(translation.stages), tuple(translation.measures)
    return Plan(translation.device, slots, translation.constants, measures, tuple(steps), outputs)


def _tune(programs: list[Program], where: torch.device, trials: int) -> None:
    device, name = open_device(where), target_of(where)
    problem = untuned_kernels(programs, device.target)
    if problem and tuner.tune(problem, device, name, where.index or 0, trials, None).interrupted:
        raise KeyboardInterrupt


def _kernels(program: Program, translation: Translation, activations: set[str]) -> list[Kernels]:
    device, stages = open_device(translation.device), translation.stages
    spent = {tensor for tensor in program.inputs if tensor.name in activations}
    parts = compile_parts(replace(program, lends_results=True), device.target, device=device, spent=spent)
    scalars = stages.scalars_of(program)
    return [Kernels(part, tuple(map(stages.slot, part.inputs + part.results)), scalars) for part in parts]
