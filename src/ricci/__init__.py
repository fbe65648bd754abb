"""Ricci compiles index notation into fast, fused kernels.

>>> import numpy as np, ricci
>>> ricci.op("y[N] +=! x[N, C]")(np.ones((2, 3), np.float32))
array([3., 3.], dtype=float32)
"""

from ricci import torch_hooks as _torch_hooks
from ricci import train, tropical
from ricci.errors import Error
from ricci.library.einsum import einsum
from ricci.runtime.op import Op, op, synchronize
from ricci.runtime.profiler import profile
from ricci.torch_hooks import explain

__all__ = ["Error", "Op", "einsum", "explain", "op", "profile", "synchronize", "train", "tropical"]
__version__ = "0.1.0"

_torch_hooks.install()
