"""Traces a training step so that one call is all of it. What Python did between steps, kernels do."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from ricci.aot import nesting
from ricci.aot.contents import Contents
from ricci.errors import ArgumentTypeError, UnsupportedError
from ricci.pytorch.backend.decompositions import decompositions
from ricci.pytorch.backend.lowerings.table import aten
from ricci.pytorch.backend.translation import STORED
from ricci.pytorch.packaging.closing import GENERATED_ONLY, Graph, routines_of, unread_arguments
from ricci.pytorch.packaging.holdings import Holding, embedded, holdings_of, parameter_like, weights_file
from ricci.pytorch.packaging.shapes import Case, Shapes
from ricci.pytorch.training.assembly import assemble
from ricci.pytorch.training.inventory import Inventory
from ricci.pytorch.training.step import Step
from ricci.pytorch.training.tracing import trace
from ricci.pytorch.training.updates import Updates
from ricci.pytorch.training.watch import Spec
from ricci.targets.device import Target


def step_contents(step: Step, targets: Sequence[Target], example: Any) -> Contents:
    if step._group:
        raise UnsupportedError("a package trains alone. Compile the step with `data_parallel=False`.")
    if example is not None and not (isinstance(example, tuple | list) and len(example) == 2):
        raise ArgumentTypeError("a step's `example_inputs` are a pair `(x, y)`")
    traced = _Step(step, step._example if example is None else example)
    shapes = Shapes(traced.inputs)
    shapes.vary_as_marked()
    routines = routines_of(shapes, traced.graph, targets)
    weights = weights_file([*traced.holdings, *traced.moments])
    return Contents("step", routines, traced.takes, nesting.parameter(traced.loss), weights)


class _Step:
    def __init__(self, step: Step, example: Sequence[Any]) -> None:
        self._step, self._batch = step, pytree.tree_flatten(tuple(example))
        self._inventory = Inventory({"model": step._model, "loss_fn": step._loss_fn}, step._optimizer)
        self.holdings, names = holdings_of(step._model, self._inventory)
        self.inputs: dict[str, Tensor] = {}
        self.takes = {name: names.nesting_of(part, name, self.inputs) for name, part in zip("xy", example)}
        self.loss, self.moments = names.fresh("loss"), list[Holding]()

    def _loss_of(self, batch: Sequence[Tensor]) -> Any:
        tensors, (leaves, shape) = iter(batch), self._batch
        x, y = pytree.tree_unflatten([next(tensors) if isinstance(p, Tensor) else p for p in leaves], shape)
        return self._step._loss_fn(self._step._model(x), y)

    def graph(self, case: Case) -> Graph:
        inventory, optimizer, largest_norm = self._inventory, self._step._optimizer, self._step.max_grad_norm
        traced = trace(self._loss_of, inventory, list(case.inputs.values()), GENERATED_ONLY)
        inventory.check_apart([*traced.gradients, *traced.changes], unread_arguments(traced.module))
        trained = {self.holdings[n].parameter.name: inventory.tensors[n] for n in traced.gradients}
        updates = Updates(optimizer, trained)
        module = assemble(traced, updates.layout, largest_norm is not None, None)
        settings = _settings(updates, optimizer, largest_norm)
        _compute_coefficients(module, len(inventory.tensors) + len(case.inputs), updates, optimizer, settings)
        moments = [
            _moment(f"optimizer.{key}.{name}", spec, optimizer.state.get(parameter, {}).get(key))
            for (name, parameter), entry in zip(trained.items(), updates.layout.entries)
            for key, spec in zip(entry.rule.state, entry.state)
        ]
        # The count goes with the moments: other weights, which bring neither, start the optimizer anew.
        steps = settings["step"]
        count = _moment("optimizer.step", Spec.of(steps), steps if steps.any() else None)
        self.moments = self.moments or [count, *moments]
        held = [count if k == "step" else embedded(f"optimizer.{k}", v) for k, v in settings.items()]
        held += moments
        arguments = [*(h.parameter for h in self.holdings), *case.inputs, *(h.parameter for h in held)]
        return Graph(module, arguments, [self.loss])  # type: ignore[arg-type]


def _moment(name: str, spec: Spec, value: Tensor | None) -> Holding:
    """It is zero unless the weights file has it."""
    return Holding(parameter_like(name, "state", spec._replace(device=torch.device("meta")).empty()), value)


def _settings(updates: Updates, optimizer: torch.optim.Optimizer, norm: float | None) -> dict[str, Tensor]:
    """The count of steps has an element for each cohort, and a setting one for each group."""
    groups = list(map(updates.cohorts[0].rule.settings, optimizer.param_groups))
    numbers: dict[str, Any] = {name: [group[name] for group in groups] for name in groups[0]}
    numbers |= {} if norm is None else {"max_grad_norm": norm}
    settings = {name: torch.tensor(value, dtype=torch.float64) for name, value in numbers.items()}
    return {"step": torch.tensor([cohort.steps for cohort in updates.cohorts]), **settings}


def _compute_coefficients(
    module: GraphModule,
    place: int,
    updates: Updates,
    optimizer: torch.optim.Optimizer,
    settings: dict[str, Tensor],
) -> None:
    """Replaces the argument at `place`, the vector that `Updates.advance` fills, by the settings."""
    graph, groups = module.graph, list(map(id, optimizer.param_groups))
    arguments = graph.find_nodes(op="placeholder")
    vector, like = arguments[place], arguments[place].meta["val"]

    def advance(*given: Tensor) -> tuple[Tensor, Tensor]:
        named = dict(zip(settings, given))
        steps = named.pop("step") + 1
        numbers = [named.pop("max_grad_norm", named["lr"].new_zeros(()))]
        for number, cohort in enumerate(updates.cohorts):
            own = {name: values[groups.index(id(cohort.group))] for name, values in named.items()}
            numbers += cohort.rule.coefficients(own, steps[number].double())
        return torch.stack(numbers).to(like.dtype), steps

    with like.fake_mode:
        examples = [torch.empty(x.shape, dtype=x.dtype, device=like.device) for x in settings.values()]
        part = make_fx(advance, decompositions())(*examples).graph
    with graph.inserting_before(vector):
        copies = {node: graph.node_copy(node) for node in part.find_nodes(op="placeholder")}
    counter = next(iter(copies.values()))
    # Here they can share a launch of the forward pass, and an update can still join its gradient's kernel.
    (loss,) = graph.output_node().all_input_nodes
    with graph.inserting_before(max(loss, arguments[-1]).next):
        results: Any = graph.graph_copy(part, copies)
        coefficients, steps = results
        coefficients.meta[STORED] = True
        graph.call_function(aten.copy_.default, (counter, steps)).meta["val"] = counter.meta["val"]
    vector.replace_all_uses_with(coefficients)
    graph.erase_node(vector)
