"""Traces a module, or an exported program, for inference."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch._export.utils import _compiling_state_context
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.export import ExportedProgram
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from ricci.aot.contents import Contents
from ricci.aot.nesting import Nesting, constant
from ricci.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from ricci.pytorch.backend.bool_masks import SpelledOutMasks
from ricci.pytorch.backend.decompositions import decompositions
from ricci.pytorch.backend.lowerings.table import aten
from ricci.pytorch.packaging.closing import Graph, routines_of, unread_arguments
from ricci.pytorch.packaging.holdings import holdings_of, weights_file
from ricci.pytorch.packaging.naming import Names
from ricci.pytorch.packaging.shapes import Case, Shapes
from ricci.pytorch.tracing import explained, from_functional, to_functional
from ricci.pytorch.training.effects import no_lost_effects
from ricci.pytorch.training.inventory import Inventory
from ricci.pytorch.training.tracing import tracing
from ricci.pytorch.training.watch import Spec
from ricci.targets.device import Target

_ON_DATA = (
    "the model takes a Python value or a size from a tensor's elements, as `.item()` or an `if` do."
    " A package is one fixed program"
)


def model_contents(thing: nn.Module | ExportedProgram, targets: Sequence[Target], examples: Any) -> Contents:
    model: nn.Module
    if isinstance(thing, ExportedProgram):
        model = thing.module()
        call = _exported_call(thing, list(inspect.signature(model.forward).parameters), examples)
    else:
        model = getattr(thing, "_orig_mod", thing)
        call = _call_from(model, examples)
    traced = _Model(model, *call)
    shapes = Shapes(traced.inputs)
    if isinstance(thing, ExportedProgram):
        shapes.vary_as_exported(thing, [x for x in _stand_ins(thing) if isinstance(x, Tensor)])
    else:
        shapes.vary_as_marked()
    routines = routines_of(shapes, traced.graph, targets)
    takes = _with_skipped(model, traced.takes)
    return Contents("model", routines, takes, traced.returns, weights_file(traced.holdings))


class _Model:
    def __init__(self, model: nn.Module, args: Sequence[Any], named: Mapping[str, Any]) -> None:
        self._model, self._inventory = model, Inventory({"model": model})
        self.holdings, self._names = holdings_of(model, self._inventory)
        self.inputs: dict[str, Tensor] = {}
        labelled = zip([*_labels(model, args, named), *named], [*args, *named.values()])
        self.takes = {label: self._names.nesting_of(value, label, self.inputs) for label, value in labelled}
        self.returns: Nesting = {}
        self._call = pytree.tree_flatten((tuple(args), dict(named)))

    def graph(self, case: Case) -> Graph:
        inventory, outputs, changed = self._inventory, dict[str, Tensor](), list[int]()
        count, (leaves, nesting) = len(inventory.tensors), self._call

        def forward(*given: Tensor) -> list[Tensor]:
            tensors = list(map(to_functional, given))
            inputs = iter(tensors[count:])
            parts = [next(inputs) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
            args, named = pytree.tree_unflatten(parts, nesting)
            with (
                inventory.standing_in(tensors[:count]) as assigned,
                torch.no_grad(),
                SpelledOutMasks(),
                no_lost_effects(),
                _WithoutChecks(),  # type: ignore[no-untyped-call]
            ):
                result = self._model(*args, **named)
            self._note_result(result, outputs)
            final = [from_functional(assigned.get(number, tensor)) for number, tensor in enumerate(tensors)]
            changed.extend(number for number, tensor in enumerate(given) if final[number] is not tensor)
            results = (from_functional(x) if isinstance(x, FunctionalTensor) else x for x in outputs.values())
            return [*results, *(final[number] for number in changed)]

        specs = list(map(Spec.of, [*inventory.tensors, *case.inputs.values()]))
        # Libraries such as transformers look at no tensor's elements if they are told of an export.
        with (
            explained(_ON_DATA, "the model on `example_inputs`"),
            _compiling_state_context(),
            tracing(specs) as examples,
        ):
            module = make_fx(forward, decompositions())(*examples)
        inventory.check_apart(changed, unread_arguments(module))
        _write_back(module, changed, [*inventory.names, *case.inputs])
        return Graph(module, [*(holding.parameter for holding in self.holdings), *case.inputs], list(outputs))

    def _note_result(self, result: Any, outputs: dict[str, Tensor]) -> None:
        taken = Names([*self.inputs, *(holding.parameter.name for holding in self.holdings)])
        returns = taken.nesting_of(result, "output", outputs)
        if self.returns not in ({}, returns):
            raise ArgumentError("the model's results nest in another way at this size")
        self.returns = returns


def _write_back(module: torch.fx.GraphModule, changed: Sequence[int], names: Sequence[str]) -> None:
    """The graph's last results are the new values of those arguments."""
    graph, output = module.graph, module.graph.output_node()
    results: Any = output.args[0]
    arguments, kept = graph.find_nodes(op="placeholder"), len(results) - len(changed)
    for number, value in zip(changed, results[kept:]):
        old, new = arguments[number].meta["val"], value.meta["val"]
        if (old.shape, old.dtype) != (new.shape, new.dtype):
            raise UnsupportedError(f"the model gives `{names[number]}` another shape or type")
        with graph.inserting_before(output):
            graph.call_function(aten.copy_.default, (arguments[number], value)).meta["val"] = old
    output.args = (results[:kept],)


class _WithoutChecks(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """The check that follows a solver cannot be traced. Without it, the solver is refused by its name."""

    supports_higher_order_operators = True

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return None if function is aten._linalg_check_errors.default else function(*args, **kwargs or {})


def _call_from(model: nn.Module, examples: Any) -> tuple[Sequence[Any], Mapping[str, Any]]:
    if isinstance(examples, Mapping):  # the package takes them in the order of `forward`
        names = inspect.signature(model.forward).parameters
        return (), {name: examples[name] for name in [*names, *examples] if name in examples}
    if isinstance(examples, Tensor | tuple | list):
        return (examples,) if isinstance(examples, Tensor) else examples, {}
    given = "" if examples is None else f", not a {type(examples).__name__}"
    raise ArgumentTypeError(
        f"a module needs `example_inputs`: a tuple of its arguments, or a dictionary{given}"
    )


def _labels(model: nn.Module, args: Sequence[Any], named: Mapping[str, Any]) -> Iterator[str]:
    """Of the positional arguments."""
    try:
        bound = inspect.signature(model.forward).bind(*args, **named)
    except TypeError as error:
        raise ArgumentTypeError(f"`example_inputs` do not suit the model's `forward`: {error}") from None
    for name, value in bound.arguments.items():
        kind = bound.signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_POSITIONAL:
            yield from (f"{name}{number}" for number in range(len(value)))
        elif name not in named and kind is not inspect.Parameter.VAR_KEYWORD:
            yield name


def _with_skipped(model: nn.Module, takes: dict[str, Nesting]) -> dict[str, Nesting]:
    """An argument that the examples skip keeps its place, or its value would be taken for a later one's."""
    places, waiting = dict[str, Nesting](), set(takes)
    for name, argument in inspect.signature(model.forward).parameters.items():
        if not waiting or argument.kind not in (argument.POSITIONAL_ONLY, argument.POSITIONAL_OR_KEYWORD):
            break
        is_plain = isinstance(argument.default, bool | int | float | str | None)
        places[name] = takes.get(name) or constant(argument.default if is_plain else "its default")
        waiting.discard(name)
    return places | takes


def _stand_ins(program: ExportedProgram) -> list[Any]:
    """What the program was traced with, flat: fake tensors, and constants."""
    pairs = zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"))
    return [
        getattr(spec.arg, "value", node.meta.get("val"))
        for spec, node in pairs
        if spec.kind is torch.export.graph_signature.InputKind.USER_INPUT
    ]


def _ordered_like(examples: Any, traced: Any) -> Any:
    """At any depth, a dictionary's entries are put in the order that the program has them in."""
    if isinstance(examples, Mapping) and isinstance(traced, Mapping) and examples.keys() <= traced.keys():
        return [_ordered_like(examples[key], part) for key, part in traced.items() if key in examples]
    if isinstance(examples, tuple | list) and isinstance(traced, tuple | list):
        return [*map(_ordered_like, examples, traced), *examples[len(traced) :]]
    return examples


def _exported_call(
    program: ExportedProgram, names: Sequence[str], examples: Any
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """The examples may be flat, and say only which sizes to schedule for."""
    leaves = _stand_ins(program)
    if any(isinstance(leaf, torch.SymInt | torch.SymFloat) for leaf in leaves):
        raise UnsupportedError("the program takes a variable number. Pass it in a tensor, or as a constant.")
    places = [number for number, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
    if examples is None:
        tensors = [_example_of(leaves[place]) for place in places]
    else:
        args, named = pytree.tree_unflatten(leaves, program.call_spec.in_spec)
        traced = dict(zip(names, args)) | named if isinstance(examples, Mapping) else [*args, *named.values()]
        examples = _ordered_like(examples, traced)
        tensors = [leaf for leaf in pytree.tree_leaves(examples) if isinstance(leaf, Tensor)]
    if len(tensors) != len(places):
        raise ArgumentTypeError(
            f"the program takes {len(places)} tensors, but {len(tensors)} examples are given"
        )
    for place, tensor in zip(places, tensors):
        leaves[place] = tensor
    args, named = pytree.tree_unflatten(leaves, program.call_spec.in_spec)
    return args, named


def _example_of(like: Any) -> Tensor:
    shape = [size if isinstance(size, int) else int(size.node.hint or 2) for size in like.shape]
    return torch.zeros((), dtype=like.dtype, device=like.device).expand(shape)
