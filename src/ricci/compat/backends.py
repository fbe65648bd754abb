"""Antares' names for back ends, and the targets that they stand for."""

import re

from ricci import targets
from ricci.errors import UnsupportedError

SINGLE_THREADED = "c-scpu"
TARGETS = {
    SINGLE_THREADED: "cpu",
    "c-mcpu": "cpu",
    "c-mcpu_avx512": "cpu:x86-64-v4",
    "c-mcpu_android": "cpu:aarch64",
    "c-cuda": "cuda",
    "c-rocm": "hip",
    "c-hlsl_*": "directx",
    "c-vulkan": "vulkan",
    "c-ocl_*": "opencl",
    "c-sycl_*": "sycl",
}


def plain(backend: str) -> str:
    """A Windows form means the same here, since Ricci builds for the system that it runs on."""
    return backend.removesuffix("_win64")


def target_of(backend: str) -> str:
    """Ricci's own names pass too, for the targets that Antares lacks."""
    if backend.partition(":")[0] in (*targets.BACK_ENDS, targets.REFERENCE):
        return backend
    for pattern, target in TARGETS.items():
        if re.fullmatch(pattern.replace("_*", r"(_\w+)?"), plain(backend), re.ASCII):
            return target
    raise UnsupportedError(
        f"Ricci has no back end `{backend}`. It has {', '.join(TARGETS)}, and their _win64 forms."
    )
