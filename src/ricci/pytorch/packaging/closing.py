"""A traced graph as one program that needs nothing from PyTorch, and that program as routines."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._python_dispatch import _disable_current_modes

from ricci.aot.routine import Parameter, Routine, Step
from ricci.compilation.pipeline import compile_parts
from ricci.errors import ArgumentError, UnsupportedError
from ricci.ir import ops
from ricci.ir.dtypes import INT64
from ricci.ir.expr import Expr
from ricci.ir.tensor import Fault, Program, Requirement, Tensor, Write
from ricci.notation.limits import LARGEST_SIZE
from ricci.pytorch.backend.arrays import Array
from ricci.pytorch.backend.choices import DTYPES, objection
from ricci.pytorch.backend.execution import require
from ricci.pytorch.backend.lowerings.table import aten
from ricci.pytorch.backend.options import Options
from ricci.pytorch.backend.plan import Call, Measure
from ricci.pytorch.backend.translation import Translation
from ricci.pytorch.packaging.holdings import embedded, kept_strides
from ricci.pytorch.packaging.numbers import ON_FLOATS, as_float, requirements_of
from ricci.pytorch.packaging.shapes import Case, Shapes
from ricci.targets.device import Target

GENERATED_ONLY = Options(vendor=False)
SEED = "random.seed"
_SEED_STEP = 0x61C8864680B583EB  # odd and far from 0, so runs from nearby seeds share no draws
# Tracing has checked these, or has noted them among its guards.
_SETTLED = {aten._assert_tensor_metadata.default, aten._assert_scalar.default}
_SETTLED |= {aten.sym_constrain_range.default, aten.sym_constrain_range_for_size.default}
_MOST_NAMED = 8
_GROWTH = 256  # of all variable sizes together, from the example's, within which they count as bounded


class Graph(NamedTuple):
    """It changes an argument by a last `copy_`."""

    module: GraphModule
    arguments: Sequence[Parameter | str]  # for each placeholder: what is held, or the name of an input
    outputs: Sequence[str]


@dataclass(frozen=True)
class _Closed:
    parameters: tuple[Parameter, ...]
    program: Program
    name_of: Callable[[Tensor], str]
    is_bounded: bool


def unread_arguments(module: GraphModule) -> set[int]:
    return {n for n, node in enumerate(module.graph.find_nodes(op="placeholder")) if not node.users}


def routines_of(shapes: Shapes, trace: Callable[[Case], Graph], targets: Sequence[Target]) -> list[Routine]:
    forms = []
    for case in shapes.cases():
        try:
            _tidy((graph := trace(case)).module)
        except ArgumentError:  # a model may refuse a size of 1, as batch norm does in training
            if case.is_general:
                raise
            continue
        forms.append(whole := _closed(graph, case, is_bounded=False))
        if case.symbols and any(map(_gains_by_bounds, targets)):
            bounded = _closed(graph, case, is_bounded=True)
            forms += [bounded] * (bounded.parameters != whole.parameters)
    held = {p.name: p for form in forms for p in form.parameters if p.is_held}  # constants differ by case
    return [
        _routine(form, held.values(), target)
        for target in targets
        for form in reversed(forms)
        if _gains_by_bounds(target) or not form.is_bounded
    ]


def _gains_by_bounds(target: Target) -> bool:
    """Sizes near the example's let a GPU count in 32 bits, and move tiles by tensor maps."""
    return not target.capabilities.vector_bytes


def _routine(form: _Closed, held: Iterable[Parameter], target: Target) -> Routine:
    parts = compile_parts(form.program, target)
    steps = tuple(Step(part, tuple(map(form.name_of, part.inputs + part.results))) for part in parts)
    return Routine(target.name, (*(p for p in form.parameters if not p.is_held), *held), steps)


class _Translation(Translation):
    """Its arguments lie as a package keeps them, and its seed is state."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__(module, GENERATED_ONLY)
        self.seed: Tensor | None = None
        self.refused: dict[str, str] = {}  # the reason for each operator

    def _held(self, name: str, value: Any, slot: int, measures: list[Measure]) -> Any:
        if self.refused or not (expected := self.expected(value)):
            return super()._held(name, value, slot, measures)
        layout = kept_strides(value) and expected.strides
        self.stages.place(tensor := Tensor(name, expected.dtype, expected.shape, layout or None), slot)
        self._shared.add(tensor)
        return Array.reading(tensor)

    def _draw_seed(self) -> Expr:
        self.seed = Tensor(SEED, INT64, ())
        return self.seed.read(())

    def _apply(self, node: Node) -> Any:
        if isinstance(node.meta.get("val"), torch.SymFloat) and node.target in ON_FLOATS:
            operands: Any = map_arg(node.args, self._values.__getitem__)
            if all(isinstance(operand, Expr | int | float) for operand in operands):
                return ON_FLOATS[node.target](*map(as_float, operands))
        return super()._apply(node)

    def _call(self, node: Node) -> Any:
        """It goes on, so that one error can name every such operator."""
        self.refused.setdefault(str(node.target), self.reasons.get(node, "it has no lowering"))
        return super()._call(node)


def _closed(graph: Graph, case: Case, is_bounded: bool) -> _Closed:
    with _disable_current_modes():
        translation = _Translation(graph.module)
        _declare_sizes(translation, case, is_bounded)
        stages, outputs = translation.run()
        _refuse_calls(translation.refused)
        constants = {slot: _constant(value) for slot, value in translation.constants.items()}

    def passed(name: str, role: Any, like: torch.Tensor) -> Parameter:
        if problem := objection(like, translation.device):
            raise UnsupportedError(f"a package cannot pass `{name}`: {problem}")
        return Parameter(name, role, DTYPES[like.dtype], tuple(map(translation.sizes.of, like.shape)))

    by_slot, nodes = dict[int, Parameter](), graph.module.graph
    for slot, (argument, node) in enumerate(zip(graph.arguments, nodes.find_nodes(op="placeholder"))):
        is_written = any(user.target is aten.copy_.default and user.args[0] is node for user in node.users)
        role = "updated" if is_written else "input"
        by_slot[slot] = passed(argument, role, node.meta["val"]) if isinstance(argument, str) else argument
    for name, place, node in zip(graph.outputs, outputs, nodes.output_node().all_input_nodes, strict=True):
        by_slot[place.number] = passed(name, "output", node.meta["val"])

    program = next((stage for stage in stages if isinstance(stage, Program)), None)
    if program is None:
        raise UnsupportedError("the model returns no tensor, and changes none")
    read = set(map(translation.stages.slot, program.inputs))
    by_slot |= {slot: constant for slot, constant in constants.items() if slot in read}
    if translation.seed in program.inputs:
        assert translation.seed
        first = torch.tensor(torch.initial_seed() & INT64.limits[1])
        by_slot[translation.stages.slot(translation.seed)] = embedded(SEED, first).parameter
        program = program.with_statements([*program.statements, _next_seed(translation.seed)])

    checks = (stage.args for stage in stages if isinstance(stage, Call) and stage.operator is require)
    requirements = [Requirement(holds, Fault(error, tuple(text))) for holds, error, *text in checks]
    requirements += requirements_of(case.symbols, translation.sizes)

    def name_of(tensor: Tensor) -> str:
        slot = translation.stages.slot(tensor)
        return by_slot[slot].name if slot in by_slot else f"intermediate {slot}"

    program = replace(program, requirements=tuple(requirements), lends_results=True)
    return _Closed(tuple(by_slot.values()), program, name_of, is_bounded)


def _tidy(module: GraphModule) -> None:
    """Each output becomes a new row-major tensor, which costs nothing where it is one already."""
    graph, output = module.graph, module.graph.output_node()
    for node in reversed(graph.nodes):
        # `record_function` only labels a range for PyTorch's profiler.
        if node.target in _SETTLED or getattr(node.target, "namespace", None) == "profiler":
            graph.erase_node(node)

    def copied(node: Node) -> Node:
        like = node.meta["val"]
        with graph.inserting_after(node if node.op != "placeholder" else last), like.fake_mode:
            copy = graph.call_function(aten.clone.default, (node,))
            copy.meta["val"] = like.new_empty(like.shape)
        return copy

    last = graph.find_nodes(op="placeholder")[-1] if graph.find_nodes(op="placeholder") else output
    output.args = map_arg(output.args, copied)
    graph.eliminate_dead_code()


def _declare_sizes(translation: Translation, case: Case, is_bounded: bool) -> None:
    """Tracing may have found that one size follows from others. Those are then the only symbols."""
    free = {size.node.expr for size in case.symbols.values() if size.node.expr.is_Symbol}
    for name, size in case.symbols.items():
        if size.node.expr.is_number:
            if case.is_general:
                raise ArgumentError(f"{name} should vary, but the model works only where it is {size}")
        elif size.node.expr in free:
            most = round(size.node.hint * _GROWTH ** (1 / len(free))) if is_bounded else LARGEST_SIZE
            translation.sizes.declare(size, is_extent=True, name=name, most=most)


def _constant(value: torch.Tensor) -> Parameter:
    held = embedded("a constant of the model", value).parameter
    digest = hashlib.sha256(
        repr((held.dtype, held.shape, held.strides)).encode() + (held.initial or b"")
    ).hexdigest()
    return replace(held, name=f"constant.{digest[:16]}")


def _refuse_calls(reasons: dict[str, str]) -> None:
    named = [f"{operator} ({reason})" for operator, reason in reasons.items() if "built-in" not in operator]
    if named := named or list(reasons):
        listed = ", ".join(named[:_MOST_NAMED]) + ", ..." * (len(named) > _MOST_NAMED)
        raise UnsupportedError(f"a package holds generated kernels only, and Ricci cannot generate {listed}")


def _next_seed(seed: Tensor) -> Write:
    after = replace(seed, replaces=seed)
    return Write((after,), (), (seed.read(()) + _SEED_STEP,), (), ops.TRUE, None, origins=(SEED,))
