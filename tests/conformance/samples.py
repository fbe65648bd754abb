"""OpInfo's entries, and their samples as functions of a flat list of tensors."""

import copy
import random
import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch.utils import _pytree as pytree


@cache
def entries():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from torch.testing._internal import common_methods_invocations as database

    # Random entries reset the generator round each call, which cannot be traced and hides that they draw.
    database.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
    return {entry.full_name: entry for entry in database.op_db}


@dataclass(frozen=True)
class Settings:
    device: str = "cpu"
    limit: int | None = None  # samples of an entry in one type
    seed: int = 0
    dynamic: bool = False  # whether sizes are symbolic
    extremes: bool = False  # whether to take OpInfo's longer lists, with NaN, inf and odd strides


class Sample:
    def __init__(self, entry, number, given):
        self.entry, self.number = entry, number
        self._leaves, self._structure = pytree.tree_flatten(
            (given.input, given.args, given.kwargs), is_leaf=lambda part: isinstance(part, torch.Size)
        )
        self.tensors = [leaf for leaf in self._leaves if isinstance(leaf, torch.Tensor)]
        # Takes the part of a result that has one gradient, as the magnitudes of singular vectors do.
        self.differentiable = given.output_process_fn_grad
        # The eager run finds out whether it draws random numbers, and which results are views of arguments.
        self.is_random, self.views = False, []

    def _arguments(self, leaves):
        return pytree.tree_unflatten(leaves, self._structure)

    def __call__(self, tensors, precise=False):
        given = iter(tensors)
        leaves = [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in self._leaves]
        if precise:
            leaves = [torch.float64 if _is_float_type(leaf) else leaf for leaf in leaves]
        first, args, kwargs = self._arguments(leaves)
        return self.entry(first, *args, **kwargs)

    def call_arguments(self):
        first, args, _ = self._arguments(self._leaves)
        return first, *args

    def fresh_tensors(self, precise=False):
        return [_copy(tensor, precise) for tensor in self.tensors]

    def nudged(self, seed):
        """With its floats a few ulp smaller, so that every step rounds in another way."""
        twin, generator = copy.copy(self), torch.Generator().manual_seed(seed)
        twin.tensors = self.fresh_tensors()
        for tensor in (t for t in twin.tensors if t.is_floating_point() and t.is_contiguous()):
            steps = torch.randint(4, tensor.shape, generator=generator).to(tensor)
            tensor.detach().mul_(1 - steps * torch.finfo(tensor.dtype).eps)
        return twin

    def __str__(self):
        first, args, kwargs = self._arguments([_Shown(leaf) for leaf in self._leaves])
        parts = [*map(repr, (first, *args)), *(f"{name}={value!r}" for name, value in kwargs.items())]
        return f"sample {self.number} ({', '.join(parts)})"


@dataclass(repr=False)
class _Shown:
    value: object

    def __repr__(self):
        if not isinstance(self.value, torch.Tensor):
            return repr(self.value)
        return f"{str(self.value.dtype).removeprefix('torch.')}{list(self.value.shape)}"


def _is_float_type(value):
    return isinstance(value, torch.dtype) and value.is_floating_point


def _copy(tensor, precise):
    """With all its storage, since `as_strided` may look there."""
    dtype = torch.promote_types(tensor.dtype, torch.float64) if precise else tensor.dtype
    dtype = dtype if tensor.is_floating_point() or tensor.is_complex() else tensor.dtype
    new = tensor.detach()
    if tensor.layout is torch.strided:
        whole = new.as_strided([new.untyped_storage().nbytes() // new.element_size()], [1], 0)
        new = whole.to(dtype, copy=True).as_strided(new.shape, new.stride(), new.storage_offset())
    else:
        new = new.to(dtype, copy=True)
    return new.detach().requires_grad_(tensor.requires_grad)


def samples_of(entry, dtype, settings):
    if dtype not in entry.supported_dtypes(settings.device):
        return []
    has_gradient = entry.supports_autograd and dtype in entry.supported_backward_dtypes(settings.device)
    torch.manual_seed(settings.seed)
    random.seed(settings.seed)
    np.random.seed(settings.seed)
    generate = entry.reference_inputs if settings.extremes else entry.sample_inputs
    requires_grad = has_gradient and dtype.is_floating_point
    try:
        listed = list(
            enumerate(generate(settings.device, dtype, requires_grad=requires_grad, set_seed=False))
        )
    except ValueError:  # a few of the longer lists ask for the gradient of an integer
        listed = list(enumerate(generate(settings.device, dtype, set_seed=False)))
    if settings.limit is not None and len(listed) > settings.limit:
        chosen = random.Random(f"{settings.seed} {entry.full_name}").sample(listed, settings.limit)
        listed = sorted(chosen, key=lambda pair: pair[0])
    return [Sample(entry, number, given) for number, given in listed]
