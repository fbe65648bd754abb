"""Ricci compiles index notation into fast, fused kernels.

>>> import numpy as np, ricci
>>> ricci.op("y[N] +=! x[N, C]")(np.ones((2, 3), np.float32))
array([3., 3.], dtype=float32)
"""

import importlib
from typing import TYPE_CHECKING

from ricci import forks as _forks  # at once, to see a fork that comes before the first op
from ricci.errors import Error

__all__ = ["Error", "Op", "asarray", "einsum", "explain", "load", "op", "ops", "package", "profile"]
__all__ += ["compat", "cutlass", "device", "synchronize", "train", "tropical"]
__version__ = "0.1.0"

# Each loads on first use, so that a process which only runs a package never imports the compiler.
_HOMES = {
    **dict.fromkeys(("Op", "op"), "runtime.op"),
    "asarray": "runtime.arrays.resident",
    "device": "torch_hooks",
    "einsum": "library.einsum",
    "explain": "torch_hooks",
    "load": "aot.loading.package",
    "ops": "library.named",
    "package": "packages",
    "profile": "runtime.measuring.profiler",
    "synchronize": "runtime.fault_words",
}

if TYPE_CHECKING:
    from ricci import compat, cutlass, train, tropical
    from ricci.aot.loading.package import load
    from ricci.library.einsum import einsum
    from ricci.library.named import ops
    from ricci.packages import package
    from ricci.runtime.arrays.resident import asarray
    from ricci.runtime.fault_words import synchronize
    from ricci.runtime.measuring.profiler import profile
    from ricci.runtime.op import Op, op
    from ricci.torch_hooks import device, explain
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'ricci' has no attribute {name!r}")
        with _forks.held_off():
            module = importlib.import_module(f"ricci.{_HOMES.get(name, name)}")
        globals()[name] = getattr(module, name) if name in _HOMES else module
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
