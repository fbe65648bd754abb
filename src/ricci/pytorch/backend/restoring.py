"""Undoes what a call of a model changed, for `ricci.explain`, which must call it to see all its graphs."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ricci.pytorch.backend.overlaps import is_plain


class Originals:
    """Copies of tensors, each from before the first graph that may change it."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[Tensor, Tensor, Tensor]] = {}

    def keep(self, tensors: Iterable[Any]) -> None:
        for tensor in tensors:
            if is_plain(tensor) and id(tensor) not in self._copies:
                once = tensor.detach()[tuple(slice(None if step else 1) for step in tensor.stride())]
                self._copies[id(tensor)] = tensor, once.data, once.clone()  # the first holds the key

    def keep_inputs(self, changed: set[int], inputs: Sequence[Any]) -> None:
        """Batch normalisation changes buffers unnoticed, so only parameters are taken at Dynamo's word."""
        self.keep(x for i, x in enumerate(inputs) if i in changed or not isinstance(x, nn.Parameter))

    def restore(self) -> None:
        for _, tensor, copy in reversed(self._copies.values()):  # where they overlap, the oldest copy counts
            if not torch.equal(tensor, copy):
                with torch.inference_mode(tensor.is_inference()):
                    tensor.copy_(copy)


@contextmanager
def restored(model: Any) -> Iterator[Originals]:
    """The tensors that are added, the attributes of the model's modules, and the random generators."""
    owner, originals = getattr(model, "__self__", model), Originals()
    modules = list(owner.modules()) if isinstance(owner, nn.Module) else []
    tables = [(table, dict(table)) for module in modules for table in (vars(module), module._buffers)]
    originals.keep(buffer for module in modules for buffer in module._buffers.values())
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)  # type: ignore[no-untyped-call]
    with torch.random.fork_rng(devices, device_type="cuda"):
        try:
            yield originals
        finally:
            originals.restore()
            for table, before in tables:
                table.clear()
                table.update(before)
