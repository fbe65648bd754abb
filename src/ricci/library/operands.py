"""Takes the operands that a caller gives apart into arrays, and says what planning needs to know of them."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from ricci import targets
from ricci.errors import ArgumentError, ArgumentTypeError
from ricci.ir.dtypes import DType
from ricci.library.semirings import Counting, Semiring
from ricci.runtime.arrays.libraries import adopt, element_type


class Operand(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: DType

    def __str__(self) -> str:
        return f"`{self.name}` is {self.dtype}{list(self.shape)}"


def describe(name: str, given: Any) -> Operand:
    array = adopt(name, given)
    return Operand(name, tuple(map(int, array.shape)), _element_type(name, array.dtype))


@lru_cache  # NumPy takes microseconds to name a type
def _element_type(name: str, dtype: Any) -> DType:
    return element_type(name, getattr(dtype, "name", None) or str(dtype).removeprefix("torch."))


def unpack(
    semiring: Semiring, given: Mapping[str, Any], target: str | None
) -> tuple[tuple[Operand, ...], list[Any]]:
    """The operands, and all their arrays in order."""
    if target is not None:
        targets.check_name(target)
    if not isinstance(semiring, Counting):
        return tuple(describe(name, array) for name, array in given.items()), list(given.values())
    operands = tuple(_describe_pair(name, pair) for name, pair in given.items())
    return operands, [array for pair in given.values() for array in pair]


def _describe_pair(name: str, pair: Any) -> Operand:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ArgumentTypeError(f"counting takes `{name}` as a pair of arrays: (values, counts)")
    values, counts = describe(name, pair[0]), describe(f"{name}[1]", pair[1])
    if values.shape != counts.shape:
        raise ArgumentError(f"values and counts must have one shape, but {values} and {counts}")
    if counts.dtype.bits < 16:
        raise ArgumentTypeError(f"{counts}, which is too narrow for counts. Cast it.")
    return values
