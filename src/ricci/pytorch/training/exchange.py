"""Averages gradients over the ranks of torch.distributed, in buckets that travel during the backward pass."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from ricci.errors import ArgumentError
from ricci.pytorch.training.updates import dense_strides
from ricci.pytorch.training.watch import Spec

BUCKET_BYTES = 25 << 20  # as in DistributedDataParallel
_UNIT = 64  # elements; each gradient starts on a multiple, which aligns it


def group_of(given: Any) -> Any:
    """The ranks that share a step, or None if this process trains alone."""
    if given is False:
        return None
    if not (dist.is_available() and dist.is_initialized()):
        if given is True or (given is None and int(os.environ.get("WORLD_SIZE") or 1) > 1):
            raise ArgumentError(
                "call `torch.distributed.init_process_group()` before compiling a step for several ranks,"
                " or pass `data_parallel=False`"
            )
    elif given is None or given is True:
        return dist.group.WORLD if given or dist.get_world_size() > 1 else None
    if given is not None and not isinstance(given, dist.ProcessGroup):
        raise ArgumentError(f"`data_parallel` is True, False or a process group, not {given!r}")
    return given


@torch.no_grad()
def broadcast(tensors: Sequence[Tensor], group: Any) -> None:
    """Every rank starts from the first one's values."""
    for tensor in tensors:
        dense = tensor.detach().contiguous()
        dist.broadcast(dense, group=group, group_src=0)
        tensor.copy_(dense)


class Buckets(NamedTuple):
    specs: tuple[Spec, ...]  # of the gradients
    members: tuple[tuple[int, ...], ...]  # for each bucket, the numbers of its gradients
    ranks: int

    @staticmethod
    def of(parameters: Sequence[Tensor], group: Any) -> "Buckets":
        """Last parameters first, which is roughly how gradients arrive, and is the same on every rank."""
        buckets: list[list[int]] = []
        filling: dict[torch.dtype, tuple[list[int], int]] = {}
        for number, parameter in reversed(list(enumerate(parameters))):
            members, size = filling.get(parameter.dtype, ([], BUCKET_BYTES))
            if size >= BUCKET_BYTES:
                members, size = [], 0
                buckets.append(members)
            members.append(number)
            filling[parameter.dtype] = members, size + parameter.nbytes
        specs = tuple(Spec.of(p)._replace(strides=dense_strides(p)) for p in parameters)
        return Buckets(specs, tuple(sorted(map(tuple, buckets), key=min, reverse=True)), group.size())


class Exchange:
    def __init__(self, buckets: Buckets, group: Any) -> None:
        self._group, self._buckets, self._travelling = group, list[Tensor](), list[Any]()
        places: dict[int, Tensor] = {}
        for members in buckets.members:
            specs = [buckets.specs[member] for member in members]
            sizes = [-(-torch.Size(spec.shape).numel() // _UNIT) * _UNIT for spec in specs]
            self._buckets.append(torch.zeros(sum(sizes), dtype=specs[0].dtype, device=specs[0].device))
            for member, spec, part in zip(members, specs, torch.split(self._buckets[-1], sizes)):
                places[member] = part.as_strided(spec.shape, spec.strides)
        self._places = [places[number] for number in range(len(places))]

    @property
    def arguments(self) -> list[Any]:
        """Itself, where gradients are put, and where their averages are found."""
        return [self, *self._places, *self._places]

    def start(self, bucket: int) -> None:
        self._travelling.append(dist.all_reduce(self._buckets[bucket], group=self._group, async_op=True))

    def finish(self) -> None:
        """With NCCL it is the stream that waits, not the host."""
        while self._travelling:
            self._travelling.pop(0).wait()
