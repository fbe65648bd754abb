"""A built set as the tuner's further candidates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ricci.cutlass.folder import Measurements
from ricci.cutlass.instances import AMPERE, SCALINGS, WIDEST_BYTES, size_of
from ricci.cutlass.matching import Gemm, Operand, gemm_of
from ricci.cutlass.registry import TYPE_NUMBERS, Choice, Matrix, Problem, Registry
from ricci.errors import TargetError
from ricci.runtime import offers
from ricci.runtime.problem import Problem as SizedProgram
from ricci.targets.device import Device, Launcher

_SWIZZLES = (1, 4)


def _problem(gemm: Gemm, addresses: Sequence[int]) -> Problem:
    def matrix(operand: Operand, rows: int, columns: int) -> Matrix:
        strides = operand.strides[rows], operand.strides[columns]
        return Matrix(addresses[operand.handle], TYPE_NUMBERS.get(operand.dtype, -1), *strides)

    matrices = matrix(gemm.a, 0, 2), matrix(gemm.b, 2, 1), Matrix(), matrix(gemm.d, 0, 1)
    vectors = (vector and addresses[vector.handle] for vector in (gemm.scale_a, gemm.scale_b, gemm.bias))
    return Problem(*gemm.sizes, *matrices, gemm.alpha, 0, SCALINGS.index(gemm.scaling), False, *vectors)


def _example(gemm: Gemm) -> Problem:
    """At addresses that are aligned no better than a call's may be."""
    operands = filter(None, (gemm.a, gemm.b, gemm.d, gemm.scale_a, gemm.scale_b, gemm.bias))
    addresses = {x.handle: WIDEST_BYTES if x.is_aligned else size_of(x.dtype) for x in operands}
    return _problem(gemm, [addresses.get(handle, 0) for handle in range(gemm.d.handle + 1)])


@dataclass(frozen=True)
class _Routine:
    registry: Registry
    gemm: Gemm
    name: str
    swizzle: int
    workspace_bytes: int

    def launcher(self, device: Device) -> Launcher:
        if self.name not in (registry := self.registry).names:  # another process opens the folder anew
            raise TargetError(f"`{registry.folder}` no longer has `{self.name}`")
        choice = Choice(registry.names.index(self.name), self.swizzle, self.workspace_bytes)

        def launch(arguments: Sequence[Any], stream: int) -> None:
            with device.entered():
                registry.run(_problem(self.gemm, arguments), choice, arguments[-1], stream)

        return launch


class _Candidates:
    """It reads the folder once, so that nothing done there later can break an op's call."""

    schedule = "cutlass"

    def __init__(self, registry: Registry) -> None:
        self._registry, wrong = registry, Measurements.read(registry.folder).wrong
        self._choices = [
            (name, swizzle)
            for name, instance in registry.instances.items()
            for swizzle in ((1,) if instance.architecture == AMPERE else _SWIZZLES)
            if name not in wrong
        ]

    def rivals(self, problem: SizedProgram, device: Device) -> offers.Rivals | None:
        if not device.target.name.startswith("cuda") or not (gemm := gemm_of(problem.program, problem.sizes)):
            return None
        registry, example, routines = self._registry, _example(gemm), {}
        with device.entered():
            for name, swizzle in self._choices:
                if isinstance(found := registry.check(example, name, swizzle), Choice):
                    routine = _Routine(registry, gemm, name, swizzle, found.workspace_bytes)
                    routines[f"{name}, swizzle {swizzle}"] = routine
        return offers.Rivals(repr(replace(gemm, sizes=())), list(gemm.sizes), routines)


def offer(registry: Registry) -> None:
    offers.add(registry.folder, _Candidates(registry))
