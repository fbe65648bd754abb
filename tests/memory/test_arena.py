"""Buffers that are alive together never overlap, at any size."""

from itertools import combinations
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ricci.errors import InternalError
from ricci.ir import ops
from ricci.ir.expr import walk
from ricci.ir.interpreter import evaluate, value_of
from ricci.ir.prims import Prim
from ricci.ir.tensor import BOUNDARY
from ricci.memory import problem, skyline
from ricci.memory.arena import Lifetime, plan
from ricci.memory.problem import Block

N = ops.counter(Prim.SIZE, "N", 0, 2**31, hint=100)
M = ops.counter(Prim.SIZE, "M", 2, 2**20, hint=7)
_VARYING = [
    ops.ZERO,
    ops.ZERO,
    N,
    4 * N,
    40 * N,
    1024 * (M - 1),
    N * M,
    (N + 3) // M,
    ops.maximum(N - 500, 0),
]


@st.composite
def _lifetimes(draw: st.DrawFn) -> Lifetime:
    first = draw(st.integers(0, 8))
    size = draw(st.sampled_from(_VARYING)) + draw(st.integers(0, 5000))
    return Lifetime(size, first, first + draw(st.integers(0, 5)))


@given(
    st.lists(_lifetimes(), max_size=24),
    st.lists(_lifetimes(), max_size=3),
    st.integers(0, 10_000),
    st.integers(2, 50),
)
def test_live_buffers_are_aligned_apart_and_inside(lifetimes, loans, n: int, m: int) -> None:
    def value(expr):
        (found,) = evaluate([expr], {N: n, M: m})
        assert value_of(expr, {N: n, M: m}) == found
        return found

    places, total = plan(lifetimes, loans)
    spans = [
        (life, loan, value(offset), value(offset) + value(life.size))
        for life, (offset, loan) in zip(lifetimes, places, strict=True)
    ]
    for life, loan, start, stop in spans:
        room = Lifetime(total, 0, 100) if loan is None else loans[loan]
        assert start % BOUNDARY == 0 and 0 <= start <= stop <= value(room.size)
        assert room.first <= life.first and life.last <= room.last
    for (a, a_loan, a_start, a_stop), (b, b_loan, b_start, b_stop) in combinations(spans, 2):
        if a_loan == b_loan and a.first <= b.last and b.first <= a.last:
            assert min(a_stop, b_stop) <= max(a_start, b_start)


def test_a_chain_needs_two_buffers() -> None:
    _, total = plan([Lifetime(ops.const(4096), step, step + 1) for step in range(20)])
    assert total is ops.const(2 * 4096)


def test_a_loan_takes_what_fits_it_at_every_size() -> None:
    sizes = [512 * N, 512 * N, ops.const(512)]
    places, total = plan([Lifetime(size, 1, 2) for size in sizes], [Lifetime(2048 * N, 0, 2)])
    assert [place.loan for place in places] == [0, 0, None] and total is ops.const(512)


def test_a_deep_pile_has_flat_offsets() -> None:
    random = Random(0)
    lifetimes = [Lifetime(random.choice(_VARYING) + 1, i, i + random.randrange(200)) for i in range(300)]
    places, total = plan(lifetimes)
    assert max(len(list(walk([expr]))) for expr in [total, *(place.offset for place in places)]) < 50


def test_random_problems_come_close_to_their_bound() -> None:
    random = Random(1)
    blocks = [Block(i // 2, i // 2 + random.randrange(1, 30), random.randrange(1, 99)) for i in range(400)]
    bound = max(sum(b.size for b in blocks if b.start <= time < b.stop) for time in range(200))
    assert problem.lower_bound(blocks) == bound <= problem.peak(blocks, skyline.place(blocks)) < 1.1 * bound


@pytest.mark.parametrize("offsets", [(0, 3, 0), (0, 0, 0), (3, 0, 3), (0, 5, 0), (-1, 4, 0)])
def test_the_check_refuses_a_wrong_plan(offsets: tuple[int, ...]) -> None:
    blocks = [Block(0, 2, 4), Block(1, 3, 4), Block(2, 3, 4)]
    problem.check(blocks, (0, 4, 0), 8)
    with pytest.raises(InternalError, match="not free"):
        problem.check(blocks, offsets, 8)
