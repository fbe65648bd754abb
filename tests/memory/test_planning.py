"""The search only ever improves a plan, and the solver's proofs agree with brute force."""

import sys
from importlib.util import find_spec
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ricci
from benchmarks import planning as benchmark
from ricci.memory import exact, planning, reduction, refitting, search, skyline
from ricci.memory.problem import Block, lower_bound, peak
from tests.support.packing import always_full, checked_peak, collide, jigsaw, least_peak

needs_solver = pytest.mark.skipif(not find_spec("ortools"), reason="needs OR-Tools")
_BLOCKS = st.lists(
    st.builds(
        lambda start, life, size: Block(start, start + life, size),
        st.integers(-5, 10),
        st.integers(1, 8),
        st.integers(1, 40),
    ),
    max_size=25,
)


def stacked(blocks):
    return [sum(block.size for block in blocks[:number]) for number in range(len(blocks))]


@pytest.fixture(scope="module")
def unreachable():
    """Problems whose lower bound no plan reaches, with their least peaks."""
    found = [(blocks, least_peak(blocks)) for blocks in map(always_full, (290, 563, 625, 1879))]
    assert all(least > lower_bound(blocks) for blocks, least in found)
    return found


@given(_BLOCKS)
def test_sections_keep_who_meets_whom(blocks):
    for (a, short_a), (b, short_b) in combinations(zip(blocks, reduction.in_sections(blocks)), 2):
        assert collide(a, 0, b, 0) == collide(short_a, 0, short_b, 0)


@settings(max_examples=40, deadline=None)
@given(_BLOCKS, st.sampled_from([1, 512, 2**36]), st.booleans())
def test_every_plan_of_a_search_is_valid_and_no_higher(blocks, unit, is_odd):
    blocks = [block._replace(size=block.size * unit + is_odd) for block in blocks]
    plans = [stacked(blocks), *search.improve(blocks, stacked(blocks), steps=300)]
    peaks = [checked_peak(blocks, offsets) for offsets in plans]
    assert peaks == sorted(peaks, reverse=True)


def test_the_search_finds_what_brute_force_does(unreachable):
    reachable = [(blocks, least_peak(blocks)) for blocks in map(always_full, range(10))]
    for blocks, least in unreachable + reachable:
        *_, offsets = search.improve(blocks, stacked(blocks), goal=least, steps=20_000)
        assert checked_peak(blocks, offsets) == least


def test_the_search_beats_the_default_and_repeats_itself():
    blocks = jigsaw(0, 60)
    default = skyline.place(blocks)
    first, second = (list(search.improve(blocks, default, steps=3000)) for _ in range(2))
    assert first == second
    assert checked_peak(blocks, first[-1]) - 1024 < (peak(blocks, default) - 1024) / 2


def test_a_problem_too_large_to_lift_whole_is_improved(monkeypatch):
    for module, name in [(search, "_FEW"), (refitting, "_MOST_LIFTED"), (refitting, "_WINDOW")]:
        monkeypatch.setattr(module, name, 60)
    monkeypatch.setattr(refitting, "_PAIRS", 100)
    blocks = jigsaw(1, 150)
    default = skyline.place(blocks)
    peaks = [checked_peak(blocks, offsets) for offsets in search.improve(blocks, default, steps=6000)]
    assert peaks[-1] < peak(blocks, default)


def test_an_interruption_keeps_the_best_so_far(monkeypatch):
    blocks, improve = jigsaw(0, 60), search.improve

    def interrupted(*arguments, **options):
        yield from improve(*arguments, **options | {"steps": 1000})
        raise KeyboardInterrupt

    monkeypatch.setattr(search, "improve", interrupted)
    plan = planning.plan(blocks, seconds=600)
    assert plan.interrupted and checked_peak(blocks, plan.offsets) == plan.peak < planning.plan(blocks).peak


@needs_solver
def test_proofs_agree_with_brute_force(unreachable):
    for blocks, least in unreachable:
        blocks = [block._replace(size=block.size * 512) for block in blocks]
        assert not planning.plan(blocks).is_optimal
        plan = planning.plan(blocks, seconds=600, prove=True)
        assert plan.is_optimal and checked_peak(blocks, plan.offsets) == least * 512 > plan.lower_bound
        missed = planning.plan(blocks, seconds=600, prove=True, capacity=least * 512 - 1)
        assert missed.proved_bound == least * 512


@needs_solver
@pytest.mark.parametrize(("goal", "seconds"), [(0, 600), (9, 600), (0, 0)])
def test_the_solver_claims_no_more_than_it_proved(goal, seconds):
    blocks = always_full(0)
    offsets, proved = exact.solve(blocks, stacked(blocks), goal=goal, seconds=seconds)
    assert proved <= least_peak(blocks)
    assert checked_peak(blocks, offsets) <= max(goal, proved) or not seconds


def test_the_exact_mode_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ortools.sat.python", None)
    with pytest.raises(ricci.Error, match="pip install ortools"):
        planning.plan([], prove=True)


@pytest.mark.parametrize(
    ("size", "count", "prove", "limit"),
    [(1, 100_001, False, "100,000"), (2**50, 2, False, "larger unit"), (1, 2001, True, "2,000")],
)
def test_limits(size, count, prove, limit):
    with pytest.raises(ricci.Error, match=limit):
        planning.plan([Block(0, 1, size)] * count, prove=prove)


def test_the_benchmark_reports_files_and_every_shape(tmp_path, capsys):
    (tmp_path / "pair.csv").write_text("id,lower,upper,size\na,0,2,8\nb,1,3,4\n")
    benchmark.main([str(tmp_path), "--buffers", "50", "--seconds", "0.01"])
    report = capsys.readouterr().out
    assert "| pair | 2 | 1.000x" in report and all(f"| {name} | 50 |" in report for name in benchmark.SHAPES)
