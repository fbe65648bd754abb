"""What every schedule offers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ricci.ir.builder import Builder
from ricci.ir.dtypes import DType
from ricci.schedules.capabilities import Capabilities
from ricci.schedules.nest import Nest


@dataclass(frozen=True)
class Parameters:
    shares: int  # above 1, each row is split between blocks, and further kernels join their results

    def __str__(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in vars(self).items())


P = TypeVar("P", bound=Parameters)


class Schedule(ABC, Generic[P]):
    """A fixed structure for a kernel. Its parameters change the speed, and never what is computed."""

    name: str
    matrix_type: DType | None = None  # of the operands, if it runs on matrix units

    def __init__(self, nest: Nest, device: Capabilities) -> None:
        self.nest, self.device = nest, device

    @abstractmethod
    def default(self) -> P: ...

    @abstractmethod
    def choices(self) -> Mapping[str, Sequence[Any]]:
        """Other values for each parameter. Any mix of them is right, though it may not fit the device."""

    def every_choice(self) -> dict[str, list[Any]]:
        """For each parameter: its default, then its other values."""
        choices = self.choices()
        return {
            name: list(dict.fromkeys([value, *choices[name]])) for name, value in vars(self.default()).items()
        }

    @abstractmethod
    def estimate(self, parameters: P) -> float:
        """The time in any unit, by an analytical model; infinite if the kernel would not fit the device."""

    @abstractmethod
    def build(self, parameters: P) -> Builder: ...

    def missed(self, parameters: P) -> list[str]:
        """The fast paths that this kernel cannot take, and why."""
        return []
