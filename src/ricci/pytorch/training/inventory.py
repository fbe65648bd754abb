"""The tensors of a model and its loss, and all else of theirs that tracing depends on."""

import warnings
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import NoneType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ricci.errors import UnsupportedError
from ricci.pytorch.backend.overlaps import is_plain
from ricci.pytorch.training.watch import Spec, Watch
from ricci.runtime.arrays.tensors import OWN_DEVICE

_LITERALS = (NoneType, bool, int, float, str, torch.dtype)
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_DERIVED = ("_flat_weights", "_flat_weight_refs")  # a recurrent layer lists its parameters again by itself


class Table(NamedTuple):
    """One of a module's dictionaries."""

    prefix: str
    entries: dict[str, Any]
    is_registered: bool  # whether it holds parameters or buffers, and not plain attributes


class Inventory:
    def __init__(self, roots: Mapping[str, Any], optimizer: torch.optim.Optimizer | None = None) -> None:
        modules = {
            module: name
            for title, root in roots.items()
            if isinstance(root, nn.Module)
            for name, module in root.named_modules(prefix=title)
        }
        for module, name in modules.items():
            if isinstance(module, torch.jit.ScriptModule):
                raise UnsupportedError(f"`{name}` is TorchScript. Give the module that it was made from.")
        self._tables = [
            Table(name, entries, entries is not vars(module))
            for module, name in modules.items()
            for entries in (module._parameters, module._buffers, vars(module))
        ]
        named: dict[int, tuple[str, Tensor]] = {}
        for prefix, entries, _ in self._tables:
            for key, value in entries.items():
                if isinstance(value, Tensor):
                    named.setdefault(id(value), (f"{prefix}.{key}", value))
        self.names, self.tensors = [name for name, _ in named.values()], [t for _, t in named.values()]
        self._numbers = {identity: number for number, identity in enumerate(named)}
        for name, tensor in named.values():
            check_plain(name, tensor)
        param_groups = optimizer.param_groups if optimizer else []
        optimized = {id(p) for group in param_groups for p in group["params"] if p.requires_grad}
        self.trained = [number for identity, number in self._numbers.items() if identity in optimized]
        self.strangers = optimized - named.keys()  # by identity: optimized, but held by no module
        others = [getattr(module, name) for module in modules for name in ("_modules", *_HOOKS)]
        self.pinned: list[Any] = [*modules]  # the key holds their identities, which must not be reused
        self.key = (
            tuple(map(Spec.of, self.tensors)),
            tuple(self.trained),
            tuple(tuple(map(self._described, table.entries.items())) for table in self._tables),
            tuple(tuple(map(self._described, table.items())) for table in others),
        )
        views = [entries.values() for entries in (*(table.entries for table in self._tables), *others)]
        groups = [param_groups, *(group["params"] for group in param_groups)]
        self.watch = Watch([*views, *groups], self.tensors)

    def _described(self, entry: tuple[Any, Any]) -> Hashable:
        key, value = entry
        if isinstance(value, Tensor):
            return key, Tensor, self._numbers[id(value)]
        if _is_literal(value):
            return key, repr(value)
        self.pinned.append(value)
        return key, id(value)

    def check_apart(self, written: Collection[int], unread: Collection[int] = ()) -> None:
        """Kernels take two tensors for two places."""
        used = {n: tensor for n, tensor in enumerate(self.tensors) if n in written or n not in unread}
        spans = sorted((t.data_ptr(), t.data_ptr() + _reach(t), n) for n, t in used.items() if t.numel())
        unfinished: dict[int, int] = {}
        for start, stop, second in spans:
            unfinished = {first: end for first, end in unfinished.items() if end > start}
            for first in unfinished:
                if first in written or second in written:
                    raise UnsupportedError(
                        f"`{self.names[first]}` and `{self.names[second]}` share memory."
                        " To tie weights, give both modules the same Parameter."
                    )
            unfinished[second] = stop

    @contextmanager
    def standing_in(self, stand_ins: Sequence[Tensor]) -> Iterator[dict[int, Tensor]]:
        """The modules hold these meanwhile. Afterwards, the dictionary has what was assigned over them."""
        saved = [dict(table.entries) for table in self._tables]
        for table, before in zip(self._tables, saved):
            table.entries.update(
                {key: stand_ins[self._numbers[id(t)]] for key, t in before.items() if isinstance(t, Tensor)}
            )
        assigned: dict[int, Tensor] = {}
        try:
            with self._keeping_containers():
                yield assigned
            for table, before in zip(self._tables, saved):
                assigned |= self._assignments(table, before, stand_ins)
        finally:
            for table, before in zip(self._tables, saved):
                table.entries.clear()
                table.entries.update(before)

    @contextmanager
    def _keeping_containers(self) -> Iterator[None]:
        """Stand-ins left in a module's list or dictionary would keep it from being copied or saved."""
        saved = [
            (f"{prefix}.{key}", value, value.copy())
            for prefix, entries, _ in self._tables
            for key, value in entries.items()
            if type(value) in (list, dict) and key not in ("_parameters", "_buffers", *_DERIVED)
        ]
        try:
            yield
        finally:
            for name, container, before in saved:
                if _identities(container) != _identities(before):
                    container.clear()
                    container.extend(before) if isinstance(container, list) else container.update(before)
                    _warn_of_state(name)

    def _assignments(
        self, table: Table, before: dict[str, Any], stand_ins: Sequence[Tensor]
    ) -> Iterator[tuple[int, Tensor]]:
        for key, new in table.entries.items():
            old = before.get(key)
            if isinstance(old, Tensor) and isinstance(new, Tensor):
                number = self._numbers[id(old)]
                # A plain attribute with a history is derived from parameters again in each call.
                if new is not stand_ins[number] and (table.is_registered or not new.requires_grad):
                    yield number, new
            elif not (new is old or key in _DERIVED or (_is_literal(new) and repr(new) == repr(old))):
                _warn_of_state(f"{table.prefix}.{key}")


def _warn_of_state(name: str) -> None:
    warnings.warn(
        f"the forward pass changes `{name}`, which a compiled step does not do. Keep such state in a buffer.",
        stacklevel=1,
    )


def _identities(container: list[Any] | dict[Any, Any]) -> list[int]:
    return list(map(id, container.values() if isinstance(container, dict) else container))


def check_plain(name: str, tensor: Tensor) -> None:
    if nn.parameter.is_lazy(tensor):
        raise UnsupportedError(f"`{name}` is lazy. Call the model once before compiling it.")
    if not is_plain(tensor):
        raise UnsupportedError(f"`{name}` is sparse, nested or a subclass ({type(tensor).__name__})")
    if tensor.device.type not in ("cpu", "cuda", OWN_DEVICE):
        raise UnsupportedError(
            f"`{name}` is on the device {tensor.device}. Use the CPU or CUDA, or Vulkan, DirectX or OpenCL."
        )


def _is_literal(value: Any) -> bool:
    return all(map(_is_literal, value)) if type(value) is tuple else isinstance(value, _LITERALS)


def _reach(tensor: Tensor) -> int:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return (last + 1) * tensor.element_size()
