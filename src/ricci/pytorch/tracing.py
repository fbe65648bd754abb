"""What the tracers of training steps, packaged models and the torch device share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch._subclasses import fake_tensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from ricci.errors import ArgumentError, Error, UnsupportedError, first_line

_ON_DATA = (
    GuardOnDataDependentSymNode,
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
)
# What a model raises for inputs that it does not take.
_ON_INPUTS = RuntimeError, TypeError, ValueError, IndexError, AssertionError, ArithmeticError
to_functional: Any = FunctionalTensor.to_functional
from_functional: Any = FunctionalTensor.from_functional


@contextmanager
def explained(on_data: str, attempt: str) -> Iterator[None]:
    """Raises Ricci's errors in place of PyTorch's. `on_data` says why elements must not be looked at."""
    try:
        yield
    except Error:
        raise
    except _ON_DATA as error:
        raise UnsupportedError(f"{on_data}: use tensor operations such as `torch.where`.") from error
    except _ON_INPUTS as error:
        raise ArgumentError(f"cannot trace {attempt}: {first_line(error)}") from error
