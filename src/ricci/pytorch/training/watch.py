"""Notices, in microseconds, that something which a compiled step rests on was replaced."""

from collections.abc import Collection, Sequence
from itertools import chain
from operator import is_
from typing import Any, NamedTuple

import torch
from torch import Tensor

_guards: Any = torch._C._dynamo.guards
_address = Tensor.data_ptr


class Spec(NamedTuple):
    """What kernels are compiled for."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    @staticmethod
    def of(tensor: Tensor) -> "Spec":
        return Spec(tuple(tensor.shape), tensor.stride(), tensor.dtype, tensor.device)

    def empty(self) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)


class Watch:
    """`containers` are lists, or live views of a dictionary's values. A tensor's elements may change."""

    def __init__(self, containers: Sequence[Collection[Any]], tensors: Sequence[Tensor]) -> None:
        self._containers, self._lengths = containers, list(map(len, containers))
        self._filled = [container for container in containers if container]
        self._members = list(chain.from_iterable(self._filled))
        self._tensors, self._addresses = tensors, list(map(_address, tensors))
        sizes, strides = [list(t.shape) for t in tensors], [list(t.stride()) for t in tensors]
        self._alike = _guards.TensorGuards(*tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides)

    def holds(self) -> bool:
        return (
            list(map(len, self._containers)) == self._lengths
            and all(map(is_, chain.from_iterable(self._filled), self._members))
            and self._alike.check(*self._tensors)
            and list(map(_address, self._tensors)) == self._addresses
        )
