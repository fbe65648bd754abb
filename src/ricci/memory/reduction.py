"""Restates a problem in the smallest numbers that allow the same plans."""

import math
from collections.abc import Sequence

from ricci.memory.problem import Block


def in_sections(blocks: Sequence[Block]) -> list[Block]:
    """Time counted in sections: the moments at which what is alive is not part of a larger such set."""
    events = sorted(
        (time, is_born, number)
        for number, block in enumerate(blocks)
        for is_born, time in enumerate((block.stop, block.start))
    )
    stops, starts = [0] * len(blocks), [0] * len(blocks)
    section = was_born = 0
    for _, is_born, number in events:
        section += was_born > is_born
        (starts if is_born else stops)[number], was_born = section, is_born
    return [Block(start, stop, block.size) for start, stop, block in zip(starts, stops, blocks)]


def in_units(blocks: Sequence[Block]) -> tuple[list[Block], int]:
    """Sizes over their common divisor, and that divisor. A block that rests on others is at a multiple."""
    unit = math.gcd(*(block.size for block in blocks)) or 1
    return [block._replace(size=block.size // unit) for block in blocks], unit
