"""The default planner: it always places next the block that can sit lowest.

An order of preference settles the ties, and is all that a search need vary.
"""

import heapq
import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ricci.memory.problem import Block, lower_bound, peak

Preference = Callable[[Block], tuple[int, ...]]  # the least comes first

_EFFORT = 30_000  # blocks placed, over all the preferences that are tried: about a second


def longest_lived(block: Block) -> tuple[int, ...]:
    return block.start - block.stop, -block.size


def largest(block: Block) -> tuple[int, ...]:
    return -block.size, block.start - block.stop


def largest_area(block: Block) -> tuple[int, ...]:
    return (block.size * (block.start - block.stop),)


def place(blocks: Sequence[Block]) -> list[int]:
    """The offsets that the best of a few preferences gives."""
    plans, bound = [], lower_bound(blocks)
    for preference in (longest_lived, largest_area, largest)[: max(1, _EFFORT // max(1, len(blocks)))]:
        placed = dict(lowest_first(blocks, preferred(blocks, preference)))
        plans.append([placed[number] for number in range(len(blocks))])
        if peak(blocks, plans[-1]) == bound:
            break
    return min(plans, key=lambda offsets: peak(blocks, offsets))


def preferred(blocks: Sequence[Block], preference: Preference) -> list[int]:
    return sorted(range(len(blocks)), key=lambda number: preference(blocks[number]))


def lowest_first(
    blocks: Sequence[Block], order: Sequence[int], capacity: float = math.inf
) -> Iterator[tuple[int, int]]:
    """Blocks' numbers and offsets, from the bottom up. Those that would pass the capacity are left out."""
    if not blocks:
        return
    waiting = _Waiting(blocks, order)
    skyline = _Skyline(min(block.start for block in blocks), max(block.stop for block in blocks))
    while waiting.count:
        height, start, stop = skyline.lowest()
        if (number := waiting.take_within(start, stop)) is None:
            skyline.give_up(start, stop)
        elif height + (block := blocks[number]).size <= capacity:
            skyline.cover(start, stop, block)
            yield number, height


class _Waiting:
    """The blocks without a place, sorted by their starts."""

    def __init__(self, blocks: Sequence[Block], order: Sequence[int]) -> None:
        ranks = sorted(range(len(order)), key=lambda rank: blocks[order[rank]].start)
        self.order, self.count = order, len(order)
        self.starts = [blocks[order[rank]].start for rank in ranks]
        self.stops = np.array([blocks[order[rank]].stop for rank in ranks])
        self.ranks = np.array(ranks, np.int32)

    def take_within(self, start: int, stop: int) -> int | None:
        first, last, none = bisect_left(self.starts, start), bisect_left(self.starts, stop), len(self.order)
        if first == last:
            return None
        ranks = np.where(self.stops[first:last] <= stop, self.ranks[first:last], none)
        if (rank := ranks[best := ranks.argmin()]) == none:
            return None
        self.ranks[first + best], self.count = none, self.count - 1
        return self.order[int(rank)]


class _Skyline:
    """The height of what is placed, as level stretches of time. Neighbours differ in height."""

    def __init__(self, start: int, stop: int) -> None:
        self.from_start: dict[int, tuple[int, int, int]] = {}
        self.from_stop: dict[int, tuple[int, int, int]] = {}
        self.heap: list[tuple[int, int, int]] = []  # with stretches that are gone, too
        self._add(0, start, stop)

    def lowest(self) -> tuple[int, int, int]:
        while self.from_start.get(self.heap[0][1]) != self.heap[0]:
            heapq.heappop(self.heap)
        return self.heap[0]

    def cover(self, start: int, stop: int, block: Block) -> None:
        height = self._remove(start, stop)
        self._add(height, start, block.start)
        self._add(height, block.stop, stop)
        self._add(height + block.size, block.start, block.stop)

    def give_up(self, start: int, stop: int) -> None:
        """Nothing fits within the stretch, so it rises to its lower neighbour."""
        self._remove(start, stop)
        neighbours = filter(None, (self.from_stop.get(start), self.from_start.get(stop)))
        self._add(min(neighbours)[0], start, stop)

    def _remove(self, start: int, stop: int) -> int:
        del self.from_stop[stop]
        return self.from_start.pop(start)[0]

    def _add(self, height: int, start: int, stop: int) -> None:
        if start == stop:
            return
        for neighbour in (self.from_stop.get(start), self.from_start.get(stop)):
            if neighbour and neighbour[0] == height:
                self._remove(*neighbour[1:])
                start, stop = min(start, neighbour[1]), max(stop, neighbour[2])
        self.from_start[start] = self.from_stop[stop] = stretch = height, start, stop
        heapq.heappush(self.heap, stretch)
