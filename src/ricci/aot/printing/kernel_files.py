"""The source files of a package's kernels."""

import hashlib
from typing import NamedTuple

from ricci import targets
from ricci.aot.families import FAMILIES, Family
from ricci.aot.manifest import family_of
from ricci.ir import ops
from ricci.ir.dtypes import INT64
from ricci.ir.kernel import Buffer, Kernel, Store
from ricci.targets.legalize.host_numbers import HostNumbers

_ANY_HOST = "cpu:generic"


def kernel_name(target: str, source: str) -> str:
    """A name that follows from the text, so that a kernel is compiled once however often it is packaged."""
    return "kernel_" + hashlib.sha256(f"{target}\n{source}".encode()).hexdigest()[:16]


class KernelFile(NamedTuple):
    target: str
    source: str

    @property
    def family(self) -> Family:
        return FAMILIES[family_of(self.target)]

    @property
    def stem(self) -> str:
        return kernel_name(self.target, self.source)

    @property
    def path(self) -> str:
        folder = self.target.replace(":", "-")
        return f"kernels/{folder}/{self.stem}{self.family.source_suffix}"

    @property
    def embedded(self) -> str:
        return self.stem + self.family.embedded_suffix


def host_numbers_file(numbers: HostNumbers) -> KernelFile:
    """A kernel for the host, which stores each number that the device's kernel takes to a slot."""
    values = [number if number.dtype.is_float else ops.cast(number, INT64) for number in numbers.taken]
    slots = [Buffer(f"slot{place}", value.dtype, writable=True) for place, value in enumerate(values)]
    body = tuple(Store(slot, ops.ZERO, value) for slot, value in zip(slots, values))
    kernel = Kernel(tuple(slots), numbers.given, (), body)
    return KernelFile(_ANY_HOST, targets.find_target(_ANY_HOST).source(kernel))
