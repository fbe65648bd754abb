"""What the calling process has decided: its cores and threads, and whether kernels are being captured."""

import os
import sys
from functools import cache


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threads_asked_for() -> int:
    """By the environment. 0 if it names no number."""
    chosen = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return int(chosen) if chosen.isdecimal() else 0


@cache
def _default_threads() -> int:
    return threads_asked_for() or cores()


def host_threads() -> int:
    """PyTorch's setting once it is loaded, since the two share their threads."""
    torch_threads = getattr(sys.modules.get("torch"), "get_num_threads", None)
    return torch_threads() if torch_threads else _default_threads()


@cache
def planned_cores() -> int:
    """A multiple of the threads, since 16 equal tasks take 12 threads as long as 24 would.

    It is the largest that the cores allow, since a process that starts with few threads may take more later.
    """
    return cores() // host_threads() * host_threads() or cores()


def is_capturing() -> bool:
    """Whether PyTorch's current stream is being recorded into a graph."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return bool(cuda and cuda.is_initialized() and cuda.is_current_stream_capturing())
