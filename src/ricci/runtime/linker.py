"""Joins kernels into an executable: each tensor gets a handle, and each intermediate a place."""

from collections.abc import Sequence
from dataclasses import dataclass

from ricci.ir.tensor import Fault, Program, Tensor
from ricci.memory import arena
from ricci.runtime.blueprints import Blueprint
from ricci.runtime.executable import Executable, Launch, Provenance, Region
from ricci.targets.device import Target


@dataclass(frozen=True)
class Scheduled:
    blueprint: Blueprint
    tensors: list[Tensor | None]  # for each buffer; None is the word for faults
    provenance: Provenance

    def launch(self, handles: dict[Tensor | None, int]) -> Launch:
        made, buffers = self.blueprint, tuple(handles[tensor] for tensor in self.tensors)
        return Launch(made.entry, made.blocks, buffers, made.numbers, self.provenance, made.views)


def link(
    program: Program, target: Target, kernels: Sequence[Scheduled], faults: tuple[Fault, ...]
) -> Executable:
    inputs = set(program.inputs)
    results = [output.storage for output in program.outputs if output.storage not in inputs]
    external = {*inputs, *results}
    uses: dict[Tensor, list[int]] = {}
    for number, scheduled in enumerate(kernels):
        for tensor in scheduled.tensors:
            if tensor and tensor not in external:
                uses.setdefault(tensor, []).append(number)
    lifetimes = [
        arena.Lifetime(tensor.count * tensor.dtype.size, at[0], at[-1]) for tensor, at in uses.items()
    ]
    offsets, arena_bytes = arena.plan(lifetimes)
    handles = {tensor: handle for handle, tensor in enumerate([*program.inputs, *results, *uses, None])}
    return Executable(
        target=target.name,
        inputs=program.inputs,
        requirements=program.requirements,
        results=tuple(results),
        regions=tuple(Region(offset, lifetime.size) for offset, lifetime in zip(offsets, lifetimes)),
        arena_bytes=arena_bytes,
        launches=tuple(scheduled.launch(handles) for scheduled in kernels),
        faults=faults,
        outputs=tuple(handles[output.storage] for output in program.outputs),
        written=tuple(sorted({handles[t.storage] for t in program.kept if t.storage in inputs})),
    )
