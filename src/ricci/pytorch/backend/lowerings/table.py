"""The table of ATen operators that Ricci compiles."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeVar

import torch

aten: Any = torch.ops.aten
prims: Any = torch.ops.prims

F = TypeVar("F", bound=Callable[..., Any])


class Kind(Enum):
    """What an operator asks of the values that it reads. `storing` decides by it."""

    RESHAPE = auto()  # a view that keeps the elements and their order
    VIEW = auto()
    POINTWISE = auto()
    REDUCTION = auto()
    PRODUCT = auto()  # uses each element of its operands many times
    SHAPE_ONLY = auto()  # reads no element
    OTHER = auto()


@dataclass(frozen=True)
class Lowering:
    """`function` takes a `Context`, then the operator's arguments with arrays for tensors and expressions
    for symbolic numbers. To leave a case to ATen, it raises an UnsupportedError.
    """

    function: Callable[..., Any]
    kind: Kind
    operands: tuple[int, ...]  # of a product: their places among the arguments

    @property
    def is_view(self) -> bool:
        return self.kind in (Kind.RESHAPE, Kind.VIEW)


LOWERINGS: dict[Any, Lowering] = {}


def lowers(*operators: Any, kind: Kind = Kind.OTHER, operands: tuple[int, ...] = ()) -> Callable[[F], F]:
    """A packet, such as `aten.add`, stands for all its overloads that change no argument."""

    def register(function: F) -> F:
        for operator in operators:
            for overload in _overloads(operator):
                LOWERINGS[overload] = Lowering(function, Kind.PRODUCT if operands else kind, operands)
        return function

    return register


def _overloads(operator: Any) -> list[Any]:
    if not isinstance(operator, torch._ops.OpOverloadPacket):
        return [operator]
    names = [schema.overload_name or "default" for schema in operator._schemas.values() if _is_pure(schema)]
    return [getattr(operator, name) for name in names]


def _is_pure(schema: Any) -> bool:
    returns_tensors = any("Tensor" in str(result.type) for result in schema.returns)
    return returns_tensors and not schema.is_mutable
