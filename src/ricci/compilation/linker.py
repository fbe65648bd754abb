"""Joins kernels into an executable: each tensor gets a handle, and each intermediate a place."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from itertools import pairwise

from ricci.compilation.blueprints import Blueprint
from ricci.compilation.executable import Executable, Launch, Provenance, Region
from ricci.ir import ops
from ricci.ir.tensor import Fault, Program, Tensor
from ricci.memory import arena
from ricci.memory.arena import Lifetime
from ricci.memory.cuts import cuts
from ricci.memory.problem import Block
from ricci.targets.device import Target

_MOST_CUTS = 7
_LEAST_CORE_BYTES = 2 << 20  # that a part moves on each core, which takes much longer than a call


@dataclass(frozen=True)
class Scheduled:
    blueprint: Blueprint
    tensors: list[Tensor | None]  # for each buffer; None is the word for faults
    provenance: Provenance

    @property
    def written(self) -> set[Tensor]:
        return {t for t, buffer in zip(self.tensors, self.blueprint.kernel.buffers) if t and buffer.writable}

    def launch(self, handles: dict[Tensor | None, int]) -> Launch:
        made, buffers = self.blueprint, tuple(handles[tensor] for tensor in self.tensors)
        return Launch(made.entry, made.blocks, buffers, made.kernel.numbers, self.provenance, made.views)


def link(
    program: Program, target: Target, kernels: Sequence[Scheduled], faults: tuple[Fault, ...]
) -> Executable:
    inputs = set(program.inputs)
    results = [output.storage for output in program.outputs if output.storage not in inputs]
    lives = _lifetimes(kernels)
    external = {*inputs, *results}
    inner = {tensor: life for tensor, life in lives.items() if tensor not in external}
    loans = _loans(results, lives) if program.lends_results else {}
    places, arena_bytes = arena.plan(list(inner.values()), list(loans.values()))
    handles = {tensor: handle for handle, tensor in enumerate([*program.inputs, *results, *inner, None])}
    hosts = [handles[lender] for lender in loans]
    written = {t.storage for t in program.kept}.union(*(scheduled.written for scheduled in kernels))
    regions = (
        Region(offset, life.size, None if loan is None else hosts[loan])
        for (offset, loan), life in zip(places, inner.values())
    )
    return Executable(
        target=target.name,
        inputs=program.inputs,
        requirements=program.requirements,
        results=tuple(results),
        regions=tuple(regions),
        arena_bytes=arena_bytes,
        launches=tuple(scheduled.launch(handles) for scheduled in kernels),
        faults=faults,
        outputs=tuple(handles[output.storage] for output in program.outputs),
        written=tuple(sorted(handles[t] for t in written & inputs)),
    )


def link_in_parts(
    program: Program,
    target: Target,
    kernels: Sequence[Scheduled],
    faults: tuple[Fault, ...],
    spent: Set[Tensor],
) -> list[Executable]:
    """To be run in order. The caller frees the `spent` inputs, and what parts pass on, after their last."""
    lives, inputs = _lifetimes(kernels), set(program.inputs)
    results = {output.storage for output in program.outputs} - inputs
    blocks = {t: Block(life.first, life.last + 1, ops.hint(life.size)) for t, life in lives.items()}
    kinds = spent, results, lives.keys() - inputs - results
    freed, kept, inner = ([blocks[t] for t in kind if t in blocks] for kind in kinds)
    traffic = sum(ops.hint(kernel.provenance.work.bytes) for kernel in kernels)
    most = min(_MOST_CUTS, traffic // (target.capabilities.cores * _LEAST_CORE_BYTES))
    if not (starts := cuts(freed, kept, inner, len(kernels), most)):
        return [link(program, target, kernels, faults)]
    parts = []
    for start, stop in pairwise([0, *starts, len(kernels)]):
        used = _lifetimes(kernels[start:stop])
        given = dict.fromkeys(t for t in used if t in inputs or lives[t].first < start)
        made = [t for t in used if t not in given and (t in results or lives[t].last >= stop)]
        made += (t.storage for t in program.outputs if not start and t.storage in results - lives.keys())
        writes = tuple(
            s for s in program.statements if s.results[0].storage in given and s.results[0].replaces
        )
        part = replace(program, inputs=tuple(given), statements=writes, outputs=tuple(made))
        parts.append(link(part, target, kernels[start:stop], faults))
    return parts


def _lifetimes(kernels: Sequence[Scheduled]) -> dict[Tensor, Lifetime]:
    uses: dict[Tensor, list[int]] = {}
    for number, scheduled in enumerate(kernels):
        for tensor in filter(None, scheduled.tensors):
            uses.setdefault(tensor, []).append(number)
    return {tensor: Lifetime(tensor.count * tensor.dtype.size, at[0], at[-1]) for tensor, at in uses.items()}


def _loans(results: list[Tensor], lives: dict[Tensor, Lifetime]) -> dict[Tensor, Lifetime]:
    """A result is free before its first kernel."""
    lenders = (t for t in results if t in lives and t.aligned and _is_dense(t))
    return {t: Lifetime(lives[t].size, 0, lives[t].first - 1) for t in lenders}


def _is_dense(tensor: Tensor) -> bool:
    """Whether it owns every byte from its address to its size, in any order of its dimensions."""
    sizes = [(stride, size) for stride, size in zip(tensor.strides, tensor.shape) if size is not ops.ONE]
    covered = ops.ONE
    for stride, size in sorted(sizes, key=lambda pair: ops.hint(pair[0])):
        if stride is not covered:
            return False
        covered *= size
    return True
