"""An op's compiled forms: one program for each signature, and one executable for each target."""

import threading
import warnings
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ricci import forks, targets
from ricci.compilation.executable import Executable
from ricci.compilation.pipeline import compile_program
from ricci.errors import ArgumentError, LimitError, TargetError
from ricci.host import is_capturing
from ricci.ir.expr import Expr
from ricci.ir.interpreter import value_of
from ricci.ir.ops import MOST_POINTS
from ricci.ir.tensor import Program, Recur, Reduce, Tensor, Write, span_in, volume
from ricci.notation.script import Script
from ricci.runtime import offers, runner
from ricci.runtime.arguments import Arguments, in_order, missing
from ricci.runtime.arrays.layouts import HOST, Place
from ricci.runtime.arrays.libraries import Resident
from ricci.runtime.calls import Call, announcing, direct_call, entering, interpreted_call, staged_call
from ricci.runtime.fault_words import FaultWord
from ricci.runtime.problem import Problem
from ricci.runtime.signature import Signature, Specializer, example, most_general, signature_over
from ricci.targets.device import Accelerator, Device, Target

if TYPE_CHECKING:
    from ricci.runtime.measuring.tuner import Outcome

_MOST_PREVIEWED = 32


@dataclass
class Variant:
    program: Program
    executables: dict[Hashable, Executable] = field(default_factory=dict)
    fault_words: dict[Device, FaultWord] = field(default_factory=dict)

    @cached_property
    def points(self) -> dict[Expr, str]:
        """Of the statements that may have too many. A map cannot, or its result could not be allocated."""
        looping = (s for s in self.program.statements if isinstance(s, Reduce | Recur | Write))
        counts = {volume(s.domain): s.origins for s in looping if not span_in(s)}
        return {count: ", ".join(names) for count, names in counts.items() if count.high > MOST_POINTS}

    def executable(self, target: Target) -> Executable:
        key = target.name, target.capabilities
        if key not in self.executables:
            self.executables[key] = compile_program(self.program, target)
        return self.executables[key]


class Output(NamedTuple):
    tensor: Tensor
    shape: tuple[int, ...]
    position: int | None  # among the arguments, if it is one that is written


@dataclass(frozen=True)
class Prepared:
    """A call that is ready for arguments of one concrete shape."""

    call: Call
    outputs: list[Output]


@dataclass(frozen=True)
class Preview:
    variant: Variant
    signature: Signature
    problem: Problem
    target: Target | None  # None is the interpreter
    name: str  # with the ordinal, this opens the device
    ordinal: int

    def device(self) -> Device:
        return targets.find_device(self.name, self.ordinal)

    def executable(self, target: Target) -> Executable:
        """That of a call, which may be a kernel on offer."""
        with suppress(TargetError):  # a report needs no device
            if offers.are_any() and (winner := offers.winner(self.problem, self.device())):
                return winner
        return self.variant.executable(target)


class Variants:
    def __init__(self, script: Script, target: str | None) -> None:
        self.script, self.target = script, target
        self.fault_words: list[FaultWord] = []
        self.lock = threading.RLock()
        self._specializer = Specializer(script)
        self._variants: dict[Hashable, Variant] = {}
        # Sizes that are only previewed never become variable, so there is no end to these.
        self._previewed: dict[Hashable, Variant] = {}

    def check_declared(self) -> None:
        """Raises what is wrong at every size."""
        if signature := most_general(self.script):
            self.script.elaborate(signature.tensors, signature.numbers)

    def target_name(self, arguments: Arguments | None) -> str:
        place = arguments.place if arguments else HOST
        name = self.target or place.target
        if name == place.target.partition(":")[0]:
            return place.target
        if arguments and place != HOST and Place.of(name).kind != place.kind:
            first = arguments.names[next(iter(arguments.layouts))]
            raise ArgumentError(
                f"`{first}` is on {place}, but the op's target is {name}. Move it to the host."
            )
        return name

    @forks.held_off()
    def find(
        self, described: Sequence[Any], target: Target | None, remember: bool = True, checked: bool = True
    ) -> tuple[Variant, Signature]:
        """The variant for these layouts and numbers. With `checked`, they must meet its requirements."""
        wide_loads = target is not None and not target.capabilities.vector_bytes
        with self.lock:
            signature = self._specializer.signature(described, wide_loads, remember)
        try:
            return self._variant(signature, remember, checked), signature
        except LimitError:
            fixed = signature_over(self.script, described, {})  # some limits bind only variable sizes
            if fixed.key == signature.key:
                raise
        return self._variant(fixed, remember, checked), fixed

    def _variant(self, signature: Signature, remember: bool, checked: bool) -> Variant:
        sizes: dict[Any, int] = signature.sizes
        with self.lock:
            if not (variant := self._variants.get(signature.key)):
                variant = self._previewed.pop(signature.key, None) or Variant(
                    self.script.elaborate(signature.tensors, signature.numbers, sizes)
                )
                (self._variants if remember else self._previewed)[signature.key] = variant
                if len(self._previewed) > _MOST_PREVIEWED:
                    del self._previewed[next(iter(self._previewed))]
        for requirement in variant.program.requirements if checked else ():
            if not value_of(requirement.holds, sizes):
                raise requirement.fault.exception(lambda size: value_of(size, sizes))
        for points, name in variant.points.items() if checked else ():
            if (count := value_of(points, sizes)) > MOST_POINTS:
                raise LimitError(f"the statement for `{name}` runs over {count:,} points; the limit is 2**62")
        return variant

    def preview(self, args: Sequence[Any], by_name: Mapping[str, Any], checked: bool = False) -> Preview:
        """What these arguments, or with none the declared inputs, would run."""
        script = self.script
        arguments = Arguments(script, in_order(script, args, by_name)) if args or by_name else None
        name, place = self.target_name(arguments), arguments.place if arguments else HOST
        target = None if name == targets.REFERENCE else targets.find_target(name)
        if place.ordinal:
            target = targets.find_device(name, place.ordinal).target
        if arguments:
            on_host = target is None or bool(target.capabilities.vector_bytes)
            described = arguments.described(staged=place == HOST and not on_host)
        else:
            described = [example(script, parameter) for parameter in script.parameters.values()]
            for parameter, value in zip(script.parameters.values(), described):
                if value is None:
                    raise missing(script, parameter, "Pass example arguments, or declare `inputs`.")
        variant, signature = self.find(described, target, remember=False, checked=checked or bool(arguments))
        scalars = {n: value for n, value in zip(script.parameters, described) if n not in signature.tensors}
        return Preview(
            variant,
            signature,
            Problem(variant.program, signature.sizes, scalars),
            target,
            name,
            place.ordinal,
        )

    def tune(
        self, args: Sequence[Any], by_name: Mapping[str, Any], trials: int, seconds: float | None
    ) -> "Outcome":
        from ricci.runtime.measuring.tuner import Outcome, tune  # most programs never tune

        if type(trials) is not int or trials < 1:
            raise ArgumentError(f"`trials` is a whole number of at least 1, not {trials!r}")
        if seconds is not None and not (isinstance(seconds, int | float) and seconds >= 0):
            raise ArgumentError(f"`seconds` is a number of at least 0, not {seconds!r}")
        preview = self.preview(args, by_name, checked=True)
        if preview.target is None:
            return Outcome()
        if is_capturing():
            warnings.warn("nothing is tuned while a CUDA graph is being captured", stacklevel=3)
            return Outcome()
        outcome = tune(preview.problem, preview.device(), preview.name, preview.ordinal, trials, seconds)
        with self.lock:
            self._previewed.clear()
            for variant in self._variants.values():  # the records may serve those at nearby sizes too
                variant.executables, variant.fault_words = {}, {}
        return outcome

    @forks.held_off()
    def prepare(self, arguments: Arguments) -> Prepared:
        name, place, library = self.target_name(arguments), arguments.place, arguments.library
        device = None if name == targets.REFERENCE else targets.find_device(name, place.ordinal)
        staged = isinstance(device, Accelerator) and place == HOST
        variant, signature = self.find(arguments.described(staged), device.target if device else None)
        program, sizes = variant.program, signature.sizes
        positions = {name: position for position, name in enumerate(arguments.names)}
        outputs = [
            Output(t, runner.shape_of(t, sizes), positions[t.name] if t.storage in program.inputs else None)
            for t in program.outputs
        ]
        if device is None:
            return Prepared(interpreted_call(program, sizes, positions, library, place), outputs)
        with self.lock:
            executable = offers.winner(Problem(program, sizes, {}), device) or variant.executable(
                device.target
            )
            bound = runner.Bound(executable, device, sizes, positions)
            if isinstance(device, Accelerator):
                if staged:
                    return Prepared(staged_call(bound, device, library, place), outputs)
                if bound.executable.faults and device not in variant.fault_words:
                    variant.fault_words[device] = FaultWord(device, bound.executable.faults)
            word = variant.fault_words.get(device)
            if word and not library.defer_check and word not in self.fault_words:
                self.fault_words.append(word)
        call = direct_call(bound, arguments.libraries, library, place, word)
        if word and library.defer_check:
            call = announcing(partial(library.defer_check, word), call)
        is_resident = any(isinstance(value, Resident) for value in arguments.values)
        return Prepared(entering(device, call) if is_resident else call, outputs)
