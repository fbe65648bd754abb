"""The callable that `ricci.op` returns."""

import contextlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from ricci import targets
from ricci.errors import ArgumentError, ArgumentTypeError
from ricci.ir.printer import show_program
from ricci.notation.script import Script
from ricci.runtime import arrays
from ricci.runtime.arguments import Arguments, as_number, in_order, missing
from ricci.runtime.report import Report, report
from ricci.runtime.runner import Call, FaultWord
from ricci.runtime.signature import Signature, describe, example, number_type
from ricci.runtime.variants import Prepared, Variant, Variants
from ricci.targets.device import Target

_MOST_SHAPES_KEPT = 1024


def _integer_key(number: int) -> Hashable:
    return -(2**31) <= number < 2**31 or (number.bit_length(),)


# By type. An argument of any other type takes the long way, and a tensor's type is added once it is seen.
_KEYS: dict[type, Callable[[Any], Hashable]] = {
    np.ndarray: arrays.NUMPY.key,
    float: type,
    bool: type,
    int: _integer_key,
}


class Op:
    """A program in index notation, compiled for the arguments that it meets. Make one with `ricci.op`."""

    def __init__(self, script: Script, name: str, target: str | None) -> None:
        self.name = name
        self._script = script
        self._variants = Variants(script, target)
        self._fault_words = self._variants.fault_words
        self._prepared: dict[Hashable, Prepared] = {}
        self._shortcuts: dict[Hashable, Call] = {}
        parameters = script.parameters.values()
        # The value of a size or a declared integer decides more than its type does.
        self._by_value = [
            i
            for i, p in enumerate(parameters)
            if p.role == "size" or (p.role == "scalar" and p.declaration and not p.declaration.dtype.is_float)
        ]
        if script.all_declared and all(p.declaration for p in parameters if p.role != "size"):
            # What is wrong at every size is reported now.
            self._variants.find([example(script, p) for p in parameters], None, remember=False, checked=False)

    def __call__(self, /, *args: Any, out: Any = None, **by_name: Any) -> Any:
        """Runs the op. One output comes back bare, several as a tuple."""
        if by_name:
            if "out" in self._script.parameters and out is not None:
                by_name["out"], out = out, None
            args = in_order(self._script, args, by_name)
        if self._fault_words:
            for word in self._fault_words:
                word.check()
        try:
            key = self._key(args)
        except (KeyError, IndexError, RuntimeError):
            return self._call_carefully(args, out, None)
        call = self._shortcuts.get(key) if out is None else None
        return call(args, None) if call else self._call_carefully(args, out, key)

    def _key(self, args: Sequence[Any]) -> Hashable:
        key = []
        for argument in args:
            key.append(_KEYS[type(argument)](argument))
        for position in self._by_value:
            key.append(args[position] if isinstance(args[position], int) else None)
        return tuple(key)

    def _call_carefully(self, args: Sequence[Any], out: Any, key: Hashable | None) -> Any:
        script = self._script
        if "out" in script.parameters and len(args) < len(script.parameters) and out is not None:
            args, out = in_order(script, args, {"out": out}), None
        arguments = Arguments(script, in_order(script, args, {}))
        arguments.separate_written()
        prepared = self._prepare(arguments)
        outs = self._outs(out)
        outputs = prepared.call(arguments.values, _destinations(arguments, prepared, outs))
        arguments.publish_writes()
        results = _delivered(
            arguments, prepared, outs, list(outputs) if len(prepared.outputs) > 1 else [outputs]
        )
        if out is None and _needs_nothing(arguments):
            for position, library in zip(arguments.layouts, arguments.libraries):
                _KEYS.setdefault(type(args[position]), library.key)
            with contextlib.suppress(KeyError):
                _remember(self._shortcuts, key or self._key(args), prepared.call)
        return results[0] if len(results) == 1 else tuple(results)

    def _prepare(self, arguments: Arguments) -> Prepared:
        described = arguments.described(staged=False)
        exact = tuple(described[position] for position in self._by_value)
        kinds = tuple(d if isinstance(d, arrays.Layout) else number_type(d) for d in described)
        key = kinds, exact, tuple(arguments.libraries)
        return self._prepared.get(key) or _remember(self._prepared, key, self._variants.prepare(arguments))

    def _outs(self, out: Any) -> list[Any]:
        count = len(self._script.outputs)
        outs = [None] * count if out is None else list(out) if isinstance(out, tuple | list) else [out]
        if len(outs) != count:
            raise ArgumentError(
                f"`out` takes one array for each of the outputs {', '.join(self._script.outputs)}"
            )
        return outs

    def _variant(
        self, args: Sequence[Any], by_name: Mapping[str, Any]
    ) -> tuple[Variant, Signature, Target | None]:
        script, arguments = self._script, None
        if args or by_name or not script.parameters:
            arguments = Arguments(script, in_order(script, args, by_name))
        name = self._variants.target_name(arguments)
        target = None if name == targets.REFERENCE else targets.find_target(name)
        if arguments:
            on_host = target is None or bool(target.capabilities.vector_bytes)
            described = arguments.described(staged=arguments.place == arrays.HOST and not on_host)
        else:
            described = [example(script, parameter) for parameter in script.parameters.values()]
            for parameter, value in zip(script.parameters.values(), described):
                if value is None:
                    raise missing(script, parameter, "Pass example arguments, or declare `inputs`.")
        return *self._variants.find(described, target, remember=False, checked=bool(arguments)), target

    def source(self, /, *args: Any, **by_name: Any) -> str:
        """The text generated for these arguments, or for the declared inputs. It needs no device."""
        variant, _, target = self._variant(args, by_name)
        if target is None:
            return show_program(variant.program) + "\n"
        launches = variant.executable(target).launches
        if len(launches) == 1:
            return launches[0].entry.source
        titles = [
            f"// Kernel {i + 1} of {len(launches)}, compiled on its own\n" for i in range(len(launches))
        ]
        return "\n".join(title + launch.entry.source for title, launch in zip(titles, launches))

    def explain(self, /, *args: Any, **by_name: Any) -> Report:
        """The kernels that these arguments, or the declared inputs, would run. It prints as a table."""
        variant, signature, target = self._variant(args, by_name)
        if target is None:
            return Report(
                self.name, targets.REFERENCE, describe(signature), list(self._script.outputs), [], 0
            )
        return report(self.name, describe(signature), variant.executable(target), signature.sizes)

    def __repr__(self) -> str:
        return f"<ricci op {self.name}({', '.join(self._script.parameters)})>"


def _remember(table: dict[Hashable, Any], key: Hashable, value: Any) -> Any:
    if len(table) >= _MOST_SHAPES_KEPT:
        table.clear()
    table[key] = value
    return value


def _needs_nothing(arguments: Arguments) -> bool:
    """Whether arguments like these can go straight to the kernels next time."""
    unchanged = all(value is given for value, given in zip(arguments.values, arguments.given))
    return unchanged and not arguments.written and not _tracked(arguments)


def _tracked(arguments: Arguments) -> list[Any]:
    return [array for array in arguments.adopted.values() if arrays.library_of(array).wants_gradient(array)]


def _destinations(arguments: Arguments, prepared: Prepared, outs: list[Any]) -> list[Any] | None:
    """The `out=` arrays, if kernels can write straight into them all."""
    direct = []
    for number, (out, (tensor, shape, position)) in enumerate(zip(outs, prepared.outputs)):
        label = "out" if len(outs) == 1 else f"out[{number}]"
        usable = out is not None and arguments.takes_result(
            label, arrays.adopt(label, out), tensor.dtype, shape
        )
        if position is None:
            direct.append(arrays.adopt(label, out) if usable else None)
    if any(array is None for array in direct):
        return None
    spans = sorted(((start := arrays.library_of(a).address(a)), start + a.nbytes) for a in direct)
    return direct if all(a[1] <= b[0] for a, b in zip(spans, spans[1:])) else None


def _delivered(arguments: Arguments, prepared: Prepared, outs: list[Any], outputs: list[Any]) -> list[Any]:
    """What the caller gets for each output."""
    convert = next(
        filter(None, (arrays.returner(arguments.given[position]) for position in arguments.layouts)), None
    )
    tracked, results = _tracked(arguments), []
    for out, output, (_, _, position) in zip(outs, outputs, prepared.outputs):
        if out is not None:
            array = arrays.adopt("out", out)
            library = arrays.library_of(array)
            if library.address(array) != arrays.library_of(output).address(output):
                library.assign(array, output)
            library.mark_changed(array)
            output = out
        elif position is not None:
            output = arguments.given[position]
        elif convert:
            output = convert(output)
        elif tracked:
            from ricci.runtime.torch_arrays import refuse_backward

            output = refuse_backward(output, tracked)
        results.append(output)
    return results


def op(
    ir: str,
    inputs: Sequence[str] | None = None,
    *,
    outputs: Sequence[str] | None = None,
    name: str | None = None,
    target: str | None = None,
    constants: Mapping[str, float] | None = None,
    tf32: bool = False,
) -> Op:
    """Makes an op from index notation.

    Args:
        ir: The program, such as ``"y[N] +=! x[N, C]"``.
        inputs: Declarations such as ``["x=float32[N:4096, 128]", "eps=float32"]``. Without them, types
            and sizes come from the call, and arguments are in the order of their first appearance.
        outputs: The results to return. The default is the last statement's.
        name: For reports. The default is the last output's.
        target: ``cpu``, ``cuda``, ``opencl`` or ``reference``, optionally with an architecture, as in
            ``cuda:sm_90a``. The default is where the arguments live.
        constants: Names to compile in, such as ``{"g": 4}``.
        tf32: Permits rounding float32 operands of a matrix instruction. No schedule does so at present.
    """
    if target is not None:
        targets.check_name(target)
    if not isinstance(constants or {}, Mapping):
        raise ArgumentTypeError("`constants` maps names to numbers, as in {'g': 4}")
    numbers = {key: as_number(key, value) for key, value in (constants or {}).items()}
    script = Script(ir, _strings("inputs", inputs), _strings("outputs", outputs), numbers)
    return Op(script, name or script.outputs[-1], target)


def _strings(label: str, given: Sequence[str] | None) -> Sequence[str] | None:
    if given is not None and not isinstance(given, str | list | tuple):
        raise ArgumentTypeError(f"`{label}` takes a list of strings, not {type(given).__name__}")
    return [given] if isinstance(given, str) else given


def synchronize() -> None:
    """Waits for every device that Ricci has used, and raises a fault that a kernel has reported."""
    for device in targets.open_accelerators():
        device.synchronize()
    for word in FaultWord.every:
        word.check()
