"""The index simplifier changes no value, and finds the forms that schedules rely on."""

import numpy as np
from hypothesis import given, settings

from ricci.ir import index, ops
from ricci.ir.expr import substitute, walk
from ricci.ir.interpreter import evaluate
from tests.support.trees import COMPARISONS, POINTS, SYMBOLS, TREES, Tree, brute_force, built

i, j, k, n = SYMBOLS.values()
thorough = settings(max_examples=3 * settings().max_examples)


@thorough
@given(TREES)
def test_values_bounds_and_factors_match_brute_force(tree: Tree) -> None:
    expr, expected = built(tree), brute_force(tree)
    np.testing.assert_array_equal(expected, evaluate([expr], POINTS)[0])
    assert expr.low <= expected.min() and expected.max() <= expr.high
    factor = index.known_factor(expr)
    assert not (expected % factor if factor else expected).any()


@given(COMPARISONS, TREES, TREES)
def test_comparisons_match_brute_force(comparison: str, a: Tree, b: Tree) -> None:
    tree = (comparison, a, b)
    np.testing.assert_array_equal(brute_force(tree), evaluate([built(tree)], POINTS)[0])


@given(TREES)
def test_substitution_matches_evaluation(tree: Tree) -> None:
    expr, inner = built(tree), 4 * (i // 4) + j
    (expected,) = evaluate([expr], POINTS | {i: evaluate([inner], POINTS)[0]})
    assert (evaluate([substitute(expr, {i: inner})], POINTS)[0] == expected).all()


def test_equal_polynomials_are_one_node() -> None:
    assert (i + j) * (i - j) is i * i - j * j
    assert i + k - i is k


def test_a_reshape_and_its_inverse_cancel() -> None:
    assert i // 4 * 4 + i % 4 is i
    assert (4 * i + j) // 4 is i
    assert (4 * i + j) % 4 is j
    assert i // 2 // 3 is i // 6


def test_an_aligned_run_shares_one_condition() -> None:
    assert len({4 * i + offset < 20 for offset in range(4)}) == 1


def test_division_follows_python() -> None:
    for a, b in [(-7, 3), (7, -3), (-7, -3)]:
        assert (ops.const(a) // b, ops.const(a) % b) == (ops.const(a // b), ops.const(a % b))


def test_powers_of_a_sum_stay_small() -> None:
    power = i + j + k + n
    for _ in range(8):
        power *= power
    assert sum(1 for _ in walk([power])) < 100
