"""AutoRT's stopwatch."""

import sys
import time
from collections.abc import Callable

from ricci.runtime.fault_words import synchronize
from ricci.runtime.report import show_seconds

_LONG_ENOUGH = 0.2  # seconds


def perform(call: Callable[[], object], text: str = "time") -> float:
    """Prints and returns the mean seconds of a call, among many that do not wait for one another."""
    _seconds_of(call, 1)  # it may compile
    count = 1
    while (seconds := _seconds_of(call, count)) < _LONG_ENOUGH:
        count *= 4
    print(f"{text}: {show_seconds(seconds / count)} (mean of {count:,})")
    return seconds / count


def _seconds_of(call: Callable[[], object], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    synchronize()
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda and cuda.is_initialized():  # the call may be PyTorch's alone
        cuda.synchronize()
    return time.perf_counter() - start
