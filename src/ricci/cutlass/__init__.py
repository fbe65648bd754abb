"""CUTLASS kernels from a configuration: their instances, their build, their timing and their dispatch."""

import os
from typing import TYPE_CHECKING

from ricci.errors import TargetError

if TYPE_CHECKING:
    from ricci.cutlass.kernels import Kernels

__all__ = ["load"]


def load(folder: str | os.PathLike[str]) -> "Kernels":
    """The set that `ricci cutlass build` made there, as a function of torch tensors. It is native code."""
    from ricci.aot.paths import path_from

    try:
        from ricci.cutlass.kernels import Kernels
    except ModuleNotFoundError as error:
        raise TargetError(f"a set of CUTLASS kernels is called on PyTorch's tensors: {error}") from None
    return Kernels(path_from("folder", folder))
