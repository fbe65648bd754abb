"""The scripts of an op's gradient."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ricci.errors import ArgumentError, ArgumentTypeError
from ricci.ir import ops
from ricci.ir.dtypes import DType
from ricci.ir.expr import Expr, find
from ricci.ir.prims import Prim
from ricci.ir.tensor import Program, Tensor
from ricci.notation.script import Script
from ricci.notation.source import nearest
from ricci.notation.values import Value
from ricci.runtime.runner import shape_of
from ricci.runtime.scripts.derived import DerivedScript, shaped_like
from ricci.runtime.signature import Signature, Specializer, example
from ricci.transforms.gradient import programs
from ricci.transforms.gradient.programs import Saved
from ricci.transforms.gradient.reverse import Source

Sizes = Mapping[Expr, int] | None


def _has_gradient(source: Source) -> bool:
    return source.dtype.is_float and source.dtype.bits > 8


def sources_of(
    wrt: Sequence[str] | None, tensors: Mapping[str, Tensor], numbers: Mapping[str, Value]
) -> dict[str, Source]:
    """By the names of their gradients. Without `wrt`, they are all the tensors that can have one."""
    sources: dict[str, Source] = {}
    for name in [name for name, tensor in tensors.items() if _has_gradient(tensor)] if wrt is None else wrt:
        found: list[Source] = (
            [tensors[name]] if name in tensors else [*find([numbers[name].expr], Prim.SCALAR)]
        )
        if not found or not _has_gradient(found[0]):
            dtype = tensors[name].dtype if name in tensors else numbers[name].dtype
            raise ArgumentTypeError(f"`{name}` is {dtype}, which has no gradient. Leave it out of `wrt`.")
        sources[f"d{name}"] = found[0]
    if not sources:
        raise ArgumentTypeError("no input is a tensor of floats, so there is no gradient to give")
    return sources


class GradientScript(DerivedScript):
    """Takes the inputs, then any saved tensors, then a gradient for each output."""

    def __init__(self, base: Script, wrt: Sequence[str] | None, saved: Sequence[Saved] | None = None) -> None:
        super().__init__(base)
        for name in wrt or ():
            if name not in base.parameters:
                cure = nearest(str(name), base.parameters, f"The op takes ({', '.join(base.parameters)}).")
                raise ArgumentError(f"`wrt` names `{name}`, which is not an input. {cure}")
        if wrt is not None and not 0 < len(set(wrt)) == len(wrt):
            raise ArgumentError(f"`wrt` must name at least one input, and each once: got {list(wrt)}")
        self.wrt, self.saved, self.written = None if wrt is None else tuple(wrt), saved, set()
        self._kept = self.add_tensors(f"{kept.name}.saved" for kept in saved or ())
        self._gradients = self.add_tensors(f"d{name}" for name in base.outputs)
        self.outputs = tuple(f"d{name}" for name in wrt or self._assumed_floats())

    def _assumed_floats(self) -> list[str]:
        tensors = [p for p in self.base.parameters.values() if p.role == "tensor"]
        return [p.name for p in tensors if not p.declaration or p.declaration.dtype.is_float]

    @property
    def examples(self) -> Mapping[str, tuple[DType, tuple[int, ...]]]:
        given = [example(self.base, parameter) for parameter in self.base.parameters.values()]
        if None in given:
            return {}
        signature = Specializer(self.base).signature(given, wide_loads=False)
        outputs = self.base.elaborate(signature.tensors, signature.numbers).outputs
        own = {n: (t.dtype, shape_of(t, signature.sizes)) for n, t in zip(self._gradients, outputs)}
        return {**self.base.examples, **own}

    def elaborate(
        self, tensors: Mapping[str, Tensor], numbers: Mapping[str, Value], sizes: Sizes = None
    ) -> Program:
        program = self.elaborate_base(tensors, numbers, sizes)
        if len(program.outputs) != len(self._gradients):
            raise ArgumentError("some inputs of the first gradient are not floats: name its `wrt`")
        sources = sources_of(self.wrt, {tensor.name: tensor for tensor in program.inputs}, numbers)
        models = dict(zip(self._gradients, program.outputs))
        if self.saved:
            kept = programs.forward(program, sources, [saved.name for saved in self.saved])
            models |= dict(zip(self._kept, kept.outputs[len(program.outputs) :]))
        given = {name: shaped_like(tensors[name], model) for name, model in models.items()}
        program = replace(
            program,
            requirements=(
                *program.requirements,
                *(check for _, check in given.values() if check.holds is not ops.TRUE),
            ),
        )
        saved = (
            None
            if self.saved is None
            else {s.name: given[name][0] for s, name in zip(self.saved, self._kept)}
        )
        return programs.backward(program, sources, [given[name][0] for name in self._gradients], saved)


def worth_saving(program: Program, wrt: Sequence[str], signature: Signature) -> tuple[Saved, ...]:
    tensors = {tensor.name: tensor for tensor in program.inputs}
    return tuple(programs.worth_saving(program, sources_of(wrt, tensors, signature.numbers)))


class SavingScript(DerivedScript):
    """Gives the outputs, then what else the gradient would have to make again."""

    def __init__(self, base: Script, wrt: Sequence[str], saved: Sequence[Saved]) -> None:
        super().__init__(base)
        self.wrt, self.saved = tuple(wrt), saved
        self._names = [kept.name for kept in saved if kept.output is None]
        self.outputs = (*base.outputs, *(f"{name}.saved" for name in self._names))

    @property
    def kept(self) -> tuple[int, ...]:
        """Where each saved tensor stands among the outputs."""
        first = len(self.base.outputs)
        return tuple(first + self._names.index(s.name) if s.output is None else s.output for s in self.saved)

    def elaborate(
        self, tensors: Mapping[str, Tensor], numbers: Mapping[str, Value], sizes: Sizes = None
    ) -> Program:
        program = self.elaborate_base(tensors, numbers, sizes)
        return programs.forward(program, sources_of(self.wrt, tensors, numbers), self._names)
