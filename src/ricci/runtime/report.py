"""What `explain` returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ricci.ir import ops
from ricci.ir.interpreter import value_of
from ricci.ir.printer import show_signature
from ricci.runtime.executable import Executable


@dataclass(frozen=True)
class KernelReport:
    statements: list[str]
    schedule: str
    parameters: str
    reductions: list[str]
    reduced_axes: dict[str, int]
    blocks: int
    threads: int
    shared_bytes: int  # for each block: shared memory on a GPU, packing space on a CPU
    missed: list[str]


@dataclass(frozen=True, repr=False)
class Report:
    name: str
    target: str
    inputs: list[str]
    outputs: list[str]
    kernels: list[KernelReport]
    arena_bytes: int

    def __str__(self) -> str:
        rows = [["#", "statements", "schedule", "reduces", "blocks", "threads", "parameters"]]
        for number, kernel in enumerate(self.kernels):
            axes = ", ".join(f"{axis} in {extent}" for axis, extent in kernel.reduced_axes.items())
            reduces = f"{', '.join(kernel.reductions)} over {axes}" if axes else "-"
            cells = number, ", ".join(kernel.statements), kernel.schedule, reduces
            rows.append(list(map(str, (*cells, kernel.blocks, kernel.threads, kernel.parameters))))
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines = [f"{self.name}({', '.join(self.inputs)}) -> {', '.join(self.outputs)}  on {self.target}"]
        lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        lines += [
            f"kernel {i} misses a fast path: {why}" for i, k in enumerate(self.kernels) for why in k.missed
        ]
        return "\n".join([*lines, f"arena: {self.arena_bytes:,} bytes"])

    __repr__ = __str__


def report(name: str, inputs: list[str], executable: Executable, sizes: Mapping[Any, int]) -> Report:
    kernels = []
    for launch in executable.launches:
        origin = launch.provenance
        kernel = KernelReport(
            statements=list(origin.statements),
            schedule=origin.schedule,
            parameters=origin.parameters,
            reductions=list(origin.reductions),
            reduced_axes={str(axis): value_of(ops.extent(axis), sizes) for axis in origin.reduced},
            blocks=value_of(launch.blocks, sizes),
            threads=launch.entry.threads,
            shared_bytes=launch.entry.shared_bytes,
            missed=list(origin.missed),
        )
        kernels.append(kernel)
    tensors = [(executable.inputs + executable.results)[handle] for handle in executable.outputs]
    outputs = list(map(show_signature, tensors))
    return Report(name, executable.target, inputs, outputs, kernels, value_of(executable.arena_bytes, sizes))
