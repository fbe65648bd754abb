"""Plans plain blocks with as much effort as is asked: the default, then the search, then the solver."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from ricci.errors import LimitError
from ricci.memory import exact, problem, search, skyline
from ricci.memory.problem import Block

MOST_BLOCKS = 100_000  # the default's time can grow with the square
MOST_BYTES = 2**50  # of all blocks together, which keeps the solver's areas within 64 bits
_STEPS_BEFORE_SOLVER = 2  # times the square of the blocks: a small problem reaches the solver at once


@dataclass(frozen=True)
class Plan:
    offsets: list[int]
    peak: int
    lower_bound: int  # the most that is alive at once
    proved_bound: int  # no plan has a lower peak; only the solver can raise it above `lower_bound`
    interrupted: bool

    @property
    def is_optimal(self) -> bool:
        return self.peak == self.proved_bound


def plan(
    blocks: Sequence[Block], *, seconds: float = 0, capacity: int | None = None, prove: bool = False
) -> Plan:
    """A checked plan. The work ends early if it fits the capacity, if none can, or on Ctrl-C."""
    _require_limits(blocks)
    if prove:
        exact.require(len(blocks))
    deadline = time.monotonic() + seconds
    solid = [block for block in blocks if block.size]
    offsets, lower_bound = skyline.place(solid), problem.lower_bound(solid)
    proved_bound, interrupted = lower_bound, False
    goal = lower_bound if capacity is None else capacity

    def time_left() -> float:
        is_open = lower_bound <= goal < problem.peak(solid, offsets)
        return max(0, deadline - time.monotonic()) if is_open else 0

    try:
        if left := time_left():
            share, steps = (0.5, _STEPS_BEFORE_SOLVER * len(solid) ** 2) if prove else (1, math.inf)
            for better in search.improve(solid, offsets, goal=goal, seconds=left * share, steps=steps):
                offsets = better
        if prove and (left := time_left()):
            offsets, proved_bound = exact.solve(solid, offsets, goal=goal, seconds=left)
    except KeyboardInterrupt:
        interrupted = True
    peak, placed = problem.peak(solid, offsets), iter(offsets)
    problem.check(solid, offsets, peak)
    everywhere = [next(placed) if block.size else 0 for block in blocks]
    return Plan(everywhere, peak, lower_bound, proved_bound, interrupted)


def _require_limits(blocks: Sequence[Block]) -> None:
    if len(blocks) > MOST_BLOCKS:
        raise LimitError(f"there are {len(blocks):,} buffers, and the limit is {MOST_BLOCKS:,}")
    if (total := sum(block.size for block in blocks)) > MOST_BYTES:
        raise LimitError(
            f"the sizes add up to {total:,}, and the limit is 2**50. Give them in a larger unit."
        )
