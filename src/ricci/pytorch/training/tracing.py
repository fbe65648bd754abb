"""Traces the forward and the backward pass into one functional graph of ATen operators."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import fake_tensor
from torch._subclasses.functional_tensor import FunctionalTensorMode
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from ricci.errors import ArgumentError, UnsupportedError
from ricci.pytorch.backend.bool_masks import SpelledOutMasks
from ricci.pytorch.backend.decompositions import decompositions
from ricci.pytorch.backend.lowerings.attention_dropout import by_name
from ricci.pytorch.backend.lowerings.table import aten
from ricci.pytorch.backend.options import Options
from ricci.pytorch.backend.translation import CHANGING
from ricci.pytorch.tracing import explained, from_functional, to_functional
from ricci.pytorch.training.effects import no_lost_effects
from ricci.pytorch.training.inventory import Inventory
from ricci.pytorch.training.recurrent import traceable_recurrences
from ricci.pytorch.training.watch import Spec

_ON_DATA = (
    "the model or the loss takes a Python value from a tensor, as `.item()`, an `if` or batch norm's"
    " `momentum=None` do. A step is one fixed program"
)


class Trace(NamedTuple):
    """The graph takes the inventory's tensors, then the batch's. Both mappings are by a tensor's number."""

    module: GraphModule
    loss: Node
    gradients: dict[int, Node]  # of the trained tensors that the loss depends on
    changes: dict[int, Node]  # what the forward pass leaves in a tensor, such as running statistics


def trace(
    loss_of: Callable[[Sequence[Tensor]], Any],
    inventory: Inventory,
    batch: Sequence[Tensor],
    options: Options,
) -> Trace:
    count, changed, reached = len(inventory.tensors), list[int](), list[int]()

    def joint(*given: Tensor) -> list[Tensor]:
        tensors = [to_functional(tensor) for tensor in given]
        trained = [tensors[number].requires_grad_() for number in inventory.trained]
        with inventory.standing_in(tensors[:count]) as assigned, SpelledOutMasks():
            with no_lost_effects():
                loss = _checked(loss_of(tensors[count:]))
            with torch.autocast(loss.device.type, enabled=False):
                gradients = torch.autograd.grad(loss, trained, allow_unused=True)
        final = [from_functional(assigned.get(number, tensors[number])) for number in range(count)]
        changed.extend(number for number in range(count) if final[number] is not given[number])
        reached.extend(number for number, g in zip(inventory.trained, gradients) if g is not None)
        found = [loss, *(gradient for gradient in gradients if gradient is not None)]
        return [*map(from_functional, found), *(final[number] for number in changed)]

    specs = list(map(Spec.of, [*inventory.tensors, *batch]))
    shapes = ", ".join(f"{list(tensor.shape)} on {tensor.device}" for tensor in batch)
    with explained(_ON_DATA, f"the model and the loss on a batch of {shapes}"), tracing(specs) as examples:
        module = make_fx(joint, decompositions(options.vendor))(*examples)
    module.graph.eliminate_dead_code()
    outputs: Any = module.graph.output_node().args[0]
    loss, *others = outputs
    traced = Trace(module, loss, dict(zip(reached, others)), dict(zip(changed, others[len(reached) :])))
    _mark_captured_tensors(module, inventory)
    _check_results(traced, inventory)
    _check_backward(loss)
    return traced


@contextmanager
def tracing(specs: Sequence[Spec]) -> Iterator[list[Tensor]]:
    """As AOTAutograd traces. The Python dispatcher declares what batch normalisation changes."""
    sizes: list[Any] = [size for spec in specs for size in spec.shape]  # a package's may be symbols
    known = next((size.node.shape_env for size in sizes if isinstance(size, torch.SymInt)), None)
    fake_mode = fake_tensor.FakeTensorMode(
        allow_non_fake_inputs=True, shape_env=known or ShapeEnv(), static_shapes=True
    )
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(fake_mode)
        examples = [spec.empty() for spec in specs]
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        stack.enter_context(torch._dynamo.config.patch(error_on_nested_fx_trace=False))  # compiled parts
        stack.enter_context(enable_python_dispatcher())
        stack.enter_context(FunctionalTensorMode())
        stack.enter_context(traceable_recurrences())
        stack.callback(torch.clear_autocast_cache)
        yield examples


def _checked(loss: Any) -> Tensor:
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        found = f"the shape {list(loss.shape)}" if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
        raise ArgumentError(f"`loss_fn` must return a tensor of one element, but it gave {found}")
    if not loss.requires_grad:
        raise ArgumentError("the loss depends on none of the optimizer's parameters")
    return loss


def _mark_captured_tensors(module: GraphModule, inventory: Inventory) -> None:
    """The graph refers to tensors that no module holds, and they may be changed in place between steps."""
    for node in module.graph.find_nodes(op="get_attr"):
        held = operator.attrgetter(node.target)(module)
        if id(held) in inventory.strangers or any(held is inventory.tensors[n] for n in inventory.trained):
            raise UnsupportedError(
                f"a trained parameter of the shape {list(held.shape)} is used, but not as an attribute of the"
                " model or of `loss_fn`. Register it in one of them, and read it from there in each call."
            )
        node.meta[CHANGING] = all(user.target is not aten.lift_fresh_copy.default for user in node.users)


def _check_results(traced: Trace, inventory: Inventory) -> None:
    if not traced.gradients:
        raise ArgumentError("the loss depends on none of the optimizer's parameters")
    for number, gradient in traced.gradients.items():
        if gradient.meta["val"].layout is not torch.strided:
            raise UnsupportedError(f"`{inventory.names[number]}` has a sparse gradient. Use `sparse=False`.")
    for number, change in traced.changes.items():
        old, new = inventory.tensors[number], change.meta["val"]
        if (old.shape, old.dtype, old.device) != (new.shape, new.dtype, new.device):
            raise UnsupportedError(
                f"the forward pass gives `{inventory.names[number]}` another shape or type"
            )


def _check_backward(loss: Node) -> None:
    """A checkpoint repeats its random numbers by winding the generator back, which tracing does not see."""
    for node in loss.graph.nodes:
        target: Any = node.target
        is_random = torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())
        is_repeated = is_random and node > loss and "backward" not in str(target)
        if is_repeated and by_name(target, node.args, dict(node.kwargs)).get("dropout_p", True):
            raise UnsupportedError(
                f"the backward pass draws random numbers ({target}), as a checkpoint with dropout does"
            )
