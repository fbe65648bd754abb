"""Instruction sets, and what the host has."""

import contextlib
import importlib
import platform
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ricci.errors import ArgumentError
from ricci.host import cores, planned_cores
from ricci.schedules.capabilities import Capabilities


@dataclass(frozen=True)
class Architecture:
    name: str
    vector_bytes: int
    registers: int
    features: tuple[str, ...] = ()  # as compilers name them


_V2 = ("sse3", "ssse3", "sse4.1", "sse4.2", "popcnt")
_V3 = (*_V2, "avx", "avx2", "fma", "f16c")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
X86 = (
    Architecture("x86-64", 16, 16, ("sse2",)),
    Architecture("x86-64-v2", 16, 16, _V2),
    Architecture("x86-64-v3", 32, 16, _V3),
    Architecture("x86-64-v4", 64, 32, _V4),
)
AARCH64 = Architecture("aarch64", 16, 32)
PORTABLE = Architecture("generic", 16, 16)  # whatever the compiler makes of plain vector extensions
ARCHITECTURES = {architecture.name: architecture for architecture in (*X86, AARCH64, PORTABLE)}


@cache
def supported() -> tuple[Architecture, ...]:
    """What this host can run, best last."""
    machine = platform.machine().lower()
    if machine in ("aarch64", "arm64"):
        return PORTABLE, AARCH64
    if machine not in ("x86_64", "amd64"):
        return (PORTABLE,)
    # NumPy has asked both the processor and the operating system, on every platform.
    present = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__

    def has(feature: str) -> bool:
        return bool(present.get("FMA3" if feature == "fma" else feature.upper().replace(".", "")))

    return PORTABLE, *(architecture for architecture in X86 if all(map(has, architecture.features)))


def architecture_named(name: str | None) -> Architecture:
    if name is not None and name not in ARCHITECTURES:
        raise ArgumentError(f"`{name}` is not a CPU architecture. They are {', '.join(ARCHITECTURES)}.")
    return ARCHITECTURES[name] if name else supported()[-1]


def model() -> str:
    return f"{_processor()}, {cores()} cores"


@cache
def _processor() -> str:
    """With the numbers of its design, since a virtual machine may give one name to several."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as file:
        found = re.findall(
            r"^(?:model name|cpu family|model|CPU part)\s*: (.*)", file.read(4096).partition("\n\n")[0], re.M
        )
        return " ".join(reversed(found)) or platform.machine()
    return platform.processor() or platform.machine()


@cache
def _cache_bytes(index: int, otherwise: int) -> int:
    try:
        size = Path(f"/sys/devices/system/cpu/cpu0/cache/index{index}/size").read_text().strip()
        return int(size.removesuffix("K")) << 10 or otherwise
    except (OSError, ValueError):
        return otherwise


def capabilities(architecture: Architecture) -> Capabilities:
    l1, l2 = _cache_bytes(0, 32 << 10), _cache_bytes(2, 512 << 10)
    return Capabilities(
        planned_cores(), architecture.registers, architecture.vector_bytes, l1_bytes=l1, l2_bytes=l2
    )
