"""A short depth-first search that fits a few hundred blocks under a capacity.

It builds from the bottom up. A block that can sit lowest is either placed there, or else must rest on one
that still waits. A branch ends once some section has less room left than is waiting for it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.signedinteger]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

_DEAD_ENDS = 20  # a bad choice near the bottom is undone sooner by starting again than by backtracking
_FLUSH = 2.0  # added to a block's appeal for each of its corners that leaves no step in the skyline


@dataclass(frozen=True)
class Puzzle:
    """Arrays over the blocks. Each must lie between its own floor and ceiling."""

    starts: Integers  # in sections, from 0
    stops: Integers
    sizes: Integers
    floors: Integers
    ceilings: Integers
    capacity: int


class _State(NamedTuple):
    offsets: Integers  # of a waiting block: the lowest that it can still have
    is_waiting: Mask
    demand: Integers  # the sizes that wait, in each section


class Attempt:
    """Sections with more `trouble` are served first, by blocks with more `appeal`.

    Each dead end adds to its section's trouble, in the caller's array.
    """

    def __init__(self, puzzle: Puzzle, appeal: Floats, trouble: Floats) -> None:
        self.puzzle, self.appeal, self.trouble = puzzle, appeal, trouble
        starts, stops, sections = puzzle.starts[:, None], puzzle.stops[:, None], np.arange(len(trouble))
        self.covers = (starts <= sections) & (sections < stops)
        self.meets = (starts < puzzle.stops) & (puzzle.starts < stops)
        np.fill_diagonal(self.meets, False)
        # Adding this before a minimum is several times faster than NumPy's masked minimum.
        self.sky = np.iinfo(puzzle.sizes.dtype).max // 4
        self.absence = np.where(self.covers, 0, self.sky).astype(puzzle.sizes.dtype)
        self.steps = 0
        self.stuck = np.zeros(len(appeal), bool)  # the blocks that found no room at the last dead end

    def run(self) -> Integers | None:
        """The offsets, or None if it gave up, which proves nothing."""
        puzzle, dead_ends = self.puzzle, 0
        state = _State(puzzle.floors.copy(), np.ones(len(puzzle.sizes), bool), puzzle.sizes @ self.covers)
        highest = puzzle.ceilings - puzzle.sizes
        trail: list[tuple[int, _State]] = []
        while len(waiting := state.is_waiting.nonzero()[0]):
            self.steps += 1
            heights = (self.absence[waiting] + state.offsets[waiting, None]).min(0)
            slack = np.where(state.demand > 0, puzzle.capacity - heights - state.demand, self.sky)
            if slack[tightest := slack.argmin()] < 0:
                self.trouble[tightest] += 1
                self.stuck = state.is_waiting & self.covers[:, tightest]
            elif (is_too_high := state.offsets > highest).any():
                self.stuck = is_too_high
            else:
                trail.append((block := self._choose(waiting, state.offsets[waiting], heights, slack), state))
                state = self._placed(block, state)
                continue
            dead_ends += 1
            # A choice that touches none of the stuck blocks is unlikely to be the cause.
            is_suspect = self.stuck | self.meets[self.stuck].any(0)
            while trail and not is_suspect[trail[-1][0]]:
                trail.pop()
            if not trail or dead_ends > _DEAD_ENDS:
                return None
            state = self._postponed(*trail.pop())
        return state.offsets

    def _choose(self, waiting: Integers, offsets: Integers, heights: Integers, slack: Integers) -> int:
        puzzle, level = self.puzzle, offsets.min()
        lowest = waiting[offsets == level]
        if len(lowest) == 1:
            return int(lowest[0])
        ease = (slack + puzzle.capacity / 100) / self.trouble  # so trouble still counts without slack
        section = np.where(heights == level, ease, np.inf).argmin()
        rivals = lowest[self.covers[lowest, section]]
        walls = np.concatenate(([self.sky], heights, [self.sky]))
        sides = walls[[puzzle.starts[rivals], puzzle.stops[rivals] + 1]]
        corners = (sides > level).sum(0) + (sides == level + puzzle.sizes[rivals]).sum(0)
        return int(rivals[(self.appeal[rivals] + _FLUSH * corners).argmax()])

    def _placed(self, block: int, state: _State) -> _State:
        puzzle, is_waiting, demand = self.puzzle, state.is_waiting.copy(), state.demand.copy()
        is_waiting[block] = False
        demand[puzzle.starts[block] : puzzle.stops[block]] -= puzzle.sizes[block]
        raised = np.maximum(state.offsets, state.offsets[block] + puzzle.sizes[block])
        return _State(np.where(self.meets[block] & is_waiting, raised, state.offsets), is_waiting, demand)

    def _postponed(self, block: int, state: _State) -> _State:
        tops = (state.offsets + self.puzzle.sizes)[self.meets[block] & state.is_waiting]
        state.offsets[block] = tops.min(initial=self.puzzle.capacity)
        return state
