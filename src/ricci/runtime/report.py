"""What `explain` returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from functools import cache, partial
from typing import Any, NamedTuple

from ricci.compilation.executable import Executable
from ricci.errors import Error
from ricci.host import is_capturing
from ricci.ir import ops
from ricci.ir.expr import Expr
from ricci.ir.interpreter import value_of
from ricci.ir.printer import show_signature
from ricci.runtime.measuring.peaks import roofline
from ricci.runtime.measuring.workbench import Workbench
from ricci.runtime.problem import Problem
from ricci.targets.device import Device

# A report is no reason to fill the memory, or to wait for long.
_MOST_TIMED_BYTES = 4 << 30
_LONGEST_FLOOR = 0.5  # seconds


class Timing(NamedTuple):
    seconds: float
    roofline: float  # the least time that the device allows, as a share of the time taken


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
    _timing: Callable[[], Timing | None] = field(repr=False, compare=False)

    @property
    def seconds(self) -> float | None:
        """Measured on scratch tensors when first asked for. None without a device, or if it is too large."""
        return timing.seconds if (timing := self._timing()) else None

    @property
    def roofline(self) -> float | None:
        return timing.roofline if (timing := self._timing()) else None

    def as_dict(self) -> dict[str, Any]:
        return _public_fields(self) | {"seconds": self.seconds, "roofline": self.roofline}


@dataclass(frozen=True, repr=False)
class Report:
    name: str
    target: str
    inputs: list[str]
    outputs: list[str]
    kernels: list[KernelReport]
    arena_bytes: int

    def as_dict(self) -> dict[str, Any]:
        return _public_fields(self) | {"kernels": [kernel.as_dict() for kernel in self.kernels]}

    def __str__(self) -> str:
        title = f"{self.name}({', '.join(self.inputs)}) -> {', '.join(self.outputs)}  on {self.target}"
        return "\n".join([title, *kernel_table(self.kernels), f"arena: {self.arena_bytes:,} bytes"])

    __repr__ = __str__


def kernel_table(kernels: Sequence[KernelReport]) -> list[str]:
    rows: list[Sequence[object]] = [
        ["#", "statements", "schedule", "reduces", "time", "roofline", "blocks", "threads", "parameters"]
    ]
    for number, k in enumerate(kernels):
        axes = ", ".join(f"{axis} in {extent}" for axis, extent in k.reduced_axes.items())
        reduces = f"{', '.join(k.reductions)} over {axes}" if axes else "-"
        timing = ("-", "-") if k.seconds is None else (show_seconds(k.seconds), f"{k.roofline:.0%}")
        names = ", ".join(k.statements)
        rows.append([number, names, k.schedule, reduces, *timing, k.blocks, k.threads, k.parameters])
    missed = [f"kernel {i} misses a fast path: {why}" for i, k in enumerate(kernels) for why in k.missed]
    return table(rows) + missed


def _public_fields(report: Any) -> dict[str, Any]:
    return {f.name: getattr(report, f.name) for f in fields(report) if not f.name.startswith("_")}


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [list(map(str, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def show_seconds(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.4g} {unit}"


def _timings(
    executable: Executable, problem: Problem, open_device: Callable[[], Device]
) -> dict[int, Timing]:
    """By the number of the launch."""
    sizes, tensors = problem.sizes, executable.inputs + executable.results
    numbers = [i for i, launch in enumerate(executable.launches) if value_of(launch.blocks, sizes) > 0]
    needed = value_of(executable.arena_bytes, sizes) + sum(
        value_of(t.count, sizes) * t.dtype.size for t in tensors
    )
    if (
        needed > _MOST_TIMED_BYTES
        or is_capturing()
        or not all(value_of(r.holds, sizes) for r in executable.requirements)
    ):
        return {}
    try:
        device = open_device()
        floors = [
            roofline(device).floor(executable.launches[number].provenance, sizes, device)
            for number in numbers
        ]
        if sum(floors) > _LONGEST_FLOOR:
            return {}
        with Workbench(device, problem) as bench:
            times = bench.seconds(bench.load(executable))
    except Error:  # a report needs neither a device nor a compiler
        return {}
    return {
        number: Timing(time, floor / max(time, 1e-9)) for number, time, floor in zip(numbers, times, floors)
    }


def report(
    name: str, inputs: list[str], executable: Executable, problem: Problem, open_device: Callable[[], Device]
) -> Report:
    timings = cache(partial(_timings, executable, problem, open_device))
    evaluate = partial(value_of, bindings=problem.sizes)
    kernels = kernel_reports(executable, evaluate, lambda number: timings().get(number))
    tensors = [(executable.inputs + executable.results)[handle] for handle in executable.outputs]
    outputs = list(map(show_signature, tensors))
    return Report(name, executable.target, inputs, outputs, kernels, evaluate(executable.arena_bytes))


def kernel_reports(
    executable: Executable,
    evaluate: Callable[[Expr], int],
    timing: Callable[[int], Timing | None] = lambda _: None,
) -> list[KernelReport]:
    """`timing` takes the number of a launch."""
    return [
        KernelReport(
            statements=list(launch.provenance.statements),
            schedule=launch.provenance.schedule,
            parameters=launch.provenance.parameters,
            reductions=list(launch.provenance.reductions),
            reduced_axes={str(axis): evaluate(ops.extent(axis)) for axis in launch.provenance.reduced},
            blocks=evaluate(launch.blocks),
            threads=launch.entry.threads,
            shared_bytes=launch.entry.shared_bytes,
            missed=list(launch.provenance.missed),
            _timing=partial(timing, number),
        )
        for number, launch in enumerate(executable.launches)
    ]
