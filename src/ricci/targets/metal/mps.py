"""Runs MSL through `torch.mps.compile_shader`, in order with PyTorch's own work."""

import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ricci.errors import AllocationError, LimitError, TargetError
from ricci.targets.device import Accelerator, Entry, Handle, Launcher, slots
from ricci.targets.dialect import ENTRY
from ricci.targets.metal.machine import SIMDGROUP, target_for

_MOST_THREADS = 2**32 - 1  # positions in a grid have 32 bits


class Binding(NamedTuple):
    """The handle of device memory. A launch binds the tensor's buffer, from its first element on."""

    tensor: Any


def torch_with_mps() -> Any:
    try:
        import torch
    except ImportError:
        raise TargetError(
            "metal:mps needs PyTorch. Install Ricci's `torch` extra: pip install 'ricci[torch]'."
        ) from None
    if not torch.backends.mps.is_available():
        raise TargetError("metal:mps needs a Mac with Apple silicon, and PyTorch found no MPS device.")
    return torch


@contextmanager
def _reporting(doing: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, SyntaxError, ValueError) as error:  # the second is the compiler's
        kind = AllocationError if doing.startswith("allocating") else TargetError
        raise kind(f"Metal failed while {doing}: {str(error)[:2000]}") from None


class MpsDevice(Accelerator):
    flush_bytes = 256 << 20

    def __init__(self, torch: Any) -> None:
        super().__init__()
        self.torch, mps = torch, torch.backends.mps
        self.target = target_for("metal:mps", max(1, mps.get_core_count()), mps.get_name())

    @property
    def description(self) -> str:
        return f"{self.target.device}, through PyTorch {self.torch.__version__}"

    def _load(self, entry: Entry) -> Any:
        with _reporting("compiling a kernel"):
            library = self.torch.mps.compile_shader(entry.source)
            function = getattr(library, ENTRY)
        if (width := function.thread_execution_width) % SIMDGROUP:
            raise TargetError(f"{self.target.device} has simdgroups of {width}, and Ricci needs {SIMDGROUP}")
        if entry.threads > (most := function.max_threads_per_threadgroup):
            raise LimitError(f"a kernel needs {entry.threads} threads in a group, and Metal allows it {most}")
        return function, library

    def launcher(self, entry: Entry, blocks: int) -> Launcher:
        if (threads := blocks * entry.threads) > _MOST_THREADS:
            raise LimitError(
                f"the kernel needs {threads:,} threads, and a Metal grid holds {_MOST_THREADS:,}"
            )
        (function, _), count = self.load(entry), entry.buffers
        # PyTorch binds a list of ints as one buffer of int64. So a float goes as its bits.
        pack, words = (
            struct.Struct(slots(0, entry.numbers)).pack,
            struct.Struct(f"<{len(entry.numbers)}q").unpack,
        )

        def launch(arguments: Sequence[Any], queue: Any) -> None:
            bound = [binding.tensor for binding in arguments[:count]]
            if entry.numbers:
                bound.append(list(words(pack(*arguments[count:]))))
            with _reporting("launching a kernel"):
                function(*bound, threads=threads, group_size=entry.threads)

        return launch

    def _bytes(self, memory: Handle) -> Any:
        """Of a contiguous tensor."""
        return memory.tensor.detach().view(-1).view(self.torch.uint8)

    def part(self, memory: Handle, offset: int, size: int) -> Handle:
        whole = self._bytes(memory)
        return (
            Binding(whole[offset:]) if offset < len(whole) else memory
        )  # Metal refuses an offset at the end

    def allocate(self, size: int) -> Handle:
        with _reporting(f"allocating {size:,} bytes"):
            return Binding(self.torch.empty(max(1, size), dtype=self.torch.uint8, device="mps"))

    def free(self, memory: Handle) -> None:
        """PyTorch takes a buffer back with its last tensor."""

    def upload(self, memory: Handle, array: NDArray[Any]) -> None:
        # PyTorch warns of an array that is read-only.
        content = np.require(array.reshape(-1).view(np.uint8), requirements="W")
        with _reporting("copying to the device"):
            self._bytes(memory)[: array.nbytes].copy_(self.torch.from_numpy(content))

    def download(self, array: NDArray[Any], memory: Handle) -> None:
        with _reporting("copying from the device"):
            self.torch.from_numpy(array.reshape(-1).view(np.uint8)).copy_(self._bytes(memory)[: array.nbytes])

    def synchronize(self) -> None:
        with _reporting("waiting for the device"):
            self.torch.mps.synchronize()

    def mark(self, queue: Any) -> Any:
        """By the host's clock: in some versions, PyTorch's events hang or come out in the wrong order."""
        self.synchronize()
        return time.perf_counter()
