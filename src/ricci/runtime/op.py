"""The callable that `ricci.op` returns."""

import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from ricci import forks, targets, torch_hooks
from ricci.errors import ArgumentError, ArgumentTypeError, Error
from ricci.ir.printer import show_program, show_signature
from ricci.notation.script import Script
from ricci.runtime import catalogue, saved_ops
from ricci.runtime.arguments import Arguments, as_number, in_order
from ricci.runtime.arrays.layouts import Layout
from ricci.runtime.arrays.libraries import is_torch
from ricci.runtime.calls import Call
from ricci.runtime.delivery import Delivery
from ricci.runtime.report import Report, report
from ricci.runtime.runner import shape_of
from ricci.runtime.scripts import definition
from ricci.runtime.scripts.gradients import GradientScript, SavingScript, worth_saving
from ricci.runtime.shortcuts import Shortcuts, remember
from ricci.runtime.signature import Signature, describe, number_type
from ricci.runtime.variants import Prepared, Variants


class Detour(NamedTuple):
    """A way to the kernels through PyTorch, for a call that needs more than their results."""

    call: Call
    is_repeatable: bool = False  # whether it suits any arguments with the same key


class Op:
    """A program in index notation, compiled for the arguments that it meets. Make one with `ricci.op`."""

    @forks.held_off()
    def __init__(self, script: Script, name: str, target: str | None) -> None:
        self.name = name
        self._script = script
        self._variants = Variants(script, target)
        self._fault_words = self._variants.fault_words
        self._prepared: dict[Hashable, Prepared] = {}
        self._shortcuts, self._run_shortcuts = Shortcuts(script), Shortcuts(script)
        self._gradients: dict[Hashable, Op] = {}
        self._trainings: dict[Hashable, Training] = {}
        self._training_choices: dict[Hashable, Training] = {}
        self._relatives: dict[Hashable, Op] = {}
        arguments, steps = definition.written_out(script)
        self._definition = json.dumps({**arguments, "name": name, "target": target, "steps": steps})
        self._variants.check_declared()

    @torch_hooks.traced_as_op
    def __call__(self, /, *args: Any, out: Any = None, **by_name: Any) -> Any:
        """Runs the op. One output comes back bare, several as a tuple."""
        if out is not None and "out" in self._script.parameters and self._is_an_input(args):
            by_name["out"], out = out, None
        if by_name:
            args = in_order(self._script, args, by_name)
        if self._fault_words:
            for word in self._fault_words:
                word.check()
        shortcuts = self._shortcuts
        if out is None and (latest := shortcuts.latest) and latest[0](args):
            return latest[1](args, None)
        shortcut = shortcuts.by_key.get(shortcuts.key(args, out))
        result = shortcut and shortcut(args, out)
        if result is not None:
            return result
        return torch_hooks.untraced(self._call_carefully)(args, out)

    def _is_an_input(self, args: Sequence[Any]) -> bool:
        """`out=` is the op's own input of that name, unless that was passed by position."""
        return list(self._script.parameters).index("out") >= len(args)

    def _call_carefully(self, args: Sequence[Any], out: Any) -> Any:
        args = in_order(self._script, args, {})
        given = (*args, *(out if isinstance(out, tuple | list) else [out]))
        if any(map(is_torch, given)) and (detour := torch_hooks.find_detour(self, args, out)):
            if detour.is_repeatable:
                self._shortcuts.add(args, detour.call)
            return detour.call(args, out)
        return self._run_carefully(args, out, self._shortcuts)

    def _run(self, args: Sequence[Any]) -> Any:
        """For the end of a detour: the kernels alone, whatever PyTorch is recording."""
        for word in self._fault_words:
            word.check()
        shortcuts = self._run_shortcuts
        if (latest := shortcuts.latest) and latest[0](args):
            return latest[1](args, None)
        shortcut = shortcuts.by_key.get(shortcuts.key(args, None))
        result = shortcut and shortcut(args, None)
        return torch_hooks.untraced(self._run_carefully)(args, None, shortcuts) if result is None else result

    def _run_carefully(self, args: Sequence[Any], out: Any, shortcuts: Shortcuts) -> Any:
        arguments = Arguments(self._script, args)
        arguments.separate_written()
        prepared = self._prepare(arguments)
        delivery = Delivery(arguments, prepared.outputs, out)
        computed = prepared.call(arguments.values, delivery.direct_results())
        arguments.publish_writes()
        if arguments.need_nothing and out is None and not arguments.written:
            shortcuts.add(args, prepared.call)
        elif arguments.need_nothing and (out is None or delivery.direct_layout):
            shortcuts.add_writing(arguments, out, delivery.direct_layout, prepared.call)
        return delivery.finish(computed)

    def _prepare(self, arguments: Arguments) -> Prepared:
        described = arguments.described(staged=False)
        decisive = tuple(value_key(described[position]) for position, value_key in self._shortcuts.value_keys)
        kinds = tuple(d if isinstance(d, Layout) else number_type(d) for d in described)
        key = kinds, decisive, tuple(arguments.libraries)
        return self._prepared.get(key) or remember(self._prepared, key, self._variants.prepare(arguments))

    @forks.held_off()
    def source(self, /, *args: Any, **by_name: Any) -> str:
        """The text generated for these arguments, or for the declared inputs. It needs no device."""
        preview = self._variants.preview(args, by_name)
        if preview.target is None:
            return show_program(preview.variant.program) + "\n"
        executable = preview.variant.executable(preview.target.native or preview.target)
        texts = [launch.entry.source for launch in executable.launches]
        if len(texts) == 1:
            return texts[0]
        title = f"// Kernel {{}} of {len(texts)}, compiled on its own\n"
        return "\n".join(title.format(number) + text for number, text in enumerate(texts, 1))

    @forks.held_off()
    def explain(self, /, *args: Any, **by_name: Any) -> Report:
        """The kernels that these arguments, or the declared inputs, would run. It prints as a table."""
        preview = self._variants.preview(args, by_name)
        variant, inputs = preview.variant, describe(preview.signature)
        if preview.target is None:
            outputs = list(map(show_signature, variant.program.outputs))
            return Report(self.name, targets.REFERENCE, inputs, outputs, [], 0)
        return report(self.name, inputs, preview.executable(preview.target), preview.problem, preview.device)

    def tune(self, /, *args: Any, trials: int = 32, seconds: float | None = None, **by_name: Any) -> Self:
        """Searches for faster parameters, for these arguments or the declared inputs, and returns the op.

        The arguments are neither read nor changed. What is found is kept, and serves later processes and
        nearby sizes too. No trial begins after `seconds`, and Ctrl-C keeps the best so far. If tensors among
        the arguments require gradients, the two passes that autograd runs are tuned too, each as long.
        """
        interrupted = self._tune_alone(args, by_name, trials, seconds)
        if (args or by_name) and not (interrupted or self._script.written):
            self._tune_training(
                Arguments(self._script, in_order(self._script, args, by_name)), trials, seconds
            )
        return self

    def _tune_alone(
        self, args: Sequence[Any], by_name: Mapping[str, Any], trials: int, seconds: float | None
    ) -> bool:
        """Whether it was interrupted."""
        outcome = self._variants.tune(args, by_name, trials, seconds)
        self._prepared = {}
        self._shortcuts, self._run_shortcuts = Shortcuts(self._script), Shortcuts(self._script)
        return outcome.interrupted

    def _tune_training(self, arguments: Arguments, trials: int, seconds: float | None) -> None:
        args = arguments.given
        if not (wrt := tuple(n for n, x in zip(arguments.names, args) if getattr(x, "requires_grad", False))):
            return
        training = self._training(wrt, args)
        if training.forward._tune_alone(args, {}, trials, seconds):
            return
        preview, allocator = training.forward._variants.preview(args, {}), arguments.library.allocator
        results = [
            allocator(output.dtype, shape_of(output, preview.signature.sizes), arguments.place)()
            for output in preview.variant.program.outputs
        ]
        given = [*args, *(results[place] for place in training.kept), *results[: len(self._script.outputs)]]
        training.backward._tune_alone(given, {}, trials, seconds)

    def grad(self, wrt: Sequence[str] | None = None) -> "Op":
        """An op that takes the inputs, then a gradient for each output, and gives the gradients of `wrt`.

        The default is every tensor of floats. It changes no input, even where this op does.
        """
        names = _strings("wrt", wrt)
        key = None if names is None else tuple(names)
        if key not in self._gradients:
            self._gradients[key] = Op(
                GradientScript(self._script, key), f"{self.name}.grad", self._variants.target
            )
        return self._gradients[key]

    def save(self) -> Self:
        """Keeps the op under its name, for any process to find in `ricci.ops`, and returns it."""
        arguments, steps = definition.written_out(self._script)
        if steps:
            raise ArgumentError(
                f"`{self.name}` is derived from another op. Save that one, and derive it again."
            )
        saved_ops.check_name(self.name)
        saved_ops.write(self.name, {**arguments, "target": self._variants.target})
        catalogue.forget(self.name)
        return self

    def _training(self, wrt: tuple[str, ...], args: Sequence[Any]) -> "Training":
        """What is worth saving depends on the sizes, so this is for arguments like these."""
        return self._training_for(wrt, self._variants.preview(args, {}).signature)

    @forks.held_off()
    def _training_for(self, wrt: tuple[str, ...], signature: Signature) -> "Training":
        if known := self._training_choices.get((wrt, signature.key)):
            return known
        program = self._script.elaborate(signature.tensors, signature.numbers)
        saved, target = worth_saving(program, wrt, signature), self._variants.target
        if (wrt, saved) not in self._trainings:
            saving = SavingScript(self._script, wrt, saved)
            backward = Op(GradientScript(self._script, wrt, saved), f"{self.name}.grad", target)
            self._trainings[wrt, saved] = Training(Op(saving, self.name, target), saving.kept, backward)
        return remember(self._training_choices, (wrt, signature.key), self._trainings[wrt, saved])

    def _derived(self, kind: Callable[[Script, Any], Script], option: Hashable) -> "Op":
        if (kind, option) not in self._relatives:
            self._relatives[kind, option] = Op(kind(self._script, option), self.name, self._variants.target)
        return self._relatives[kind, option]

    def __reduce__(self) -> tuple[Callable[[str], "Op"], tuple[str]]:
        """A copy is made from the text, since loaded kernels cannot be copied."""
        return op_from, (self._definition,)

    def __repr__(self) -> str:
        return f"<ricci op {self.name}({', '.join(self._script.parameters)})>"


class Training(NamedTuple):
    forward: Op  # gives the outputs, then further tensors to save
    kept: tuple[int, ...]  # which of all those the backward op takes, between the inputs and the gradients
    backward: Op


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
        name: For reports, and for `save`. The default is the last output's.
        target: ``cpu``, ``cuda``, ``vulkan`` or another back end, optionally with an architecture, as in
            ``cuda:sm_90a``. The default is where the arguments live.
        constants: Names to compile in, such as ``{"g": 4}``.
        tf32: Permits rounding float32 operands to TF32, so that matrix units can multiply them.
    """
    return op_of(ir, inputs, outputs, name, target, constants, tf32)


@forks.held_off()
def op_of(
    ir: str,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    name: str | None = None,
    target: str | None = None,
    constants: Mapping[str, float] | None = None,
    tf32: bool = False,
    quiet_division: bool = False,
) -> Op:
    """`ricci.op`, with the option that only programs written for Antares need."""
    if target is not None:
        targets.check_name(target)
    if name is not None and not isinstance(name, str):
        raise ArgumentTypeError(f"`name` takes a string, not {type(name).__name__}")
    named = isinstance(constants, Mapping) and all(isinstance(key, str) for key in constants)
    if constants is not None and not named:
        raise ArgumentTypeError("`constants` maps names to numbers, as in {'g': 4}")
    numbers = {key: as_number(key, value) for key, value in (constants or {}).items()}
    inputs, outputs = _strings("inputs", inputs), _strings("outputs", outputs)
    script = Script(ir, inputs, outputs, numbers, bool(tf32), bool(quiet_division))
    return Op(script, name or script.outputs[-1], target)


def op_from(text: str) -> Op:
    """The op with this `_definition`."""
    try:
        arguments = json.loads(text)
        steps = arguments.pop("steps")
        base = op_of(**arguments)
        script = definition.after_steps(base._script, steps)
    except Error:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ArgumentError(f"this is not the definition of an op: {error!r}") from None
    return Op(script, base.name, base._variants.target) if steps else base


def _strings(label: str, given: Sequence[str] | None) -> Sequence[str] | None:
    if given is not None and not isinstance(given, str | list | tuple):
        raise ArgumentTypeError(f"`{label}` takes a list of strings, not {type(given).__name__}")
    return [given] if isinstance(given, str) else given
