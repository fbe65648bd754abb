"""What `ricci.train.compile` returns: it finds the plan for the model as it is now, and runs it."""

import math
import warnings
from collections.abc import Callable, Hashable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from ricci.compilation.crew import standing_by
from ricci.compilation.pipeline import collector_paused
from ricci.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from ricci.pytorch.backend.compilation import plan_for
from ricci.pytorch.backend.explanation import ModelReport, report_on
from ricci.pytorch.backend.options import Options
from ricci.pytorch.backend.plan import Plan
from ricci.pytorch.backend.promises import resolved
from ricci.pytorch.training.assembly import assemble
from ricci.pytorch.training.exchange import Buckets, Exchange, broadcast, group_of
from ricci.pytorch.training.inventory import Inventory, check_plain
from ricci.pytorch.training.rules import rule_type
from ricci.pytorch.training.tracing import Trace, trace
from ricci.pytorch.training.updates import Updates, has_gradient_hook
from ricci.pytorch.training.watch import Spec
from ricci.pytorch.training.workspace import Workspace, with_kept_seed
from ricci.runtime.arrays.tensors import autocast_type

_C: Any = torch._C
_MANY_PLANS = 16
_TRAINED_TYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class _Reach(NamedTuple):
    """What tracing found, by the numbers of the inventory's tensors."""

    trained: tuple[int, ...]
    written: frozenset[int]
    unread: frozenset[int]
    pinned: list[Any]

    @staticmethod
    def of(traced: Trace, inventory: Inventory) -> "_Reach":
        arguments = traced.module.graph.find_nodes(op="placeholder")[: len(inventory.tensors)]
        unread = frozenset(number for number, argument in enumerate(arguments) if not argument.users)
        written = frozenset({*traced.gradients, *traced.changes})
        return _Reach(tuple(traced.gradients), written, unread, inventory.pinned)


class _Ready(NamedTuple):
    """The arguments of a plan are `before`, the batch and `after`."""

    plan: Plan
    before: list[Tensor]
    after: list[Any]
    written: list[Tensor]


class Step:
    """`step(x, y)` trains on one batch, and returns its loss."""

    def __init__(
        self,
        model: nn.Module,
        loss_fn: Callable[[Any, Any], Tensor],
        optimizer: torch.optim.Optimizer,
        example: Sequence[Any],
        max_grad_norm: float | None,
        data_parallel: Any,
        options: Options,
    ) -> None:
        _check_arguments(model, loss_fn, example)
        rule_type(optimizer)
        model = getattr(model, "_orig_mod", model)
        if isinstance(model, nn.parallel.DistributedDataParallel):
            model, data_parallel = (
                model.module,
                model.process_group if data_parallel is None else data_parallel,
            )
        self._model, self._loss_fn, self._optimizer, self._options = model, loss_fn, optimizer, options
        self.max_grad_norm, self._group = max_grad_norm, group_of(data_parallel)
        self._reaches: dict[Hashable, _Reach] = {}
        self._plans: dict[Hashable, Plan] = {}
        self._workspace = Workspace()
        self._take_stock()
        if self._group:
            broadcast([*model.parameters(), *model.buffers(), *self._loss_parameters()], self._group)
        self._latest, *_ = self._plan(*self._batch(*example))
        self._example = pytree.tree_map_only(Tensor, lambda x: x.new_zeros(()).expand(x.shape), example)

    @property
    def max_grad_norm(self) -> float | None:
        """It may be changed between steps."""
        return self._max_grad_norm

    @max_grad_norm.setter
    def max_grad_norm(self, norm: float | None) -> None:
        if norm is not None and (not isinstance(norm, Real) or isinstance(norm, bool) or not norm > 0):
            raise ArgumentError(f"`max_grad_norm` is a positive number or None, not {norm!r}")
        self._max_grad_norm = norm

    def explain(self) -> ModelReport:
        """The kernels and calls of the latest plan: that of the example, or of a later batch."""
        return report_on([self._latest])

    def __call__(self, x: Any, y: Any) -> Tensor:
        key, batch = self._batch(x, y)
        if not (self._updates and self._inventory.watch.holds() and self._updates.are_current()):
            self._take_stock()
        self._latest, before, after, written = self._ready.get(key) or self._make_ready(key, batch)
        runner = self._workspace.runner(self._latest)
        assert self._updates
        self._updates.advance(self._max_grad_norm or math.inf)
        self._optimizer._opt_called = True  # type: ignore[attr-defined]  # or schedulers warn
        _C._increment_version(written)
        loss: Tensor = runner([*before, *batch, *after])[0]
        return loss

    def _batch(self, x: Any, y: Any) -> tuple[tuple[Any, ...], list[Tensor]]:
        """A key of all that may differ between calls, and the tensors. It starts with how they nest."""
        switches: tuple[Hashable, ...] = (
            self._max_grad_norm is None,
            _C._is_any_autocast_enabled() and (autocast_type("cpu"), autocast_type("cuda")),
            _C._get_fp32_precision_getter("cuda", "matmul"),
            _C._get_fp32_precision_getter("cuda", "conv"),
        )
        if type(x) is Tensor is type(y) and x.layout is torch.strided is y.layout:
            x, y = resolved(x), resolved(y)
            shapes = x.shape, x.stride(), x.dtype, x.device, y.shape, y.stride(), y.dtype, y.device
            return (None, shapes, switches), [x, y]
        parts, nesting = pytree.tree_flatten((x, y))
        for part in parts:
            if isinstance(part, Tensor):
                check_plain("the batch", part)
            elif not (part is None or isinstance(part, bool | int | float | str)):
                raise ArgumentTypeError(
                    f"a batch is made of torch tensors, but it holds a {type(part).__name__}"
                )
        parts = [resolved(part) if isinstance(part, Tensor) else part for part in parts]
        described = tuple(Spec.of(part) if isinstance(part, Tensor) else part for part in parts)
        switches += tuple(map(type, parts))  # or 1, 1.0 and True would be one key
        return (nesting, described, switches), [part for part in parts if isinstance(part, Tensor)]

    def _loss(self, key: tuple[Any, ...], batch: Sequence[Tensor]) -> Any:
        (nesting, described, _), tensors = key, iter(batch)
        if nesting is not None:
            parts = [next(tensors) if isinstance(part, Spec) else part for part in described]
            batch = pytree.tree_unflatten(parts, nesting)
        return self._loss_fn(self._model(batch[0]), batch[1])

    def _loss_parameters(self) -> list[Tensor]:
        return list(self._loss_fn.parameters()) if isinstance(self._loss_fn, nn.Module) else []

    def _take_stock(self) -> None:
        self._ready: dict[Hashable, _Ready] = {}
        self._updates: Updates | None = None
        self._trained: tuple[int, ...] = ()
        self._inventory = Inventory({"model": self._model, "loss_fn": self._loss_fn}, self._optimizer)

    def _trace(self, key: tuple[Any, ...], batch: Sequence[Tensor]) -> Trace:
        if not self._inventory.trained:
            raise ArgumentError("the optimizer has none of the model's parameters, or all of them are frozen")
        for tensor in batch:
            check_plain("the batch", tensor)
        return trace(lambda tensors: self._loss(key, tensors), self._inventory, batch, self._options)

    @collector_paused()
    @standing_by()
    def _plan(
        self, key: tuple[Any, ...], batch: Sequence[Tensor]
    ) -> tuple[Plan, _Reach, Updates, Buckets | None]:
        inventory, traced = self._inventory, None
        if (inventory.key, key) not in self._reaches:
            traced = self._trace(key, batch)
            self._reaches[inventory.key, key] = _Reach.of(traced, inventory)
        reach = self._reaches[inventory.key, key]
        parameters = {inventory.names[number]: inventory.tensors[number] for number in reach.trained}
        _check_parameters(parameters)
        inventory.check_apart(reach.written, reach.unread)
        updates = Updates(self._optimizer, parameters)
        buckets = self._group and Buckets.of(list(parameters.values()), self._group)
        whole = inventory.key, key, updates.layout
        if whole not in self._plans:
            clips = self._max_grad_norm is not None
            graph = assemble(traced or self._trace(key, batch), updates.layout, clips, buckets)
            self._plans[whole] = with_kept_seed(plan_for(graph, self._options))
            if len(self._plans) == _MANY_PLANS:
                warnings.warn(
                    f"this step was compiled {_MANY_PLANS} times: once for each shape of a batch, and for"
                    " each value of a module's attribute. Pad batches to a few shapes, and keep such values"
                    " in buffers.",
                    stacklevel=2,
                )
        return self._plans[whole], reach, updates, buckets

    @torch.inference_mode(False)
    def _make_ready(self, key: tuple[Any, ...], batch: Sequence[Tensor]) -> _Ready:
        inventory = self._inventory
        plan, reach, updates, buckets = self._plan(key, batch)
        if not self._updates or (reach.trained, updates.layout) != (self._trained, self._updates.layout):
            self._exchange = buckets and Exchange(buckets, self._group)
            updates.install()
            self._ready.clear()
            self._updates, self._trained = updates, reach.trained
        after = [*self._updates.tensors, *(self._exchange.arguments if self._exchange else ())]
        self._ready[key] = _Ready(
            plan, inventory.tensors, after, [inventory.tensors[n] for n in reach.written]
        )
        return self._ready[key]


def _check_arguments(model: Any, loss_fn: Any, example: Any) -> None:
    if not isinstance(model, nn.Module):
        raise ArgumentTypeError(f"`model` must be a torch.nn.Module, not a {type(model).__name__}")
    if not callable(loss_fn) or isinstance(loss_fn, type):
        kind = f"the class {loss_fn.__name__}" if isinstance(loss_fn, type) else f"a {type(loss_fn).__name__}"
        raise ArgumentTypeError(f"`loss_fn` must be a function or a module's instance, not {kind}")
    if not isinstance(example, tuple | list) or len(example) != 2:
        raise ArgumentTypeError("the example must be a pair `(x, y)`")


def _check_parameters(parameters: dict[str, Tensor]) -> None:
    first, device = next((name, parameter.device) for name, parameter in parameters.items())
    for name, parameter in parameters.items():
        if parameter.dtype not in _TRAINED_TYPES:
            raise UnsupportedError(f"`{name}` has the type {parameter.dtype}, which a step cannot train")
        if parameter.device != device:
            raise UnsupportedError(f"`{first}` is on {device}, but `{name}` is on {parameter.device}")
        if has_gradient_hook(parameter):
            raise UnsupportedError(f"`{name}` has a hook on its gradient, which would not run")
