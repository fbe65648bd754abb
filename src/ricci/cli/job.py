"""A program and its inputs as the command line gives them. Only this file looks behind `Op`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

import ricci
from ricci.aot.paths import path_from
from ricci.cli.inputs import parse_constants, parse_inputs
from ricci.cli.options import default_target
from ricci.cli.program_file import read_program
from ricci.cutlass.candidates import offer
from ricci.cutlass.registry import Registry
from ricci.errors import ArgumentError, LimitError, NotationError
from ricci.ir.interpreter import Bindings
from ricci.ir.tensor import Program
from ricci.notation.declarations import Declaration
from ricci.notation.script import Script
from ricci.notation.source import nearest
from ricci.runtime.arguments import Arguments, missing
from ricci.runtime.measuring.tuner import Outcome
from ricci.runtime.op import op_of
from ricci.runtime.variants import Variants

_TYPICAL_SIZE = 1024  # `source` and `explain` plan for this where a named size has no value
_TENSOR_FORMS = "`-i 'NAME=float32[512, 64]'` or `-i NAME=file.npy`"


class Job:
    def __init__(
        self,
        program: str,
        inputs: list[str] | None,
        constants: list[str] | None,
        outputs: list[str] | None,
        target: str | None,
        cutlass: list[str] | None = None,
        quiet_division: bool = False,
    ) -> None:
        for folder in cutlass or ():
            offer(Registry(path_from("--cutlass", folder)))
        self.target = target or default_target()
        self._text = read_program(program)
        self._constants = parse_constants(constants or ())
        given = parse_inputs(inputs or (), self._constants)
        self.values = given.values
        self._declarations = [str(_with_hints(d, self.values)) for d in given.declarations.values()]
        selected = [name.strip() for names in outputs for name in names.split(",")] if outputs else None
        self._script = self._parse(selected, quiet_division)
        self.outputs, self.written = self._script.outputs, sorted(self._script.written)
        self._check_names()

    def _parse(self, outputs: list[str] | None, quiet_division: bool) -> Script:
        try:
            return Script(self._text, self._declarations, outputs, self._constants, False, quiet_division)
        except NotationError as error:
            advice = str(error).replace("Declare it in `inputs`", f"Add {_TENSOR_FORMS}")
            raise NotationError(advice) from None

    def _check_names(self) -> None:
        script = self._script
        known = [*script.parameters, *sorted(map(str, script.carried_sizes))]
        for name in self.values:
            if name in self._constants:
                raise ArgumentError(f"`{name}` is both an input and a constant")
            if name not in known:
                cure = nearest(name, known, f"It takes ({', '.join(known)}).")
                raise ArgumentError(f"the program has no input or size `{name}`. {cure}")
        for name, parameter in script.parameters.items():
            if parameter.role == "size" and name in script.hints:
                self.values.setdefault(name, script.hints[name])
            if name not in self.values and (parameter.role == "size" or not parameter.declaration):
                raise missing(script, parameter, f"Add `-i {name}=NUMBER`.")

    def op(self, target: str | None = None) -> ricci.Op:
        return op_of(
            self._text,
            self._declarations,
            outputs=self.outputs,
            target=target or self.target,
            constants=self._constants,
            quiet_division=self._script.quiet_division,
        )

    @property
    def to_generate(self) -> list[Declaration]:
        return [declared for name, declared in self._script.declared.items() if name not in self.values]

    def shape(self, declared: Declaration, unknown: int | None = None) -> tuple[int, ...]:
        shape = []
        for dimension in declared.shape or ():
            name = dimension.name
            size = self.values.get(name, self._script.hints.get(name)) if name else dimension.size
            if size is None and unknown is None:
                cure = f"Add `-i {name}=1024`, or write `{name}:1024`."
                raise ArgumentError(f"nothing gives the size {name} of `{declared}`. {cure}")
            shape.append((unknown or 0) if size is None else size)
        return tuple(shape)

    def arguments(self, generated: Mapping[str, Any]) -> dict[str, Any]:
        """In the op's order."""
        known = {**self.values, **generated}
        return {name: known[name] for name in self._script.parameters}

    def placeholders(self) -> list[Any]:
        """Arguments with the right layouts and no memory behind them, for calls that run nothing."""
        made = {d.name: _placeholder(d, self.shape(d, _TYPICAL_SIZE)) for d in self.to_generate}
        return list(self.arguments(made).values())

    def tune(self, trials: int, seconds: float | None) -> Outcome:
        return Variants(self._script, self.target).tune(self.placeholders(), {}, trials, seconds)

    def tensor_program(self) -> tuple[Program, Bindings]:
        """The program before any transform, and the values of its sizes."""
        described = Arguments(self._script, self.placeholders()).described(staged=False)
        variant, signature = Variants(self._script, None).find(described, None)
        return variant.program, dict(signature.sizes.items())


def _with_hints(declared: Declaration, values: Mapping[str, Any]) -> Declaration:
    """Kernels are scheduled for the size that `-i N=512` gives, unless the declaration has its own hint."""
    if declared.shape is None:
        return declared
    shape = []
    for dimension in declared.shape:
        size = values.get(dimension.name or "", 0)
        if type(size) is not int or size < 0:
            raise ArgumentError(f"`{dimension.name}` is a size, so it takes a whole number of at least 0")
        shape.append(replace(dimension, size=size) if size and dimension.size is None else dimension)
    return replace(declared, shape=tuple(shape))


def _placeholder(declared: Declaration, shape: tuple[int, ...]) -> Any:
    if declared.shape is None:
        return np.ones((), declared.dtype.numpy).item()
    strides = [declared.dtype.size] * len(shape)
    for d in reversed(range(len(shape) - 1)):
        strides[d] = strides[d + 1] * shape[d + 1]
    try:
        # NumPy's strided views cannot carry bfloat16's type, so it is put on afterwards.
        stub = np.empty(16, f"u{declared.dtype.size}")
        return np.lib.stride_tricks.as_strided(stub, shape, strides).view(declared.dtype.numpy)
    except (ValueError, OverflowError):
        raise LimitError(f"`{declared}` is too large to address") from None
