"""Runs the default planner with one order of preference after another, each near the best so far."""

import math
import time
from collections.abc import Sequence

import numpy as np

from ricci.memory import skyline
from ricci.memory.problem import Block, peak

_NOISE = 0.5  # at most, in appeal, which is a logarithm


class Reordering:
    def __init__(self, blocks: Sequence[Block], random: np.random.Generator) -> None:
        self.blocks, self.random, self.steps = blocks, random, 0
        lives, sizes = np.log([b.stop - b.start for b in blocks]), np.log([b.size for b in blocks])
        self.untried = [lives + weight * sizes for weight in (4, 0.1, 0.5, 1)]
        self.best_appeal, self.best_peak = lives, math.inf

    def try_another(self, deadline: float) -> list[int] | None:
        """The offsets, unless the time ran out."""
        noise = self.random.normal(0, _NOISE * self.random.random() ** 2, len(self.blocks))
        appeal = self.untried.pop() if self.untried else self.best_appeal + noise
        offsets = [0] * len(self.blocks)
        for number, offset in skyline.lowest_first(self.blocks, np.argsort(-appeal).tolist()):
            if time.monotonic() > deadline:
                return None
            offsets[number] = offset
        self.steps += len(self.blocks)
        if (reached := peak(self.blocks, offsets)) <= self.best_peak:
            self.best_appeal, self.best_peak = appeal, reached
        return offsets
