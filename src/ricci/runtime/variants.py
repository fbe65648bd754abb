"""An op's compiled forms: one program for each signature, and one executable for each target."""

import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ricci import targets
from ricci.errors import ArgumentError
from ricci.ir.interpreter import value_of
from ricci.ir.tensor import Program, Tensor
from ricci.notation.script import Script
from ricci.notation.statements import elaborate
from ricci.runtime import runner
from ricci.runtime.arguments import Arguments
from ricci.runtime.arrays import HOST
from ricci.runtime.executable import Executable
from ricci.runtime.pipeline import compile_program
from ricci.runtime.signature import Signature, Specializer
from ricci.targets.device import Accelerator, Device, Target


@dataclass
class Variant:
    program: Program
    executables: dict[Hashable, Executable] = field(default_factory=dict)
    fault_words: dict[Device, runner.FaultWord] = field(default_factory=dict)

    def executable(self, target: Target) -> Executable:
        key = target.name, target.capabilities
        if key not in self.executables:
            self.executables[key] = compile_program(self.program, target)
        return self.executables[key]


@dataclass(frozen=True)
class Prepared:
    """A call that is ready for arguments of one concrete shape."""

    call: runner.Call
    outputs: list[tuple[Tensor, tuple[int, ...], int | None]]  # with shape, and position if it is an argument


class Variants:
    def __init__(self, script: Script, target: str | None) -> None:
        self.script, self.target = script, target
        self.fault_words: list[runner.FaultWord] = []
        self.lock = threading.RLock()
        self._specializer = Specializer(script)
        self._variants: dict[Hashable, Variant] = {}

    def target_name(self, arguments: Arguments | None) -> str:
        place = arguments.place if arguments else HOST
        name = self.target or place.kind
        if arguments and place != HOST and name.partition(":")[0] != place.kind:
            first = arguments.names[next(iter(arguments.layouts))]
            raise ArgumentError(
                f"`{first}` is on {place}, but the op's target is {name}. Move it to the host."
            )
        return name

    def find(
        self, described: Sequence[Any], target: Target | None, remember: bool = True, checked: bool = True
    ) -> tuple[Variant, Signature]:
        """The variant for these layouts and numbers. With `checked`, they must meet its requirements."""
        wide_loads = target is not None and not target.capabilities.vector_bytes
        with self.lock:
            signature = self._specializer.signature(described, wide_loads, remember)
            if signature.key not in self._variants:
                self._variants[signature.key] = Variant(
                    elaborate(self.script, signature.tensors, signature.numbers)
                )
        variant = self._variants[signature.key]
        sizes: dict[Any, int] = signature.sizes
        for requirement in variant.program.requirements if checked else ():
            if not value_of(requirement.holds, sizes):
                raise requirement.fault.exception(lambda size: value_of(size, sizes))
        return variant, signature

    def prepare(self, arguments: Arguments) -> Prepared:
        name, place, library = self.target_name(arguments), arguments.place, arguments.library
        device = None if name == targets.REFERENCE else targets.find_device(name, place.ordinal)
        staged = isinstance(device, Accelerator) and place == HOST
        variant, signature = self.find(arguments.described(staged), device and device.target)
        program, positions = (
            variant.program,
            {name: position for position, name in enumerate(arguments.names)},
        )
        outputs = [
            (
                t,
                runner.shape_of(t, signature.sizes),
                positions[t.name] if t.storage in program.inputs else None,
            )
            for t in program.outputs
        ]
        if device is None:
            return Prepared(
                runner.interpreted_call(program, signature.sizes, positions, library, place), outputs
            )
        with self.lock:
            bound = runner.Bound(variant.executable(device.target), device, signature.sizes, positions)
            if isinstance(device, Accelerator) and staged:
                return Prepared(runner.staged_call(bound, device, library, place), outputs)
            if (
                isinstance(device, Accelerator)
                and bound.executable.faults
                and device not in variant.fault_words
            ):
                variant.fault_words[device] = runner.FaultWord(device, bound.executable.faults)
                self.fault_words.append(variant.fault_words[device])
        call = runner.direct_call(bound, arguments.libraries, library, place, variant.fault_words.get(device))
        return Prepared(call, outputs)
