"""An op as routines. For each target, a few classes of its variable sizes together cover every call."""

from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ricci.aot.routine import Parameter, Routine, Step
from ricci.compilation.pipeline import compile_program
from ricci.errors import ArgumentError, ArgumentTypeError, Error
from ricci.ir import ops
from ricci.ir.dtypes import INT64
from ricci.ir.prims import Prim
from ricci.ir.tensor import Program
from ricci.notation.limits import LARGEST_SIZE
from ricci.notation.script import Script
from ricci.runtime.arguments import Arguments, in_order, missing
from ricci.runtime.arrays.layouts import Layout
from ricci.runtime.op import Op
from ricci.runtime.signature import (
    EXAMPLE_SIZE,
    WIDE_LOAD,
    Signature,
    SizeClass,
    Specializer,
    example,
    number_type,
    signature_over,
)
from ricci.targets.device import Target

# Below these, an axis is counted in 32 bits, and a tensor map can describe an array.
_MANY_ROWS, _MANY_ELEMENTS = 2**24, 2**30


def returned(routine: Routine) -> tuple[str, ...]:
    """The parameters that a call of the op gives back: outputs, and inputs that it has updated."""
    (step,) = routine.steps
    return tuple(step.tensors[handle] for handle in step.executable.outputs)


def routines_of(
    op: Op, targets: Sequence[Target], example_inputs: Sequence[Any] | Mapping[str, Any] | None = None
) -> list[Routine]:
    script = op._script
    described = _described(script, example_inputs)
    return [
        _routine(script, described, signature, program, target)
        for target in targets
        for signature, program in _programs(script, described, not target.capabilities.vector_bytes)
    ]


def _described(script: Script, examples: Any) -> list[Any]:
    """A row-major Layout for each tensor, and the numbers."""
    if examples is None:
        described = [example(script, parameter) for parameter in script.parameters.values()]
        for parameter, value in zip(script.parameters.values(), described):
            if value is None:
                raise missing(script, parameter, "Pass `example_inputs`, or declare the op's `inputs`.")
        return described
    if not isinstance(examples, Mapping | list | tuple):
        raise ArgumentTypeError(f"`example_inputs` takes a tuple or a dict, not {type(examples).__name__}")
    given = (
        in_order(script, (), examples) if isinstance(examples, Mapping) else in_order(script, examples, {})
    )
    described = Arguments(script, given).described(staged=True)
    for parameter, value in zip(script.parameters.values(), described):
        declared = parameter.declaration
        sizes = zip(declared.shape or (), value.shape) if declared and isinstance(value, Layout) else ()
        is_zero = parameter.role == "size" and value == 0
        if is_zero or any(dimension.name and not size for dimension, size in sizes):
            raise ArgumentError(
                f"a variable size is 0 in the example for `{parameter.name}`. Give a typical one."
            )
    return described


def _programs(script: Script, described: list[Any], wide_loads: bool) -> Iterator[tuple[Signature, Program]]:
    """The first is the one that the op itself would run for the example, so its tuning records fit."""
    specializer = Specializer(script)
    first = specializer.signature(described, wide_loads)
    # An op compiles a size argument in until it changes. A package will not see it change.
    specializer.first_seen |= {p.name: None for p in script.parameters.values() if p.role == "size"}
    usual = specializer.signature(described, wide_loads)
    program = script.elaborate(usual.tensors, usual.numbers, usual.sizes)
    derived = [tensor.name for tensor in program.inputs if tensor.shape != usual.tensors[tensor.name].shape]
    first, first_program = _elaborated(script, first, derived)
    yield first, first_program

    def over(classes: dict[str, SizeClass]) -> tuple[Signature, Program]:
        return _elaborated(script, signature_over(script, described, classes), derived)

    def changes_types(wider: Program) -> bool:
        """An axis turns int64 as its extent grows, but a package's outputs have one type each."""
        return [t.dtype for t in wider.outputs] != [t.dtype for t in first_program.outputs]

    seen = [first.classes]
    for classes in _wider_classes(script, usual, program, wide_loads):
        if classes not in seen:
            seen.append(classes)
            try:
                if not changes_types((wider := over(classes))[1]):
                    yield wider
            except Error:
                # No multiples may satisfy a program, such as one that needs an odd size.
                if all(served.factor == 1 for served in classes.values()):
                    raise
    if usual.classes:
        widest = over({name: _widened(script, usual, name, LARGEST_SIZE, low=0) for name in usual.classes})
        if changes_types(widest[1]):
            widest = over(_widest_short_of(lambda classes: changes_types(over(classes)[1]), usual.classes))
        yield widest


def _widest_short_of(
    is_too_wide: Callable[[dict[str, SizeClass]], bool], usual: Mapping[str, SizeClass]
) -> dict[str, SizeClass]:
    """The sizes keep the proportions that they were planned for."""
    most = max(served.planned for served in usual.values())

    def up_to(high: int) -> dict[str, SizeClass]:
        highs = {name: max(2, high * served.planned // most) for name, served in usual.items()}
        return {name: SizeClass(0, top, 1, min(top, EXAMPLE_SIZE)) for name, top in highs.items()}

    return up_to(bisect(range(LARGEST_SIZE), False, key=lambda high: is_too_wide(up_to(high))) - 1)


def _elaborated(script: Script, signature: Signature, derived: list[str]) -> tuple[Signature, Program]:
    """`derived` inputs, such as an output's gradient, are not declared: the program tells their shapes."""
    tensors = dict(signature.tensors)
    for name in derived:
        unknown = (
            ops.counter(Prim.SIZE, f"{name}.size({d})", 0, LARGEST_SIZE)
            for d in range(len(tensors[name].shape))
        )
        tensors[name] = replace(tensors[name], shape=tuple(unknown))
    program = script.elaborate(tensors, signature.numbers)
    if derived:
        tensors |= {
            t.name: replace(tensors[t.name], shape=t.shape) for t in program.inputs if t.name in derived
        }
        program = script.elaborate(tensors, signature.numbers)
    return replace(signature, tensors=tensors), program


def _wider_classes(
    script: Script, usual: Signature, program: Program, wide_loads: bool
) -> Iterator[dict[str, SizeClass]]:
    """Sizes that strides are made of decide a kernel's form, so they keep their class the longest."""
    shapes = [tensor.shape for tensor in (*program.inputs, *program.outputs)]
    in_strides = {symbol for shape in shapes for size in shape[1:] or shape for symbol in size.free}
    inner = {name: served for name, served in usual.classes.items() if served.symbol(name) in in_strides}
    widened = partial(_widened, script, usual)
    many_rows = {name: widened(name, _MANY_ROWS) for name in usual.classes}
    yield many_rows | inner
    large = _MANY_ELEMENTS if len(usual.classes) == 1 else _MANY_ROWS
    if wide_loads:
        yield {name: widened(name, large, WIDE_LOAD if name in inner else 1) for name in usual.classes}
        yield many_rows | {name: served._replace(factor=1) for name, served in inner.items()}
    yield {name: widened(name, large) for name in usual.classes}


def _widened(
    script: Script, usual: Signature, name: str, high: int, factor: int = 1, low: int = 1
) -> SizeClass:
    served = usual.classes[name]
    planned = served.planned if name in script.hints else max(served.planned, EXAMPLE_SIZE)
    return SizeClass(low, max(high, served.high), factor, planned)


def _routine(
    script: Script, described: list[Any], signature: Signature, program: Program, target: Target
) -> Routine:
    executable = compile_program(program, target)
    parameters = []
    for (name, parameter), value in zip(script.parameters.items(), described):
        if tensor := signature.tensors.get(name):
            parameters.append(
                Parameter(name, "updated" if name in script.written else "input", tensor.dtype, tensor.shape)
            )
        elif parameter.role == "size":
            parameters.append(Parameter(name, "size", INT64, value=signature.numbers[name].expr))
        else:
            dtype = parameter.declaration.dtype if parameter.declaration else number_type(value)
            parameters.append(Parameter(name, "scalar", dtype))
    # A pass may add a suffix such as `.0`, and not alike in every routine.
    names = [tensor.name for tensor in executable.inputs]
    names += [tensor.name.partition(".")[0] for tensor in executable.results]
    for handle, result in enumerate(executable.results, len(executable.inputs)):
        while names[handle] in (parameter.name for parameter in parameters):  # as a gradient's may be
            names[handle] += "_"
        parameters.append(Parameter(names[handle], "output", result.dtype, result.shape))
    return Routine(target.name, tuple(parameters), (Step(executable, tuple(names)),))
