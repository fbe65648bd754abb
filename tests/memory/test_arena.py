"""Buffers that are alive together never overlap, at any size."""

from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from ricci.ir import ops
from ricci.ir.interpreter import value_of
from ricci.ir.prims import Prim
from ricci.memory.arena import ARENA_ALIGNMENT, Lifetime, plan

N = ops.counter(Prim.SIZE, "N", 0, 2**31, hint=100)


@st.composite
def _lifetimes(draw: st.DrawFn) -> Lifetime:
    first = draw(st.integers(0, 8))
    size = draw(st.sampled_from([0, 0, 1, 4, 40])) * N + draw(st.integers(0, 5000))
    return Lifetime(size, first, first + draw(st.integers(0, 3)))


@given(st.lists(_lifetimes(), max_size=12), st.integers(0, 10_000))
def test_live_buffers_are_aligned_apart_and_inside(lifetimes: list[Lifetime], n: int) -> None:
    offsets, total = plan(lifetimes)
    spans = [(value_of(at, {N: n}), value_of(at + life.size, {N: n})) for at, life in zip(offsets, lifetimes)]
    assert len(spans) == len(lifetimes)
    for start, stop in spans:
        assert start % ARENA_ALIGNMENT == 0 and 0 <= start <= stop <= value_of(total, {N: n})
    for (a, a_span), (b, b_span) in combinations(zip(lifetimes, spans), 2):
        if a.first <= b.last and b.first <= a.last:
            assert min(a_span[1], b_span[1]) <= max(a_span[0], b_span[0])


def test_a_chain_needs_two_buffers() -> None:
    _, total = plan([Lifetime(ops.const(4096), step, step + 1) for step in range(20)])
    assert total is ops.const(2 * 4096)
