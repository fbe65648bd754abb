"""Times a call."""

import statistics
import time
from collections.abc import Callable

_WARM_UP_SECONDS = 0.05
_MEASURING_SECONDS = 0.25
_FEWEST_CALLS = 3


def median_seconds(
    call: Callable[[], object], reset: Callable[[], None], repeats: int | None
) -> tuple[float, int]:
    """The median and the number of calls behind it. `reset` runs before each, off the clock."""

    def sample(fewest: int, seconds: float) -> list[float]:
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while len(times) < fewest or time.perf_counter() < deadline:
            reset()
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return times

    sample(1, _WARM_UP_SECONDS)
    times = sample(repeats, 0) if repeats else sample(_FEWEST_CALLS, _MEASURING_SECONDS)
    return statistics.median(times), len(times)
