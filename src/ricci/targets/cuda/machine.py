"""NVIDIA's architectures."""

import re

from ricci.errors import ArgumentError
from ricci.schedules.capabilities import Capabilities

DEFAULT = "sm_90a"
# Multiprocessors of a typical card, and threads on each. A device that is present reports its own.
_TYPICAL = {
    75: (40, 1024),
    80: (108, 2048),
    86: (82, 1536),
    89: (128, 1536),
    90: (132, 2048),
    100: (148, 2048),
}


def version(architecture: str) -> int:
    found = re.fullmatch(r"(?:sm|compute)_([0-9]{2,3})[af]?", architecture)
    if not found or int(found[1]) < min(_TYPICAL):
        raise ArgumentError(
            f"`{architecture}` is not a CUDA architecture. Write one like sm_80 or sm_90a, from sm_75 on."
        )
    return int(found[1])


def capabilities(architecture: str, measured: tuple[int, int] | None = None) -> Capabilities:
    cores, core_threads = measured or _TYPICAL.get(version(architecture), _TYPICAL[89])
    return Capabilities(
        cores, 255, block_threads=1024, core_threads=core_threads, subgroup=32, shared_bytes=48 << 10
    )
