"""A model or a training step as the contents of a package. It needs no device, whatever the targets are."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from ricci.aot.contents import Contents
from ricci.compilation.pipeline import collector_paused
from ricci.pytorch.packaging.models import model_contents
from ricci.pytorch.packaging.steps import step_contents
from ricci.pytorch.training.step import Step
from ricci.runtime.arrays.libraries import element_type
from ricci.targets.device import Target


@contextmanager
def _without_cpu_libraries() -> Iterator[None]:
    """PyTorch's choice among them puts guards on a convolution's sizes, and hides an LSTM's arithmetic."""
    state: Any = torch._C
    was_on = state._get_mkldnn_enabled(), state._get_nnpack_enabled()
    state._set_mkldnn_enabled(False)
    state._set_nnpack_enabled(False)
    try:
        yield
    finally:
        state._set_mkldnn_enabled(was_on[0])
        state._set_nnpack_enabled(was_on[1])


@collector_paused()
@_without_cpu_libraries()
def contents_of(thing: Any, targets: Sequence[Target], example_inputs: Any) -> Contents:
    example_inputs = pytree.tree_map_only(np.ndarray, _like, example_inputs)
    if isinstance(thing, Step):
        return step_contents(thing, targets, example_inputs)
    return model_contents(thing, targets, example_inputs)


def _like(array: Any) -> torch.Tensor:
    dtype = element_type("example_inputs", array.dtype.name)
    return torch.zeros((), dtype=getattr(torch, dtype.name)).expand(array.shape)


def is_packageable(thing: Any) -> bool:
    return isinstance(thing, Step | torch.nn.Module | torch.export.ExportedProgram)
