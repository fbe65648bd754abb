"""A compiled graph as plain data: steps that fill numbered slots. The first slots hold the arguments."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch

from ricci.compilation.executable import Executable
from ricci.ir.expr import Expr


@dataclass(frozen=True)
class Slot:
    """Stands for what the slot holds."""

    number: int


@dataclass(frozen=True)
class Strided(Slot):
    """Stands for a view of the slot's tensor."""

    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    start: Expr
    wanted: tuple[Expr, ...] | None = None  # the strides of a copy that is taken instead, where they differ


@dataclass(frozen=True)
class Promised(Slot):
    """Stands for a tensor as it was traced, which no guard holds it to."""

    dtype: torch.dtype
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]


@dataclass(frozen=True)
class Measure:
    """Where a variable size gets its value."""

    symbol: Expr
    slot: int
    of: Literal["value", "size", "stride"]
    dimension: int = 0


@dataclass(frozen=True)
class Kernels:
    """Generated kernels, with no call between them."""

    executable: Executable
    slots: tuple[int, ...]  # of its inputs, then of its results
    scalars: Mapping[str, int]  # the slot of each
    overwritten: tuple[int, ...]  # the slots of activations that it takes for room

    @property
    def results(self) -> tuple[int, ...]:
        return self.slots[len(self.executable.inputs) :]


@dataclass(frozen=True)
class Call:
    """One operator that PyTorch runs. In its arguments, slots and sizes stand for their values."""

    operator: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    results: Any  # slots, nested as the results are
    measures: tuple[Measure, ...]
    role: Literal["vendor", "fallback", "host"]  # a host call draws a seed, or computes a number
    name: str
    reason: str = ""


@dataclass(frozen=True)
class Plan:
    device: torch.device
    slots: int
    constants: Mapping[int, Any]
    measures: tuple[Measure, ...]  # of the arguments
    steps: tuple[Kernels | Call, ...]
    outputs: tuple[Any, ...]
    unguarded: tuple[Promised, ...]  # the arguments of a backward graph


def leaves(nested: Any) -> Iterator[Any]:
    if isinstance(nested, list | tuple | Mapping):
        for part in nested.values() if isinstance(nested, Mapping) else nested:
            yield from leaves(part)
    else:
        yield nested


def mapped(change: Callable[[Any], Any], nested: Any) -> Any:
    if isinstance(nested, Mapping):
        return {key: mapped(change, part) for key, part in nested.items()}
    if isinstance(nested, list | tuple):
        return (list if isinstance(nested, list) else tuple)(mapped(change, part) for part in nested)
    return change(nested)


def slots_in(nested: Any) -> list[int]:
    return [leaf.number for leaf in leaves(nested) if isinstance(leaf, Slot)]
