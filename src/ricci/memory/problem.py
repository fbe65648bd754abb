"""The problem in plain numbers, and what can be said of any answer to it."""

from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from ricci.errors import InternalError


class Block(NamedTuple):
    """Alive from `start` until just before `stop`, which is later."""

    start: int
    stop: int
    size: int


def lower_bound(blocks: Sequence[Block]) -> int:
    """The most that is alive at once."""
    changes = sorted(change for b in blocks for change in ((b.start, b.size), (b.stop, -b.size)))
    return max(accumulate(size for _, size in changes), default=0)


def peak(blocks: Sequence[Block], offsets: Sequence[int]) -> int:
    return max((offset + block.size for block, offset in zip(blocks, offsets)), default=0)


def check(blocks: Sequence[Block], offsets: Sequence[int], capacity: int) -> None:
    """Follows the allocations through time, knowing nothing of how they were planned."""
    events = [
        (time, is_born, offset, offset + block.size)
        for block, offset in zip(blocks, offsets, strict=True)
        for is_born, time in enumerate((block.stop, block.start))
        if block.size > 0
    ]
    taken = [(-1, 0), (capacity, capacity + 1)]  # in order, between two walls
    for time, is_born, low, high in sorted(events):
        place = bisect(taken, (low, high))
        if not is_born:
            del taken[place - 1]
        elif 0 < place < len(taken) and taken[place - 1][1] <= low and high <= taken[place][0]:
            taken.insert(place, (low, high))
        else:
            raise InternalError(f"invalid memory plan: bytes {low} to {high} are not free at step {time}")
