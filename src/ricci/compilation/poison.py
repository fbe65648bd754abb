"""RICCI_DEBUG=poison overwrites each intermediate after its last use, so that a wrong plan shows at once."""

import math
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

from ricci.compilation.linker import Scheduled
from ricci.compilation.scheduler import Scheduler
from ricci.ir import ops
from ricci.ir.tensor import Tensor, Write, own_indices


def poisoned(
    kernels: Sequence[Scheduled], external: Set[Tensor], scheduler: Scheduler
) -> Iterator[Scheduled]:
    last = {tensor: number for number, kernel in enumerate(kernels) for tensor in kernel.tensors}
    for number, kernel in enumerate(kernels):
        yield kernel
        for tensor in dict.fromkeys(kernel.tensors):
            if tensor and tensor not in external and last[tensor] == number:
                dead = replace(tensor, replaces=tensor)
                axes = tuple(ops.axis(f"D{d}", size) for d, size in enumerate(tensor.shape))
                value = ops.const(math.nan if tensor.dtype.is_float else tensor.dtype.limits[1], tensor.dtype)
                fill = Write((dead,), axes, (value,), own_indices(axes), ops.TRUE, None, origins=("poison",))
                groups, stored = scheduler.groups([fill], {dead})
                for group in groups:
                    yield from scheduler.kernels(scheduler.form(group, stored), kernel.provenance.site)
