"""Launches small kernels together where none needs another, since on a GPU their launches are their cost."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from functools import lru_cache

from ricci.compilation.blueprints import REMEMBERED, Blueprint, entry_of
from ricci.compilation.executable import Provenance
from ricci.compilation.linker import Scheduled
from ricci.ir import ops
from ricci.ir.tensor import Tensor
from ricci.ir.work import Work
from ricci.schedules.abreast import abreast
from ricci.targets.device import Target

_MOST_BYTES = 24 << 20  # a kernel that moves more takes several times as long as its launch
_MOST_KERNELS, _MOST_BUFFERS = 16, 96
_REACH = 6  # the launches that a kernel may move past


class _Bundle:
    def __init__(self, first: Scheduled) -> None:
        self.members = [first]
        self.used, self.written = _accesses(first)

    def takes(self, other: Scheduled, target: Target) -> bool:
        kernels = [member.blueprint.kernel for member in (*self.members, other)]
        most_buffers = min(_MOST_BUFFERS, target.capabilities.buffers or _MOST_BUFFERS)
        return (
            is_small(self.members[0])
            and len({kernel.threads for kernel in kernels} - {1}) <= 1
            and len({(kernel.resident_blocks, kernel.waits) for kernel in kernels}) == 1
            and len(kernels) <= _MOST_KERNELS
            and sum(len(kernel.buffers) for kernel in kernels) <= most_buffers
            and 4 * sum(kernel.shared_offsets[-1] for kernel in kernels) <= target.capabilities.shared_bytes
            # Without subgroups a device may run threads as loops, and PoCL then takes minutes to compile
            # barriers under several conditions.
            and (target.capabilities.subgroup > 1 or not any(kernel.shared for kernel in kernels))
        )

    def scheduled(self, target: Target) -> Scheduled:
        if len(self.members) == 1:
            return self.members[0]
        blueprint = _blueprint(tuple(member.blueprint for member in self.members), target)
        tensors = [tensor for member in self.members for tensor in member.tensors]
        return Scheduled(blueprint, tensors, _provenance([member.provenance for member in self.members]))


def bundled(kernels: Iterable[Scheduled], target: Target) -> Iterator[Scheduled]:
    """Each moves up to the earliest launch that can take it."""
    recent: deque[_Bundle] = deque()
    for kernel in kernels:
        (used, written), host = _accesses(kernel), None
        for bundle in reversed(recent) if is_small(kernel) else ():
            if not (used.isdisjoint(bundle.written) and written.isdisjoint(bundle.used)):
                break
            host = bundle if bundle.takes(kernel, target) else host
        if host:
            host.members.append(kernel)
            host.used |= used
            host.written |= written
            continue
        recent.append(_Bundle(kernel))
        if len(recent) > _REACH:
            yield recent.popleft().scheduled(target)
    yield from (bundle.scheduled(target) for bundle in recent)


def _accesses(kernel: Scheduled) -> tuple[set[Tensor], set[Tensor]]:
    """The tensors that it uses, and those of them that it writes."""
    return set(filter(None, kernel.tensors)), kernel.written


def is_small(kernel: Scheduled) -> bool:
    work = kernel.provenance.work
    is_plain = not kernel.blueprint.entry.is_pooled and kernel.blueprint.entry.cluster == 1
    return is_plain and ops.hint(work.bytes) + ops.hint(work.instructions) // 16 <= _MOST_BYTES


@lru_cache(REMEMBERED)
def _blueprint(parts: tuple[Blueprint, ...], target: Target) -> Blueprint:
    kernel, blocks = abreast([(part.kernel, part.blocks) for part in parts])
    return replace(parts[0], kernel=kernel, entry=entry_of(kernel, target), blocks=blocks, places=())


def _provenance(parts: list[Provenance]) -> Provenance:
    return replace(
        parts[0],
        statements=tuple(dict.fromkeys(name for part in parts for name in part.statements)),
        schedule=" beside ".join(dict.fromkeys(part.schedule for part in parts)),
        parameters="; ".join(dict.fromkeys(part.parameters for part in parts)),
        reductions=tuple(name for part in parts for name in part.reductions),
        reduced=tuple(dict.fromkeys(axis for part in parts for axis in part.reduced)),
        missed=tuple(remark for part in parts for remark in part.missed),
        work=Work(*(sum((getattr(part.work, f.name) for part in parts), ops.ZERO) for f in fields(Work))),
    )
