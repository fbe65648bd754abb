"""Lowers a plan's peak: it lifts out the blocks round the peak, and fits them in lower.

Failures are remembered. A block that found no room is placed sooner next time, and a section that ran out
of room is served sooner.
"""

import math
from collections.abc import Sequence

import numpy as np

from ricci.memory import reduction
from ricci.memory.fitting import Attempt, Floats, Integers, Puzzle
from ricci.memory.problem import Block

_MOST_LIFTED = 1_200  # an attempt's time grows with the cube of this
_WINDOW = 400  # blocks, of which most attempts lift a part
_WHOLE = 0.3  # the share of attempts that lift all the blocks, if they may
_AMBITION = 0.5  # an attempt aims to close up to this share of the gap to the goal
_NOISE = 0.3  # in appeal, which is a logarithm
_BLAME = 0.6  # added to the appeal of a block that found no room
_MEMORY = 0.9  # the share of blame and trouble that outlasts an attempt
_PAIRS = 2**20  # of a lifted and a fixed block, compared at once


class Refitting:
    """Times are in sections."""

    def __init__(self, blocks: Sequence[Block], offsets: Sequence[int], random: np.random.Generator) -> None:
        is_small = sum(block.size for block in blocks) < 2**27  # 32 bits are faster, and leave headroom
        dtype = np.int32 if is_small else np.int64
        self.starts, self.stops, self.sizes = np.array(blocks, dtype).reshape(-1, 3).T.copy()
        self.offsets: Integers = np.array(offsets, dtype)
        self.blame, self.trouble = np.zeros(len(blocks)), np.ones(self.stops.max(initial=0))
        self.random, self.steps = random, 0

    def peak(self) -> int:
        return int((self.offsets + self.sizes).max(initial=0))

    def try_towards(self, goal: int) -> bool:
        capacity = goal + round((self.peak() - 1 - goal) * (1 - _AMBITION * self.random.random()))
        puzzle = self._puzzle(lifted := self._lift(), capacity)
        sections = np.zeros(puzzle.stops.max(), int)  # the whole problem's, for each of the puzzle's
        np.maximum.at(sections, puzzle.starts, self.starts[lifted])
        attempt = Attempt(puzzle, self._appeal(lifted), 1 + (self.trouble[sections] - 1) * _MEMORY)
        found = attempt.run()
        self.trouble[sections] = attempt.trouble
        self.steps += attempt.steps
        if found is None:
            self.blame[lifted] = self.blame[lifted] * _MEMORY + attempt.stuck * _BLAME
            return False
        self.offsets[lifted] = found
        return True

    def _lift(self) -> Integers:
        """All the blocks, or those near in time to a highest one, perhaps only above some height."""
        random, tops = self.random, self.offsets + self.sizes
        if len(tops) <= _MOST_LIFTED and random.random() < _WHOLE:
            return np.arange(len(tops))
        highest = random.choice(np.flatnonzero(tops == tops.max()))
        count = math.ceil(min(len(tops), _WINDOW) * random.uniform(0.15, 0.9))
        is_high = tops > tops[highest] * random.uniform(-0.7, 0.7)
        moment = random.integers(self.starts[highest], self.stops[highest])
        distances = np.maximum(np.maximum(self.starts - moment, moment + 1 - self.stops), 0)
        nearest = np.argpartition(distances - tops / (tops[highest] + 1), count - 1)[:count]
        return np.union1d(nearest[is_high[nearest]], [highest])

    def _puzzle(self, lifted: Integers, capacity: int) -> Puzzle:
        """Each lifted block stays between the fixed ones that are now below and above it."""
        starts, stops, sizes, offsets = self.starts, self.stops, self.sizes, self.offsets
        is_near = (starts < stops[lifted].max()) & (starts[lifted].min() < stops)
        is_near[lifted] = False
        near, floors, ceilings = np.flatnonzero(is_near), [], []
        for some in np.array_split(lifted[:, None], 1 + len(lifted) * len(near) // _PAIRS):
            meets = (starts[some] < stops[near]) & (starts[near] < stops[some])
            is_below = offsets[near] < offsets[some]
            floors.append(np.where(meets & is_below, offsets[near] + sizes[near], 0).max(1, initial=0))
            ceilings.append(np.where(meets & ~is_below, offsets[near], capacity).min(1, initial=capacity))
        blocks = [*map(Block, starts[lifted].tolist(), stops[lifted].tolist(), sizes[lifted].tolist())]
        firsts, ends, _ = np.array(reduction.in_sections(blocks)).T
        return Puzzle(firsts, ends, sizes[lifted], np.concatenate(floors), np.concatenate(ceilings), capacity)

    def _appeal(self, lifted: Integers) -> Floats:
        """Long lives come first. How much size counts varies, since problems differ in that."""
        lives, sizes = np.log(self.stops[lifted] - self.starts[lifted]), np.log(self.sizes[lifted])
        noise = self.random.normal(0, _NOISE, len(lifted))
        return np.asarray(lives + self.random.choice([0, 0.5, 1]) * sizes + self.blame[lifted] + noise)
