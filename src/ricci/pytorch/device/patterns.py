"""Parts a call into a pattern, which one kernel could serve, and the numbers that it could take."""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ricci.ir.tensor import BOUNDARY

# Integers, by their types in a schema. The others, such as a dimension, shape the kernel.
_SCALARS, _SIZES = {"Tensor", "number"}, {"SymInt"}


class Number(NamedTuple):
    value: int | float
    is_size: bool  # and at least 2, as PyTorch's symbols for sizes are


class Hole(NamedTuple):
    """Stands for the next of a call's numbers."""

    kind: type


class After(NamedTuple):
    """A stride that steps over the whole of another dimension."""

    dimension: int


class Outline(NamedTuple):
    """A tensor, but for its numbers."""

    dtype: torch.dtype
    device: torch.device
    shape: tuple[int | Hole, ...]
    strides: tuple[tuple[int, int | Hole | After], ...]  # by dimension, innermost first
    start: int  # 1 stands for any that is off a boundary

    def empty(self, numbers: Iterator[Any]) -> Tensor:
        shape = [next(numbers) if isinstance(size, Hole) else size for size in self.shape]
        strides: list[Any] = [0] * len(shape)
        for dimension, step in self.strides:
            if isinstance(step, After):
                strides[dimension] = strides[step.dimension] * shape[step.dimension]
            else:
                strides[dimension] = next(numbers) if isinstance(step, Hole) else step
        if not self.start:
            return torch.empty_strided(shape, strides, dtype=self.dtype, device=self.device)
        end = self.start + 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
        return torch.empty(end, dtype=self.dtype, device=self.device).as_strided(shape, strides, self.start)


class Listed(NamedTuple):
    parts: tuple[Hashable, ...]


class Literal(NamedTuple):
    text: str  # as numbers, 1 and True would be equal, and so would 0.0 and -0.0
    value: Hashable


class Call:
    """`names` and `values` are those of the arguments that were given."""

    def __init__(self, schema: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.numbers: list[Number] = []
        declared = {argument.name: argument for argument in schema.arguments}
        self.positional, self.names = len(args), [*list(declared)[: len(args)], *kwargs]
        values = [*args, *kwargs.values()]
        self.parts = tuple(self._part(v, _element_type(declared[n])) for n, v in zip(self.names, values))

    @property
    def pattern(self) -> Hashable:
        return tuple(self.names), self.parts, torch.get_default_dtype()

    def _part(self, value: Any, declared: str) -> Hashable:
        if isinstance(value, Tensor):
            return self._outline(value)
        if isinstance(value, list | tuple):
            return Listed(tuple(self._part(part, declared) for part in value))
        if is_variable_float(value):
            return self._hole(value, is_size=False)
        if type(value) is int and declared in _SCALARS and abs(value) < 2**31:
            return self._hole(value, is_size=False)
        if type(value) is int and declared in _SIZES:
            return self._size(value)
        return Literal(repr(value), math.nan if value != value else value)

    def _hole(self, value: int | float, is_size: bool) -> Hole:
        self.numbers.append(Number(value, is_size))
        return Hole(type(value))

    def _size(self, size: int) -> int | Hole:
        return size if size < 2 else self._hole(size, is_size=True)

    def _outline(self, tensor: Tensor) -> Outline:
        shape, steps = tuple(map(self._size, tensor.shape)), tensor.stride()
        strides: list[tuple[int, int | Hole | After]] = []
        ends: dict[int, After] = {}
        for d in sorted(range(tensor.dim()), key=lambda d: (steps[d], -d)):
            strides.append((d, ends[steps[d]] if steps[d] in ends else self._size(steps[d])))
            if tensor.shape[d] > 1 and steps[d]:
                ends[steps[d] * tensor.shape[d]] = After(d)
        start = int(not tensor.is_cpu and tensor.data_ptr() % BOUNDARY > 0)
        return Outline(tensor.dtype, tensor.device, shape, tuple(strides), start)

    def filled(self, numbers: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """The arguments, with these numbers, and with new tensors."""
        given = iter(numbers)

        def fill(part: Any) -> Any:
            if isinstance(part, Outline):
                return part.empty(given)
            if isinstance(part, Listed):
                return list(map(fill, part.parts))
            if isinstance(part, Literal):
                return part.value
            return next(given) if isinstance(part, Hole) else part

        values = list(map(fill, self.parts))
        return values[: self.positional], dict(zip(self.names[self.positional :], values[self.positional :]))


def is_variable_float(value: Any) -> bool:
    """Zeros and NaN compare otherwise than they compute, and PyTorch's symbols are finite."""
    return type(value) is float and 0 < abs(value) < math.inf


def _element_type(argument: Any) -> str:
    kind = argument.real_type
    while isinstance(kind, torch.OptionalType | torch.ListType):
        kind = kind.getElementType()
    return "SymInt" if isinstance(kind, torch.SymIntType) else str(kind)
