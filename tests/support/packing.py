"""Memory plans judged in the plainest way, with none of the planner's code."""

from itertools import combinations
from random import Random

from ricci.memory.problem import Block


def collide(a, a_offset, b, b_offset):
    in_time = max(a.start, b.start) < min(a.stop, b.stop)
    return in_time and max(a_offset, b_offset) < min(a_offset + a.size, b_offset + b.size)


def checked_peak(blocks, offsets):
    placed = list(zip(blocks, offsets, strict=True))
    assert all(offset >= 0 for offset in offsets)
    assert not any(collide(*a, *b) for a, b in combinations(placed, 2))
    return max((offset + block.size for block, offset in placed), default=0)


def least_peak(blocks):
    """Tries every offset for every block."""

    def fits(offsets, capacity):
        if len(offsets) == len(blocks):
            return True
        block = blocks[len(offsets)]
        return any(
            not any(collide(block, offset, *other) for other in zip(blocks, offsets))
            and fits([*offsets, offset], capacity)
            for offset in range(capacity - block.size + 1)
        )

    return next(capacity for capacity in range(sum(b.size for b in blocks) + 1) if fits([], capacity))


def always_full(seed, steps=7, load=6):
    """The same load at every step, which now and then cannot be packed without a hole."""
    random, blocks = Random(seed), []
    for step in range(steps):
        while room := load - sum(block.size for block in blocks if block.stop > step):
            size = random.randint(1, min(room, load // 2))
            blocks.append(Block(step, min(steps, step + random.randint(1, 4)), size))
    return blocks


def jigsaw(seed, count, side=1024):
    """A square cut into rectangles, so the least peak is its side."""
    random, pieces = Random(seed), [Block(0, side, side)]
    while len(pieces) < count:
        pieces.sort(key=lambda piece: (piece.stop - piece.start) * piece.size)
        start, stop, size = pieces.pop()
        if random.randrange(stop - start + size - 2) < size - 1:
            cut = random.randrange(1, size)
            pieces += [Block(start, stop, cut), Block(start, stop, size - cut)]
        else:
            cut = random.randrange(start + 1, stop)
            pieces += [Block(start, cut, size), Block(cut, stop, size)]
    return pieces
