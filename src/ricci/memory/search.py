"""Improves a plan for as long as it is allowed.

Refitting is the stronger method, but it moves only so many blocks at once. Larger problems take turns
between it and reordering, which moves them all.
"""

import math
import time
from collections.abc import Iterator, Sequence

import numpy as np

from ricci.memory import reduction
from ricci.memory.problem import Block, lower_bound, peak
from ricci.memory.refitting import Refitting
from ricci.memory.reordering import Reordering

_FEW = 400  # blocks, up to which refitting does best alone
_STEP_COST = 3  # of refitting, in steps of reordering


def improve(
    blocks: Sequence[Block],
    offsets: Sequence[int],
    *,
    goal: int = 0,
    seconds: float = math.inf,
    steps: float = math.inf,
    seed: int = 0,
) -> Iterator[list[int]]:
    """Plans that are each no higher than the last, until one meets the goal or the lower bound.

    Sizes are positive, and `offsets` are sums of them. A step places one block. Equal `steps` and `seed`
    give equal plans.
    """
    deadline, random = time.monotonic() + seconds, np.random.default_rng(seed)
    reduced, unit = reduction.in_units(reduction.in_sections(blocks))
    refitting = Refitting(reduced, [offset // unit for offset in offsets], random)
    reordering = Reordering(reduced, random)
    goal = max(goal // unit, lower_bound(reduced))
    while (
        refitting.peak() > goal and refitting.steps + reordering.steps < steps and time.monotonic() < deadline
    ):
        if len(blocks) > _FEW and reordering.steps <= _STEP_COST * refitting.steps:
            found = reordering.try_another(deadline)
            if found is None or peak(reduced, found) >= refitting.peak():
                continue
            refitting.offsets[:] = found
        elif not refitting.try_towards(goal):
            continue
        yield (refitting.offsets.astype(np.int64) * unit).tolist()
