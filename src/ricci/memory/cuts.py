"""Where to cut a program into calls, so that results are allocated after inputs have been freed.

A call holds all its inputs and results throughout. In a backward pass those are every saved activation and
every gradient, though few of the two are needed at once.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from ricci.memory.problem import Block

_LEAST_SHARE = 0.1  # of either kind in both together; with less, there is little to gain
_HALVINGS = 16


def cuts(
    spent: Sequence[Block], results: Sequence[Block], inner: Sequence[Block], steps: int, most: int
) -> list[int]:
    """The steps that begin a new call, at most `most`. `spent` are the inputs that the caller then frees."""
    totals = [sum(block.size for block in kind) for kind in (spent, results)]
    if not most or min(totals) <= _LEAST_SHARE * sum(totals):
        return []
    unspent = _sums([Block(0, block.stop, block.size) for block in spent], steps)
    made = _sums([Block(block.start, steps, block.size) for block in results], steps)
    live = _sums(inner, steps)
    carried = _sums([Block(block.start + 1, block.stop, block.size) for block in inner], steps)

    starting, stopping = defaultdict[int, int](int), defaultdict[int, list[Block]](list)
    for block in inner:
        starting[block.start] += block.size
        stopping[block.stop].append(block)

    def within(budget: int) -> list[int]:
        found, first, own, arena = list[int](), 0, 0, 0
        for step in range(steps):
            own += starting[step] - sum(block.size for block in stopping[step] if block.start >= first)
            arena = max(arena, own)
            if step > first and unspent[first] + carried[first] + made[step] + arena > budget:
                found.append(first := step)
                own = arena = starting[step]
        return found

    low, high = max(map(sum, zip(unspent, made, live))), sum(totals) + 2 * max(live)
    if len(within(low)) <= most:
        return within(low)
    for _ in range(_HALVINGS):
        middle = (low + high) // 2
        low, high = (low, middle) if len(within(middle)) <= most else (middle, high)
    return within(high)


def _sums(blocks: Sequence[Block], steps: int) -> list[int]:
    """The bytes at each step."""
    changes = [0] * (steps + 1)
    for start, stop, size in blocks:
        changes[start] += size
        changes[stop] -= size
    return list(accumulate(changes))[:steps]
